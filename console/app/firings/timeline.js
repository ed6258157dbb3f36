// A firing in time: a lane for each interval and for each step.

import { h } from "../lib/dom.js";
import { duration, moment } from "../lib/format.js";
import { muted } from "../ui/parts.js";

/** @import { Firing } from "../lib/types.js" */

/** How many times the length of its intervals the axis may run on after them. */
const FAR = 20;

/** @param {Firing} firing */
export function timeline({ span, events, intervals, relations }) {
  const ends = intervals.flatMap(({ start, end }) => [start ?? "", end ?? ""]).map(Date.parse);
  const [first, last] = [Math.min(...ends), Math.max(...ends)];
  // A row may be written years after the span that it tells of, and would squeeze it to nothing.
  const isFar = (/** @type {number} */ time) =>
    ends.length > 0 && time > last + FAR * (last - first);
  const others = [...span, ...events.map((event) => event.time)].map(Date.parse);
  const times = [...ends, ...others.filter((time) => !isFar(time))].filter(Number.isFinite);
  const [from, to] = [
    times.reduce((a, b) => Math.min(a, b)),
    times.reduce((a, b) => Math.max(a, b)),
  ];
  /** @param {string} time */
  const at = (time) =>
    to > from ? Math.min(100, ((Date.parse(time) - from) * 100) / (to - from)) : 50;
  /** @param {string} name @param {import("../lib/dom.js").Child} content */
  const lane = (name, content) => [h("strong", {}, name), h("div", { class: "lane" }, content)];

  const spans = intervals.flatMap(({ name, start, end }) => {
    const length =
      start && end
        ? duration((Date.parse(end) - Date.parse(start)) / 1000)
        : end
          ? ""
          : "still open";
    const props = {
      class: `interval${end ? "" : " open"}`,
      title: `${start ? moment(start) : "…"} to ${end ? moment(end) : "…"}`,
      style: { left: `${start ? at(start) : 0}%`, right: `${end ? 100 - at(end) : 0}%` },
    };
    return lane(name, h("span", props, length));
  });
  const steps = [...new Set(events.map((event) => event.step))].flatMap((step) => {
    const dots = events.map(
      (event, index) =>
        event.step === step &&
        !isFar(Date.parse(event.time)) &&
        h(
          "span",
          { class: "dot", title: moment(event.time), style: { left: `${at(event.time)}%` } },
          index + 1,
        ),
    );
    return dots.some(Boolean) ? lane(step, dots) : [];
  });
  const axis =
    to > from ? [moment(from), duration((to - from) / 1000), moment(to)] : ["", moment(from), ""];
  return [
    h(
      "div",
      { class: "lanes" },
      spans,
      steps,
      h(
        "div",
        { class: "axis" },
        axis.map((text) => muted(text)),
      ),
    ),
    ...relations.map(({ left, relation, right }) =>
      h("p", {}, h("strong", {}, left), ` ${relation} `, h("strong", {}, right)),
    ),
  ];
}
