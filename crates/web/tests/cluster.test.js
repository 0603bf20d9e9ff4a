// Compares every page and the report with CLI output, on a busy cluster of 48 nodes.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chmodSync, copyFileSync } from "node:fs";
import { after, before, beforeEach, test } from "node:test";
import { pathToFileURL } from "node:url";
import {
  DEMO,
  PROGRAM,
  Sandbox,
  clickLink,
  countColoredPixels,
  hasHorizontalOverflow,
  listClippedTables,
  navigateTo,
  readTableCells,
  waitForRender,
  waitForText,
} from "./harness.js";

const sandbox = new Sandbox();
const PHONE_OPTIONS = { viewport: { width: 360, height: 740 }, colorScheme: "dark" };
let running, pending;

before(() => sandbox.startDaemon(DEMO, "--still", "--private", "--shadow", "--backlog", "60"));
beforeEach(() => {
  const jobs = sandbox.runJsonCommand("queue").map((job) => ({ ...job, id: String(job.job.id) }));
  [running, pending] = [jobs.filter((job) => job.run), jobs.filter((job) => !job.run)];
});
after(() => sandbox.close());

const sum = (values) => values.reduce((total, value) => total + Number(value), 0);
const countGpus = (job) => sum(job.run.nodes.flatMap((allocation) => allocation.resources.gpus));
const getLink = (page, name) => page.getByRole("link", { name, exact: true });

test("the overview totals match the queue, and its charts render and support the keyboard", async (t) => {
  const page = await sandbox.openDashboard(t, "overview");
  const allocatedGpus = sum(running.map(countGpus));
  assert.match(
    await page.textContent("#now"),
    RegExp(`${allocatedGpus} of 352.*Running${running.length} .*Waiting${pending.length} .*47 of 48`),
  );
  assert.equal(sum(await page.locator("#idle-gpus .bar-value").allTextContents()), 352 - allocatedGpus);
  assert.equal(sum(await page.locator("#why-jobs-wait .bar-value").allTextContents()), pending.length);
  assert.match(await page.textContent("#interactive-reserve"), /8 GPUs reserved/);
  const reserveParts = await page.locator("#interactive-reserve .key").allTextContents();
  assert.equal(sum(reserveParts.map((text) => parseInt(text))), 8);
  const countStartedJobs = async () =>
    sum((await readTableCells(page, "#queue-times")).map((row) => row[1].replace(",", "")));
  const weekCount = await countStartedJobs();
  await clickLink(page, getLink(page, "Day"));
  assert.ok((await countStartedJobs()) < weekCount / 3 && (await countStartedJobs()) > weekCount / 14);
  const chart = page.getByRole("figure", { name: "Load" });
  assert.ok((await countColoredPixels(chart)) > 1000);
  await chart.press("ArrowLeft");
  await chart
    .locator(".u-value", { hasText: /^\d+%$/ })
    .first()
    .waitFor();
});

test("the nodes page shows every GPU and links to the job that it is allocated to", async (t) => {
  const page = await sandbox.openDashboard(t, "nodes");
  const readCounts = (bars) =>
    bars.map((bar) => [...bar.children].map((item) => item.style.getPropertyValue("--count")));
  assert.deepEqual(
    (await page.locator("[data-node^=gpu] .allocation-bar").evaluateAll(readCounts)).map(sum),
    Array(44).fill(8),
  );
  assert.match(await page.textContent("[data-node=gpu19]"), /down.*power supply/);
  await page.getByRole("searchbox").fill("H100");
  await waitForRender(page);
  assert.equal(await page.locator(".node").count(), 12);
  const job = running.find((item) => item.run.nodes[0].node >= "gpu33");
  await clickLink(page, page.getByRole("link", { name: `Job ${job.id},` }).first());
  assert.match(await page.textContent("#how-it-started"), /It began at .* on gpu/);
});

test("the plan shows every running job, planned jobs and maintenance", async (t) => {
  const page = await sandbox.openDashboard(t, "plan");
  const readJobIds = (blocks) => [...new Set(blocks.map((block) => block.hash.split("=")[1]))].sort();
  assert.deepEqual(
    await page.locator(".track [data-kind=running]").evaluateAll(readJobIds),
    running.map((job) => job.id).sort(),
  );
  const planned = await page
    .locator(".track :is([data-kind=reserved], [data-kind=tentative])")
    .evaluateAll(readJobIds);
  assert.ok(planned.length > 10 && planned.every((id) => pending.some((job) => job.id === id)));
  assert.equal(await page.locator(".track [data-kind=maintenance]").count(), 4);
  await clickLink(page, getLink(page, "6 h"));
  assert.equal(await page.locator(".track [data-kind=maintenance]").count(), 0);
});

