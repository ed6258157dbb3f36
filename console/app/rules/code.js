// A rule's text, in colour.

import { h, link } from "../lib/dom.js";
import { key, percent } from "../lib/format.js";
import { muted, table, verbatim } from "../ui/parts.js";
import { tokenize } from "./tokens.js";

/** @typedef {{from: number, to: number, tone: string}} Mark A stretch of the text to set off. */

/** @param {string} source @param {Mark[]} [marks] */
export function coloured(source, marks = []) {
  const edges = marks.flatMap(({ from, to }) => [from, to]);
  return tokenize(source).flatMap(({ kind, text, at }) => {
    const inside = edges.filter((edge) => edge > at && edge < at + text.length);
    const starts = [...new Set([at, ...inside])].sort((a, b) => a - b);
    return starts.map((start, i) => {
      const tone = marks.find(({ from, to }) => from <= start && start < to)?.tone;
      const part = source.slice(start, starts[i + 1] ?? at + text.length);
      return h("span", { class: `t-${kind}${tone ? ` mark ${tone}` : ""}` }, part);
    });
  });
}

/** @param {string} source @param {Mark[]} [marks] */
export function code(source, marks) {
  return verbatim(coloured(source, marks));
}

/** The start of a text, for a list. @param {string} source */
export function excerpt(source) {
  return h("code", { class: "excerpt" }, coloured(source.slice(0, 400)));
}

/** @param {string} source */
export function inline(source) {
  return h("code", {}, coloured(source));
}

/** The lines that differ between two texts, with the tokens that are new or gone. @param {string} before @param {string} after */
export function difference(before, after) {
  /** @param {string} own @param {string} other @param {string} tone */
  const side = (own, other, tone) => {
    const theirs = other.split("\n");
    const text = own
      .split("\n")
      .filter((line) => !theirs.includes(line))
      .join("\n");
    const known = new Set(tokenize(other).map((token) => token.text));
    const changed = tokenize(text).filter((token) => !known.has(token.text));
    const marks = changed.map(({ at, text: word }) => ({ from: at, to: at + word.length, tone }));
    return [muted(tone === "gone" ? "Now" : "After"), code(text, marks)];
  };
  return h("div", { class: "difference" }, side(before, after, "gone"), side(after, before, "new"));
}

/** @param {import("../lib/types.js").Term[]} terms @param {string[]} [unsaved] TAHs that are not stored yet. */
export function termTable(terms, unsaved = []) {
  /** @param {import("../lib/types.js").Term} term */
  const origin = ({ tah, tah_version: version, group }) => {
    if (tah == null) return muted("its key's past");
    if (unsaved.includes(tah)) return [tah, muted(" made on saving")];
    return [link("tahs", tah), muted(` v${version}${group ? `, group ${key(group)}` : ""}`)];
  };
  const rows = terms.map((own) => [
    h("code", { class: "t-term" }, own.tah == null ? own.term : `"${own.term}"`),
    own.reason ?? inline(own.exact),
    origin(own),
    own.share == null ? "–" : percent(own.share),
  ]);
  return table(["Term", "Means", "From", "#Of the rows"], rows);
}
