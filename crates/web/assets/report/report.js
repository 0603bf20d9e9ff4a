// Renders a replay report from the JSON embedded in the page.

import { getColor, renderGroupedBars, renderLegend, renderStackedBar, renderSwatch } from "../shared/bars.js";
import { h, renderCard, renderEmptyState, renderTable } from "../shared/dom.js";
import { formatCount, formatDuration, formatNumber, formatPercent } from "../shared/format.js";
import { renderTimeChart } from "../shared/time-chart.js";

/** @type {ReplayReport} */
const report = JSON.parse(document.getElementById("figures")?.textContent ?? "");
const { outcomes, scale } = report;
const unit = scale.counts_gpus ? "GPU" : "core";
const keys = outcomes.map(({ name, recorded }, index) => ({
  label: name,
  color: recorded ? "var(--neutral)" : getColor(outcomes[0].recorded ? index - 1 : index),
}));

/**
 * Prevents line breaks inside a quantity such as "2 h 5 min".
 * @param {string} sentence
 */
function insertNonBreakingSpaces(sentence) {
  return sentence.replace(/(?<=\d) |(?<=\d (?:d|h|min)) (?=\d)/g, "\u00a0");
}

function renderSummaryCard() {
  const { headline, findings, cautions } = report.verdict;
  const cluster = `${formatCount(scale.nodes, "node")} with ${formatCount(scale.counts_gpus ? scale.gpus : scale.cpus, unit)}`;
  return h(
    "section.card.summary",
    { id: "summary" },
    h("p.note", {}, `Replay of ${report.title} on ${cluster}`),
    h("h1", {}, insertNonBreakingSpaces(headline)),
    h(
      "ul",
      {},
      findings.map((finding) => h("li", {}, insertNonBreakingSpaces(finding))),
    ),
    cautions.length > 0 &&
      h(
        "div.warnings",
        {},
        cautions.map((caution) => h("p", {}, insertNonBreakingSpaces(caution))),
      ),
  );
}

/** @type {[string, keyof Metrics, (value: number) => string, ((...values: number[]) => number)?][]} */
const METRICS = [
  ["Mean wait", "wait", formatDuration, Math.min],
  ["Mean wait, each user counted once", "user_wait", formatDuration, Math.min],
  [`Mean wait of jobs of ${formatCount(scale.wide, unit)} or more`, "wide_wait", formatDuration, Math.min],
  ["Median wait", "median_wait", formatDuration, Math.min],
  ["99th percentile wait", "p99_wait", formatDuration, Math.min],
  ["Longest wait", "max_wait", formatDuration, Math.min],
  ["Mean slowdown", "slowdown", (value) => value.toFixed(1), Math.min],
  ["GPUs in use", "gpu_utilization", (value) => formatPercent(value / 100, 1), Math.max],
  ["Cores in use", "cpu_utilization", (value) => formatPercent(value / 100, 1), Math.max],
  ["Jobs run", "jobs", formatNumber],
];

/**
 * Only a fall to zero is shown as −100%.
 * @param {number} value
 * @param {number | null} baseline
 */
function formatRelativeChange(value, baseline) {
  if (!baseline) return "";
  const change = Math.round(100 * (value / baseline - 1));
  if (change >= 100) return `×${formatNumber(value / baseline)}`;
  if (change === -100 && value > 0) return "≈−100%";
  return change === 0 ? "" : `${change > 0 ? "+" : "−"}${Math.abs(change)}%`;
}

/**
 * Renders one measure. Only policies that ran nearly all the jobs are compared.
 * @param {(number | null)[]} values One for each outcome.
 * @param {(value: number) => string} format
 * @param {(...values: number[]) => number} [selectBest]
 */
