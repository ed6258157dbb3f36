// The editing of one tree, be it a TAH's or a group's: its chart on today's rows, and its unsaved
// changes. It follows what others save, and its steps outlast a reload.

import { storedDraft, storeDraft } from "../definitions/drafts.js";
import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { follow, resource } from "../lib/follow.js";
import { sentence } from "../lib/format.js";
import { parse, stringify } from "../lib/json.js";
import { forbidden } from "../lib/session.js";
import { turns } from "../lib/tasks.js";
import { button, failure, notice, stack, toast } from "../ui/parts.js";
import { Draft } from "./draft.js";
import { EDIT, tahEditor } from "./editor.js";
import { review } from "./review.js";

/** @import { Values, View } from "../lib/types.js" */

/**
 * @param {View} view @param {string} route @param {import("./draft.js").Version} first
 * @param {(draft: Draft) => void} onVersion Called at first, and whenever the saved version is another.
 */
export async function workbench(view, route, first, onVersion) {
  const { name, query, signal } = view;
  const [figure, tree, pending] = [h("div"), h("div"), h("div")];
  const [reviewTurn, valuesTurn, page] = [turns(signal), turns(signal), route.slice("/v1/".length)];
  /** @type {ReturnType<typeof tahEditor> | null} */
  let editor = null;
  /** What each part was last drawn for. @type {Record<string, unknown[]>} */
  const drawn = {};
  /** @param {string} part @param {unknown[]} facts */
  const isNew = (part, ...facts) => {
    const before = drawn[part];
    drawn[part] = facts;
    return !before || facts.some((fact, i) => fact !== before[i]);
  };
  let isKept = true;

  const readRows = async () => {
    const own = valuesTurn();
    if (!editor) fill(figure, h("p", { class: "card loading muted" }, "Reading the rows…"));
    try {
      const of = `/v1/tahs/${encodeURIComponent(name)}/values`;
      /** @type {Values} */
      const values = await call("GET", of, { query: { group: query.get("group") }, signal: own });
      if (!draft.tah.root || editor?.takes(values)) return;
      editor = tahEditor(draft, draft.tah.root, values);
      fill(figure, editor.figure);
      fill(tree, editor.tree);
    } catch (error) {
      if (own.aborted) return;
      editor = null;
      fill(figure, failure(error, button("Try again", readRows)));
      fill(tree);
    }
  };
  const draw = () => {
    const { saved, tah, change, theirs, leftOut, isDeleted } = draft;
    if (isNew("version", saved.etag, isDeleted)) onVersion(draft);
    // The chart's rows are read again whenever the tree's counts may be of others.
    if (isNew("rows", saved.etag, tah.root?.rows)) readRows();
    editor?.draw();
    if (isNew("steps", change) && "review" in drawn) {
      const steps = change.steps.length ? stringify(change.steps) : null;
      isKept = storeDraft(page, steps ? { texts: { steps }, before: {} } : null);
    }
    if (!isNew("review", saved, tah, change, theirs, leftOut, isDeleted)) return;
    const warnings = (saved.value.warnings ?? []).map((own) => notice("warn", sentence(own)));
    fill(pending, review(draft, reviewTurn()) ?? stack(warnings));
  };
  const onSaved = (/** @type {number} */ version) =>
    toast(notice("good", `Saved as version ${version}.`));
  const draft = new Draft(first, route, { onChange: () => signal.aborted || draw(), onSaved });
  view.isUnsaved = () =>
    draft.isUnsaved && (!isKept || draft.moves.size > 0 || draft.change.replacement != null);

  draw();
  const kept = !forbidden(EDIT) && storedDraft(page)?.texts.steps;
  const report = (/** @type {unknown} */ error) => toast(failure(error));
  if (kept) draft.rebase({ steps: parse(kept) }).catch(report);
  await follow(signal, resource(route), (read) => draft.see(read).catch(report), { known: first });
  return { draft, figure, tree, pending };
}
