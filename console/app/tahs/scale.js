// Numbers, dates and times on one kind of axis. A time counts in seconds.

import { Exact } from "../lib/json.js";
import { multiples, niceStep, snap } from "../ui/ticks.js";

/** @import { Bound } from "../lib/types.js" */

const DAY = 86400;
const TIME_STEPS = [1, 5, 15, 60, 300, 900, 3600, 10800, 21600, DAY];

/** @param {Bound} bound */
export function toNumber(bound) {
  if (typeof bound !== "string") return Number(bound);
  const full = /^\d\d:/.test(bound) ? `1970-01-01T${bound}` : bound;
  return Date.parse(/T[\d:.]+$/.test(full) ? `${full}Z` : full) / 1000;
}

/** What was typed, as a bound that keeps every digit. The server judges anything but a number. @param {string} text @returns {Bound} */
export function typed(text) {
  const own = text.trim();
  return /^-?(0|[1-9]\d*)(\.\d+)?$/.test(own) ? new Exact(own) : own;
}

/** An axis for values like `sample`. @param {Bound} sample @param {boolean} [isWhole] Whether all are whole numbers. */
export function scaleOf(sample, isWhole) {
  const kind =
    typeof sample !== "string"
      ? "number"
      : /^\d\d:/.test(sample)
        ? "time"
        : sample.includes("T")
          ? "moment"
          : "date";
  /** A round step of at least `rough`. @param {number} rough */
  const step = (rough) => {
    if (kind === "number") return Math.max(isWhole ? 1 : 0, niceStep(rough));
    return (
      TIME_STEPS.find((own) => own >= rough && (kind !== "date" || own === DAY)) ??
      niceStep(rough / DAY) * DAY
    );
  };
  /** @param {number} value @returns {Bound} */
  const bound = (value) => {
    if (kind === "number") return value;
    const text = new Date(value * 1000).toISOString();
    if (kind === "moment") return text.slice(0, 19) + (String(sample).endsWith("Z") ? "Z" : "");
    return kind === "date" ? text.slice(0, 10) : text.slice(11, 19);
  };
  return {
    step,
    bound,
    /** @param {number} value @param {number} size */
    nearest: (value, size) => bound(snap(value, size)),
    /** Round values with their labels. @param {number} from @param {number} to @param {number} pixels */
    ticks(from, to, pixels) {
      const size = step(((to - from) / pixels) * (kind === "number" ? 55 : 100));
      return multiples(from, to, size).map((value) => {
        const text = String(bound(value));
        return {
          value,
          text:
            kind !== "moment"
              ? text
              : size >= DAY
                ? text.slice(0, 10)
                : text.slice(5, 16).replace("T", " "),
        };
      });
    },
  };
}
