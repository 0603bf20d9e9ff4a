// The nodes page: the job or idle cause of each GPU. Nodes without GPUs show cores instead.

import { renderMeter } from "../../shared/bars.js";
import { h } from "../../shared/dom.js";
import { formatCount, formatNumber, formatPercent, formatTimestamp } from "../../shared/format.js";
import { buildUrl } from "../address.js";
import {
  describeJob,
  formatAmounts,
  formatMemory,
  formatSize,
  getJobStyle,
  renderFilterLink,
  renderHeading,
  renderJobLink,
  renderNoNodes,
  renderPager,
  renderPaletteLegend,
  renderSearchBox,
  renderStateBadge,
  renderWideTable,
} from "../parts.js";

/** Up to this node count, each tile also lists its jobs. */
const MAX_DETAILED_NODES = 3;

/** @type {PageRenderer<NodesPage>} */
export function renderNodesPage({ nodes, licenses, paging, palette }, _query, _now, status) {
  const isDetailed = nodes.length <= MAX_DETAILED_NODES;
  const tiles = nodes.map((node) => renderNodeTile(node, palette, isDetailed));
  return [
    renderHeading("Nodes", renderSearchBox("Node, state, GPU type, user:NAME …")),
    h("div.legends", {}, renderPaletteLegend(palette), renderIdleLegend(nodes)),
    licenses.length > 0 && renderLicenses(licenses),
    tiles.length > 0
      ? h(isDetailed ? "div.node-grid.detailed" : "div.node-grid", {}, tiles)
      : renderNoNodes(status),
    renderPager(paging),
  ];
}

/**
 * @param {string} label
 * @param {number} used
 * @param {number} total
 * @param {boolean} showsCounts Otherwise the text is a percentage.
 */
function renderGauge(label, used, total, showsCounts, format = formatNumber) {
  const fraction = used / (total || 1);
  const counts = `${format(used)} of ${format(total)}`;
  const text = `${label} ${showsCounts ? counts : formatPercent(fraction)}`;
  return h(
    "div",
    { title: `${label}: ${counts}` },
    text,
    renderMeter(Math.min(fraction, 1), "var(--neutral)"),
  );
}

/** @param {NodesPage["licenses"]} licenses */
function renderLicenses(licenses) {
  const gauges = licenses.map(({ name, used, total }) => renderGauge(name, used, total, true));
  return h(
    "section.card.node",
    { id: "licenses" },
    h("h2", {}, "Licenses in use"),
    h("div.gauges", {}, gauges),
  );
}

/** @param {NodeTile} node */
function getPrimaryResource(node) {
  return node.capacity.gpus > 0 ? "gpus" : "cpus";
}

/** @param {NodeTile[]} nodes */
function renderIdleLegend(nodes) {
  const entries = nodes.flatMap((node) => node.idle.filter((entry) => entry[getPrimaryResource(node)] > 0));
  const labels = new Map(
    entries.map((entry) => [entry.cause, entry.cause === "kept" ? "reserved" : entry.label]),
  );
  const keys = [...labels]
    .sort()
    .map(([cause, label]) => h("span", {}, h("i.idle", { "data-cause": cause }), label));
  return h("p.legend.patterns", {}, keys.length > 0 && h("span.note", {}, "Idle:"), keys);
}

/**
 * @param {NodeTile} node
 * @param {Palette} palette
 * @param {boolean} isDetailed
 */
function renderNodeTile(node, palette, isDetailed) {
  const { name, state, models, capacity, allocated } = node;
  const hardwareLabel = `${formatSize(capacity)}${models.length > 0 ? ` · ${models.join(", ")}` : ""}`;
  const gauges = [
    renderGauge("Cores", allocated.cpus, capacity.cpus, isDetailed),
    renderGauge("Memory", allocated.memory_mb, capacity.memory_mb, isDetailed, formatMemory),
    node.gres.map((usage) => renderGauge(usage.id, usage.allocated, usage.total, isDetailed)),
  ];
  const hardwareNote = h("small", { title: node.features.join(", ") }, hardwareLabel);
  return h(
    "section.card.node",
    { "data-node": name },
    h(
      "header",
      {},
      h("h2", {}, renderFilterLink("node", name)),
      state === "up" ? hardwareNote : renderStateBadge(state),
    ),
    renderAllocationBar(node, palette),
    h("div.gauges", {}, gauges),
    h("ul.node-notes", {}, renderNodeNotes(node)),
    isDetailed && node.jobs.length > 0 && renderJobTable(node),
  );
}

