// A pattern as boxes and arrows.

import { h, scrolling } from "../lib/dom.js";
import { inline } from "./code.js";

/** @import { Outline } from "../lib/types.js" */

/** @type {Record<string, string>} */
const CAPTIONS = { or: "any one of", and: "all of, in any order" };
/** @type {Record<string, string>} */
const REPEATS = { "+": "one or more", "*": "any number", "?": "at most one" };

/** @param {Outline} pattern */
export function diagram(pattern) {
  return scrolling(h("div", { class: "diagram scroll" }, part(pattern)));
}

/** @param {Outline} outline @returns {HTMLElement} */
function part({ kind, text, name, clauses, parts }) {
  const title = name != null && h("strong", {}, name);
  const notes = clauses.length > 0 && h("div", { class: "clauses" }, clauses.map(inline));
  if (kind === "step") return h("div", { class: "part step" }, title, inline(text), notes);
  const isSequence = kind === "sequence";
  const arrow = () =>
    h("span", { class: "arrow" }, text.startsWith("IMMEDIATE") ? "directly" : "then");
  const inner = parts.flatMap((own, i) =>
    isSequence && i > 0 ? [arrow(), part(own)] : [part(own)],
  );
  const caption =
    !isSequence &&
    h("span", { class: "caption" }, CAPTIONS[kind] ?? REPEATS[text] ?? text.toLowerCase());
  const isBare = isSequence && !title && !notes;
  return h(
    "div",
    { class: `part ${kind}${isBare ? " bare" : ""}` },
    title,
    caption,
    h("div", { class: "parts" }, inner),
    notes,
  );
}
