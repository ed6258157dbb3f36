// The categories of each class, and those that the tree does not know.

import { fill, h, scrolling } from "../lib/dom.js";
import { cell, count } from "../lib/format.js";
import { muted } from "../ui/parts.js";
import { classes, title } from "./nodes.js";

/** @import { Values } from "../lib/types.js" */
/** @import { Scene } from "./editor.js" */

const MOST = 40;

/** @param {Values} values @param {Scene} scene */
export function categoryChart(values, scene) {
  const element = h("div", { class: "groups" });
  /** @type {Map<string, number>} */
  let counts = new Map();
  /** @param {string[]} own */
  const listed = (own) => {
    const most = values.categories?.[0]?.rows ?? 1;
    const sorted = own
      .map((value) => ({ value, rows: counts.get(value) ?? 0 }))
      .sort((a, b) => b.rows - a.rows);
    const items = sorted
      .slice(0, MOST)
      .map(({ value, rows }) =>
        h(
          "li",
          { style: { "--share": `${(rows / most) * 100}%` } },
          h("span", {}, value),
          muted(count(rows)),
        ),
      );
    const more = own.length > MOST && h("li", {}, muted(`and ${count(own.length - MOST)} more`));
    return scrolling(h("ul", {}, items, more));
  };
  const draw = () => {
    counts = new Map(values.categories?.map(({ value, rows }) => [value, rows]));
    const known = new Set(scene.root.values?.map(cell));
    const outside = [...counts.keys()].filter((value) => !known.has(value));
    const groups = classes(scene.root).map((place) =>
      h(
        "div",
        { class: "tint", style: scene.hue(place) },
        scene.nodeButton(place, "chart", { class: "node" }, title(place)),
        listed(place.node.values?.map(cell) ?? []),
      ),
    );
    fill(
      element,
      groups,
      outside.length > 0 &&
        h("div", { class: "tint outside" }, h("strong", {}, "In no class"), listed(outside)),
    );
  };
  return { element, draw };
}
