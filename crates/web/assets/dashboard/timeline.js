// The plan's timeline: one row per node, divided into one lane per GPU or core.

import { h } from "../shared/dom.js";
import { TIME_OPTIONS, formatDate, formatNumber, formatTimestamp } from "../shared/format.js";
import { buildUrl } from "./address.js";
import { describeJob, formatSize, getJobStyle, renderFilterLink, renderStateBadge } from "./parts.js";

const TICK_MINUTES = [10, 60, 180, 360, 720, 1440];
const MAX_TICKS = 8;
/** Minimum height of a labeled block, in pixels. */
const MIN_LABEL_HEIGHT = 12;
/** Minimum width of a labeled block, as a fraction of the timeline. */
const MIN_LABEL_WIDTH = 0.04;
/** The size of a callout: a fraction of the timeline, and pixels. */
const [CALLOUT_WIDTH, CALLOUT_HEIGHT] = [0.18, 17];

/** @param {PlanPage} page */
export function renderTimeline(page) {
  const height = Math.round(Math.max(24, Math.min(320, 640 / page.rows.length)));
  const tickLabels = computeTicks(page.start, page.end).map((time) => {
    const timeText = formatDate(time, TIME_OPTIONS);
    const label = timeText === "00:00" ? formatDate(time, { weekday: "short", day: "numeric" }) : timeText;
    return h("span", { "--from": toFraction(page, time) }, label);
  });
  const axis = h("div.axis", { "aria-hidden": "true" }, h("b", {}, "now"), tickLabels);
  const nodeRows = page.rows.map((row) => renderNodeRow(page, row, height));
  return h("div.scroll", {}, h("div.timeline", { "--height": `${height}px` }, axis, nodeRows));
}

/**
 * Returns the position of `time` in the timeline, from 0 to 1.
 * @param {PlanPage} page
 * @param {number | null} time Null means never.
 */
function toFraction({ start, end }, time) {
  return Math.max(0, Math.min(1, ((time ?? end) - start) / (end - start)));
}

/**
 * Returns axis ticks between `start` and `end`, aligned to the browser's time zone.
 * @param {number} start
 * @param {number} end
 */
function computeTicks(start, end) {
  const step = TICK_MINUTES.find((minutes) => (end - start) / 60 / minutes <= MAX_TICKS) ?? 1440;
  const getTickTime = (/** @type {number} */ index) =>
    new Date(start * 1000).setHours(0, index * step, 0, 0) / 1000;
  const times = Array.from({ length: 1440 / step + MAX_TICKS + 1 }, (_, index) => getTickTime(index));
  return times.filter((time) => time > start + (end - start) / 14 && time < end - (end - start) / 40);
}

/**
 * @param {PlanPage} page
 * @param {PlanRow} row
 * @param {number} height
 */
function renderNodeRow(page, row, height) {
  const badges = [
    row.state !== "up" && renderStateBadge(row.state),
    row.private > 0 &&
      h("span.badge", { "data-state": "private" }, `${formatNumber(row.private)} held by private jobs`),
    row.state === "up" &&
      row.reserve > 0 &&
      h("span.badge", { "data-state": "reserve" }, `${row.reserve} in the interactive reserve`),
  ];
  const windows = row.windows.filter(({ start, end }) => toFraction(page, start) < toFraction(page, end));
  const jobBlocks = row.blocks.map(([jobIndex, startLane, endLane]) =>
    renderJobBlock(page, page.jobs[jobIndex], [startLane / row.lanes, endLane / row.lanes], height),
  );
  const reservedJobs = [...new Set(row.blocks.map(([jobIndex]) => page.jobs[jobIndex]))].filter(
    (entry) => entry.firmness === "reserved",
  );
  const callouts = [
    ...windows.map(({ kind, name, start }) => ({ start, text: `${kind} ${name}` })),
    ...reservedJobs.map(({ job, start }) => ({ start, text: `reserved for job ${job.id}` })),
  ];
  return [
    h("div.name", {}, renderFilterLink("node", row.name)),
    h(
      "div.track",
      { "data-node": row.name, "data-state": row.state },
      h("span.badges", {}, badges),
      windows.map((window) => renderWindowBlock(page, window)),
      jobBlocks,
      renderCallouts(page, callouts, height),
    ),
  ];
}

/**
 * @param {PlanPage} page
 * @param {PlanEntry} entry
 * @param {[number, number]} extent The top and the bottom, as fractions of the row.
 * @param {number} rowHeight
 */
function renderJobBlock(page, { job, firmness, start, end, size }, [top, bottom], rowHeight) {
  const [from, to] = [toFraction(page, start), toFraction(page, end)];
  const until = end === null ? "with no limit" : `to ${formatTimestamp(end)}`;
  const isTall = (bottom - top) * rowHeight >= MIN_LABEL_HEIGHT;
  const attributes = {
    href: buildUrl("job", { id: job.id }),
    // The queue page has the same links in a usable tab order.
    tabindex: -1,
    title: `${describeJob(job)}\n${formatSize(size)}, ${firmness} from ${formatTimestamp(start)} ${until}`,
    "data-kind": firmness,
    "--from": from,
    "--to": to,
    "--top": top,
    "--bottom": bottom,
  };
  return h(
    isTall ? "a.block.tall" : "a.block",
    { ...attributes, ...getJobStyle(page.palette, job) },
    isTall && to - from > MIN_LABEL_WIDTH && `${job.id} · ${job.user} · ${job.name}`,
  );
}

/**
 * @param {PlanPage} page
 * @param {PlanRow["windows"][0]} window
 */
function renderWindowBlock(page, { kind, name, start, end }) {
  const noun = kind === "reservation" ? "Reservation" : "Maintenance";
  return h("i.block", {
    title: `${noun} ${name}, from ${formatTimestamp(start)} to ${formatTimestamp(end)}`,
    "data-kind": kind,
    "--from": toFraction(page, start),
    "--to": toFraction(page, end),
  });
}

/**
 * Labels the start of each reserved period, whose block may be too narrow for text. A label takes
 * the first line of the row where it overlaps no other, and is omitted if there is none.
 * @param {PlanPage} page
 * @param {{ start: number, text: string }[]} callouts
 * @param {number} rowHeight
 */
function renderCallouts(page, callouts, rowHeight) {
  const lineEnds = Array(Math.floor(rowHeight / CALLOUT_HEIGHT)).fill(0);
  return callouts
    .toSorted((first, second) => first.start - second.start)
    .map(({ start, text }) => {
      const from = Math.min(toFraction(page, start), 1 - CALLOUT_WIDTH);
      const line = lineEnds.findIndex((end) => end <= from);
      if (line < 0) return null;
      lineEnds[line] = from + CALLOUT_WIDTH;
      return h(
        "span.callout",
        { "--from": from, "--width": CALLOUT_WIDTH, "--top": `${line * CALLOUT_HEIGHT}px` },
        text,
      );
    });
}