function renderMetricCells(values, format, selectBest) {
  const rivals = values.filter((value, index) => outcomes[index].comparable && value !== null).map(Number);
  const best = new Set(rivals.map(format)).size > 1 && selectBest && format(selectBest(...rivals));
  return values.map((value, index) => {
    const { comparable } = outcomes[index];
    const text = value === null ? "–" : format(value);
    return [
      h("span.column-label", {}, renderSwatch(keys[index])),
      h(comparable && text === best ? "span.best" : "span", {}, text),
      hasChanges(index) &&
        h("small", {}, value === null ? "" : formatRelativeChange(value, values[report.baseline])),
    ];
  });
}

/** @param {number} index The index of an outcome. */
function hasChanges(index) {
  return outcomes[index].comparable && index !== report.baseline;
}

function renderMetricsCard() {
  const rows = METRICS.flatMap(([label, name, format, selectBest]) => {
    const values = outcomes.map((outcome) => outcome.metrics[name]);
    const isPresent = values.some((value) => value !== null);
    return isPresent ? [[label, ...renderMetricCells(values, format, selectBest)]] : [];
  });
  if (outcomes.some((outcome) => outcome.comparable && outcome.compared_wait !== outcome.metrics.wait)) {
    const waits = outcomes.map((outcome) => outcome.compared_wait);
    rows.unshift(["Mean wait of the compared jobs", ...renderMetricCells(waits, formatDuration, Math.min)]);
  }
  const headings = keys.map((key, index) =>
    h("th.number", { scope: "col" }, renderSwatch(key), hasChanges(index) && h("small")),
  );
  const note =
    outcomes.some((_, index) => hasChanges(index)) &&
    `The best policy of each row is in bold. Changes are from ${outcomes[report.baseline].name}.`;
  return renderCard("Side by side", note, renderTable(["Measure", ...headings], rows));
}

/**
 * @param {string} label
 * @param {"in_use" | "waiting"} curve
 * @param {number} [maxValue]
 */
function renderCurveCard(label, curve, maxValue) {
  const { grid, dated } = report;
  const lines = outcomes.map((outcome, index) => ({
    ...keys[index],
    values: outcome[curve],
    filled: index === 0,
  }));
  const note = `The mean over each ${formatDuration(grid.step)}${maxValue ? `, of ${formatNumber(maxValue)}` : ""}. Drag to zoom; click a name to hide its line.`;
  return renderCard(label, note, renderTimeChart({ label, grid, dated, lines, maxValue }));
}

/** @type {[string, "mean" | "median" | "p90"][]} */
const STATISTICS = [
  ["Mean", "mean"],
  ["Median", "median"],
  ["90th percentile", "p90"],
];

/** @param {"mean" | "median" | "p90"} statistic */
function renderWaitPanels(statistic) {
  return report.waits.map(({ by, groups }) => {
    const rows = groups.map(({ label, waits }) => ({
      label,
      note: formatCount(Math.max(...waits.map((statistics) => statistics?.jobs ?? 0)), "job"),
      bars: waits.map(
        (statistics) =>
          statistics && { value: statistics[statistic], text: formatDuration(statistics[statistic]) },
      ),
    }));
    return h("div.panel", {}, h("h3", {}, `By ${by}`), renderGroupedBars(keys, rows));
  });
}

function renderWaitsCard() {
  const panels = h("div.columns", { "--min-width": "320px" }, renderWaitPanels("mean"));
  const buttons = STATISTICS.map(([label, statistic]) => {
    const button = h("button", { type: "button", "aria-pressed": String(statistic === "mean") }, label);
    button.addEventListener("click", () => {
      for (const other of buttons) other.ariaPressed = String(other === button);
      panels.replaceChildren(...renderWaitPanels(statistic));
    });
    return button;
  });
  const note = "From submission to start. Each chart has its own scale.";
  return renderCard("Who waits", note, h("div.choices", {}, buttons), renderLegend(keys), panels);
}

/**
 * @param {Counts} counts
 * @param {string} noun
 */
function renderWaitChangeBar(counts, noun) {
  const parts = [
    { label: "sooner", color: getColor(0), value: counts.sooner },
    { label: "much the same", color: "var(--rule)", value: counts.same },
    { label: "later", color: getColor(5), value: counts.later },
  ].map((part) => ({ ...part, text: formatCount(part.value, noun) }));
  return [
    renderStackedBar(parts),
    renderLegend(parts.map((part) => ({ ...part, label: `${part.text} ${part.label}` }))),
  ];
}

