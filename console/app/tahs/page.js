// One TAH: look at it on today's data, change it, and see what that does before saving.

import { all, call, path, tagged } from "../lib/api.js";
import { fill, h, href, link } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { turns } from "../lib/tasks.js";
import { code } from "../rules/code.js";
import { ask } from "../ui/dialog.js";
import { button, card, empty, failure, heading, later, notice, stack, table } from "../ui/parts.js";
import { tabs } from "../ui/tabs.js";
import { Draft } from "./draft.js";
import { tahEditor } from "./editor.js";
import { groupPage, groupPicker } from "./groups.js";
import { drift, versions } from "./history.js";
import { subject } from "./list.js";
import { review } from "./review.js";

/** @import { Tah, Values, View } from "../lib/types.js" */

/** @param {View} view */
export async function tahPage(view) {
  const { name, signal } = view;
  const [route, group] = [path`/v1/tahs/${name}`, view.query.get("group")];
  const draft = new Draft(await tagged("GET", route, { signal }), () => draw(), route);
  const { root, generate, per } = draft.tah;
  if (group) return groupPage(draft.tah, group, view);
  const remove = async () => {
    await call("DELETE", draft.route, { etag: draft.saved.etag });
    view.isUnsaved = () => false;
    location.hash = href("tahs");
  };
  const warning = {
    title: `Delete ${name}?`,
    body: h("p", {}, "All its versions go. One that a rule uses is refused."),
    verb: "Delete",
    danger: true,
  };
  const deleter = button("Delete", () => ask(warning, remove), { needs: "DELETE /v1/tahs/{name}" });
  if (!root)
    return stack(
      heading(name, "A TAH with parameters", deleter),
      await instances(draft.tah, signal),
    );

  const [about, figure, tree, pending, below] = [h("span"), h("div"), h("div"), h("div"), h("div")];
  const [reviewTurn, tabsTurn] = [turns(signal), turns(signal)];
  /** @type {ReturnType<typeof tahEditor> | null} */
  let editor = null;
  /** What the review and the tabs were last drawn for. @type {unknown[]} */
  let drawn = [];
  view.isUnsaved = () => draft.summary.length + draft.moves.size > 0;

  /** @param {import("./draft.js").Replacement} change */
  const propose = async (change) => {
    if (draft.change.steps.length && !confirm("Discard your unsaved changes?")) return;
    await draft.replace(change);
    figure.scrollIntoView({ block: "nearest" });
  };
  const draw = () => {
    const { saved, tah, change, theirs } = draft;
    const { version, generated, warnings } = saved.value;
    fill(
      about,
      `Of ${subject(tah)}. Version ${version}, ${generated ? "as generated" : "edited"}.`,
    );
    editor?.draw();
    if ([saved, tah, change, theirs].some((part, i) => part !== drawn[i])) {
      fill(
        pending,
        review(draft, reviewTurn()) ?? stack(warnings.map((own) => notice("warn", sentence(own)))),
      );
    }
    if (saved !== drawn[0]) {
      const panels = {
        Tree: () => tree,
        Versions: (/** @type {AbortSignal} */ own) => later(() => versions(draft, propose, own)),
        Drift: (/** @type {AbortSignal} */ own) => later(() => drift(draft, own)),
      };
      fill(below, tabs(panels, tabsTurn()));
    }
    drawn = [saved, tah, change, theirs];
  };
  const load = async () => {
    fill(figure, h("p", { class: "card loading muted" }, "Reading the rows…"));
    try {
      /** @type {Values} */
      const values = await call("GET", `${draft.route}/values`, { signal });
      editor = tahEditor(draft, root, values);
      fill(figure, editor.figure);
      fill(tree, editor.tree);
    } catch (error) {
      fill(figure, failure(error, button("Try again", load)));
    }
  };
  draw();
  load();
  const regenerate = () =>
    propose({ says: "Generate the tree again from today's rows", verb: "regenerate" });
  const again =
    generate && button("Regenerate", regenerate, { needs: "POST /v1/tahs/{name}/regenerate" });
  const picker = per && later(() => groupPicker(draft.tah, view));
  return stack(heading(name, about, deleter, again), picker, figure, pending, below);
}

/** @param {Tah} template @param {AbortSignal} signal */
async function instances({ name, query }, signal) {
  /** @type {Tah[]} */
  const own = (await all("/v1/tahs", signal)).filter((tah) => tah.instance_of === name);
  const none = empty(
    "No trees yet",
    `Each set of arguments gets one when a rule first says USE-TAH ${name}(…).`,
  );
  const rows = own.map((tah) => [link("tahs", tah.name), tah.version]);
  return stack(
    card("Query", code(query ?? "")),
    card("Trees", own.length ? table(["Name", "#Version"], rows) : none),
  );
}
