// Formatting of numbers, durations and timestamps.

/** @type {[number, string][]} */
const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];
const INTEGER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const DECIMAL_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/**
 * Formats `duration` with its two largest units, as the CLI does.
 * @param {number} duration In seconds.
 */
export function formatDuration(duration) {
  const seconds = Math.max(0, Math.round(duration));
  const unitIndex = seconds === 0 ? 3 : UNITS.findIndex(([size]) => seconds >= size);
  const [[size, unit], nextUnit] = UNITS.slice(unitIndex);
  const remainder = nextUnit ? Math.floor((seconds % size) / nextUnit[0]) : 0;
  return `${Math.floor(seconds / size)} ${unit}${remainder > 0 ? ` ${remainder} ${nextUnit[1]}` : ""}`;
}

/**
 * Formats `duration`, rounded to minutes if it is at least one minute.
 * @param {number} duration
 */
export function formatRoundedDuration(duration) {
  return formatDuration(duration < 60 ? duration : Math.round(duration / 60) * 60);
}

/** @param {number} value */
export function formatNumber(value) {
  return (Math.abs(value) < 10 ? DECIMAL_FORMAT : INTEGER_FORMAT).format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function formatCount(value, noun) {
  return `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/**
 * @param {number} fraction
 * @param {number} [digits]
 */
export function formatPercent(fraction, digits = 0) {
  return `${(100 * fraction).toFixed(digits)}%`;
}

/**
 * Formats `time` in the browser's time zone.
 * @param {number} time Seconds since the Unix epoch.
 * @param {Intl.DateTimeFormatOptions} options
 */
export function formatDate(time, options) {
  return new Date(time * 1000).toLocaleString("en-GB", options);
}

/** @type {Intl.DateTimeFormatOptions} */
export const TIME_OPTIONS = { hour: "2-digit", minute: "2-digit" };
/** @type {Intl.DateTimeFormatOptions} */
export const DATE_OPTIONS = { day: "numeric", month: "short" };

/** @param {number} time */
export function formatTimestamp(time) {
  const isThisYear = new Date(time * 1000).getFullYear() === new Date().getFullYear();
  return formatDate(time, {
    ...DATE_OPTIONS,
    ...TIME_OPTIONS,
    ...(isThisYear ? { weekday: "short" } : { year: "numeric" }),
  });
}
