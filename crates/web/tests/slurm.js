// Compares the pages with the commands of a real Slurm. `tests/system/browser.rs` sets up the
// cluster, and runs this with Slurm's environment and the jobs' ids.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { after, test } from "node:test";
import {
  PROGRAM,
  Sandbox,
  navigateTo,
  readTableCells,
  retryUntilPassed,
  waitForRows,
  waitForText,
} from "./harness.js";

const { RUNNING_JOB, PENDING_JOB, DEFERRED_JOB, HELD_ARRAY } = process.env;
const sandbox = new Sandbox();
after(() => sandbox.close());

const runShell = (commandLine) => execSync(commandLine, { encoding: "utf8" }).trim();
const listRows = (commandLine) =>
  runShell(commandLine)
    .split("\n")
    .map((line) => line.split("|"));

test("the pages show what Slurm's commands show", async (t) => {
  const url = await sandbox.startDashboard(PROGRAM, { env: process.env });
  const page = await sandbox.openDashboard(t, "queue?sort=id", { url, timezoneId: "UTC" });
  assert.match(await page.textContent(".cluster-label"), /steering Slurm/);
  await retryUntilPassed(async () => {
    const rows = await readTableCells(page, "#jobs");
    assert.deepEqual(
      rows
        .map(([id, name, user, , state]) => [
          id,
          name,
          user,
          state === "waiting" ? "PENDING" : state.toUpperCase(),
        ])
        .sort(),
      listRows("squeue -h -o '%i|%j|%u|%T'").sort(),
    );
  });
  await waitForRows(page, `queue?q=${HELD_ARRAY}_7`, "#jobs", [`${HELD_ARRAY}_[1-9]`]);

  for (const [node, state] of listRows("sinfo -hN -o '%N|%T'")) {
    await waitForText(page, `nodes?q=state:${state}`, ".node h2", RegExp(`^${node}$`, "m"));
  }
  await waitForText(page, "nodes?q=n1", ".node", RegExp(`draining.*fan.*${RUNNING_JOB}`));

  await waitForText(page, "plan", "[data-node=n3] .callout", /^reservation course$/m);
  await waitForText(page, "plan", "[data-node=n4] .callout", /^maintenance repair$/m);
  assert.equal(await page.locator("[data-node=n3] [data-kind=maintenance]").count(), 0);
  await waitForText(page, "plan", "#not-in-the-plan tbody", RegExp(`^${HELD_ARRAY}_.*held`, "i"));
  await retryUntilPassed(async () => {
    const rows = await readTableCells(page, "#next-to-start");
    const getStart = (id) => rows.find(([label]) => label === id).at(-1);
    const formatField = (id, name) =>
      runShell(`TZ=UTC SLURM_TIME_FORMAT=%H:%M squeue -h -j ${id} -O ${name}`);
    assert.match(getStart(PENDING_JOB), RegExp(formatField(RUNNING_JOB, "EndTime")));
    assert.match(getStart(DEFERRED_JOB), RegExp(formatField(DEFERRED_JOB, "EligibleTime")));
  });

  await navigateTo(page, `job?id=${DEFERRED_JOB}`);
  assert.doesNotMatch(await page.textContent("main"), /Flood control|NaN|undefined|Invalid Date/);
  await waitForText(page, "overview", ".heading .notice", /Maintenance “repair” on 1 node/);
  runShell(`scancel ${RUNNING_JOB}`);
  await waitForText(page, `queue?q=id:${PENDING_JOB}`, "#jobs tbody", /running.*n2$/);
  await waitForText(page, `queue?q=${RUNNING_JOB}`, "#jobs tbody tr:first-child", /cancelled/);
});
