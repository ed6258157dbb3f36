// The three pages that every kind of definition has: its list, one of them, and a new one.

import { call, isStatus, tagged } from "../lib/api.js";
import { fill, h, href, link } from "../lib/dom.js";
import { follow, refresh, resource } from "../lib/follow.js";
import { forbidden } from "../lib/session.js";
import { turns } from "../lib/tasks.js";
import { ask } from "../ui/dialog.js";
import { list } from "../ui/list.js";
import { badge, button, card, empty, heading, linkButton, stack, table } from "../ui/parts.js";
import { storedDraft, storeDraft } from "./drafts.js";
import { editing } from "./editing.js";
import { operation, routeOf } from "./kind.js";

/** @import { Tagged, View } from "../lib/types.js" */
/** @import { Editor, Kind, Parts } from "./kind.js" */

/** @param {Kind} kind @param {View} view */
export async function listPage(kind, { signal }) {
  const { word, noun = word, title, about, columns, filters } = kind;
  /** @param {{name: string}} item */
  const row = (item) => [
    [
      h("strong", {}, link(`${word}s`, item.name)),
      " ",
      kind.state?.(item),
      kind.summary?.(item),
    ].flat(2),
    ...kind.row(item),
  ];
  const options = {
    signal,
    filters,
    words: filters ? undefined : (/** @type {{name: string}} */ item) => item.name,
    none: empty(`No ${noun}s yet`, kind.first),
  };
  const listed = list(`/v1/${word}s`, options, (items) =>
    table(["Name", ...columns], items.map(row)),
  );
  // Whoever cannot save a rule can still try one.
  const needs = word === "rule" ? undefined : operation("PUT", kind);
  return stack(
    heading(
      title,
      about,
      linkButton(`New ${noun}`, href(`new-${word}`), { class: "primary", needs }),
    ),
    h("section", { class: "card" }, listed),
  );
}

/** @param {Kind} kind @param {View} view */
export async function newPage(kind, view) {
  const editor = kind.editor(view, true);
  const why = forbidden(operation("PUT", kind));
  return stack(
    heading(
      `New ${kind.noun ?? kind.word}`,
      why ? `${why} to be saved.` : "Nothing changes until you save.",
    ),
    framed(editor, editing(kind, editor, view, null).element),
    editor.below,
  );
}

/** @param {Kind} kind @param {View} view */
export async function definitionPage(kind, view) {
  const { name, signal } = view;
  const route = routeOf(kind, name);
  const first = await tagged("GET", route, { signal }).catch((error) => {
    // A draft outlasts what it is of.
    if (isStatus(error, 404) && storedDraft(`${kind.word}s/${name}`)) return null;
    throw error;
  });
  const editor = kind.editor(view, false);
  const edit = editing(kind, editor, view, first);
  const [top, above, below, lifeTurn] = [stack(), h("div"), h("div"), turns(signal)];
  /** What belongs to one definition of this name, from its making to its deletion. @type {{made?: string, parts: Parts}} */
  let life = { parts: {} };
  const leave = () => {
    view.isUnsaved = () => false;
    location.replace(href(`${kind.word}s`));
  };
  /** @param {Tagged | null} latest */
  const show = (latest) => {
    edit.meet(latest);
    const item = latest?.value;
    if (item?.created_at !== life.made) {
      const own = { ...view, signal: lifeTurn() };
      life = { made: item?.created_at, parts: (item && kind.parts?.(own)) ?? {} };
      fill(above, life.parts.above);
      fill(below, life.parts.below);
    }
    editor.draw?.(item ?? null);
    if (!item) return fill(top, heading([name, " ", badge("deleted", "bad")], null));
    return fill(
      top,
      heading(
        [name, " ", kind.state?.(item)].flat(2),
        `Version ${item.version}`,
        removing(kind, item, leave),
        life.parts.controls?.(item),
      ),
      life.parts.status?.(item),
    );
  };
  await follow(signal, resource(route), show, { known: first });
  return stack(top, above, framed(editor, edit.element), editor.below, below);
}

/** @param {Editor} editor @param {HTMLElement} form */
function framed({ isWorkbench }, form) {
  return isWorkbench ? form : card("Settings", form);
}

/**
 * A button that deletes a definition, unless that has changed since it was shown.
 * @param {Kind} kind @param {{name: string, version: number, created_at?: string}} item
 * @param {() => unknown} [then]
 */
export function removing(kind, item, then = refresh) {
  const { effect, fields, done, verb: verbOf = () => "Delete" } = kind.removal;
  const [route, verb] = [routeOf(kind, item.name), verbOf(item)];
  if (!verb) return null;
  /** @param {Record<string, boolean>} query */
  const remove = async (query) => {
    const now = await resource(route)();
    if (now && (now.value.version !== item.version || now.value.created_at !== item.created_at)) {
      await refresh();
      throw new Error("someone else has changed it meanwhile; cancel, and look at it again");
    }
    // One that is gone may have gone by a request of ours that got no answer.
    if (now) await call("DELETE", route, { query, etag: now.etag }).then(done);
    storeDraft(`${kind.word}s/${item.name}`, null);
    await then();
  };
  const spec = { title: `${verb} ${item.name}?`, body: h("p", {}, effect), fields, verb };
  return button(verb, () => ask({ ...spec, danger: true }, remove), {
    needs: operation("DELETE", kind),
    "data-key": `delete ${item.name}`,
  });
}