/**
 * @param {NodeTile} node
 * @param {Palette} palette
 */
function renderAllocationBar(node, palette) {
  const resource = getPrimaryResource(node);
  const jobs = node.jobs.filter((job) => job.size[resource] > 0);
  const allocatedSegments = jobs.map((job) => {
    const title = `${describeJob(job)}: ${formatSize(job.size)}`;
    const attributes = { href: buildUrl("job", { id: job.id }), title, "aria-label": title };
    return h(
      "a",
      { ...attributes, ...getJobStyle(palette, job), "--count": job.size[resource] },
      h("span", {}, job.user),
    );
  });
  const privateSegment =
    node.private[resource] > 0 &&
    h("i.private", { title: "Private jobs", "--count": node.private[resource] });
  const idleSegments = node.idle
    .filter((entry) => entry[resource] > 0)
    .flatMap((entry) => {
      const renderSegment = (/** @type {number} */ count) =>
        h("i.idle", { "data-cause": entry.cause, title: `Idle: ${entry.label}`, "--count": count });
      return resource === "gpus"
        ? Array.from({ length: entry.gpus }, () => renderSegment(1))
        : [renderSegment(entry.cpus)];
    });
  return h(
    "div.allocation-bar",
    { "--total": node.capacity[resource] },
    allocatedSegments,
    privateSegment,
    idleSegments,
  );
}

/** @param {NodeTile} node */
function renderNodeNotes(node) {
  const resource = getPrimaryResource(node);
  const idle = node.state === "up" ? node.idle : [];
  const renderLine = (/** @type {string} */ amount, /** @type {IdleResources} */ { job, label }) =>
    h("li", {}, `${amount} idle: `, job ? ["reserved for ", renderJobLink(job, `job ${job}`)] : label);
  const lines = [
    node.private[resource] > 0 && h("li", {}, `${formatNumber(node.private[resource])} held by private jobs`),
    ...idle.flatMap((entry) =>
      entry[resource] > 0 ? [renderLine(formatNumber(entry[resource]), entry)] : [],
    ),
    ...idle.flatMap((entry) => (entry.gres?.length ? [renderLine(formatAmounts(entry.gres), entry)] : [])),
  ];
  const cpuOnlyJobCount = node.jobs.filter((job) => job.size[resource] === 0).length;
  const notes =
    cpuOnlyJobCount > 0 ? [`${formatCount(cpuOnlyJobCount, "job")} with no GPU`, ...node.notes] : node.notes;
  return [...lines, ...notes.map((note) => h("li", {}, note))];
}

/** @param {NodeTile} node */
function renderJobTable({ jobs }) {
  const hasGres = jobs.some((job) => job.gres.length > 0);
  const rows = jobs.map(({ id, name, user, size, gres, devices, until }) => [
    renderJobLink(id),
    h("span.clipped", { title: name }, name),
    renderFilterLink("user", user),
    devices.length > 0 ? `${size.gpus} (#${devices.join(", #")})` : size.gpus || "–",
    formatNumber(size.cpus),
    formatMemory(size.memory_mb),
    ...(hasGres ? [formatAmounts(gres) || "–"] : []),
    until === null ? "no limit" : formatTimestamp(until),
  ]);
  return renderWideTable(
    ["Job", "Name", "User", ">GPUs", ">Cores", ">Memory", ...(hasGres ? [">GRES"] : []), ">Ends by"],
    rows,
  );
}
