// Renders the output of `slotwise why` and `slotwise when`, with a chart of the forecast.

import { h, renderCard } from "../../shared/dom.js";
import { formatRoundedDuration, formatTimestamp } from "../../shared/format.js";

/**
 * @param {Section[]} sections The first has only a title, which states the job's status.
 * @param {Forecast | null} forecast
 * @param {number} now
 * @param {string} [note] Shown below the status.
 */
export function renderExplanation([statusSection, ...sections], forecast, now, note) {
  const cards = sections.map(({ title, lines }) =>
    renderCard(title, null, h("div.prose", {}, lines.map(renderParagraph))),
  );
  return [
    h(
      "section.card",
      { id: "job-status" },
      h("h2", {}, statusSection.title),
      note && h("p.note", {}, note),
      forecast && renderForecast(forecast, now),
    ),
    ...cards,
  ];
}

/** @param {string} line Text between backticks is rendered as code. */
function renderParagraph(line) {
  return h(
    "p",
    {},
    line.split("`").map((text, index) => (index % 2 === 1 ? h("code", {}, text) : text)),
  );
}

/**
 * @param {Forecast} forecast
 * @param {number} now
 */
function renderForecast({ low, likely, high, by_limits }, now) {
  const end = Math.max(high, by_limits ?? high, now + 60);
  const toFraction = (/** @type {number} */ time) => Math.max(0, (time - now) / (end - now));
  const range = h(
    "div.range",
    { "aria-hidden": "true" },
    h("i.interval", { "--from": toFraction(low), "--to": toFraction(high) }),
    by_limits !== null && h("i.mark", { "--at": toFraction(by_limits) }),
    h("i.likely", { "--at": toFraction(likely) }),
  );
  const scale = h(
    "p.scale.note",
    { "aria-hidden": "true" },
    h("span", {}, "now"),
    h("span", {}, `in ${formatRoundedDuration(end - now)}`),
  );
  const keys = [
    formatTimestamp(low) !== formatTimestamp(high) &&
      h(
        "span",
        {},
        h("i.interval"),
        `Four times in five: ${formatTimestamp(low)} to ${formatTimestamp(high)}`,
      ),
    by_limits !== null &&
      h("span", {}, h("i.mark"), `If every job runs to its limit: ${formatTimestamp(by_limits)}`),
  ];
  const lead = h(
    "p.lead",
    {},
    h(
      "b",
      {},
      likely - now < 60
        ? "Likely to start within a minute"
        : `Likely to start in ${formatRoundedDuration(likely - now)}`,
    ),
    ` ${formatTimestamp(likely)}`,
  );
  return [lead, h("div", {}, range, scale), h("p.legend.patterns", {}, keys)];
}
