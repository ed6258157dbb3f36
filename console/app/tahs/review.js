// Before a save: the changes, the rules that they reach, and how those would have fired.

import { fill, h, link } from "../lib/dom.js";
import { count, plural, sentence } from "../lib/format.js";
import { turns } from "../lib/tasks.js";
import { BACKTEST, progressBar, runBacktest } from "../rules/backtest.js";
import { difference } from "../rules/code.js";
import { bars } from "../ui/bars.js";
import { badge, button, card, failure, muted, notice, stack, toolbar } from "../ui/parts.js";
import { changes } from "./changes.js";
import { listed } from "./history.js";

/** @import { Draft } from "./draft.js" */

/** @param {Draft} draft @param {AbortSignal} signal Aborted at the next change. */
export function review(draft, signal) {
  const { summary, theirs, tah, leftOut } = draft;
  if (draft.isDeleted) return notice("warn", "This TAH has been deleted.");
  if (!summary.length && !leftOut.length && !theirs) return null;
  const list = h(
    "ul",
    { class: "changes" },
    summary.map((says) => h("li", {}, says)),
  );
  const discard = button("Discard", () => draft.discard());
  if (theirs) {
    const { version } = theirs.value;
    const said = notice(
      "bad",
      `Someone else saved version ${version} while you were editing.`,
      draft.change.replacement
        ? "Yours is not saved. It replaces the whole tree, and would undo what they changed."
        : "Yours is not saved. Make it again on that version and look at the result, or discard it.",
    );
    const news = changes(draft.saved.value, theirs.value);
    return card(
      "Unsaved changes",
      stack(said, news.length > 0 && [muted("Theirs"), listed(news)], muted("Yours"), list),
      discard,
      button(`Apply to version ${version}`, () => draft.rebase(), { class: "primary" }),
    );
  }
  const clashes =
    leftOut.length > 0 &&
    stack(
      leftOut.map((line) =>
        notice("bad", `Left out, as it does not fit version ${draft.saved.value.version}.`, [line]),
      ),
    );
  if (!summary.length) return card("Unsaved changes", clashes, discard);
  const changed = tah.rules?.filter(({ before, after }) => before !== after) ?? [];
  const reach = muted(
    changed.length
      ? `${plural(changed.length, "rule changes", "rules change")}. Partial matches are kept.`
      : "No rule changes.",
  );
  const warnings = (tah.warnings ?? []).map((warning) => notice("warn", sentence(warning)));
  const rules = changed.map((rule) => comparison(rule, signal));
  return card(
    "Unsaved changes",
    stack(clashes, list, warnings, reach, rules),
    button("Undo", () => draft.undo(), { "data-key": "undo" }),
    discard,
    button("Save", () => draft.save(), { class: "primary", "data-key": "save" }),
  );
}

/** @param {{rule: string, before: string, after: string}} change @param {AbortSignal} signal */
function comparison({ rule, before, after }, signal) {
  const [result, turn] = [h("div"), turns(signal)];
  const compare = async () => {
    const own = turn();
    const progress = progressBar(() => turn() && fill(result));
    fill(result, progress.element);
    try {
      const old = await runBacktest({ source: before }, own, (share) => progress.report(share / 2));
      const next = await runBacktest({ source: after }, own, (share) =>
        progress.report(0.5 + share / 2),
      );
      const more = next.count - old.count;
      const verdict = h(
        "p",
        { class: "toolbar", role: "status" },
        h("span", { class: "swatch before" }, `${plural(old.count, "firing")} now`),
        h("strong", { class: "swatch" }, `${count(next.count)} after`),
        badge(
          more ? `${count(Math.abs(more))} ${more > 0 ? "more" : "fewer"}` : "the same",
          "info",
        ),
      );
      fill(result, stack(verdict, bars(next.timeline, old.timeline)));
      turn();
    } catch (error) {
      if (!own.aborted) fill(result, failure(error));
    }
  };
  const top = toolbar(
    h("strong", {}, link("rules", rule)),
    h("span", { class: "spacer" }),
    // The cuts of groups are not in the text, but in a version that is not saved yet.
    !after.includes(" IN TAH ") && button("Compare backtests", compare, { needs: BACKTEST }),
  );
  return h(
    "div",
    { class: "event", role: "group", "aria-label": rule },
    top,
    difference(before, after),
    result,
  );
}
