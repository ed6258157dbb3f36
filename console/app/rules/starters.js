// First rules to try, on a table that the user picks.

import { fill, h } from "../lib/dom.js";
import { forbidden } from "../lib/session.js";
import { turns } from "../lib/tasks.js";
import { button, muted, select, toolbar } from "../ui/parts.js";
import { SUGGEST, suggest } from "./suggestions.js";

/** @import { Catalog } from "./complete.js" */

/** @param {Catalog} catalog @param {(text: string) => void} write @param {AbortSignal} signal */
export function starters({ tables }, write, signal) {
  if (!tables.length) return null;
  const widest = tables.reduce((a, b) => (b.columns.length > a.columns.length ? b : a));
  const which = select(
    tables.map(({ name }) => name),
    widest.name,
    { "aria-label": "Table to start from" },
  );
  const [offers, turn] = [h("span", { class: "toolbar" }), turns(signal)];
  /** @param {{name: string, source: string, why?: string}} rule */
  const offered = ({ name, source, why }) => button(name, () => write(source), { title: why });
  const offer = async () => {
    const [own, table] = [turn(), which.value];
    const quiet = `DEFINE EVENT seen AS INSERT ON ${table};\nON seen FOLLOWED-BY NOT seen FOR 1 day`;
    fill(
      offers,
      offered({ name: "Every new row", source: `ON INSERT ON ${table}` }),
      offered({ name: "A day with none", source: quiet }),
    );
    offers.ariaBusy = "true";
    const found = forbidden(SUGGEST) ? null : await suggest(table, own).catch(() => null);
    if (own.aborted) return;
    offers.append(...(found?.items ?? []).map(offered));
    offers.ariaBusy = null;
  };
  which.addEventListener("change", offer);
  offer();
  return toolbar(muted("Start from"), which, offers);
}
