// Counts over time, as bars.

import { fill, h, onWidth, svg } from "../lib/dom.js";
import { count, moment, plural } from "../lib/format.js";
import { niceStep } from "./ticks.js";

/** @import { Bucket } from "../lib/types.js" */

const [HEIGHT, TOP, BOTTOM, LEFT] = [150, 8, 22, 44];

/** Firings over time. Given `before`, it is drawn in grey beside them. @param {Bucket[]} buckets @param {Bucket[]} [before] */
export function bars(buckets, before = []) {
  const chart = h("div", { class: "bars" });
  const every = [...buckets, ...before];
  const from = Math.min(...every.map((bucket) => Date.parse(bucket.start)));
  const to = Math.max(from + 1, ...every.map((bucket) => Date.parse(bucket.end)));
  const most = Math.max(1, ...every.map((bucket) => bucket.count));
  const step = Math.max(1, niceStep(most / 3));
  const levels = Array.from({ length: Math.ceil(most / step) + 1 }, (_, i) => i * step);
  /** @param {number} value */
  const y = (value) =>
    HEIGHT - BOTTOM - (value / step / (levels.length - 1)) * (HEIGHT - BOTTOM - TOP);
  const days = (to - from) / 864e5;
  const [first, last] =
    days > 6 ? [0, 10] : days > 0.9 ? [5, 16] : days > 0.01 ? [11, 16] : [11, 19];

  /** @param {number} width */
  const draw = (width) => {
    /** @param {number} time */
    const x = (time) => LEFT + ((time - from) / (to - from)) * (width - LEFT);
    /** @param {Bucket[]} series @param {string} kind @param {number} offset */
    const drawn = (series, kind, offset) =>
      series.map((bucket) => {
        const [left, right] = [x(Date.parse(bucket.start)), x(Date.parse(bucket.end))];
        const own = ((right - left) * 0.84) / (before.length ? 2 : 1);
        const height = bucket.count && Math.max(1.5, y(0) - y(bucket.count));
        return svg(
          "rect",
          {
            class: kind,
            x: left + offset * own,
            y: y(0) - height,
            width: Math.max(1, own),
            height,
            rx: 1.5,
          },
          svg("title", {}, `${moment(bucket.start)}: ${plural(bucket.count, "firing")}`),
        );
      });
    const parts = Math.max(1, Math.floor(width / 190));
    const times = Array.from({ length: parts + 1 }, (_, i) => {
      const time = from + ((to - from) * i) / parts;
      const anchor = i === 0 ? "start" : i === parts ? "end" : "middle";
      return svg(
        "text",
        { x: x(time), y: HEIGHT - 5, "text-anchor": anchor },
        moment(time).slice(first, last),
      );
    });
    const grid = levels.flatMap((level) => [
      svg("line", { class: "grid", x1: LEFT, x2: width, y1: y(level), y2: y(level) }),
      svg("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, short(level)),
    ]);
    const label = `Firings from ${moment(from)} to ${moment(to)}, at most ${count(most)} in a bar`;
    const marks = [drawn(before, "before", 0), drawn(buckets, "bar", before.length ? 1 : 0)];
    fill(
      chart,
      svg("svg", { width, height: HEIGHT, role: "img", "aria-label": label }, grid, marks, times),
    );
  };
  if (every.length) onWidth(chart, draw);
  return chart;
}

/** @param {number} number */
function short(number) {
  return number.toLocaleString("en", { notation: "compact" });
}

/** A share from 0 to 1, as a short bar. @param {number} share */
export function meter(share) {
  return h("span", { class: "meter" }, h("span", { style: { width: `${(share || 0) * 100}%` } }));
}
