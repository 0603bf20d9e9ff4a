// Compares the pages with the commands for each kind of pending job, on one node with 8 GPUs.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { after, before, test } from "node:test";
import {
  PROGRAM,
  Sandbox,
  clickLink,
  navigateTo,
  readTableCells,
  retryUntilPassed,
  waitForRows,
  waitForText,
} from "./harness.js";

const sandbox = new Sandbox();
const POLICY = `
partitions.main = { default = true, max_time = "3d" }
qos.interactive = { users = ["*"], max_time = "4h" }
reserve = { qos = "interactive", size = 2 }
flood_control.per_user = 2
`;
const UTC = { timezoneId: "UTC" };

before(() => {
  writeFileSync(sandbox.resolvePath("home/slotwise.toml"), POLICY);
  return sandbox.startDaemon(
    PROGRAM,
    "serve",
    "--node",
    "NodeName=box CPUs=32 RealMemory=65536 Gres=gpu:a100:8",
  );
});
after(() => sandbox.close());

/** Submits a job that runs until the test ends, and returns its id. */
function submitJob(t, options, name = "train") {
  const args = ["--parsable", "-c1", "--mem=1G", "-J", name, ...options.split(" ")];
  const id = sandbox.runCommand("sbatch", ...args, "--wrap", "sleep 900");
  t.after(async () => {
    sandbox.runCommand("scancel", id);
    await retryUntilPassed(() =>
      assert.ok(!sandbox.runCommand("squeue", "-ho", "%F").split("\n").includes(id)),
    );
  });
  return id;
}

const formatTime = (time) => new Date(time * 1000).toISOString().slice(11, 16);

test("When lists every window of `slotwise when`, and each fills in values that start now", async (t) => {
  submitJob(t, "-G6 -t40");
  const windows = sandbox.runJsonCommand("when");
  assert.ok(windows.some((window) => window.qos === "interactive"));
  const page = await sandbox.openDashboard(t, "when");
  const rows = await readTableCells(page, "#would-start-now");
  assert.deepEqual(
    rows.map((row) => [row[3], row[6]]),
    windows.map((window) => [String(window.cpus), window.qos ?? "–"]),
  );
  for (const [index, window] of windows.entries()) {
    await clickLink(page, page.getByRole("link", { name: "Try it" }).nth(index));
    assert.match(await page.textContent("#job-status h2"), /^It would start now/);
    assert.equal(await page.getByLabel("QOS").inputValue(), window.qos ?? "");
    assert.equal(await page.getByLabel("Time limit").inputValue(), window.qos ? "04:00:00" : "3-00:00:00");
    assert.equal(await page.getByLabel("Memory a node").inputValue(), `${window.memory_mb / 1024}G`);
  }
});

test("When reads a GPU type without a count as one GPU", async (t) => {
  submitJob(t, "-G6 -t40");
  const page = await sandbox.openDashboard(t, "when");
  await waitForText(page, "when?model=a100&time=10&ask=true", "#job-status", /^It would wait.*with 1 GPU,/);
  await waitForText(page, "when?model=a100&gpus=0&ask=true", "#refusal", /count is 0, but the type is a100/);
  await waitForText(page, "when?model=h100&ask=true", "#refusal", /no node could ever run this job/);
});

test("the Job page names flood control only for a job that it holds back", async (t) => {
  const blocker = submitJob(t, "-G6 -t40");
  const blocked = ["--hold", `-d afterok:${blocker}`, "--begin=now+2hours", "-a 1-9%1"].map((options) =>
    submitJob(t, `-t10 ${options}`),
  );
  const flooding = [1, 2, 3].map(() => submitJob(t, "-G6 -t10")).at(-1);
  const page = await sandbox.openDashboard(t, "overview");
  for (const id of blocked) {
    await navigateTo(page, `job?id=${id}${id === blocked.at(-1) ? "_5" : ""}`);
    assert.doesNotMatch(await page.textContent("#priority"), /Flood control/, id);
  }
  await waitForText(page, `job?id=${flooding}`, "#priority", /Flood control holds it back/);
});

