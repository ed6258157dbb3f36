// What a saved rule is in the middle of, and what it could not match.

import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, key } from "../lib/format.js";
import { meter } from "../ui/bars.js";
import { linked } from "../ui/hints.js";
import { list } from "../ui/list.js";
import { badge, empty, muted, table, time } from "../ui/parts.js";
import { rowLine } from "../ui/row.js";

/** @import { Partial, RowEvent, Rule, View } from "../lib/types.js" */
/** @typedef {{at: string, step: string | null, message: string, event: RowEvent | null}} Notice */

/** @param {View} view @param {AbortSignal} signal */
export function partialPanel({ name }, signal) {
  const none = empty(
    "No partial matches",
    "One appears when a key has matched the start of the pattern and waits for the rest.",
  );
  return list(path`/v1/rules/${name}/partial`, { signal, none }, partialTable);
}

/** @param {Partial[]} partials */
export function partialTable(partials) {
  const rows = partials.map((partial) => {
    const until = partial.deadline ?? partial.expires;
    const events = partial.events
      .slice(-3)
      .map((event) => h("div", { class: "matched" }, badge(event.step, "good"), rowLine(event)));
    return [
      [key(partial.key), partial.derived && muted(` in ${partial.derived}`)],
      [
        partial.events.length > 3 && muted(`${count(partial.events.length - 3)} earlier, then`),
        ...events,
      ],
      partial.waiting_for.length
        ? partial.waiting_for.map((step) => badge(step, "info"))
        : muted("its deadline"),
      partial.unless.map((step) => badge(step, "bad")),
      until ? time(until) : muted("no end"),
    ];
  });
  return table(["Key", "Has matched", "Waits for", "Unless", "Until"], rows);
}

/** @param {View} view @param {"errors" | "late"} kind @param {AbortSignal} signal */
export function noticePanel({ name }, kind, signal) {
  const none =
    kind === "late"
      ? empty("No late events", "A row whose time is behind the rule's clock would be listed here.")
      : empty(
          "No errors",
          "A condition that fails counts as false, and would be listed here with its row.",
        );
  /** @param {Notice} notice */
  const row = ({ at, step, message, event }) => [time(at), step, linked(message), rowLine(event)];
  return list(path`/v1/rules/${name}/${kind}`, { signal, none }, (items) =>
    table(["When", "Step", "What", "Row"], items.map(row)),
  );
}

/** @param {Rule} rule */
export function stepTable({ stats }) {
  const rows = stats.steps.map(({ step, seen, passed }) => [
    step,
    count(seen),
    count(passed),
    meter(passed / seen),
  ]);
  return table(["Step", "#Rows seen", "#Met its condition", ""], rows);
}
