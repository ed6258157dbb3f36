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

/** An event's row on one line, less its NULLs. @param {Partial<RowEvent> | null | undefined} event */
export function rowLine(event) {
  // Only the start of the line may fit, and timestamps say the least.
  const isTime = (/** @type {unknown} */ value) => Number(/^\d{4}-\d\d-\d\dT/.test(cell(value)));
  const pairs = Object.entries(event?.new ?? event?.old ?? {})
    .filter(([, value]) => value != null)
    .sort(([, a], [, b]) => isTime(a) - isTime(b));
  const parts = pairs.flatMap(([name, value]) => [
    h("span", { class: "muted" }, `${name} `),
    `${cell(value)}  `,
  ]);
  return h("span", { class: "row-line" }, parts);
}