test("Plan shows every pending job with the starts of the commands, and labels reservations", async (t) => {
  submitJob(t, "-G4 -t40");
  const reserved = submitJob(t, "-G6 -t10");
  const deferred = submitJob(t, "--begin=now+2hours -t30");
  const throttled = submitJob(t, "-a 1-9%1 -t60");
  const held = submitJob(t, "--hold -t10");
  const page = await sandbox.openDashboard(t, "plan?cores=true", UTC);
  await retryUntilPassed(async () => {
    const rows = await readTableCells(page, "#next-to-start");
    const jobs = sandbox.runJsonCommand("queue").filter((job) => !job.run);
    for (const id of [reserved, deferred, throttled]) {
      const { forecast } = jobs.find((job) => String(job.job.id) === id);
      const row = rows.find(([label]) => label.split("_")[0] === id);
      const times = row.slice(-2).map((text) => text.match(/\d\d:\d\d/)?.[0]);
      assert.deepEqual(times, [forecast.likely, forecast.by_limits].map(formatTime), row.join());
    }
  });
  for (const id of [deferred, throttled]) {
    assert.ok(
      (await page.locator(`.track a.block[title^="Job ${id}"]:not([data-kind=running])`).count()) > 0,
      id,
    );
  }
  assert.match(await page.textContent("#not-in-the-plan tbody"), RegExp(`^${held}train.*held`));
  assert.match(await page.textContent("[data-node=box]"), RegExp(`reserved for job ${reserved}`));
});

test("the queue search finds states, array tasks, names with spaces and ended jobs", async (t) => {
  const ended = submitJob(t, "--hold", "old");
  sandbox.runCommand("scancel", ended);
  const running = submitJob(t, "-t10", "my job");
  const array = submitJob(t, "--hold -a 5-9", "my");
  const tasks = `${array}_[5-9]`;
  const page = await sandbox.openDashboard(t, "queue");
  const cases = {
    waiting: [tasks],
    "state:PD": [tasks],
    [`${array}_7`]: [tasks],
    [`${array}_4`]: [],
    [tasks]: [tasks],
    "name:my job": [running],
    'name:"My Job" user:root': [running],
    "name:my": [tasks],
    "name:my waiting": [tasks],
    [`id:${running},${ended}`]: [running, ended],
    [`${ended} old`]: [ended],
  };
  for (const [search, expected] of Object.entries(cases)) {
    await waitForRows(page, `queue?q=${encodeURIComponent(search)}`, "#jobs", expected);
  }
});

test("a drained node reads draining while a job runs on it", async (t) => {
  const id = submitJob(t, "-G1 -t10");
  const page = await sandbox.openDashboard(t, "overview");
  await waitForText(page, "queue", "#jobs tbody .badge", /^running$/);
  sandbox.runCommand("scontrol", "update", "NodeName=box", "State=DRAIN", "Reason=fan");
  t.after(() => sandbox.runCommand("scontrol", "update", "NodeName=box", "State=RESUME"));
  const assertState = async (state) => {
    await waitForText(page, "overview", "#now", RegExp(`1 ${state}$`));
    for (const route of ["nodes", "plan", `nodes?q=${state}`]) {
      await waitForText(page, route, "[data-node=box] .badge", RegExp(`^${state}$`));
    }
    assert.match(sandbox.runCommand("nodes"), RegExp(`box +${state} `));
  };
  await assertState("draining");
  // The reserve's GPUs are on the drained node.
  await waitForText(
    page,
    "overview",
    "#interactive-reserve",
    /2 GPUs reserved.*0 in use0 idle0 lent.*2 held by other jobs, or down/,
  );
  sandbox.runCommand("scancel", id);
  await assertState("drained");
});
