// Bar charts built from DOM elements, so that they reflow, print and work with screen readers. No
// chart relies on color alone: each bar is labeled with its value, in legend order.

import { h } from "./dom.js";

/** @typedef {{ label: string, color: string }} LegendKey */
/** @typedef {{ value: number, text: string, mark?: number }} Bar */

/**
 * Returns a color of the Okabe-Ito palette, which is safe for common color vision deficiencies.
 * @param {number} index
 */
export function getColor(index) {
  return `var(--color-${index % 7})`;
}

/** @param {LegendKey} key */
export function renderSwatch({ label, color }) {
  return h("span.key", { "--color": color }, label);
}

/** @param {LegendKey[]} keys */
export function renderLegend(keys) {
  return h("p.legend", {}, keys.map(renderSwatch));
}

/**
 * @param {number} fraction
 * @param {string} color
 * @param {number} [mark] Position of a tick mark, from 0 to 1.
 */
export function renderMeter(fraction, color, mark) {
  const tick = mark !== undefined && h("i.mark", { "--at": mark });
  return h("span.meter", { "--fraction": Math.min(1, fraction), "--color": color }, tick);
}

/**
 * Renders one bar per key in each group, on a common scale.
 * @param {LegendKey[]} keys
 * @param {{ label: string, note?: string, bars: (Bar | null)[] }[]} groups
 */
export function renderGroupedBars(keys, groups) {
  const allBars = groups.flatMap((group) => group.bars);
  const maxValue = Math.max(...allBars.flatMap((bar) => [bar?.value ?? 0, bar?.mark ?? 0])) || 1;
  const renderBar = (/** @type {Bar | null} */ bar, /** @type {number} */ index) =>
    h(
      "div.bar",
      { title: keys[index].label },
      h("span.visually-hidden", {}, `${keys[index].label}: `),
      renderMeter(
        (bar?.value ?? 0) / maxValue,
        keys[index].color,
        bar?.mark === undefined ? undefined : bar.mark / maxValue,
      ),
      h("span.bar-value", {}, bar?.text ?? "no jobs"),
    );
  const rows = groups.map(({ label, note, bars }) =>
    h(
      "div",
      {},
      h("dt", {}, h("span", { title: label }, label), note ? h("small", {}, note) : null),
      h("dd", {}, bars.map(renderBar)),
    ),
  );
  return h("dl.bars", {}, rows);
}

/**
 * Renders `parts` as the segments of one bar.
 * @param {(LegendKey & { value: number, text: string })[]} parts
 * @param {number} [total] The value of the full width.
 */
export function renderStackedBar(parts, total = parts.reduce((sum, part) => sum + part.value, 0)) {
  const visibleParts = parts.filter((part) => part.value > 0);
  const describePart = (/** @type {typeof parts[0]} */ part) => `${part.label}: ${part.text}`;
  const segments = visibleParts.map((part) =>
    h("span", { "--fraction": part.value / total, "--color": part.color, title: describePart(part) }),
  );
  return h(
    "div.stacked-bar",
    { role: "img", "aria-label": visibleParts.map(describePart).join(", ") || "none" },
    segments,
  );
}

/**
 * Renders one bar per label, on a common scale.
 * @param {(Bar & { label: string | Node })[]} bars
 * @param {string} color
 */
export function renderBarList(bars, color) {
  const maxValue = Math.max(...bars.map((bar) => bar.value)) || 1;
  const rows = bars.map(({ label, value, text }) => [
    h("dt", {}, label),
    h("dd", {}, renderMeter(value / maxValue, color)),
    h("dd.bar-value", {}, text),
  ]);
  return h("dl.bar-list", {}, rows);
}
