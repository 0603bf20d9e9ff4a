// The queue page. The server filters, sorts and paginates the jobs.

import { h, renderEmptyState, renderTable } from "../../shared/dom.js";
import {
  formatCount,
  formatDuration,
  formatNumber,
  formatRoundedDuration,
  formatTimestamp,
} from "../../shared/format.js";
import { buildUpdatedUrl } from "../address.js";
import {
  formatNoJob,
  formatSize,
  renderChoices,
  renderFilterLink,
  renderHeading,
  renderJobLink,
  renderPager,
  renderSearchBox,
  renderStateBadge,
} from "../parts.js";

/** @type {Map<string | null, string>} */
const EMPTY_TEXTS = new Map([
  ["running", "runs"],
  ["waiting", "waits"],
  ["ended", "has ended"],
]);

/** @type {PageRenderer<QueuePage>} */
export function renderQueuePage({ rows, paging, running, waiting }, query, now, status) {
  const stateFilter = renderChoices("show", [
    ["", "All"],
    ["running", `Running ${formatNumber(running)}`],
    ["waiting", `Waiting ${formatNumber(waiting)}`],
    ["ended", "Ended"],
  ]);
  const headings = [
    renderSortHeading("th", "Job", "id", query),
    renderSortHeading("th", "Name", "name", query),
    renderSortHeading("th", "User", "user", query),
    "Account",
    "State",
    renderSortHeading("th.number", "Size", "size", query),
    renderSortHeading("th.number", "Time", "time", query),
    renderSortHeading("th.number", "Limit", "limit", query),
    formatTimeHeading(rows),
    "Where, or why not",
  ];
  const list = renderTable(
    headings,
    rows.map((job) => renderJobCells(job, now)),
  );
  const emptyText = query.get("q") ? "matches" : (EMPTY_TEXTS.get(query.get("show")) ?? "is in the queue");
  return [
    renderHeading("Queue", renderSearchBox("Any word, or user:NAME, node:NAME …"), stateFilter),
    h(
      "section.card.jobs",
      { id: "jobs" },
      rows.length > 0 ? list : renderEmptyState(`${formatNoJob(status)} ${emptyText}.`),
      renderPager(paging),
    ),
  ];
}

/** @param {QueuePage["rows"]} rows */
function formatTimeHeading(rows) {
  if (rows.every((job) => job.ended === null)) return ">Likely start";
  return rows.some((job) => job.likely) ? ">Likely start, or ended" : ">Ended";
}

/**
 * Renders a column heading that cycles through ascending, descending and unsorted.
 * @param {string} selector
 * @param {string} label
 * @param {string} sort
 * @param {URLSearchParams} query
 */
function renderSortHeading(selector, label, sort, query) {
  const direction =
    query.get("sort") === sort && (query.get("descending") === "true" ? "descending" : "ascending");
  const href = buildUpdatedUrl({
    sort: direction !== "descending" && sort,
    descending: direction === "ascending",
  });
  return h(selector, { scope: "col", "aria-sort": direction }, h("a.plain", { href }, label));
}

/**
 * @param {QueuePage["rows"][0]} job
 * @param {number} now
 */
function renderJobCells(job, now) {
  const detail = job.reason ?? job.nodes;
  const likelyStart =
    job.likely &&
    h(
      "span",
      { title: formatTimestamp(job.likely) },
      job.likely - now < 60 ? "soon" : `in ${formatRoundedDuration(job.likely - now)}`,
    );
  return [
    h(
      "span.clipped.job-id",
      { title: job.tasks !== null && `${job.label}: ${formatCount(job.tasks, "task")}` },
      renderJobLink(job.id, job.label),
    ),
    h("span.clipped", { title: job.name }, job.name),
    renderFilterLink("user", job.user),
    renderFilterLink("account", job.account),
    renderStateBadge(job.state),
    formatSize(job.size),
    formatRoundedDuration((job.ended ?? now) - (job.started ?? job.submitted)),
    job.limit === null ? "none" : formatDuration(job.limit),
    job.ended === null ? job.started === null && likelyStart : formatTimestamp(job.ended),
    h("span.job-detail", { title: detail }, detail),
  ];
}
