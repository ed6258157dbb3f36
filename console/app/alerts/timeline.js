// Alerts in time: a lane for each key, and on it a bar for each alert.

import { h, href } from "../lib/dom.js";
import { duration, key, moment } from "../lib/format.js";
import { muted } from "../ui/parts.js";

/** @import { AlertSpan } from "../lib/types.js" */

const MOST_KEYS = 20;

/**
 * @param {AlertSpan[]} alerts At least one.
 * @param {number} end Where open ones end, in milliseconds since 1970.
 * @param {boolean} areStored Whether each has a page.
 */
export function alertTimeline(alerts, end, areStored) {
  const times = alerts.flatMap(({ since, resolved_at: over }) => [
    Date.parse(since),
    over ? Date.parse(over) : end,
  ]);
  const [from, to] = [Math.min(...times), Math.max(...times)];
  /** @param {string} time */
  const at = (time) => ((Date.parse(time) - from) * 100) / Math.max(1, to - from);
  /** @param {AlertSpan} alert */
  const bar = ({ id, since, fired_at: fired, resolved_at: over }) => {
    const title = [
      `Since ${moment(since)}`,
      fired ? `fired ${moment(fired)}` : "pending",
      over ? `resolved ${moment(over)}` : "still open",
    ].join(", ");
    return h(areStored ? "a" : "span", {
      class: `interval ${fired ? "fired" : "waiting"}`,
      href: areStored && href("alerts", id),
      role: !areStored && "img",
      title,
      "aria-label": title,
      style: { left: `${at(since)}%`, right: `${over ? 100 - at(over) : 0}%` },
    });
  };
  const lanes = [...Map.groupBy(alerts, (alert) => key(alert.key))];
  const axis = [moment(from), duration((to - from) / 1000), moment(to)];
  return h(
    "div",
    { class: "lanes" },
    lanes
      .slice(0, MOST_KEYS)
      .map(([name, own]) => [h("strong", {}, name), h("div", { class: "lane" }, own.map(bar))]),
    h(
      "div",
      { class: "axis" },
      axis.map((text) => muted(text)),
    ),
    lanes.length > MOST_KEYS && muted(`${lanes.length - MOST_KEYS} more keys`),
  );
}
