// The one way to make a form. It is sent once at a time, and says at which field it was refused.

import { all, Problem } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { applies, isVariable, textsOf, typeOf, valueOf } from "./fields.js";
import { failure, field as labelled, select, stack, submitButton, toolbar } from "./parts.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Control, Field, Texts } from "./fields.js" */
/**
 * @typedef {object} Form
 * @property {string} verb What its button says.
 * @property {Field[]} [fields]
 * @property {object} [values] What the fields hold at first.
 * @property {Child} [body] What stands before the fields.
 * @property {Child} [controls] What stands before the button.
 * @property {string} [needs] The operation that it calls.
 * @property {boolean} [danger]
 * @property {boolean} [inline] Its fields and its button stand in a row.
 * @property {boolean} [quiet] Its button is not the page's main one.
 * @property {boolean} [readOnly]
 * @property {(texts: Texts) => unknown} [onInput]
 */

let made = 0;

/** @param {Form} form @param {(value: any) => unknown} work What it throws is shown in the form. */
export function form(
  { verb, fields = [], values = {}, body, controls, needs, danger, inline, quiet, ...rest },
  work,
) {
  const parts = fields.map((field) => part(field, () => texts(), rest.readOnly));
  const problem = h("div", { class: "problem" });
  /** @returns {Texts} */
  const texts = () => Object.fromEntries(parts.map((it) => [it.field.name, it.control.value]));
  const arrange = () => {
    const now = texts();
    for (const { update } of parts) update(now);
    more.hidden = !parts.some(({ field }) => field.more && applies(field, now));
  };
  /** @param {Texts} wanted */
  const setTexts = (wanted) => {
    for (const { field, control } of parts) {
      if (control.value !== wanted[field.name]) control.value = wanted[field.name];
    }
    arrange();
  };

  /** @param {unknown} error */
  const refuse = (error) => {
    const message = error instanceof Error ? error.message : "";
    const name = /^([\w.]+)\S*: /.exec(message)?.[1];
    const at = parts.find(({ field }) => field.name === name && applies(field, texts()));
    if (at && error instanceof Error) {
      const detail = at.field.label + message.slice(at.field.name.length);
      error =
        error instanceof Problem ? new Problem(error.status, { ...error.body, detail }) : detail;
      more.open ||= Boolean(at.field.more);
      at.control.element.ariaInvalid = "true";
      at.control.element.focus();
    }
    fill(problem, failure(error)).scrollIntoView({ block: "nearest" });
  };
  const clearRefusal = () => {
    fill(problem);
    for (const { control } of parts) control.element.ariaInvalid = null;
  };
  const send = submitButton(verb, {
    needs,
    class: quiet ? null : `primary${danger ? " danger" : ""}`,
  });
  /** @param {Event} event */
  const submit = async (event) => {
    event.preventDefault();
    if (send.ariaBusy || send.disabled) return;
    send.ariaBusy = "true";
    clearRefusal();
    try {
      await work(valueOf(fields, texts(), values));
    } catch (error) {
      refuse(error);
    }
    send.ariaBusy = null;
  };
  const input = () => {
    arrange();
    rest.onInput?.(texts());
  };

  const shown = (/** @type {boolean} */ isMore) =>
    parts.filter(({ field }) => Boolean(field.more) === isMore).map((it) => it.element);
  const more = h("details", {}, h("summary", {}, "More settings"), stack(shown(true)));
  const foot = toolbar(controls, send);
  const element = h(
    "form",
    { class: inline ? "inline" : "stack", on: { submit, input } },
    body,
    shown(false),
    more,
    inline ? [foot, problem] : [problem, foot],
  );
  // A browser cannot point at a field that is folded away.
  more.addEventListener("invalid", () => (more.open = true), { capture: true });
  setTexts(textsOf(fields, values));
  return {
    element,
    texts,
    setTexts,
    clearRefusal,
    /** Has changes count from another value. @param {object} base */
    rebase: (base) => void (values = base),
  };
}

/** A field with its label and its hint. @param {Field} field @param {() => Texts} read @param {boolean} [isOff] */
function part(field, read, isOff) {
  const control = field.control ?? controlOf(field);
  const hint = h("span", { id: `hint-${++made}` });
  const element = field.control?.element ?? labelled(field.label, control.element, hint);
  if (field.hint) control.element.setAttribute("aria-describedby", hint.id);
  if (field.suggests) element.append(suggestions(control.element, field.suggests, read));
  /** @param {Texts} texts */
  const update = (texts) => {
    element.hidden = !applies(field, texts);
    control.element.toggleAttribute("disabled", isOff || element.hidden);
    hint.textContent = (typeof field.hint === "function" ? field.hint(texts) : field.hint) ?? "";
    if (field.type === "password")
      control.element.setAttribute("type", isVariable(control.value) ? "text" : "password");
  };
  return { field, control, element, update };
}

/** @param {Field} field @returns {Control} */
function controlOf(field) {
  const [{ input: type }, { choices, required, placeholder }] = [typeOf(field), field];
  const autocomplete =
    field.type === "login" ? "current-password" : type === "password" ? "new-password" : "off";
  const props = { required, placeholder, autocomplete, autocapitalize: "off", spellcheck: "false" };
  const element = choices
    ? select(choices)
    : type === "textarea"
      ? h("textarea", { ...props, rows: 3 })
      : h("input", type === "checkbox" ? { type } : { ...props, type });
  const box = element instanceof HTMLInputElement && type === "checkbox" && element;
  return {
    element,
    get value() {
      return box ? (box.checked ? "yes" : "") : element.value;
    },
    set value(text) {
      if (box) box.checked = text !== "";
      else element.value = text;
    },
  };
}

/** @param {HTMLElement} input @param {NonNullable<Field["suggests"]>} source @param {() => Texts} read */
function suggestions(input, source, read) {
  const list = h("datalist", { id: `names-${++made}` });
  input.setAttribute("list", list.id);
  const offer = async () => {
    const names =
      typeof source === "string"
        ? all(source).then((items) => items.map(({ name }) => name))
        : source(read());
    // A list that cannot be read only costs its suggestions.
    const options = (await names.catch(() => [])).map((value) => h("option", { value }));
    fill(list, options);
  };
  input.addEventListener("focus", offer, { once: typeof source === "string" });
  return list;
}