test("the queue is paginated, sorted and filtered, and the URL holds that state", async (t) => {
  const page = await sandbox.openDashboard(t, "queue?show=waiting");
  const readJobIds = async () => (await readTableCells(page, "#jobs")).map(([id]) => id);
  const expected = pending.map((job) => job.id).sort((first, second) => first - second);
  await clickLink(page, getLink(page, "Job"));
  await clickLink(page, getLink(page, "Next"));
  assert.deepEqual(await readJobIds(), expected.slice(50, 100));
  await page.keyboard.press("/");
  await page.keyboard.type("user:user01 sweep");
  await waitForRender(page);
  const matchingJobs = pending.filter((job) => job.owner.name === "user01" && job.name.includes("sweep"));
  assert.ok(matchingJobs.length > 0);
  await page.reload();
  await waitForRender(page);
  assert.deepEqual(
    await readJobIds(),
    expected.filter((id) => matchingJobs.some((job) => job.id === id)),
  );
  assert.equal(await page.getByRole("searchbox").inputValue(), "user:user01 sweep");
  await navigateTo(page, "queue?show=ended");
  assert.ok((await readTableCells(page, "#jobs")).every((row) => row[4] === "completed"));
});

test("Next opens a list at its top, and Back and Forward restore the scroll position", async (t) => {
  const page = await sandbox.openDashboard(t, "queue", { viewport: { width: 1280, height: 500 } });
  const getScrollPosition = () => page.evaluate(() => scrollY);
  const followLink = async (link) => {
    await link.scrollIntoViewIfNeeded();
    const position = await getScrollPosition();
    await clickLink(page, link);
    assert.ok(position > 500);
    assert.equal(await getScrollPosition(), 0);
    return position;
  };
  const firstPosition = await followLink(getLink(page, "Next"));
  const secondPosition = await followLink(page.locator("#jobs tbody th a").nth(30));
  for (const [move, expected] of [
    ["goBack", secondPosition],
    ["goBack", firstPosition],
    ["goForward", secondPosition],
    ["reload", secondPosition],
  ]) {
    await page[move]();
    await waitForRender(page);
    assert.equal(await getScrollPosition(), expected, move);
  }
});

test("the node search finds states, users and host lists", async (t) => {
  const page = await sandbox.openDashboard(t, "nodes");
  const { nodes } = sandbox.runJsonCommand("nodes");
  const listNames = (predicate) => nodes.filter(predicate).map((view) => view.node.name);
  const user = running[0].owner.name;
  const userNodes = running
    .filter((job) => job.owner.name === user)
    .flatMap((job) => job.run.nodes.map((item) => item.node));
  const hasIdle = ({ node, state, free }) =>
    state === "up" && (node.gpus.length > 0 ? sum(free.gpus) : free.cpus) > 0;
  const cases = {
    down: ["gpu19"],
    "state:DOWN": ["gpu19"],
    "power supply": ["gpu19"],
    idle: listNames(hasIdle),
    "state:idle": listNames(({ state, jobs }) => state === "up" && jobs.length === 0),
    [`user:${user}`]: listNames((view) => userNodes.includes(view.node.name)),
    [`job:${running[0].id}`]: running[0].run.nodes.map((item) => item.node),
    "gpu[02-03,18-19] up": ["gpu02", "gpu03", "gpu18"],
    "node:gpu01,gpu44": ["gpu01", "gpu44"],
    "partition:cpu": listNames((view) => view.node.gpus.length === 0),
  };
  for (const [search, expected] of Object.entries(cases)) {
    await navigateTo(page, `nodes?q=${encodeURIComponent(search)}`);
    assert.deepEqual((await page.locator(".node h2").allTextContents()).sort(), expected.sort(), search);
  }
});

test("the queue search finds a job that is older than the listed ended jobs", async (t) => {
  const [id] = sandbox
    .runCommand("sacct", "-anXP", "-S", "now-6days", "-E", "now-5days", "-s", "CD", "-o", "JobID")
    .split("\n");
  const page = await sandbox.openDashboard(t, `queue?q=${id}`);
  const [row] = await readTableCells(page, "#jobs");
  assert.deepEqual([row[0], row[4]], [id, "completed"]);
});

