// What can be done to a node: each command's key, when it applies, and its form.

import { h } from "../lib/dom.js";
import { cell } from "../lib/format.js";
import { children, title } from "./nodes.js";
import { toNumber, typed } from "./scale.js";
import { moveCut, step } from "./steps.js";

/** @import { Values } from "../lib/types.js" */
/** @import { Field } from "../ui/fields.js" */
/** @import { Place } from "./nodes.js" */
/** @typedef {{fields: Field[], values?: object, read: (value: any) => import("./steps.js").Step}} Asked */
/**
 * @typedef {object} Command
 * @property {string} key
 * @property {string[]} [shapes] The kinds of tree that have it, if not all do.
 * @property {(place: Place) => string | false} [unfit] Why it does not apply to a node.
 * @property {(place: Place, values: Values) => Asked} form
 */

/** @type {Record<string, Command>} */
export const COMMANDS = {
  Rename: {
    key: "r",
    form: (place) => ({
      fields: [
        {
          name: "to",
          label: "Term",
          hint: "Rules name the class by this. Leave it empty for none.",
        },
      ],
      values: { to: place.node.term },
      read({ to = null }) {
        const old = `“${title(place)}”`;
        const says = to ? `Rename ${old} to “${to}”` : `Take the term from ${old}`;
        return step(says, "rename", [place], { to });
      },
    }),
  },
  Split: {
    key: "s",
    shapes: ["ranges", "boxes", "categories"],
    unfit: ({ node }) =>
      node.children.some((child) => child.term != null && !child.term.startsWith("extremely ")) &&
      "It is split already; choose a term below it",
    form: (place, rows) => ({
      fields: [
        needed("first", "First term"),
        needed("second", "Second term"),
        ...(rows.shape === "boxes"
          ? [{ name: "column", label: "Column", choices: rows.columns }]
          : []),
        rows.categories
          ? picker("Values of the second part", place.node.values?.map(cell) ?? [])
          : needed("at", "Second part starts at"),
      ],
      values: { at: middle(place, rows) },
      read({ first, second, column, at, values }) {
        const how = rows.categories ? { values: some(values) } : { at: typed(at), column };
        const says = `Split “${title(place)}” into “${first}” and “${second}”`;
        return step(says, "split", [place], { into: [first, second], ...how });
      },
    }),
  },
  Merge: {
    key: "m",
    unfit: ({ parent }) => (parent?.node.children.length ?? 0) < 2 && "It has no sibling",
    form(place, { shape }) {
      const siblings = place.parent ? children(place.parent) : [];
      const own = siblings.findIndex(({ path }) => path === place.path);
      const others = siblings.filter((_, i) =>
        ["ranges", "boxes"].includes(shape) ? Math.abs(i - own) === 1 : i !== own,
      );
      return {
        fields: [
          { name: "other", label: "With", choices: others.map((it, i) => [String(i), title(it)]) },
          needed("into", "Term of the two together"),
        ],
        values: { into: place.node.term },
        read({ other, into }) {
          const says = `Merge “${title(place)}” and “${title(others[other])}” into “${into}”`;
          return step(says, "merge", [place, others[other]], { into });
        },
      };
    },
  },
  "Move cut": {
    key: "c",
    shapes: ["ranges", "boxes"],
    unfit: ({ node }) => node.min == null && "It has no lower bound",
    form: (place) => ({
      fields: [{ ...needed("to", "Starts at"), hint: "The least value that belongs to it." }],
      values: { to: String(place.node.min) },
      read: ({ to = "" }) => moveCut(place, typed(to)),
    }),
  },
  "Add values": {
    key: "a",
    shapes: ["categories"],
    form(place, { categories = [] }) {
      const own = new Set(place.node.values?.map(cell));
      const others = categories.map(({ value }) => value).filter((value) => !own.has(value));
      return {
        fields: [picker("They leave the class that they are in", others)],
        read({ values }) {
          const says = `Move ${some(values).join(", ")} to “${title(place)}”`;
          return step(says, "add", [place], { node: { values } });
        },
      };
    },
  },
};

/** @param {string} name @param {string} label @returns {Field} */
function needed(name, label) {
  return { name, label, required: true };
}

/** @param {string} label @param {string[]} values @returns {Field} */
function picker(label, values) {
  const boxes = values.map(() => h("input", { type: "checkbox" }));
  const labels = values.map((value, i) => h("label", { class: "check" }, boxes[i], value));
  const control = {
    element: h("fieldset", { class: "picker" }, h("legend", {}, label), labels),
    get value() {
      return JSON.stringify(values.filter((_, i) => boxes[i].checked));
    },
    set value(text) {
      const chosen = new Set(JSON.parse(text || "[]"));
      boxes.forEach((box, i) => (box.checked = chosen.has(values[i])));
    },
  };
  return { name: "values", label, type: "json", control };
}

/** @param {string[]} values */
function some(values) {
  if (!values.length) throw new Error("choose at least one value");
  return values;
}

/** The value that halves a range's rows. @param {Place} place @param {Values} values */
function middle({ node: { min, max } }, { bins = [] }) {
  const [low, high] = [
    min == null ? -Infinity : toNumber(min),
    max == null ? Infinity : toNumber(max),
  ];
  const inside = bins.filter((bin) => toNumber(bin.min) > low && toNumber(bin.min) < high);
  let left = inside.reduce((sum, { rows }) => sum + rows, 0) / 2;
  const found = inside.find(({ rows }) => (left -= rows) <= 0)?.min;
  return String(found ?? "");
}
