// A TAH over time: its versions and its drift.

import { all, call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { percent, plural } from "../lib/format.js";
import { meter } from "../ui/bars.js";
import { badge, button, muted, notice, stack, table, when } from "../ui/parts.js";
import { classes, covers, title } from "./nodes.js";

/** @import { Num, Tah } from "../lib/types.js" */
/** @import { Draft } from "./draft.js" */
/** @typedef {{term: string | null, covers: string, share_then: Num | null, share_now: Num | null}} ClassDrift */

/** Past this share of rows, the classes no longer describe the column well. */
const FAR = 0.1;

/** @param {Draft} draft @param {(change: import("./draft.js").Replacement) => unknown} propose @param {AbortSignal} signal */
export async function versions(draft, propose, signal) {
  /** @type {Tah[]} */
  const list = await all(`${draft.route}/versions`, signal);
  const lines = list.map(({ root }) =>
    root ? classes(root).map((place) => `${title(place)}: ${covers(place.node)}`) : [],
  );
  const rows = list.map(({ version, generated, updated_at: saved }, i) => {
    const changed = i ? lines[i].filter((line) => !lines[i - 1].includes(line)) : [];
    const back = () =>
      propose({ says: `Go back to version ${version}`, verb: "rollback", body: { version } });
    return [
      [`v${version} `, badge(generated ? "generated" : "edited")],
      when(saved),
      changed.length
        ? [
            ...changed.slice(0, 4).map((line) => h("div", {}, line)),
            changed.length > 4 && muted(`and ${changed.length - 4} more`),
          ]
        : muted(i ? "the same classes" : "the first"),
      i === list.length - 1
        ? badge("current", "good")
        : button("Roll back", back, { needs: "POST /v1/tahs/{name}/rollback" }),
    ];
  });
  return table(["Version", "Saved", "Changed", "#"], rows.reverse());
}

/** @param {Draft} draft @param {AbortSignal} signal */
export async function drift(draft, signal) {
  /** @type {{version: number, classes: ClassDrift[], outside: number, distance: Num | null}} */
  const {
    version,
    classes: shares,
    outside,
    distance,
  } = await call("GET", `${draft.route}/drift`, { signal });
  const share = (/** @type {Num | null} */ own) =>
    own == null ? "–" : [muted(percent(own)), meter(Number(own))];
  const isFar = Number(distance) > FAR;
  return stack(
    distance != null &&
      notice(
        isFar ? "warn" : "good",
        `The shares have shifted by ${percent(distance)} since version ${version} was counted.`,
        isFar && "Move the cuts, or regenerate the tree from today's rows.",
      ),
    outside > 0 && notice("warn", `No class holds ${plural(outside, "row")}.`),
    table(
      ["Class", "#Then", "#Today"],
      shares.map((own) => [own.term ?? own.covers, share(own.share_then), share(own.share_now)]),
    ),
  );
}