test("with private jobs, a user's dashboard says so, and accounts for every GPU", async (t) => {
  chmodSync(sandbox.directory, 0o755);
  // The build directory may not be readable by other users.
  copyFileSync(PROGRAM, sandbox.resolvePath("slotwise"));
  const url = await sandbox.startDashboard(sandbox.resolvePath("slotwise"), { uid: 65534, cwd: "/" });
  const page = await sandbox.openDashboard(t, "overview", { url });
  const expectedTexts = {
    overview: /Waiting0 jobs of nobody only.*No job of nobody waits/,
    queue: /No job of nobody is in the queue/,
    plan: /held by private jobs.*No pending job of nobody/,
    nodes: /held by private jobs/,
  };
  for (const [route, expected] of Object.entries(expectedTexts)) {
    await waitForText(page, route, "main", expected);
    assert.match(await page.textContent(".notices"), /keeps other users’ jobs.* private/);
    assert.doesNotMatch(await page.textContent("main"), /queue is empty|user\d\d/);
  }
  const readCounts = (segments) => segments.map((item) => item.style.getPropertyValue("--count"));
  assert.equal(
    sum(await page.locator("[data-node^=gpu] .private").evaluateAll(readCounts)),
    sum(running.map(countGpus)),
  );
});

test("a pending job's page shows its reason, forecast and priority", async (t) => {
  const job = pending.findLast((item) => item.request.gpus === 4);
  const page = await sandbox.openDashboard(t, `job?id=${job.id}`);
  await page.getByText("Likely to start").first().waitFor();
  assert.ok((await page.locator("#why p").count()) > 0);
  assert.match(await page.textContent("#details"), RegExp(`User${job.owner.name}.*GPUs4`));
  assert.match(await page.textContent("#priority"), /fair share/);
  await navigateTo(page, "job?id=999999");
  assert.match(await page.getByRole("alert").textContent(), /999999/);
});

test("the what-if form supports the keyboard, and shows a forecast or the invalid field", async (t) => {
  const page = await sandbox.openDashboard(t, "when");
  for (const keys of ["4", "twelve", "8"]) {
    await page.keyboard.press("Tab");
    await page.keyboard.type(keys);
  }
  await page.keyboard.press("Enter");
  assert.match(await page.textContent("#refusal"), /^Time limit: /);
  await page.getByLabel("Time limit").fill("12h");
  await page.keyboard.press("Enter");
  assert.match(await page.textContent("#job-status"), /It would wait.*Likely to start in/);
  assert.equal(sandbox.runJsonCommand("queue").length, running.length + pending.length);
});

test("the fair-share tree matches `slotwise shares`", async (t) => {
  const page = await sandbox.openDashboard(t, "shares");
  const rows = await readTableCells(page, "#accounts-and-users");
  const expected = sandbox.runJsonCommand("shares").filter((share) => share.depth > 0);
  assert.deepEqual(
    rows.map((row) => row.slice(0, 2)),
    expected.map((item) => [item.user ?? item.account, `${item.shares}`]),
  );
});

test("every page and table fits each viewport, and dark mode is supported", async (t) => {
  const page = await sandbox.openDashboard(t, "overview", PHONE_OPTIONS);
  const routes = [
    "overview",
    "nodes",
    "nodes?q=gpu01",
    "plan",
    "queue",
    "queue?show=waiting",
    "queue?show=ended",
    `job?id=${pending[0].id}`,
    "when",
    "shares",
    "shadow",
  ];
  for (const route of routes) {
    await navigateTo(page, route);
    for (const width of [360, 390, 768, 1024, 1280]) {
      await page.setViewportSize({ width, height: 800 });
      assert.equal(await hasHorizontalOverflow(page), false, `${route} at ${width} px`);
      assert.deepEqual(await listClippedTables(page), [], `${route} at ${width} px`);
    }
  }
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(14, 19, 25)");
});

