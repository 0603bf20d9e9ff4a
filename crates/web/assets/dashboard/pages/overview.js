// The overview page: current and past load, the queue, wait times and forecast accuracy.

import { getColor, renderBarList, renderLegend, renderMeter, renderStackedBar } from "../../shared/bars.js";
import { h, renderCard, renderEmptyState, renderTable } from "../../shared/dom.js";
import {
  formatCount,
  formatNumber,
  formatPercent,
  formatRoundedDuration,
  formatTimestamp,
} from "../../shared/format.js";
import { renderTimeChart } from "../../shared/time-chart.js";
import { buildUrl } from "../address.js";
import {
  formatMemory,
  formatNoJob,
  formatSize,
  renderChoices,
  renderFilterLink,
  renderHeading,
} from "../parts.js";

/** @type {[string, string][]} */
const PERIODS = [
  ["hour", "Hour"],
  ["day", "Day"],
  ["", "Week"],
  ["month", "Month"],
];

/** @type {PageRenderer<OverviewPage>} */
export function renderOverviewPage(page, query, now, status) {
  const period = query.get("over") || "week";
  const hidesNodes = status.visibility.private_nodes;
  return [
    renderHeading("Overview", renderMaintenanceNotice(page, now, status), renderChoices("over", PERIODS)),
    h("div.columns.stats", { id: "now" }, renderStats(page, status)),
    h("div.columns", {}, !hidesNodes && renderLoadCard(page, period), renderQueueCard(page, period)),
    h(
      "div.columns",
      { "--min-width": "340px" },
      renderWaitsCard(page, period, status),
      !hidesNodes && renderIdleCard(page),
      renderUsersCard(page, status),
    ),
    h(
      "div.columns",
      { "--min-width": "340px" },
      renderReasonsCard(page, status),
      !hidesNodes && renderInteractivePoolCard(page),
      renderForecastCard(page),
    ),
  ];
}

/**
 * @param {OverviewPage} page
 * @param {number} now
 * @param {Status} status
 */
function renderMaintenanceNotice({ maintenance }, now, { visibility }) {
  if (!maintenance) return null;
  const { name, nodes, start, end } = maintenance;
  const nodesText = nodes.length > 0 ? formatCount(nodes.length, "node") : "all nodes";
  const time = start > now ? `from ${formatTimestamp(start)}` : `until ${formatTimestamp(end)}`;
  return h(
    "p.notice",
    {},
    `Maintenance “${name}” ${visibility.private_nodes ? "" : `on ${nodesText} `}${time}`,
  );
}

/**
 * @param {OverviewPage} page
 * @param {Status} status
 */
function renderStats({ capacity, allocated, nodes, jobs, user_count }, { visibility, caller }) {
  /** @type {(label: string, href: string, valueText: string, unit: string, footer: Node | string) => Node} */
  const renderStat = (label, href, valueText, unit, footer) =>
    h(
      "a.card.stat",
      { href },
      h("h2", {}, label),
      h("p", {}, h("b", {}, valueText), " ", h("span", {}, unit)),
      h("small", {}, footer),
    );
  /** @type {(label: string, resource: keyof ResourceTotals, color: string, format?: typeof formatNumber) => Node} */
  const renderUtilization = (label, resource, color, format = formatNumber) => {
    const [used, total] = [allocated[resource], capacity[resource]];
    return renderStat(
      label,
      buildUrl("nodes"),
      formatPercent(used / (total || 1)),
      `${format(used)} of ${format(total)}`,
      renderMeter(used / (total || 1), color),
    );
  };
  const unavailableNodes = [
    nodes.draining > 0 && `${nodes.draining} draining`,
    nodes.drained > nodes.draining && `${nodes.drained - nodes.draining} drained`,
    nodes.down > 0 && `${nodes.down} down`,
  ];
  const demandText = jobs.waiting > 0 ? `asking for ${formatSize(jobs.requested)}` : "the queue is empty";
  const privateText = visibility.private_jobs && `jobs of ${caller} only`;
  const showsNodes = !visibility.private_nodes;
  return [
    capacity.gpus > 0 && renderUtilization("GPUs in use", "gpus", getColor(0)),
    showsNodes && renderUtilization("Cores in use", "cpus", getColor(1)),
    showsNodes && renderUtilization("Memory in use", "memory_mb", getColor(2), formatMemory),
    renderStat(
      "Running",
      buildUrl("queue", { show: "running" }),
      formatNumber(jobs.running),
      "",
      privateText || `${formatCount(user_count, "user")} at work`,
    ),
    renderStat(
      "Waiting",
      buildUrl("queue", { show: "waiting" }),
      formatNumber(jobs.waiting),
      "",
      privateText || demandText,
    ),
    showsNodes &&
      renderStat(
        "Nodes up",
        buildUrl("nodes"),
        formatNumber(nodes.up),
        `of ${formatNumber(nodes.up + nodes.drained + nodes.down)}`,
        unavailableNodes.filter(Boolean).join(", ") || "all in service",
      ),
  ];
}

/**
 * @param {OverviewPage} page
 * @param {string} period
 */
