// Values as people read them. Times are in the reader's zone.

import { stringify } from "./json.js";

/** @param {unknown} number */
export function count(number) {
  return Number(number).toLocaleString("en");
}

/** @param {number} number @param {string} one @param {string} [many] */
export function plural(number, one, many = `${one}s`) {
  return `${count(number)} ${number === 1 ? one : many}`;
}

/** @param {unknown} share From 0 to 1. */
export function percent(share) {
  const hundredths = Number(share) * 100;
  return hundredths > 0 && hundredths < 0.05 ? "<0.1%" : `${hundredths.toFixed(1)}%`;
}

/** @param {unknown} number */
export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, Number(number))) / 3));
  const unit = ["B", "kB", "MB", "GB", "TB"][power];
  return `${Number((Number(number) / 1000 ** power).toPrecision(3))} ${unit}`;
}

/** @type {[number, string][]} */
const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

/** @param {number} seconds */
export function duration(seconds) {
  const unit = UNITS.find(([size]) => seconds >= size);
  if (!unit) return `${Math.round(seconds * 1000)} ms`;
  return `${Number((seconds / unit[0]).toFixed(seconds < 10 * unit[0] ? 1 : 0))} ${unit[1]}`;
}

export const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** `2013-02-08 21:10:00`. @param {string | number} time RFC 3339, or milliseconds since 1970. */
export function moment(time) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return String(time);
  const onTheWall = new Date(date.getTime() - date.getTimezoneOffset() * 60000);
  return onTheWall.toISOString().slice(0, -5).replace("T", " ");
}

/** @param {string} time */
export function ago(time) {
  const seconds = Math.round((Date.now() - Date.parse(time)) / 1000);
  if (Math.abs(seconds) < 2) return "now";
  return seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`;
}

/** A value of a row, with every digit. @param {unknown} value */
export function cell(value) {
  if (value == null) return "NULL";
  return typeof value === "string" ? value : stringify(value);
}

/** @param {unknown[]} parts */
export function key(parts) {
  return parts.map(cell).join(", ") || "–";
}

/** The end of an id, which is the part that differs between neighbours. @param {string} id */
export function shortId(id) {
  return id.slice(-6);
}

/** The server's messages start in lower case and have no stop. @param {unknown} error */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  // One that starts with a command, a field or a name with a sign in it keeps its case.
  const starts = /^(?!watchword )[a-z]+[ ,]/;
  return (starts.test(text) ? text[0].toUpperCase() + text.slice(1) : text).replace(
    /[^.?]$/,
    "$&.",
  );
}
