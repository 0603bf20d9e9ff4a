// The replay report of a small trace, which needs no daemon.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { Sandbox, hasHorizontalOverflow } from "./harness.js";

const sandbox = new Sandbox();
after(() => sandbox.close());

const STRICT_POLICY = "a_policy_with_a_long_name_that_rejects_the_widest_job.toml";
/** Only backfill lets the third job past the second, so the median wait falls to zero. */
const TRACE = `job,user,submit,runtime,time_limit,nodes,cpus_per_node,gpus_per_node
1,ann,0,3600,3600,1,2,0
2,bob,0,3600,3600,1,4,0
3,a.user.with.a.long.name@a.long.domain.example.org,0,1800,1800,1,2,0`;

async function openReport(t, options) {
  writeFileSync(sandbox.resolvePath("trace.csv"), TRACE);
  writeFileSync(sandbox.resolvePath("trace.conf"), "NodeName=box CPUs=4");
  writeFileSync(sandbox.resolvePath(STRICT_POLICY), "user_limits.cpus = 2");
  const policies = ["fifo", "easy", STRICT_POLICY, "multifactor-shallow", "largest-first"];
  const policyOptions = policies.flatMap((policy) => ["--policy", policy]);
  sandbox.runCommand("replay", "trace.csv", ...policyOptions, "--report", "report.html");
  const page = await sandbox.createPage(t, options);
  await page.goto(pathToFileURL(sandbox.resolvePath("report.html")).href);
  return page;
}

test("a fall to zero is −100%, and a policy that rejects jobs is never the best", async (t) => {
  const page = await openReport(t);
  const cells = page.locator("#side-by-side tr", { hasText: "Median wait" }).locator("td");
  assert.equal(await cells.nth(1).locator("small").textContent(), "−100%");
  assert.equal(await cells.nth(1).locator(".best").count(), 1);
  assert.equal(await cells.nth(2).locator(".best, small").count(), 0);
});

for (const width of [320, 390]) {
  test(`no table is clipped at a width of ${width} px`, async (t) => {
    const page = await openReport(t, { viewport: { width, height: 800 } });
    const overflows = await page
      .locator(".scroll")
      .evaluateAll((boxes) => boxes.map((box) => box.scrollWidth - box.clientWidth));
    assert.deepEqual(new Set(overflows), new Set([0]));
    assert.equal(await hasHorizontalOverflow(page), false);
  });
}
