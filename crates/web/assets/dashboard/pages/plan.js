// The plan page: the timeline, and the jobs that start next.

import { h, renderCard, renderEmptyState } from "../../shared/dom.js";
import { formatCount, formatRoundedDuration, formatTimestamp } from "../../shared/format.js";
import { buildUrl } from "../address.js";
import {
  formatNoJob,
  formatSize,
  renderChoices,
  renderFilterLink,
  renderHeading,
  renderJobLink,
  renderNoNodes,
  renderPager,
  renderPaletteLegend,
  renderSearchBox,
  renderWideTable,
} from "../parts.js";
import { renderTimeline } from "../timeline.js";

/** @type {[string, string][]} */
const HORIZONS = [
  ["1", "1 h"],
  ["6", "6 h"],
  ["", "Day"],
  ["72", "3 days"],
  ["168", "Week"],
];
/** @type {[string, string][]} */
const RESOURCES = [
  ["", "GPUs"],
  ["true", "Cores"],
];
const BLOCK_KINDS = ["running", "reserved", "tentative", "maintenance", "reservation"];
const LEGEND_LABELS = new Map([
  ["reserved", "reserved for a job"],
  ["reservation", "reservation for some users"],
]);

/** @type {PageRenderer<PlanPage>} */
export function renderPlanPage(page, query, _now, status) {
  const { rows, paging, palette, cut_at } = page;
  const note =
    "By time limits, in today’s order. Most jobs end sooner, and any without a guaranteed start may be overtaken.";
  return [
    renderHeading(
      "Plan",
      renderSearchBox("Node, state, GPU type, user:NAME …"),
      page.has_gpus && renderChoices("cores", RESOURCES),
      renderChoices("hours", HORIZONS),
    ),
    renderCard(
      "Timeline",
      cut_at === null
        ? note
        : `${note} Jobs that start after ${formatTimestamp(cut_at)} are too many to draw.`,
      h("div.legends", {}, renderPaletteLegend(palette), renderKindLegend(page)),
      rows.length > 0 ? renderTimeline(page) : renderNoNodes(status),
      page.has_gpus &&
        query.get("cores") !== "true" &&
        h("p.note", {}, "Choose Cores to see the jobs that use no GPU."),
      renderPager(paging),
    ),
    renderNextJobsCard(page, status),
    page.unassigned.length > 0 && renderUnassignedCard(page),
  ];
}

/** @param {PlanPage} page */
function renderKindLegend({ jobs, rows }) {
  /** @type {Set<string>} */
  const usedKinds = new Set([
    ...jobs.map((entry) => entry.firmness),
    ...rows.flatMap((row) => row.windows.map((window) => window.kind)),
  ]);
  const keys = BLOCK_KINDS.filter((kind) => usedKinds.has(kind)).map((kind) =>
    h("span", {}, h("i.block", { "data-kind": kind }), LEGEND_LABELS.get(kind) ?? kind),
  );
  return h("p.legend.patterns", {}, keys);
}

/**
 * @param {PlanPage} page
 * @param {Status} status
 */
function renderNextJobsCard({ next, start: now }, status) {
  const formatStart = (/** @type {number} */ time) =>
    `${formatTimestamp(time)}, in ${formatRoundedDuration(time - now)}`;
  const rows = next.map(({ job, firmness, start, likely, size, nodes }) => [
    renderJobLink(job.id),
    h("span.clipped", { title: job.name }, job.name),
    renderFilterLink("user", job.user),
    formatSize(size),
    h("span.clipped", { title: nodes }, nodes),
    firmness,
    likely === null ? "–" : formatStart(likely),
    formatStart(start),
  ]);
  const headings = ["Job", "Name", "User", ">Size", "Nodes", "Status", ">Likely start", ">By time limits"];
  return renderCard(
    "Next to start",
    null,
    rows.length > 0
      ? renderWideTable(headings, rows)
      : renderEmptyState(`${formatNoJob(status, "pending job")} has a planned start.`),
  );
}

/** @param {PlanPage} page */
function renderUnassignedCard({ unassigned, unassigned_count }) {
  const rows = unassigned.map(({ job, start, reason }) => [
    h("span.clipped.job-id", { title: job.label }, renderJobLink(job.id, job.label)),
    h("span.clipped", { title: job.name }, job.name),
    renderFilterLink("user", job.user),
    start === null ? "–" : formatTimestamp(start),
    reason,
  ]);
  const omittedCount = unassigned_count - unassigned.length;
  const queueLink = h("a", { href: buildUrl("queue", { show: "waiting" }) }, "the queue");
  return renderCard(
    "Not in the plan",
    "Pending jobs with no planned start in the next week",
    renderWideTable(["Job", "Name", "User", "By time limits", "Why"], rows),
    omittedCount > 0 &&
      h("p.note", {}, `For ${formatCount(omittedCount, "more such job")}, see `, queueLink, "."),
  );
}
