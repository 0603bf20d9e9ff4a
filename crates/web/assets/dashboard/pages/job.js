// The job page: pending reason, start forecast, advice and priority factors.

import { getColor, renderBarList } from "../../shared/bars.js";
import { h, renderCard } from "../../shared/dom.js";
import { formatDuration, formatNumber, formatTimestamp } from "../../shared/format.js";
import { formatAmounts, formatMemory, renderFilterLink, renderHeading, renderStateBadge } from "../parts.js";
import { renderExplanation } from "./outlook.js";

/** @type {PageRenderer<JobPage>} */
export function renderJobPage({ job, sections, forecast, priority, is_flood_controlled }, _query, now) {
  return [
    renderHeading([`Job ${job.label} `, h("span.subtitle", {}, job.name), " ", renderStateBadge(job.state)]),
    h(
      "div.split",
      {},
      h("div.card-stack", {}, renderExplanation(sections, forecast, now)),
      h(
        "div.card-stack",
        {},
        renderDetailsCard(job, now),
        priority && renderPriorityCard(priority, is_flood_controlled),
      ),
    ),
  ];
}

/**
 * @param {Job} job
 * @param {number} now
 */
function renderDetailsCard(job, now) {
  const { size, submitted, started, ended } = job;
  /** @type {[string, Node | string | false][]} */
  const details = [
    ["User", renderFilterLink("user", job.user)],
    ["Account", renderFilterLink("account", job.account)],
    ["Partition", job.partitions.join(", ")],
    ["QOS", job.qos],
    ["Tasks", job.tasks !== null && `${formatNumber(job.tasks)}, each of this size`],
    ["Nodes", job.nodes || formatNumber(job.node_count)],
    ["GPUs", size.gpus > 0 && formatNumber(size.gpus)],
    ["Cores", formatNumber(size.cpus)],
    ["Memory", formatMemory(size.memory_mb)],
    ["GRES per node", formatAmounts(job.gres)],
    ["Licenses", formatAmounts(Object.entries(job.licenses).map(([name, count]) => ({ name, count })))],
    ["Time limit", job.limit === null ? "none" : formatDuration(job.limit)],
    ["Submitted", formatTimestamp(submitted)],
    ["Waited", formatDuration((started ?? ended ?? now) - submitted)],
    ["Started", started !== null && formatTimestamp(started)],
    ["Ran for", started !== null && formatDuration((ended ?? now) - started)],
    ["Ended", ended !== null && formatTimestamp(ended)],
  ];
  const rows = details
    .filter(([, value]) => value)
    .map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return renderCard("Details", null, h("dl.details", {}, rows));
}

/**
 * @param {NonNullable<JobPage["priority"]>} priority
 * @param {boolean} isFloodControlled
 */
function renderPriorityCard({ tier, parts, total }, isFloodControlled) {
  const bars = parts.map(([label, points]) => ({
    label,
    value: Math.abs(points),
    text: formatNumber(points),
  }));
  const note = `${formatNumber(total)} in tier ${tier}. Tiers go first, then sums.`;
  const ineligibleNote =
    isFloodControlled &&
    h("p.note", {}, "Flood control holds it back, so it neither ages nor holds a reservation.");
  return renderCard("Priority", note, renderBarList(bars, getColor(0)), ineligibleNote);
}
