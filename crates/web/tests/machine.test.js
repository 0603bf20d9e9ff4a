// The dashboard of a single node, with real jobs and daemon restarts.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { pathToFileURL } from "node:url";
import {
  PROGRAM,
  Sandbox,
  clickLink,
  navigateTo,
  readTableCells,
  waitForRender,
  waitForText,
} from "./harness.js";

const sandbox = new Sandbox();
const MARKUP = "</script><u id=injected>\"'&amp;";
const startDaemon = () =>
  sandbox.startDaemon(PROGRAM, "serve", "--node", "NodeName=box CPUs=8 RealMemory=8192 Gres=gpu:2,fpga:3");

before(startDaemon);
after(() => sandbox.close());

/** Submits a job that runs until the test ends, and returns its id. */
function submitJob(t, ...options) {
  const id = sandbox.runCommand("sbatch", "--parsable", ...options, "--wrap", "sleep 300");
  t.after(() => sandbox.runCommand("scancel", id));
  return id;
}

test("the dashboard prompts for the token and removes it from the URL", async (t) => {
  const [baseUrl, token] = sandbox.dashboardUrl.split("#token=");
  const page = await sandbox.createPage(t);
  await page.goto(`${baseUrl}#/nodes`);
  await page.getByLabel("Token").waitFor();
  assert.equal(await page.getByText("That token is wrong").count(), 0);
  await page.getByLabel("Token").fill(`${token}0`);
  await page.keyboard.press("Enter");
  await page.getByText("That token is wrong").waitFor();
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await page.locator("[data-node=box]").waitFor();
  assert.equal((await sandbox.openDashboard(t, "overview")).url(), `${baseUrl}#/overview`);
});

test("every page renders its empty state on an idle node", async (t) => {
  const page = await sandbox.openDashboard(t, "overview");
  const expectedTexts = {
    overview: /No job waits/,
    nodes: /2 idle: no demand/,
    plan: /No pending job/,
    queue: /No job is in the queue/,
    when: /Try it/,
    shares: /Fair share/,
    nowhere: /no such page/,
  };
  for (const [route, expected] of Object.entries(expectedTexts)) {
    await navigateTo(page, route);
    assert.match(await page.textContent("main"), expected);
    assert.doesNotMatch(await page.textContent("main"), /NaN|undefined|null/);
  }
});

test("a job that fills a listed backfill window would start now", async (t) => {
  const page = await sandbox.openDashboard(t, "when");
  await clickLink(page, page.getByRole("link", { name: "Try it" }).first());
  assert.equal(await page.textContent("#job-status h2"), "It would start now, on box.");
  assert.equal(await page.getByLabel("Cores a node").inputValue(), "8");
});

test("the queue page updates live, preserves input and survives a daemon restart", async (t) => {
  const page = await sandbox.openDashboard(t, "queue");
  await page.getByRole("searchbox").fill("tra");
  await waitForRender(page);
  const id = submitJob(t, "-J", "train", "-G1");
  await page.locator("tr", { hasText: "running" }).getByRole("link", { name: id, exact: true }).waitFor();
  await page.keyboard.type("in");
  assert.equal(await page.getByRole("searchbox").inputValue(), "train");

  sandbox.runCommand("stop");
  await page.getByRole("alert").getByText("Not up to date").waitFor();
  assert.equal((await readTableCells(page, "#jobs")).length, 1);
  await startDaemon();
  await page.getByRole("alert").getByText("Not up to date").waitFor({ state: "detached" });
});

test("a page warns while the daemon is hung, and keeps its data", async (t) => {
  const page = await sandbox.openDashboard(t, "nodes");
  const warning = page.getByRole("alert").getByText("Not up to date since");
  sandbox.signalDaemon("SIGSTOP");
  try {
    await warning.waitFor();
    assert.equal(await page.locator("[data-node=box]").count(), 1);
  } finally {
    sandbox.signalDaemon("SIGCONT");
  }
  await warning.waitFor({ state: "detached" });
});

