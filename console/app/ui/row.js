// Rows of the user's tables.

import { h } from "../lib/dom.js";
import { cell } from "../lib/format.js";

/** @import { Row, RowEvent } from "../lib/types.js" */

/** Every column with its value, and with the value before where that differs. @param {Row} row @param {Row | null} [old] */
export function rowValues(row, old) {
  const pairs = Object.entries(row).map(([name, value]) => {
    const was = old && cell(old[name]) !== cell(value) && [h("del", {}, cell(old[name])), " "];
    const now = h("span", { class: value == null ? "muted" : null }, cell(value));
    return h("div", {}, h("dt", {}, name), h("dd", {}, was, now));
  });
  return h("dl", { class: "row" }, pairs);
}

/** @param {Partial<RowEvent> | null | undefined} event */
function rowOf(event) {
  return event?.new ?? event?.old ?? {};
}

/**
 * An event's row on one line, less its NULLs.
 * @param {Partial<RowEvent> | null | undefined} event
 * @param {(Partial<RowEvent> | undefined)[]} [listed] The events that it must be told from.
 * @param {unknown[]} [key] What stands beside it anyway.
 */
export function rowLine(event, listed = [], key = []) {
  const others = listed.filter((other) => other !== event && other?.table === event?.table);
  // Only the start of the line may fit. What every row has says the least, and then timestamps.
  /** @param {string} name @param {string} text */
  const rank = (name, text) =>
    2 * Number(others.every((other) => cell(rowOf(other)[name]) === text)) +
    2 * Number(key.some((part) => cell(part) === text)) +
    Number(/^\d{4}-\d\d-\d\dT/.test(text));
  const pairs = Object.entries(rowOf(event))
    .filter(([, value]) => value != null)
    .map(([name, value]) => ({ name, text: cell(value), rank: rank(name, cell(value)) }))
    .sort((a, b) => a.rank - b.rank);
  const parts = pairs.flatMap(({ name, text }) => [
    h("span", { class: "muted" }, `${name} `),
    `${text.slice(0, 200)}  `,
  ]);
  return h("span", { class: "row-line" }, parts);
}
