// What can be done to a node: each command's key, when it applies, and its form.

import { h } from "../lib/dom.js";
import { cell } from "../lib/format.js";
import { field, select } from "../ui/parts.js";
import { address, children, title } from "./nodes.js";
import { toNumber, typed } from "./scale.js";

/** @import { Values } from "../lib/types.js" */
/** @import { Place } from "./nodes.js" */
/**
 * @typedef {object} Command
 * @property {string} key
 * @property {string[]} [shapes] The kinds of tree that have it, if not all do.
 * @property {(place: Place) => string | false} [unfit] Why it does not apply to a node.
 * @property {(place: Place, values: Values) => {body: HTMLElement[], step: () => import("./draft.js").Step}} form
 */

/** @type {Record<string, Command>} */
export const COMMANDS = {
  Rename: {
    key: "r",
    form(place) {
      const term = h("input", { value: place.node.term });
      const step = () => {
        const to = term.value.trim() || null;
        const says = to
          ? `Rename “${title(place)}” to “${to}”`
          : `Take the term from “${title(place)}”`;
        return { says, edit: { rename: { node: address(place), to } } };
      };
      return {
        body: [field("Term", term, "Rules name the class by this. Leave it empty for none.")],
        step,
      };
    },
  },
  Split: {
    key: "s",
    shapes: ["ranges", "boxes", "categories"],
    unfit: ({ node }) =>
      node.children.some((child) => child.term != null && !child.term.startsWith("extremely ")) &&
      "It is split already; choose a term below it",
    form(place, values) {
      const [first, second, at] = [needed(), needed(), needed(middle(place, values))];
      const [column, picked] = [select(values.columns), picker(place.node.values?.map(cell) ?? [])];
      const isBox = values.shape === "boxes";
      const where = values.categories
        ? [picked.element("Values of the second part")]
        : [...(isBox ? [field("Column", column)] : []), field("Second part starts at", at)];
      const step = () => {
        const into = [first.value.trim(), second.value.trim()];
        const how = values.categories
          ? { values: picked.read() }
          : { at: typed(at.value), column: isBox ? column.value : undefined };
        return {
          says: `Split “${title(place)}” into “${into[0]}” and “${into[1]}”`,
          edit: { split: { node: address(place), into, ...how } },
        };
      };
      return { body: [field("First term", first), field("Second term", second), ...where], step };
    },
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
      const [other, term] = [select(others.map(title)), needed(place.node.term)];
      const step = () => {
        const [partner, into] = [others[other.selectedIndex], term.value.trim()];
        return {
          says: `Merge “${title(place)}” and “${title(partner)}” into “${into}”`,
          edit: { merge: { nodes: [place, partner].map(address), into } },
        };
      };
      return { body: [field("With", other), field("Term of the two together", term)], step };
    },
  },
  "Move cut": {
    key: "c",
    shapes: ["ranges", "boxes"],
    unfit: ({ node }) => node.min == null && "It has no lower bound",
    form(place) {
      const at = needed(String(place.node.min));
      const step = () => ({
        says: `Start “${title(place)}” at ${at.value}`,
        edit: { move_cut: { node: address(place), to: typed(at.value) } },
      });
      return { body: [field("Starts at", at, "The least value that belongs to it.")], step };
    },
  },
  "Add values": {
    key: "a",
    shapes: ["categories"],
    form(place, { categories = [] }) {
      const own = new Set(place.node.values?.map(cell));
      const picked = picker(
        categories.map(({ value }) => value).filter((value) => !own.has(value)),
      );
      const step = () => {
        const values = picked.read();
        return {
          says: `Move ${values.join(", ")} to “${title(place)}”`,
          edit: { add: { under: address(place), node: { values } } },
        };
      };
      return { body: [picked.element("They leave the class that they are in")], step };
    },
  },
};

/** @param {string | null} [value] */
function needed(value) {
  return h("input", { required: true, value });
}

/** @param {string[]} values */
function picker(values) {
  const boxes = values.map(() => h("input", { type: "checkbox" }));
  const labels = values.map((value, i) => h("label", { class: "check" }, boxes[i], value));
  return {
    element: (/** @type {string} */ legend) =>
      h("fieldset", { class: "picker" }, h("legend", {}, legend), labels),
    read() {
      const chosen = values.filter((_, i) => boxes[i].checked);
      if (!chosen.length) throw new Error("choose at least one value");
      return chosen;
    },
  };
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
