// A time series chart based on uPlot. Drag to zoom in, and double-click to zoom out. When the chart
// has focus, the arrow keys move the cursor.

import { h } from "./dom.js";
import { DATE_OPTIONS, TIME_OPTIONS } from "./format.js";
import { formatDate, formatDuration, formatNumber, formatTimestamp } from "./format.js";

/**
 * @typedef {object} Plot
 * @property {string} label
 * @property {Grid} grid
 * @property {boolean} dated True if times are Unix timestamps, false if relative to the trace start.
 * @property {{ label: string, color: string, values: number[], filled?: boolean }[]} lines
 * @property {number} [maxValue] Upper bound of the y axis, such as the capacity.
 * @property {(value: number) => string} [format]
 */

const CHART_HEIGHT = 210;
const DARK_MODE_QUERY = matchMedia("(prefers-color-scheme: dark)");
const INTEGER_STEPS = Array.from(
  { length: 30 },
  (_, index) => [1, 2, 5][index % 3] * 10 ** Math.floor(index / 3),
);
/** Dash patterns distinguish lines without relying on color. */
const DASHES = [[], [], [7, 3], [2, 3], [9, 3, 2, 3]];

export class TimeChart extends HTMLElement {
  /** @type {Plot | undefined} */
  plot;
  /** @type {uPlot | undefined} */
  #chart;
  #resizeObserver = new ResizeObserver(() => this.#chart?.setSize(this.#getSize()));
  #redrawChart = () => this.#drawChart();

  constructor() {
    super();
    this.addEventListener("keydown", (event) => this.#moveCursor(event));
  }

  connectedCallback() {
    this.#drawChart();
    this.#resizeObserver.observe(this);
    DARK_MODE_QUERY.addEventListener("change", this.#redrawChart);
  }

  disconnectedCallback() {
    this.#chart?.destroy();
    this.#chart = undefined;
    this.#resizeObserver.disconnect();
    DARK_MODE_QUERY.removeEventListener("change", this.#redrawChart);
  }

  /**
   * Copies the plot of `other`, unless this chart is zoomed or hovered.
   * @param {TimeChart} other
   */
  updateFrom({ plot }) {
    const { scales, data } = this.#chart ?? {};
    const isZoomed = scales?.x.min !== data?.[0][0] || scales?.x.max !== data?.[0].at(-1);
    const isInspected = (isZoomed || this.matches(":hover")) && plot?.grid.step === this.plot?.grid.step;
    if (isInspected || JSON.stringify(plot) === JSON.stringify(this.plot)) return;
    this.plot = plot;
    this.#drawChart();
  }

  #getSize() {
    return { width: this.clientWidth, height: CHART_HEIGHT };
  }

  /**
   * Resolves the CSS variable in `color`, which a canvas cannot do.
   * @param {string} color
   */
  #resolveColor(color) {
    return getComputedStyle(this).getPropertyValue(color.slice("var(".length, -1)).trim();
  }

  #drawChart() {
    if (!this.plot) return;
    const { grid, dated, lines, maxValue, format = formatNumber } = this.plot;
    const times = Array.from(
      { length: grid.count },
      (_, index) => (dated ? grid.start : 0) + index * grid.step,
    );
    const font = `12px ${getComputedStyle(this).fontFamily}`;
    const axis = { stroke: this.#resolveColor("var(--muted)"), font, ticks: { show: false } };
    const series = lines.map(({ label, color, filled }, index) => ({
      label,
      stroke: this.#resolveColor(color),
      fill: filled ? `${this.#resolveColor(color)}26` : undefined,
      width: 1.75,
      dash: DASHES[index % DASHES.length].map((length) => length * devicePixelRatio),
      points: { show: grid.count === 1 },
      value: createLegendFormatter(format),
    }));
    /** @type {uPlot.Options} */
    const options = {
      ...this.#getSize(),
      padding: [8, 16, 0, 0],
      cursor: { y: false, sync: { key: "page" } },
      scales: {
        x: { time: true },
        y: { range: (_, _min, max) => [0, Math.max(maxValue ?? 1, max * (maxValue ? 1 : 1.05))] },
      },
      series: [
        { label: "At", value: createLegendFormatter(dated ? formatTimestamp : formatDuration) },
        ...series,
      ],
      axes: [
        { ...axis, grid: { show: false }, size: 30, space: 80, ...(dated ? DATE_AXIS : ELAPSED_AXIS) },
        {
          ...axis,
          grid: { stroke: this.#resolveColor("var(--rule)"), width: 1 },
          size: 54,
          space: 36,
          ...(format === formatNumber && { incrs: INTEGER_STEPS }),
          values: (_, ticks) => ticks.map(format),
        },
      ],
    };
    this.#chart?.destroy();
    this.#chart = new uPlot(options, [times, ...lines.map((line) => line.values)], this);
  }

  /** @param {KeyboardEvent} event */
  #moveCursor(event) {
    const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!offset || !this.#chart) return;
    event.preventDefault();
    const times = this.#chart.data[0];
    const index = Math.max(0, Math.min(times.length - 1, (this.#chart.cursor.idx ?? times.length) + offset));
    this.#chart.setCursor({ left: this.#chart.valToPos(times[index], "x"), top: 1 });
  }
}
customElements.define("time-chart", TimeChart);

/**
 * @param {(value: number) => string} format
 * @returns {uPlot.Series.Value}
 */
function createLegendFormatter(format) {
  return (_, value) => (value === null ? "" : format(value));
}

/** @type {uPlot.Axis} */
const DATE_AXIS = {
  values: (_chart, ticks, _axis, _space, step) =>
    ticks.map((time) => {
      const timeText = formatDate(time, step < 60 ? { ...TIME_OPTIONS, second: "2-digit" } : TIME_OPTIONS);
      if (step >= 28 * 86400) return formatDate(time, { month: "short", year: "numeric" });
      return step >= 86400 || timeText === "00:00" ? formatDate(time, DATE_OPTIONS) : timeText;
    }),
};

/** @type {uPlot.Axis} */
const ELAPSED_AXIS = {
  splits: (_chart, _axis, min, max, step) => {
    const first = Math.ceil(min / step);
    return Array.from({ length: Math.floor(max / step) - first + 1 }, (_, index) => (first + index) * step);
  },
  values: (_, ticks) => ticks.map((time) => (time === 0 ? "start" : formatDuration(time))),
};

/** @param {Plot} plot */
export function renderTimeChart(plot) {
  const attributes = { tabindex: 0, role: "figure", "aria-label": plot.label };
  return Object.assign(h("time-chart", attributes), { plot });
}
