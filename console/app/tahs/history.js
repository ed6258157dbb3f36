// A TAH over time: its versions and its drift.

import { all, call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { percent, plural } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { meter } from "../ui/bars.js";
import { badge, button, muted, notice, stack, table, when } from "../ui/parts.js";
import { changes } from "./changes.js";

/** @import { Num, Tah } from "../lib/types.js" */
/** @import { Draft } from "./draft.js" */
/** @typedef {{term: string | null, covers: string, share_then: Num | null, share_now: Num | null}} ClassDrift */

/** Past this share of rows, the classes no longer describe the column well. */
const FAR = 0.1;
const SHOWN = 4;

/** @param {Draft} draft @param {(change: import("./draft.js").Replacement) => unknown} propose @param {AbortSignal} signal */
export async function versions(draft, propose, signal) {
  /** @type {Tah[]} */
  const list = await all(`${draft.route}/versions`, signal);
  const rows = list.map(({ version, generated, updated_at: saved }, i) => {
    const back = () =>
      propose({ says: `Go back to version ${version}`, verb: "rollback", body: { version } });
    return [
      [`v${version} `, badge(generated ? "generated" : "edited")],
      when(saved),
      changed(list, i),
      i === list.length - 1
        ? badge("current", "good")
        : button("Roll back", back, { needs: "POST /v1/tahs/{name}/rollback" }),
    ];
  });
  return table(["Version", "Saved", "Changed", "#"], rows.reverse());
}

/** @param {Tah[]} list @param {number} i */
function changed(list, i) {
  const [before, tah] = [list[i - 1], list[i]];
  if (!before) return muted(tah.version === 1 ? "The first" : "The oldest that is kept");
  const lines = changes(before, tah);
  const isRecounted = stringify(before.root) !== stringify(tah.root);
  // Only the groups that were edited are in a version's reply.
  const isOfGroup = stringify(before.edited_groups ?? []) !== stringify(tah.edited_groups ?? []);
  if (tah.per && tah.generated && !isOfGroup) lines.push("The groups' own trees may differ");
  return [
    before.version < tah.version - 1 &&
      h("div", {}, muted(`Since version ${before.version}, as those between were pruned:`)),
    lines.length ? listed(lines) : muted(isRecounted ? "Only the counts of rows" : "Nothing"),
  ];
}

/** The first few, and the rest folded away. @param {string[]} lines */
export function listed(lines) {
  const shown = lines.map((line) => h("div", {}, line));
  const rest = shown.length > SHOWN + 1 ? shown.splice(SHOWN) : [];
  const more = h("details", {}, h("summary", {}, `and ${rest.length} more`), rest);
  return h("div", {}, shown, rest.length > 0 && more);
}

/** @param {Draft} draft @param {AbortSignal} signal */
export async function drift(draft, signal) {
  /** @type {{classes: ClassDrift[], outside: number, distance: Num | null}} */
  const {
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
        `The shares have shifted by ${percent(distance)} since the rows were last counted.`,
        isFar && "Move the cuts, or regenerate the tree from today's rows.",
      ),
    outside > 0 && notice("warn", `No class holds ${plural(outside, "row")}.`),
    table(
      ["Class", "#Then", "#Today"],
      shares.map((own) => [own.term ?? own.covers, share(own.share_then), share(own.share_now)]),
    ),
  );
}
