// A list that narrows as one types.

import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { empty } from "./parts.js";

const MOST = 100;

/**
 * @template T
 * @param {T[]} items @param {(item: T) => string} words @param {(items: T[]) => HTMLElement} draw
 */
export function searchable(items, words, draw) {
  const list = h("section", { class: "card" });
  const show = () => {
    const wanted = input.value.trim().toLowerCase();
    const found = items.filter((item) => words(item).toLowerCase().includes(wanted));
    const more =
      found.length > MOST &&
      h(
        "p",
        { class: "muted" },
        `The first ${MOST} of ${count(found.length)}. Search to see others.`,
      );
    fill(
      list,
      found.length
        ? draw(found.slice(0, MOST))
        : empty("Nothing matches", "Search for a shorter text."),
      more,
    );
  };
  const input = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search",
    on: { input: show },
  });
  show();
  return { input, list };
}