function renderLoadCard({ capacity, curves, grid }, period) {
  const resources = /** @type {const} */ ([
    ["gpus", "GPUs"],
    ["cpus", "Cores"],
  ]);
  const lines = resources
    .map(([resource, label], index) => ({ resource, label, color: getColor(index) }))
    .filter(({ resource }) => capacity[resource] > 0)
    .map(({ resource, ...key }, index) => ({
      ...key,
      values: curves[resource].map((value) => value / capacity[resource]),
      filled: index === 0,
    }));
  const chart = renderTimeChart({
    label: "Load",
    grid,
    dated: true,
    lines,
    maxValue: 1,
    format: (fraction) => formatPercent(fraction),
  });
  return renderCard("Load", `What jobs held over the last ${period}`, chart);
}

/**
 * @param {OverviewPage} page
 * @param {string} period
 */
function renderQueueCard({ curves, grid }, period) {
  const lines = [{ label: "Waiting", color: getColor(3), values: curves.waiting, filled: true }];
  const chart = renderTimeChart({ label: "Queue length", grid, dated: true, lines });
  return renderCard("Queue length", `Jobs and array tasks that waited over the last ${period}`, chart);
}

/**
 * @param {OverviewPage} page
 * @param {string} period
 * @param {Status} status
 */
function renderWaitsCard({ waits }, period, status) {
  const rows = waits.map(([kind, { jobs, median, p90 }]) => [
    kind,
    formatNumber(jobs),
    formatRoundedDuration(median),
    formatRoundedDuration(p90),
  ]);
  const contents =
    rows.length > 0
      ? renderTable(["Kind", ">Jobs", ">Median", ">9 in 10"], rows)
      : renderEmptyState(`${formatNoJob(status)} started.`);
  return renderCard("Queue times", `Of the jobs that started in the last ${period}`, contents);
}

/** @param {OverviewPage} page */
function renderIdleCard({ idle, capacity }) {
  const [resource, title] =
    capacity.gpus > 0
      ? /** @type {const} */ (["gpus", "Idle GPUs"])
      : /** @type {const} */ (["cpus", "Idle cores"]);
  const bars = idle.map((entry) => ({
    label: entry.label,
    value: entry[resource],
    text: formatNumber(entry[resource]),
  }));
  return renderCard(title, "Why no job holds them now", renderBarList(bars, getColor(4)));
}

/**
 * @param {OverviewPage} page
 * @param {Status} status
 */
function renderUsersCard({ users }, status) {
  const rows = users.map(([user, { held, running, waiting }]) => [
    renderFilterLink("user", user),
    running > 0 ? formatSize(held) : "–",
    formatNumber(running),
    formatNumber(waiting),
  ]);
  const contents =
    rows.length > 0
      ? renderTable(["User", ">Holds", ">Running", ">Waiting"], rows)
      : renderEmptyState(`${formatNoJob(status)} is in the queue.`);
  return renderCard("Busiest users", "By what they hold now", contents);
}

/**
 * @param {OverviewPage} page
 * @param {Status} status
 */
function renderReasonsCard({ reasons }, status) {
  const bars = reasons.map(([code, value]) => ({
    label: renderFilterLink("reason", code),
    value,
    text: formatNumber(value),
  }));
  return renderCard(
    "Why jobs wait",
    "Each job's own page says more",
    bars.length > 0 ? renderBarList(bars, getColor(3)) : renderEmptyState(`${formatNoJob(status)} waits.`),
  );
}

/**
 * @param {string} valueText
 * @param {string} caption
 * @param {[string, number, string][]} parts The label, count and color of each segment.
 */
function renderBreakdown(valueText, caption, parts) {
  const segments = parts.map(([label, value, color]) => ({ label, value, color, text: formatNumber(value) }));
  const keys = segments.map((part) => ({ ...part, label: `${part.text} ${part.label}` }));
  return [
    h("p.lead", {}, h("b", {}, valueText), ` ${caption}`),
    renderStackedBar(segments),
    renderLegend(keys),
  ];
}

/** @param {OverviewPage} page */
function renderInteractivePoolCard({ reserve }) {
  const title = "Interactive reserve";
  if (!reserve?.in_force)
    return renderCard(
      title,
      null,
      renderEmptyState(reserve ? "It is not in force at this hour." : "The policy has none."),
    );
  const unit = reserve.measure === "gpus" ? "GPU" : "core";
  const { size, in_use, idle, lent, unavailable } = reserve;
  const parts = renderBreakdown(formatCount(idle + lent, unit), "ready", [
    ["in use", in_use, getColor(0)],
    ["idle", idle, getColor(2)],
    ["lent to preemptible jobs", lent, getColor(1)],
    ["held by other jobs, or down", unavailable, "var(--other)"],
  ]);
  // A reserve with a `max` grows while it is used.
  const total = in_use + idle + lent + unavailable;
  const growth = total > size ? `, grown from ${formatNumber(size)}` : "";
  return renderCard(title, `${formatCount(total, unit)} reserved for interactive jobs${growth}`, parts);
}

/** @param {OverviewPage} page */
function renderForecastCard({ score }) {
  if (!score) return renderCard("Forecast accuracy", null, renderEmptyState("Forecasts are being made."));
  const { early, within, late } = score;
  const count = early + within + late;
  const parts = renderBreakdown(formatPercent(within / count), `of ${formatCount(count, "start")} in range`, [
    ["sooner", early, getColor(4)],
    ["in range", within, getColor(0)],
    ["later", late, getColor(5)],
  ]);
  const note = "A job's first forecast is meant to hold four times in five";
  return renderCard(
    "Forecast accuracy",
    note,
    count > 0 ? parts : renderEmptyState("No job that was given a forecast has started yet."),
  );
}