function renderComparisonCard() {
  const renderChangeTable = (/** @type {string} */ heading, /** @type {WaitChange[]} */ changes) =>
    changes.length > 0 &&
    renderTable(
      [heading, ">Jobs", ">Mean wait before", ">After"],
      changes.map((change) => [
        change.user,
        formatNumber(change.jobs),
        formatDuration(change.before),
        formatDuration(change.after),
      ]),
    );
  const panels = outcomes.map(
    ({ name, people }) =>
      people &&
      h(
        "div.panel",
        {},
        h("h3", {}, `${name} in place of ${outcomes[report.baseline].name}`),
        renderWaitChangeBar(people.users, "user"),
        renderWaitChangeBar(people.jobs, "job"),
        h(
          "div.columns",
          { "--min-width": "380px" },
          renderChangeTable("Gain most", people.gainers),
          renderChangeTable("Lose most", people.losers),
        ),
      ),
  );
  const note = "A change counts if it is over a minute and over a tenth of the wait.";
  return panels.some(Boolean) && renderCard("Who gains and who loses", note, h("div.columns", {}, panels));
}

function renderSharesCard() {
  const { by, parties } = report.shares;
  const rows = parties.map(({ label, standings }) => ({
    label,
    note: `target ${[...new Set(standings.map((fractions) => formatPercent(fractions.target, 1)))].join(" / ")}`,
    bars: standings.map(({ received, due }) => ({
      value: received,
      mark: due,
      text: `${formatPercent(received, 1)} of ${formatPercent(due, 1)}`,
    })),
  }));
  const note = `Each bar is the part of the ${unit} time that the ${by} got while jobs waited. The tick is what it was due: its share among those who had work, and no more than it asked for.`;
  const chart =
    rows.length > 0
      ? [renderLegend(keys), renderGroupedBars(keys, rows)]
      : renderEmptyState("No job had to wait.");
  return renderCard("Shares against targets", note, chart);
}

function renderIdleCard() {
  const replays = outcomes.filter((outcome) => !outcome.recorded);
  const replayKeys = keys.slice(-replays.length);
  const buildRow = (/** @type {string} */ label, /** @type {number[]} */ hours) => ({
    label,
    bars: hours.map((value) => ({ value, text: `${formatNumber(value)} h` })),
  });
  const totals = replays.map(({ idle }) => idle.reduce((sum, { hours }) => sum + hours, 0));
  const causes = replays[0].idle.map(({ label }, causeIndex) =>
    buildRow(
      label,
      replays.map(({ idle }) => idle[causeIndex].hours),
    ),
  );
  const rows = [
    buildRow("all causes", totals),
    ...causes.filter(({ bars }) => bars.some((bar) => bar.value > 0)),
  ];
  const historyNote = outcomes[0].recorded ? " The history does not record why hardware was idle." : "";
  const note = `The ${unit} hours that no job had, after any warm-up and until the last submission.${historyNote}`;
  return renderCard(
    "Idle time by cause",
    note,
    renderLegend(replayKeys),
    renderGroupedBars(replayKeys, rows),
  );
}

document.title = `${report.title} · Slotwise replay`;
document
  .querySelector("main")
  ?.replaceWith(
    h(
      "main",
      {},
      renderSummaryCard(),
      renderMetricsCard(),
      renderCurveCard(
        scale.counts_gpus ? "GPUs in use" : "Cores in use",
        "in_use",
        scale.counts_gpus ? scale.gpus : scale.cpus,
      ),
      renderCurveCard("Jobs waiting", "waiting"),
      renderWaitsCard(),
      renderComparisonCard(),
      h("div.columns", {}, renderSharesCard(), renderIdleCard()),
      renderCard("What was replayed", null, h("pre", {}, report.provenance)),
      h("footer.note", {}, `Slotwise ${report.version}`),
    ),
  );
