// The types of a form's fields: how a value is written as text, and read from it again.

import { moment } from "../lib/format.js";
import { parse, stringify } from "../lib/json.js";

/** @typedef {Record<string, string>} Texts What a form's fields hold, by name. */
/** @typedef {{element: HTMLElement, value: string}} Control It sends `input` events. */
/**
 * @typedef {object} Field
 * @property {string} name Its member of the form's value. `retry.attempts` is one within another.
 * @property {string} label
 * @property {keyof typeof TYPES} [type]
 * @property {string | ((texts: Texts) => string | undefined)} [hint]
 * @property {string} [placeholder]
 * @property {(string | [string, string])[]} [choices] Each a value, or a value and its label.
 * @property {string | ((texts: Texts) => Promise<string[]>)} [suggests] What is offered, or the route of a list of that.
 * @property {boolean} [required]
 * @property {(texts: Texts) => boolean} [when] Unless this holds, it is neither shown nor sent.
 * @property {boolean} [more] It is folded away under "More settings".
 * @property {boolean} [secret] What is typed in it is never stored in the browser.
 * @property {Control} [control] One of the caller's own, in place of the type's.
 */
/**
 * @typedef {object} Type
 * @property {string} [input] The type of its `input`, or `textarea`.
 * @property {(value: any) => string} [write]
 * @property {(text: string) => unknown} [read]
 * @property {unknown} [emptied] What is sent once it has been emptied. By default, nothing.
 */

const VARIABLE = /^\$(WATCHWORD_\w+)$/;
export const isVariable = (/** @type {string} */ text) => VARIABLE.test(text.trim());

/** A text, or `$WATCHWORD_SECRET_NAME` for the variable that holds it. @type {Required<Pick<Type, "write" | "read">>} */
const setting = {
  write: (value) => (value.env ? `$${value.env}` : value),
  read: (text) => (isVariable(text) ? { env: text.trim().slice(1) } : text),
};

/** @param {string} text */
function lines(text) {
  return text.split("\n").flatMap((line) => line.trim() || []);
}

/** @param {string} text */
function json(text) {
  try {
    return parse(text);
  } catch (cause) {
    throw new Error(`it is not JSON; texts and names stand in "double quotes"`, { cause });
  }
}

/** @param {(text: string) => unknown} read @returns {Type} */
function pairs(read) {
  /** @param {string} line */
  const pair = (line) => {
    const [, name, value] = /^([^:]+):(.*)$/.exec(line) ?? [];
    if (!name) throw new Error("each line must be a name, a colon and a value");
    return [name.trim(), read(value.trim())];
  };
  return {
    input: "textarea",
    write: (all) =>
      Object.entries(all)
        .map(([name, value]) => `${name}: ${setting.write(value)}`)
        .join("\n"),
    read: (text) => Object.fromEntries(lines(text).map(pair)),
    emptied: {},
  };
}

/** @satisfies {Record<string, Type>} */
const TYPES = {
  text: {},
  code: { input: "textarea", read: (text) => text },
  check: { input: "checkbox", write: (isOn) => (isOn ? "yes" : ""), read: Boolean },
  number: {
    read(text) {
      if (!/^\s*\d+\s*$/.test(text)) throw new Error("it must be a whole number");
      return Number(text);
    },
  },
  time: {
    input: "datetime-local",
    write: (instant) => (Date.parse(instant) ? moment(instant).slice(0, 16).replace(" ", "T") : ""),
    read: (text) => new Date(text).toISOString(),
  },
  lines: { input: "textarea", write: (all) => all.join("\n"), read: lines },
  labels: pairs(String),
  headers: pairs(setting.read),
  json: { input: "textarea", write: (value) => stringify(value), read: json },
  key: {
    write: (/** @type {unknown[]} */ parts) =>
      parts.length > 0 && parts.every((it) => typeof it === "string" && /^[^,[\s][^,\s]*$/.test(it))
        ? parts.join(", ")
        : stringify(parts),
    read: (text) => (/^\s*\[/.test(text) ? json(text) : text.split(",").map((it) => it.trim())),
  },
  url: { ...setting, read: (text) => setting.read(text.trim()) },
  login: { input: "password" },
  password: { ...setting, input: "password", emptied: null },
  credentials: { ...setting, input: "textarea", emptied: null },
};

/** @param {Field} field @returns {Type} */
export function typeOf({ type = "text" }) {
  return TYPES[type];
}

/** @param {Field} field @param {Texts} texts */
export function applies({ when }, texts) {
  return when?.(texts) ?? true;
}

/** The texts that fields hold for a value, exactly as their controls give them back. @param {Field[]} fields @param {object} value @returns {Texts} */
export function textsOf(fields, value) {
  const entries = fields.map((field) => {
    const { input, write = String } = typeOf(field);
    /** @type {any} */
    const own = field.name.split(".").reduce((/** @type {any} */ it, name) => it?.[name], value);
    const text = own == null ? ([field.choices?.[0]].flat()[0] ?? "") : write(own);
    return [field.name, text.replace(/\r\n?|\n/g, input === "textarea" ? "\n" : "")];
  });
  return Object.fromEntries(entries);
}

/**
 * The value that texts stand for. What was not touched stays exactly as it is in `base`.
 * An error starts with its field's name, as the server's do.
 * @param {Field[]} fields @param {Texts} texts @param {object} base @returns {any}
 */
export function valueOf(fields, texts, base) {
  const [value, before] = [parse(stringify(base)), textsOf(fields, base)];
  for (const field of fields) {
    const [{ read = (/** @type {string} */ it) => it.trim(), emptied }, { name }] = [
      typeOf(field),
      field,
    ];
    const text = texts[name];
    try {
      if (!applies(field, texts)) put(value, name.split("."), undefined);
      else if (text !== before[name] || field.choices)
        put(value, name.split("."), text.trim() ? read(text) : emptied);
    } catch (cause) {
      throw new Error(`${name}: ${cause instanceof Error ? cause.message : cause}`, { cause });
    }
  }
  return value;
}

/** Undefined takes a member out, and with it an object that it leaves empty. @param {any} object @param {string[]} names @param {unknown} value */
function put(object, [name, ...rest], value) {
  if (rest.length) {
    const inner = object[name] ?? {};
    put(inner, rest, value);
    value = Object.keys(inner).length ? inner : undefined;
  }
  if (value === undefined) delete object[name];
  else object[name] = value;
}
