// The form of one definition. It keeps a draft, takes in what others save meanwhile, and replaces
// only a version that its user has seen.

import { isStatus, Problem, tagged, TAKEN } from "../lib/api.js";
import { fill, h, href } from "../lib/dom.js";
import { refresh, resource } from "../lib/follow.js";
import { plural } from "../lib/format.js";
import { forbidden } from "../lib/session.js";
import { ask } from "../ui/dialog.js";
import { applies, textsOf, valueOf } from "../ui/fields.js";
import { form } from "../ui/form.js";
import { button, muted, notice, stack, toast, verbatim } from "../ui/parts.js";
import { storedDraft, storeDraft } from "./drafts.js";
import { operation, routeOf } from "./kind.js";

/** @import { Tagged, View } from "../lib/types.js" */
/** @import { Field, Texts } from "../ui/fields.js" */
/** @import { Editor, Kind } from "./kind.js" */

/**
 * @param {Kind} kind @param {Editor} editor @param {View} view With no name, a new one is made.
 * @param {Tagged | null} stored
 */
export function editing(kind, editor, view, stored) {
  const isNew = !view.name;
  /** @type {Field[]} */
  const naming = isNew ? [{ name: "name", label: "Name", required: true, hint: kind.naming }] : [];
  const fields = [...naming, ...editor.fields];
  const page = `${kind.word}s/${view.name}`;
  /** @param {Tagged | null} version */
  const valueIn = (version) =>
    version ? (kind.toForm?.(version.value) ?? version.value) : (kind.blank?.() ?? {});

  /** The version that a save may replace, which is null if none may be, and the value that edits count from. */
  let [base, values] = [stored, valueIn(stored)];
  /** What each field held when the user began to change it. */
  let began = textsOf(fields, values);
  /** A version with changes that the user has yet to answer. @type {Tagged | null} */
  let theirs = null;
  /** `isUnsure`: a save got no answer, so the next version may be the user's own. */
  let [isSaving, isUnsure, isKept] = [false, false, true];
  const [news, state] = [h("div"), h("span", { class: "toolbar" })];

  const edited = () => {
    const texts = made.texts();
    return fields.filter((it) => applies(it, texts) && texts[it.name] !== began[it.name]);
  };
  /** @param {Texts} texts @param {Field[]} some */
  const pick = (texts, some) => Object.fromEntries(some.map(({ name }) => [name, texts[name]]));
  const keep = () => {
    const [all, open] = [edited(), edited().filter((field) => !field.secret)];
    const draft = { texts: pick(made.texts(), open), before: pick(began, open) };
    isKept = storeDraft(page, open.length ? draft : null) && open.length === all.length;
    made.element.classList.toggle("edited", all.length > 0);
    if (all.length > 0 !== state.hasChildNodes())
      fill(state, all.length > 0 && [muted("Unsaved changes"), button("Discard", discard)]);
  };
  /** Goes on from a version, with the user's edits to these fields. @param {Tagged | null} version @param {Field[]} mine */
  const adopt = (version, mine) => {
    const own = pick(made.texts(), mine);
    [base, theirs, values] = [version, null, valueIn(version)];
    began = textsOf(fields, values);
    made.rebase(values);
    made.setTexts({ ...began, ...own });
    fill(news);
    made.clearRefusal();
    keep();
  };
  const discard = () => adopt(theirs ?? base, []);

  /** Takes in the version that is stored now. Gives whether a save may replace it unasked. @param {Tagged | null} latest */
  const meet = (latest) => {
    if (!latest) {
      [base, theirs] = [null, null];
      fill(news, notice("warn", `This ${kind.word} has been deleted.`, "Saving makes it again."));
      return false;
    }
    const [mine, now, texts] = [edited(), textsOf(fields, valueIn(latest)), made.texts()];
    const differing = fields.filter(({ name }) => ![began[name], texts[name]].includes(now[name]));
    // A secret never comes back, so another version may have another one.
    const hidden = mine.filter((it) => it.secret && latest.etag !== base?.etag && !isUnsure);
    const clashing = mine.filter((it) => differing.includes(it) || hidden.includes(it));
    const isOwn = (/** @type {Field} */ it) => isUnsure && it.secret && mine.includes(it);
    if (!mine.length || (differing.every(isOwn) && !hidden.length)) {
      adopt(latest, mine);
      return true;
    }
    if (theirs?.etag === latest.etag) return false;
    theirs = latest;
    const saveMine = () => {
      adopt(latest, edited());
      made.element.requestSubmit();
    };
    const choices = [
      button("Take theirs", discard),
      clashing.length
        ? button("Save mine over it", saveMine, { class: "danger", needs })
        : button("Save both", saveMine, { needs }),
    ];
    const who = isUnsure ? "Someone else, or your save that got no answer," : "Someone else";
    const said = notice(
      "bad",
      `${who} saved version ${latest.value.version} while you were editing.`,
      `Yours is not saved. ${differing.length ? "This is theirs:" : "Theirs may have another secret."}`,
      ...choices,
    );
    const shown = differing
      .filter((field) => applies(field, now))
      .map(({ name, label }) => h("div", {}, muted(label), verbatim(now[name] || "(empty)")));
    fill(news, stack(said, shown));
    return false;
  };

  /** @param {Record<string, boolean>} [query] @returns {Promise<unknown>} */
  const save = async (query) => {
    if (theirs) throw new Error("choose first, above, between their version and yours");
    const value = valueOf(fields, made.texts(), values);
    const [route, sent] = [routeOf(kind, view.name || value.name), made.texts()];
    const body = kind.toBody?.(value) ?? value;
    try {
      return await done(
        await tagged("PUT", route, { body, query, etag: base?.etag ?? null }),
        sent,
      );
    } catch (error) {
      isUnsure ||= [0, 502, 504].some((status) => isStatus(error, status));
      const consent = error instanceof Problem && consentFor(error);
      if (consent) return ask(consent, () => save({ ...query, [consent.option]: true }));
      if (!isStatus(error, 412)) throw error;
    }
    const latest = await resource(route)();
    if (isNew) {
      const now = textsOf(fields, valueIn(latest));
      const isOwn = edited().every(({ name, secret }) => secret || now[name] === sent[name].trim());
      if (!latest || !isUnsure || !isOwn) throw new Error(`name: ${TAKEN}`);
      // The secrets that were typed since may be others.
      return done(await tagged("PUT", route, { body, query, etag: latest.etag }), sent);
    }
    if (meet(latest)) return save(query);
    return news.scrollIntoView({ block: "center" });
  };
  /** @param {Tagged} saved @param {Texts} sent */
  const done = async (saved, sent) => {
    const [texts, wasNew] = [made.texts(), base == null];
    isUnsure = false;
    if (isNew) adopt(null, []);
    else
      adopt(
        saved,
        fields.filter(({ name }) => texts[name] !== sent[name]),
      );
    toast(notice("good", `Saved as version ${saved.value.version}.`));
    await kind.saved?.(saved.value, wasNew);
    if (isNew && !view.signal.aborted) location.replace(href(`${kind.word}s`, saved.value.name));
  };

  const needs = operation("PUT", kind);
  const readOnly = !editor.isWorkbench && forbidden(needs) != null;
  const made = form(
    { fields, values, body: news, controls: state, verb: "Save", needs, readOnly, onInput: keep },
    async () => {
      isSaving = true;
      await save().finally(() => (isSaving = false));
      // A busy form drops a save, so it does not wait for the rest of the page.
      if (!isNew) void refresh();
    },
  );
  made.element.classList.add("editing");
  view.isUnsaved = () => !isKept;
  /** @param {KeyboardEvent} event */
  const keydown = (event) => {
    if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!document.querySelector("dialog")) made.element.requestSubmit();
  };
  addEventListener("keydown", keydown, { signal: view.signal });

  // A link that fills in a new one means that one, and no earlier draft.
  const linked = fields.filter(({ name }) => isNew && view.query.has(name));
  const given = pick(Object.fromEntries(view.query), linked);
  const draft = readOnly ? null : storedDraft(page);
  const fits = linked.every(({ name }) => draft?.texts[name] === given[name]);
  began = { ...began, ...(fits && draft?.before) };
  made.setTexts({ ...began, ...given, ...(fits && draft?.texts) });
  if (!isNew) meet(stored);
  if (!readOnly) keep();

  return {
    element: made.element,
    /** @param {Tagged | null} latest */
    meet(latest) {
      if (!isSaving && (!latest || latest.etag !== base?.etag)) meet(latest);
    },
  };
}

/** What to ask before a refused save is sent again with an option. @param {Problem} problem */
function consentFor({ message, body: { partial_matches: lost } }) {
  if (message.includes("?reset=true")) {
    const what = lost ? plural(lost, "partial match", "partial matches") : "partial matches";
    const body = h("p", {}, `This changes a rule's shape, so its ${what} cannot be kept.`);
    const title = "Discard partial matches?";
    return { option: "reset", title, body, verb: "Discard and save", danger: true };
  }
  if (!message.includes("?force=true")) return null;
  const body = notice(
    "warn",
    message.replace(/;[^;]*\?force=true.*/, "."),
    "That rule's deliveries will fail until it is changed too. Retry them then.",
  );
  return { option: "force", title: "Save it all the same?", body, verb: "Save", danger: true };
}