test("an invalid parameter is named, and the page is shown with its default", async (t) => {
  const page = await sandbox.openDashboard(t, "overview");
  const cases = [
    ["plan?hours=abc", "“hours”, “abc”", /Timeline/],
    ["overview?over=year", "“over”, “year”", /over the last week/],
    ["queue?page=-1&show=running", "“page”, “-1”", /No job runs/],
    ["queue?sort=a+b", "“sort”, “a b”", /Queue/],
  ];
  for (const [route, parameter, expected] of cases) {
    await waitForText(page, route, "main", expected);
    assert.equal(
      await page.textContent(".notices"),
      `The address has an invalid ${parameter}. The default is used.`,
    );
  }
});

test("the advice on a pending job's page is a runnable command", async (t) => {
  const blocker = submitJob(t, "-c4", "--mem=1G", "-t60");
  const id = submitJob(t, "-c8", "--mem=1G", "-t60");
  const page = await sandbox.openDashboard(t, `job?id=${blocker}`);
  await page.locator("#how-it-started").waitFor();
  await navigateTo(page, `job?id=${id}`);
  await page.locator("#why").waitFor();
  const advice = await page
    .locator("#what-would-help code", { hasText: "scontrol update" })
    .first()
    .textContent();
  const [program, ...words] = advice.split(" ");
  assert.equal(program, "slotwise");
  sandbox.runCommand(...words);
  await page.locator("#how-it-started").waitFor();
});

test("the nodes, job and what-if pages show generic resources and licenses", async (t) => {
  writeFileSync(sandbox.resolvePath("home/slotwise.toml"), "licenses.matlab = 3");
  sandbox.runCommand("policy", "reload");
  const id = submitJob(t, "--gres=fpga:2", "-L", "matlab:2");
  submitJob(t, "--gres=gpu:1,fpga:1", "-L", "matlab:2");
  const page = await sandbox.openDashboard(t, "nodes");
  await page.locator("#licenses", { hasText: "matlab 2 of 3" }).waitFor();
  await page.locator(".allocation-bar [data-cause=licenses]").first().waitFor();
  const tile = await page.textContent("[data-node=box]");
  assert.match(tile, /fpga 2 of 3/);
  assert.match(tile, /1 fpga idle: waiting for licenses/);
  await navigateTo(page, `job?id=${id}`);
  assert.match(await page.textContent("dl.details"), /2 fpga.*2 matlab/);
  await navigateTo(page, "when");
  await page.getByLabel("GRES a node").fill("fpga:1");
  await page.getByLabel("Licenses").fill("matlab:3");
  await page.keyboard.press("Enter");
  await page.locator("#why", { hasText: "It needs 3 matlab licenses" }).waitFor();
});

test("markup in a name is escaped on every page and in the report", async (t) => {
  const id = submitJob(t, "-J", MARKUP, "-G2", "-t600");
  const page = await sandbox.openDashboard(t, "queue");
  for (const route of ["queue", "nodes", "plan", `job?id=${id}`]) {
    await navigateTo(page, route);
    await page.locator("main", { hasText: MARKUP }).waitFor();
    assert.equal(await page.locator("#injected").count(), 0, route);
  }
  const header = "job,user,submit,runtime,time_limit,nodes,cpus_per_node,gpus_per_node";
  writeFileSync(
    sandbox.resolvePath("trace.csv"),
    `${header}\n1,"${MARKUP.replaceAll('"', '""')}",0,60,60,1,1,0\n`,
  );
  writeFileSync(sandbox.resolvePath("trace.conf"), "NodeName=box CPUs=1\n");
  sandbox.runCommand("replay", "trace.csv", "--slurm-conf", "trace.conf", "--report", "report.html");
  await page.goto(pathToFileURL(sandbox.resolvePath("report.html")).href);
  await page.locator("#who-waits", { hasText: MARKUP }).waitFor();
  assert.equal(await page.locator("#injected").count(), 0);
});
