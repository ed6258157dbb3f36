// The groups of a TAH with `per`: choosing one, and editing its own tree.

import { call, path, tagged } from "../lib/api.js";
import { fill, h, href, link } from "../lib/dom.js";
import { change } from "../lib/follow.js";
import { key } from "../lib/format.js";
import { form } from "../ui/form.js";
import { badge, button, heading, stack } from "../ui/parts.js";
import { workbench } from "./workbench.js";

/** @import { Tah, View } from "../lib/types.js" */

const ORIGINS = {
  generated: "Its tree is as it was generated.",
  edited: "Its tree was edited, and regenerating leaves it alone.",
  all_rows: "It has too few rows for a tree of its own, so that of all rows applies.",
};

/** How a route names a group. @param {(string | null)[]} parts */
function written(parts) {
  return parts.length === 1 && parts[0] ? parts[0] : JSON.stringify(parts);
}

/** Offers the first groups, and opens any that is typed. @param {Tah} tah @param {View} view */
export function groupPicker({ name, per }, { query }) {
  if (!per) return null;
  const suggests = async () => {
    /** @type {{items: {key: (string | null)[]}[]}} */
    const { items } = await call("GET", path`/v1/tahs/${name}/groups`, { query: { limit: 200 } });
    return items.map((own) => written(own.key));
  };
  const label = `Group of ${per.join(", ")}`;
  const fields = [{ name: "group", label, placeholder: "All rows", suggests }];
  const values = { group: query.get("group") };
  const spec = { fields, values, verb: "Show", inline: true, quiet: true };
  return form(spec, ({ group }) => (location.hash = href("tahs", name, { group }))).element;
}

/** @param {Tah} tah @param {string} group @param {View} view */
export async function groupPage(tah, group, view) {
  const { name, signal } = view;
  const route = path`/v1/tahs/${name}/groups/${group}`;
  const [first, top] = [await tagged("GET", route, { signal }), h("div")];
  /** @param {import("./draft.js").Draft} draft */
  const onVersion = (draft) => {
    const title = key(first.value.key);
    if (draft.isDeleted)
      return void fill(top, heading([title, " ", badge("deleted", "bad")], null));
    const reset = async () => {
      await change("DELETE", route, { etag: draft.saved.etag });
      await draft.discard();
    };
    const { origin = "generated" } = draft.saved.value;
    const needs = "DELETE /v1/tahs/{name}/groups/{key}";
    const about = ["A group of ", link("tahs", name), `. ${ORIGINS[origin]}`];
    const back = origin === "edited" && button("Take the edits back", reset, { needs });
    fill(top, heading(title, about, back));
  };
  const { figure, pending, tree } = await workbench(view, route, first, onVersion);
  return stack(top, groupPicker(tah, view), figure, pending, tree);
}
