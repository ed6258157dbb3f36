// When a rule would have fired.

import { alertTimeline } from "../alerts/timeline.js";
import { eventRows } from "../firings/page.js";
import { timeline } from "../firings/timeline.js";
import { call, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, key, moment, percent, plural, sentence } from "../lib/format.js";
import { sleep, turns } from "../lib/tasks.js";
import { bars, meter } from "../ui/bars.js";
import { pages } from "../ui/pages.js";
import {
  button,
  empty,
  failure,
  field,
  muted,
  notice,
  stack,
  table,
  toolbar,
} from "../ui/parts.js";
import { rowLine } from "../ui/row.js";
import { bands } from "./band.js";

/** @import { Backtest, Firing } from "../lib/types.js" */

export const BACKTEST = "POST /v1/backtests";

/**
 * Runs a backtest to its end. Aborting the signal, then or later, removes it from the server.
 * @param {{source: string, from?: string, to?: string}} body @param {AbortSignal} signal
 * @param {(progress: number) => void} report @returns {Promise<Backtest>}
 */
export async function runBacktest(body, signal, report) {
  // With the signal, this could start one whose id is never learnt.
  let test = await call("POST", "/v1/backtests", { body });
  const route = path`/v1/backtests/${test.id}`;
  // One that stays behind expires by itself.
  const remove = () => call("DELETE", route).catch(() => {});
  if (signal.aborted) remove();
  signal.addEventListener("abort", remove);
  for (let pause = 100; test.state === "running"; pause = Math.min(1000, pause * 1.5)) {
    report(Number(test.progress));
    await sleep(pause, signal);
    test = await call("GET", route, { signal });
  }
  signal.throwIfAborted();
  if (test.state !== "done") throw new Error(test.problem ?? "the backtest failed");
  return test;
}

/** A bar with a way to cancel. @param {() => unknown} cancel */
export function progressBar(cancel) {
  const [bar, text] = [h("progress", { max: 1, "aria-label": "Backtest" }), muted()];
  /** @param {number} share */
  const report = (share) => {
    bar.value = share;
    fill(text, percent(share));
  };
  return { element: toolbar(bar, text, button("Cancel", cancel)), report };
}

/** @param {() => string} source The text as it is in the editor. @param {AbortSignal} signal */
export function backtestPanel(source, signal) {
  const [from, to] = [h("input", { type: "date" }), h("input", { type: "date" })];
  const idle = empty(
    "When would this have fired?",
    "A backtest replays the rows that the tables hold now through the text above. It runs no action and installs nothing.",
  );
  const [result, stale] = [h("div", {}, idle), h("div")];
  const turn = turns(signal);
  /** @type {string | null} */
  let tested = null;
  const sync = () =>
    fill(
      stale,
      tested != null &&
        tested !== source() &&
        notice("info", "The text has changed since this backtest."),
    );
  const run = async () => {
    const own = turn();
    const progress = progressBar(() => turn() && fill(result, idle));
    const body = { source: source(), from: from.value || undefined, to: to.value || undefined };
    fill(result, progress.element);
    fill(stale);
    tested = null;
    try {
      fill(result, findings(await runBacktest(body, own, progress.report), own));
      tested = body.source;
      sync();
    } catch (error) {
      if (!own.aborted) fill(result, failure(error));
    }
  };
  const start = button("Run backtest", run, { class: "primary", needs: BACKTEST });
  const controls = h(
    "div",
    { class: "toolbar form" },
    field("From", from),
    field("Before", to),
    start,
  );
  return { element: stack(controls, stale, result), sync };
}

/** @param {Backtest} test @param {AbortSignal} signal */
function findings(test, signal) {
  const { keys, throttled, late, errors, dropped } = test;
  const losses = [
    late > 0 && `${plural(late, "row")} set aside`,
    errors > 0 && plural(errors, "failed evaluation"),
    dropped > 0 && `${plural(dropped, "partial match", "partial matches")} dropped`,
  ].filter(Boolean);
  const summary = h(
    "p",
    { class: "verdict", role: "status" },
    h("strong", {}, plural(test.count, "firing")),
    muted(` in ${plural(test.rows, "row")}${throttled ? `, ${count(throttled)} throttled` : ""}`),
  );
  const notes = [
    ...test.warnings.map(({ message, hint }) =>
      notice("warn", sentence(message), hint && sentence(hint)),
    ),
    losses.length > 0 &&
      notice("warn", `${losses.join(", ")}.`, test.notices.map(sentence).join(" ")),
  ];
  if (!test.count)
    return stack(
      summary,
      notes,
      muted("Try a wider term, a longer WITHIN or another period."),
      bands(test, signal),
    );
  const busiest = table(
    ["Busiest keys", "", test.keys_are_estimated ? "#At least" : "#Firings"],
    keys.map((own) => [key(own.key), meter(own.count / keys[0].count), count(own.count)]),
  );
  const list = pages(
    path`/v1/backtests/${test.id}/firings`,
    { query: { limit: 10 }, signal },
    (firings) => firings.map((firing) => unfolding(firing, test.timeline.length > 0)),
  );
  return stack(
    summary,
    notes,
    bars(test.timeline),
    bands(test, signal),
    test.alerts.length > 0 && [
      h("h3", {}, plural(test.alert_count, "alert")),
      alertTimeline(test.alerts, Date.parse(test.timeline.at(-1)?.end ?? ""), false),
    ],
    h(
      "div",
      { class: keys.length ? "columns aside" : null },
      list.element,
      keys.length > 0 && busiest,
    ),
  );
}

/** @param {Firing} firing @param {boolean} isTimed If not, its times are only those of the replay. */
function unfolding(firing, isTimed) {
  const line = [
    isTimed && h("time", {}, moment(firing.fired_at)),
    firing.key.length > 0 && h("strong", {}, key(firing.key)),
    firing.alert != null && muted(firing.alert.event),
  ];
  const details = h(
    "details",
    { class: "line" },
    h("summary", {}, line, rowLine(firing.events.at(-1))),
  );
  const unfold = () =>
    details.append(stack(isTimed && timeline(firing), eventRows(firing, isTimed)));
  details.addEventListener("toggle", unfold, { once: true });
  return details;
}
