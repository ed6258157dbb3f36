// The rules that the server proposes from the rows of the tables.

import { call, NO_ANSWER, Problem } from "../lib/api.js";
import { fill, h, href } from "../lib/dom.js";
import { plural, sentence } from "../lib/format.js";
import { button, empty, failure, linkButton, muted, notice, stack, toolbar } from "../ui/parts.js";
import { progressBar } from "./backtest.js";
import { code } from "./code.js";

/**
 * @typedef {{name: string, source: string, why: string, count: number, is_estimate: boolean}} Suggestion
 * @typedef {{items: Suggestion[], tables: number, skipped: {table: string, reason: string}[]}} Found
 */

export const SUGGEST = "POST /v1/suggestions";
const AT_FIRST = 8;

/** @param {string | null} table @param {AbortSignal} signal @param {(share: number) => void} [report] @returns {Promise<Found>} */
export async function suggest(table, signal, report) {
  const last = await call("POST", "/v1/suggestions", {
    body: { table },
    signal,
    report: ({ done, of }) => of && report?.(done / of),
  });
  if (last?.problem) throw new Problem(503, { detail: last.problem });
  if (!last?.items) throw NO_ANSWER;
  return last;
}

/** Searches all tables, and shows how far it is. @param {AbortSignal} signal */
export function suggestionList(signal) {
  const place = h("div");
  const search = () => {
    const cancel = new AbortController();
    const own = AbortSignal.any([signal, cancel.signal]);
    const progress = progressBar(() => cancel.abort(), "Tables read");
    fill(
      place,
      stack(muted("Reading a sample of each table. Nothing is changed."), progress.element),
    );
    const again = button("Search again", search);
    suggest(null, own, progress.report).then(
      (found) => show(place, found, AT_FIRST),
      (error) => fill(place, own.aborted ? again : failure(error, again)),
    );
  };
  search();
  return place;
}

/** @param {HTMLElement} place @param {Found} found @param {number} most */
function show(place, found, most) {
  const { items, tables, skipped } = found;
  const none = `Nothing stands out in ${plural(tables, "table")}`;
  const all = () => show(place, found, Infinity);
  fill(
    place,
    stack(
      items.length
        ? items.slice(0, most).map(item)
        : empty(none, "Suggestions come from rows, most of them from rows with a time."),
      items.length > most && toolbar(button(`Show all ${items.length}`, all)),
      skipped.map(({ table, reason }) =>
        notice("warn", h("span", {}, `${table} was not read.`), sentence(reason)),
      ),
    ),
  );
}

/** @param {Suggestion} suggestion */
function item({ name, source, why, count, is_estimate: isEstimate }) {
  const fired = count
    ? `Would have fired ${isEstimate ? "about " : ""}${plural(count, "time")}`
    : "Would not have fired";
  const open = linkButton("Open in the editor", href("new-rule", "", { name, source }), {
    "aria-label": `Open in the editor: ${name}`,
  });
  return h(
    "article",
    { class: "stack suggestion" },
    h("h3", {}, name),
    h("p", {}, why),
    code(source),
    toolbar(open, muted(fired)),
  );
}
