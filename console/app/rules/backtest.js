// When a rule would have fired.

import { alertTimeline } from "../alerts/timeline.js";
import { eventRows } from "../firings/page.js";
import { timeline } from "../firings/timeline.js";
import { call, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, key, percent, plural, sentence } from "../lib/format.js";
import { sleep, turns } from "../lib/tasks.js";
import { bars, meter } from "../ui/bars.js";
import { form } from "../ui/form.js";
import { list } from "../ui/list.js";
import { button, empty, failure, muted, notice, stack, table, time, toolbar } from "../ui/parts.js";
import { rowLine } from "../ui/row.js";
import { bands } from "./band.js";

/** @import { Backtest, Firing } from "../lib/types.js" */
/** @typedef {{source: string, exact: string | null}} Subject A rule's text, and what it meant. */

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
  const remove = () => call("DELETE", route, { keepalive: true }).catch(() => {});
  if (signal.aborted) remove();
  signal.addEventListener("abort", remove);
  addEventListener("pagehide", remove, { signal });
  for (let pause = 100; test.state === "running"; pause = Math.min(1000, pause * 1.5)) {
    report(Number(test.progress));
    await sleep(pause, signal);
    test = await call("GET", route, { signal });
  }
  signal.throwIfAborted();
  if (test.state !== "done") throw new Error(test.problem ?? "the backtest failed");
  return test;
}

/** A bar with a way to cancel. @param {() => unknown} cancel @param {string} [label] */
export function progressBar(cancel, label = "Backtest") {
  const [bar, text] = [
    h("progress", { max: 1, "aria-label": label }),
    h("span", { class: "muted share-done" }),
  ];
  /** @param {number} share */
  const report = (share) => {
    bar.value = share;
    fill(text, percent(share));
  };
  return { element: toolbar(bar, text, button("Cancel", cancel)), report };
}

/** @param {{value: string, exact: string | null}} bench The editor. @param {AbortSignal} signal */
export function backtestPanel(bench, signal) {
  const idle = empty(
    "When would this have fired?",
    "A backtest replays the rows that the tables hold now through the text above. It runs no action and installs nothing.",
  );
  const [result, warning] = [h("div", {}, idle), h("div")];
  const turn = turns(signal);
  /** What is shown or under way is of this. @type {Subject | null} */
  let tested = null;
  const sync = () => {
    const isOfText = tested?.source === bench.value;
    if (tested && isOfText) tested.exact ??= bench.exact;
    const what = !isOfText
      ? "The text"
      : bench.exact && bench.exact !== tested?.exact && "What its words mean";
    const text = tested && what ? `${what} has changed since this backtest.` : "";
    result.classList.toggle("stale", text !== "");
    if (warning.textContent !== text) fill(warning, text && notice("warn", text));
  };
  /** @param {Subject | null} subject @param {HTMLElement} content */
  const show = (subject, content) => {
    tested = subject;
    fill(result, content);
    sync();
  };
  /** @param {{from?: string, to?: string}} period */
  const run = async (period) => {
    const [own, subject] = [turn(), { source: bench.value, exact: bench.exact }];
    const progress = progressBar(() => turn() && show(null, idle));
    show(subject, progress.element);
    try {
      const test = await runBacktest({ source: subject.source, ...period }, own, progress.report);
      show(subject, findings(test, own));
    } catch (error) {
      if (!own.aborted) show(subject, failure(error));
    }
  };
  /** @type {import("../ui/fields.js").Field[]} */
  const fields = [
    { name: "from", label: "From", type: "time" },
    { name: "to", label: "Before", type: "time" },
  ];
  const { element } = form({ fields, verb: "Run backtest", needs: BACKTEST, inline: true }, run);
  return { element: stack(element, warning, result), sync };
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
  const listed = list(
    path`/v1/backtests/${test.id}/firings`,
    { query: { limit: 10 }, signal, place: null },
    (firings) => firings.map((firing) => unfolding(firing, test.timeline.length > 0)),
  );
  return stack(
    summary,
    notes,
    bars(test.timeline),
    bands(test, signal),
    test.alerts.length > 0 && [
      h("h2", {}, plural(test.alert_count, "alert")),
      alertTimeline(test.alerts, Date.parse(test.timeline.at(-1)?.end ?? ""), false),
    ],
    h("div", { class: keys.length ? "columns aside" : null }, listed, keys.length > 0 && busiest),
  );
}

/** @param {Firing} firing @param {boolean} isTimed If not, its times are only those of the replay. */
function unfolding(firing, isTimed) {
  const line = [
    isTimed && time(firing.fired_at),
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
