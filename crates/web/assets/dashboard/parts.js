// Components and formatters shared by several pages.

import { getColor, renderLegend } from "../shared/bars.js";
import { h, renderEmptyState, renderTable } from "../shared/dom.js";
import { formatCount, formatNumber } from "../shared/format.js";
import { buildUpdatedUrl, buildUrl, getRoute } from "./address.js";

/** @typedef {import("../shared/dom.js").Child} Child */

/**
 * @param {Child} title
 * @param {...Child} controls
 */
export function renderHeading(title, ...controls) {
  return h("header.heading", {}, h("h1", {}, title), ...controls);
}

/**
 * Renders links that set the query parameter `name`.
 * @param {string} name
 * @param {[string, string][]} options Pairs of value and label. The default value is empty.
 */
export function renderChoices(name, options) {
  const selectedValue = getRoute().query.get(name) ?? "";
  const renderLink = (/** @type {[string, string]} */ [value, label]) =>
    h(
      "a",
      { href: buildUpdatedUrl({ [name]: value }), "aria-current": value === selectedValue && "true" },
      label,
    );
  return h("div.choices", {}, options.map(renderLink));
}

/** @param {string} placeholder */
export function renderSearchBox(placeholder) {
  const attributes = { type: "search", name: "q", placeholder, "aria-label": "Search", autocomplete: "off" };
  return h("form", { role: "search" }, h("input", attributes));
}

/**
 * Renders a table whose rows become labeled grids where its columns would not fit.
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function renderWideTable(headings, rows) {
  const table = renderTable(headings, rows);
  table.classList.add("wide");
  for (const cell of table.querySelectorAll(":is(td, tbody th)")) {
    const { cellIndex } = /** @type {HTMLTableCellElement} */ (cell);
    cell.setAttribute("data-label", headings[cellIndex].replace(/^>/, ""));
  }
  return table;
}

/** @param {Paging} paging */
export function renderPager({ total, page, size }) {
  const lastPage = Math.ceil(total / size);
  const renderLink = (/** @type {string} */ label, /** @type {number} */ targetPage) =>
    h(
      "a",
      {
        href:
          targetPage !== page &&
          targetPage >= 1 &&
          targetPage <= lastPage &&
          buildUpdatedUrl({ page: targetPage }),
      },
      label,
    );
  const range = `${formatNumber((page - 1) * size + 1)} to ${formatNumber(Math.min(total, page * size))} of ${formatNumber(total)}`;
  const links = [
    renderLink("First", 1),
    renderLink("Previous", page - 1),
    renderLink("Next", page + 1),
    renderLink("Last", lastPage),
  ];
  return lastPage > 1 && h("nav.pager", { "aria-label": "More" }, h("span.note", {}, range), links);
}

/**
 * @param {string} id
 * @param {Child} [text]
 */
export function renderJobLink(id, text = id) {
  return h("a", { href: buildUrl("job", { id }) }, text);
}

/**
 * Renders a link to the queue, filtered to jobs whose `field` is `value`.
 * @param {string} field
 * @param {string} value
 */
export function renderFilterLink(field, value) {
  const q = /\s/.test(value) ? `${field}:"${value}"` : `${field}:${value}`;
  return h("a.plain", { href: buildUrl("queue", { q }) }, value);
}

/**
 * Renders the empty list of nodes.
 * @param {Status} status
 */
export function renderNoNodes({ visibility }) {
  return renderEmptyState(visibility.private_nodes ? "The nodes are private." : "No node matches.");
}

/**
 * Formats "No job", or "No job of ann" if other users' jobs are private.
 * @param {Status} status
 * @param {string} [noun]
 */
export function formatNoJob({ visibility, caller }, noun = "job") {
  return visibility.private_jobs ? `No ${noun} of ${caller}` : `No ${noun}`;
}

/** @param {string} state */
export function renderStateBadge(state) {
  return h(
    "span.badge",
    { "data-state": state },
    state === "pending" ? "waiting" : state.replaceAll("_", " "),
  );
}

/** @param {number} megabytes */
export function formatMemory(megabytes) {
  if (megabytes < 1024) return `${megabytes} MB`;
  return megabytes < 1024 ** 2
    ? `${formatNumber(megabytes / 1024)} GB`
    : `${formatNumber(megabytes / 1024 ** 2)} TB`;
}

/**
 * Formats the GPU count, or the core count if `gpus` is 0.
 * @param {{ gpus: number, cpus: number }} size
 */
export function formatSize({ gpus, cpus }) {
  return gpus > 0 ? formatCount(gpus, "GPU") : formatCount(cpus, "core");
}

/** @param {Gres[]} amounts */
export function formatAmounts(amounts) {
  return amounts.map(({ name, count }) => `${formatNumber(count)} ${name}`).join(", ");
}

/** @param {JobName} job */
export function describeJob(job) {
  return `Job ${job.id}, ${job.name}, of ${job.user} in ${job.account}`;
}

/**
 * Returns the CSS variables for the background and text colors of `job`.
 * @param {Palette} palette
 * @param {JobName} job
 */
export function getJobStyle({ by_account, names }, job) {
  const index = names.indexOf(by_account ? job.account : job.user);
  return { "--color": index < 0 ? "var(--other)" : getColor(index), "--label-color": index === 0 && "#fff" };
}

/** @param {Palette} palette */
export function renderPaletteLegend({ names }) {
  const keys = names.map((label, index) => ({ label, color: getColor(index) }));
  return renderLegend(names.length < 7 ? keys : [...keys, { label: "others", color: "var(--other)" }]);
}
