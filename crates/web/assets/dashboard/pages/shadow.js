// Shadow mode: what the policy would have started when, against what did start.

import { h, renderCard, renderEmptyState, renderTable } from "../../shared/dom.js";
import { formatDuration, formatNumber, formatTimestamp } from "../../shared/format.js";
import {
  renderChoices,
  renderFilterLink,
  renderHeading,
  renderJobLink,
  renderPager,
  renderSearchBox,
  renderWideTable,
} from "../parts.js";

const HEADINGS = [
  "Job",
  "Name",
  "User",
  "Started",
  "Would have started",
  ">Wait change",
  "Not placed because",
];

/** @type {PageRenderer<ShadowPage>} */
export function renderShadowPage({ start, end, summary, rows, paging }) {
  const selection = renderChoices("show", [
    ["", `All ${formatNumber(summary.job_count)}`],
    ["earlier", `Earlier ${formatNumber(summary.earlier_count)}`],
    ["later", `Later ${formatNumber(summary.later_count)}`],
    ["unplaced", `Not placed ${formatNumber(summary.unplaced_count)}`],
  ]);
  const period = `From ${formatTimestamp(start)} to ${formatTimestamp(end)}, for the jobs that started in either schedule.`;
  const note = `Provisional starts, of which there are ${formatNumber(summary.provisional_count)}, may change when earlier jobs end.`;
  return [
    renderHeading("Shadow", renderSearchBox("Job, name or user"), selection),
    renderCard("Waits", period, renderWaits(summary)),
    renderCard(
      "Starts",
      note,
      rows.length > 0
        ? renderWideTable(HEADINGS, rows.map(renderJobCells))
        : renderEmptyState("No job is listed."),
      renderPager(paging),
    ),
  ];
}

/** @param {ShadowPage["summary"]} summary */
function renderWaits({ actual_waits, shadow_waits }) {
  if (!actual_waits || !shadow_waits) return renderEmptyState("No job has started.");
  const renderCells = (/** @type {string} */ label, /** @type {ShadowWaits} */ { mean, median, p90 }) => [
    label,
    ...[mean, median, p90].map(formatDuration),
  ];
  return renderTable(
    ["Schedule", ">Mean", ">Median", ">90th percentile"],
    [renderCells("Actual", actual_waits), renderCells("Under the policy", shadow_waits)],
  );
}

/** @param {ShadowPage["rows"][0]} row */
function renderJobCells({ id, job }) {
  const change = job.shadow.wait - job.actual.wait;
  return [
    [
      renderJobLink(id),
      job.task_count > 1 && h("small", { title: "Tasks" }, ` ×${formatNumber(job.task_count)}`),
    ],
    h("span.clipped", { title: job.name }, job.name),
    renderFilterLink("user", job.user),
    formatStart(job, job.actual),
    [formatStart(job, job.shadow), job.is_provisional && h("small", {}, " provisional")],
    change !== 0 && `${change < 0 ? "−" : "+"}${formatDuration(Math.abs(change))}`,
    h("span.job-detail", { title: job.unplaced_reason }, job.unplaced_reason),
  ];
}

/**
 * @param {ShadowJob} job
 * @param {ShadowOutcome} outcome
 */
function formatStart({ cancelled, eligible }, { start, nodes }) {
  if (start !== null) return `${formatTimestamp(start)}${nodes ? ` on ${nodes}` : ""}`;
  if (cancelled !== null) return "cancelled";
  return eligible === null ? "not eligible" : "not yet";
}