test("usage totals are independent of grouping and within the cluster's capacity", () => {
  const days = ["--from", new Date(Date.now() - 10 * 864e5).toISOString().slice(0, 10)];
  const rows = [[], ["--per", "day"], ["--per", "week", "--by", "user"]].map((item) =>
    sandbox.runJsonCommand("usage", ...days, ...item),
  );
  const [total, ...groupedTotals] = rows.map((item) => sum(item.map((row) => row.gpu_hours)));
  assert.ok(total > 0.6 * 352 * 8 * 24 && total < 352 * 8 * 24);
  assert.ok(groupedTotals.every((hours) => Math.abs(hours - total) < 10));
  assert.equal(new Set(rows.map((item) => sum(item.map((row) => row.runs)))).size, 1);
});

test("with private jobs, only an admin sees other users in the plan, activity and usage", () => {
  chmodSync(sandbox.directory, 0o755);
  const callApi = (uid, path, request) => {
    const args = [
      "-sf",
      "--unix-socket",
      sandbox.resolvePath("home/socket"),
      "--json",
      JSON.stringify(request),
    ];
    return JSON.parse(
      execFileSync("/usr/bin/curl", [...args, `http://localhost/v1/${path}`], { uid, cwd: "/", env: {} }),
    );
  };
  const getVisibility = (uid) => {
    const { waits, waiting } = callApi(uid, "activity", { span: 86400 });
    const lists = [
      waits,
      waiting.filter(Boolean),
      callApi(uid, "plan", { horizon: 86400 }).bookings,
      callApi(uid, "usage", { edges: [0, 2 ** 32] }),
    ];
    return lists.map((list) => list.length > 0);
  };
  const [root, nobody] = [0, 65534];
  assert.deepEqual([getVisibility(root), getVisibility(nobody)], [Array(4).fill(true), Array(4).fill(false)]);
});

test("the single-file report compares the history with each policy", async (t) => {
  const file = sandbox.resolvePath("report.html");
  sandbox.runCommand(
    "replay",
    "--history",
    "--policy",
    "fifo",
    "--policy",
    "easy",
    "--samples",
    "10",
    "--report",
    file,
  );
  const page = await sandbox.createPage(t);
  await page.goto(pathToFileURL(file).href);
  assert.match(await page.textContent("h1"), /Under easy, jobs wait .* under fifo.*resampled/);
  assert.deepEqual(await page.locator("#side-by-side thead .key").allTextContents(), [
    "recorded",
    "fifo",
    "easy",
  ]);
  for (const name of ["GPUs in use", "Jobs waiting"])
    assert.ok((await countColoredPixels(page.getByRole("figure", { name }))) > 500, name);
  const means = await page.textContent("#who-waits");
  await page.getByRole("button", { name: "Median" }).press("Enter");
  assert.notEqual(await page.textContent("#who-waits"), means);
  assert.match(means, /By size.*By length.*By account/);
  assert.match(await page.textContent("#who-gains-and-who-loses"), /easy in place of fifo.*Gain most/);
  assert.equal(await page.locator("#shares-against-targets dt").count(), 6);
  assert.match(await page.textContent("#idle-time-by-cause"), /all causes.*no demand/);
  await page.setViewportSize(PHONE_OPTIONS.viewport);
  await page.waitForFunction(() => document.querySelector("canvas").clientWidth < 360);
  assert.equal(await hasHorizontalOverflow(page), false);
});

test("the shadow page lists the starts that the command reports", async (t) => {
  const page = await sandbox.openDashboard(t, "overview");
  await clickLink(page, getLink(page, "Shadow"));
  const { summary, jobs } = sandbox.runJsonCommand("shadow");
  assert.ok(summary.job_count >= pending.length);
  assert.equal(await getLink(page, `All ${summary.job_count}`).count(), 1);
  const newest = jobs.at(-1);
  const [id, name, user] = (await readTableCells(page, "#starts"))[0];
  assert.deepEqual([id, name, user], [String(newest.job.id), newest.name, newest.user]);
  await clickLink(page, getLink(page, "Not placed 0"));
  assert.match(await page.textContent("#starts"), /No job is listed/);
});

test("a page warns while its data is stale", async (t) => {
  const page = await sandbox.openDashboard(t, "overview");
  await page.route("**/data/nodes?*", async (route) => {
    const json = await (await route.fetch()).json();
    json.status.stale = { engine: "Slurm", age: 50 };
    await route.fulfill({ json });
  });
  await navigateTo(page, "nodes");
  assert.equal(await page.textContent(".alerts"), "This data is stale: Slurm was last read 50 s ago.");
  await navigateTo(page, "queue");
  assert.equal(await page.textContent(".alerts"), "");
});
