// A list of the API, a page at a time.

import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { stringify } from "../lib/json.js";
import { button, later, toolbar } from "./parts.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * `refresh` fetches the page again, and draws it if it has changed.
 * @template T
 * @param {string} route @param {import("../lib/api.js").Options} options
 * @param {(items: T[]) => Child} draw
 */
export function pages(route, { query, signal }, draw) {
  const list = h("div", { class: "stack" });
  /** The cursors that led to this page. @type {string[]} */
  let trail = [];
  let [drawn, latest] = ["", 0];
  const show = async (wanted = trail) => {
    const turn = ++latest;
    const page = await call("GET", route, {
      query: { limit: 25, ...query, after: wanted.at(-1) },
      signal,
    });
    if (turn !== latest) return list;
    trail = wanted;
    // Times such as "2 min ago" go stale even when the items do not.
    const state = stringify([page, trail, Math.floor(Date.now() / 30000)]);
    if (state === drawn) return list;
    drawn = state;
    const steps = toolbar(
      button("Previous", () => show(trail.slice(0, -1)), {
        disabled: !trail.length,
        "data-key": "previous",
      }),
      button("Next", () => show([...trail, page.next]), {
        disabled: !page.next,
        "data-key": "next",
      }),
    );
    return fill(list, draw(page.items), (trail.length > 0 || page.next != null) && steps);
  };
  return { element: later(show), refresh: () => show() };
}
