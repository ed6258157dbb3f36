// The groups of a TAH with `per`: choosing one, and editing its own tree.

import { call, path, tagged } from "../lib/api.js";
import { fill, h, href, link } from "../lib/dom.js";
import { key } from "../lib/format.js";
import { turns } from "../lib/tasks.js";
import { button, field, heading, stack } from "../ui/parts.js";
import { Draft } from "./draft.js";
import { tahEditor } from "./editor.js";
import { review } from "./review.js";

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
export async function groupPicker({ name, per = [] }, { query, signal }) {
  const route = path`/v1/tahs/${name}/groups`;
  /** @type {{items: {key: (string | null)[], origin: string}[]}} */
  const { items } = await call("GET", route, { query: { limit: 200 }, signal });
  const options = items.map((own) =>
    h("option", { value: written(own.key) }, own.origin === "edited" && "edited"),
  );
  const chosen = h("input", { list: "groups", value: query.get("group"), placeholder: "All rows" });
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    location.hash = href("tahs", name, { group: chosen.value.trim() });
  };
  return h(
    "form",
    { class: "toolbar form", on: { submit } },
    field(`Group of ${per.join(", ")}`, chosen),
    h("datalist", { id: "groups" }, options),
    h("button", { type: "submit" }, "Show"),
  );
}

/** @param {Tah} tah @param {string} group @param {View} view */
export async function groupPage(tah, group, view) {
  const { name, signal } = view;
  const route = path`/v1/tahs/${name}/groups/${group}`;
  const [saved, values, picker] = await Promise.all([
    tagged("GET", route, { signal }),
    call("GET", path`/v1/tahs/${name}/values`, { query: { group }, signal }),
    groupPicker(tah, view),
  ]);
  const [about, pending, controls, turn] = [h("span"), h("div"), h("span"), turns(signal)];
  const draft = new Draft(saved, () => draw(), route);
  const editor = tahEditor(draft, saved.value.root, values);
  const reset = async () => {
    await call("DELETE", route, { etag: draft.saved.etag });
    await draft.discard();
  };
  const draw = () => {
    const { origin = "generated" } = draft.saved.value;
    fill(about, "A group of ", link("tahs", name), `. ${ORIGINS[origin]}`);
    const needs = "DELETE /v1/tahs/{name}/groups/{key}";
    fill(controls, origin === "edited" && button("Take the edits back", reset, { needs }));
    fill(pending, review(draft, turn()));
    editor.draw();
  };
  view.isUnsaved = () => draft.summary.length + draft.moves.size > 0;
  draw();
  const title = heading(key(saved.value.key), about, controls);
  return stack(title, picker, editor.figure, pending, editor.tree);
}
