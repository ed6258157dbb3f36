// The one way to show a list of the API: a page at a time, followed as it changes, with its filters
// and its place in the address.

import { address, arrival, setQuery } from "../lib/address.js";
import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { follow } from "../lib/follow.js";
import { stringify } from "../lib/json.js";
import { turns } from "../lib/tasks.js";
import { form } from "./form.js";
import { badge, button, empty, later, stack, toolbar } from "./parts.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Field } from "./fields.js" */
/** @typedef {Record<string, string>} Chosen The filters that are set, by name. */
/** @typedef {{items: any[], next: string | null}} Page */
/**
 * @typedef {object} Options
 * @property {AbortSignal} signal
 * @property {import("../lib/api.js").Options["query"]} [query] What is always asked.
 * @property {Field[]} [filters] Each is a parameter of the route, and of the address.
 * @property {Child} [none] What stands for a list with nothing in it.
 * @property {(chosen: Chosen) => Child} [controls] For all that the filters select.
 * @property {(page: any, chosen: Chosen) => Child} [above] What a page says beside its items.
 * @property {(item: any) => string} [words] Gives a list by name a search that its route lacks.
 * @property {string | null} [place] The address's name for the cursor, or null for a list that a reload loses.
 * @property {boolean} [isFeed] New items come first, and push the others on. So it can be held still.
 */

/** @type {Field} */
export const SEARCH = { name: "search", label: "Search" };
/** @type {Field[]} */
export const PERIOD = [
  { name: "since", label: "From", type: "time" },
  { name: "until", label: "Before", type: "time" },
];

/** What the feed that was left last showed, for Back. @type {{feed: string, arrival: number, page: Page} | null} */
let left = null;

/** @param {string} route @param {Options} options @param {(items: any[]) => Child} draw */
export function list(route, options, draw) {
  const { signal, query, none, controls, words, place = "after", isFeed } = options;
  const filters = [...(words ? [SEARCH] : []), ...(options.filters ?? [])];
  const [turn, given] = [turns(signal), address().query];
  const [body, tools, rows, steps] = [h("div"), toolbar(), stack(), toolbar()];
  /** @type {Chosen} */
  let chosen = Object.fromEntries(
    [...given].filter(([name, value]) => value && filters.some((it) => it.name === name)),
  );
  let after = (place && given.get(place)) || "";
  /** The cursors of the pages before this one, as far as they are known. @type {string[]} */
  let trail = (after && history.state?.[`before ${place}`]) || [];

  /** @param {Chosen} filter @param {string} cursor @param {string[]} before */
  const go = async (filter, cursor, before) => {
    [chosen, after, trail] = [filter, cursor, before];
    const changes = Object.fromEntries(filters.map(({ name }) => [name, chosen[name]]));
    if (place)
      setQuery({ ...changes, [place]: after }, "pushState", { [`before ${place}`]: trail });
    const started = start();
    if (!(await started.catch(() => null)) || !body.contains(rows)) load(started);
    else if (body.getBoundingClientRect().top < 0) body.scrollIntoView();
  };
  /** @param {Page} page */
  const drawPage = (page) => {
    const { items, next } = page;
    const isNarrowed = Object.keys(chosen).length > 0;
    const nothing = after
      ? empty("Nothing is left on this page", "Go to the first.")
      : isNarrowed
        ? empty("Nothing matches", "Change the filters, or empty them.")
        : none;
    fill(rows, options.above?.(page, chosen), items.length ? draw(items) : nothing);
    const back = () => go(chosen, trail.at(-1) ?? "", trail.slice(0, -1));
    const on = () => go(chosen, next ?? "", [...trail, after]);
    fill(
      steps,
      (after || next) && [
        button("First", () => go(chosen, "", []), { disabled: !after }),
        button("Previous", back, { disabled: !trail.length, class: "repeats" }),
        button("Next", on, { disabled: !next, class: "repeats" }),
      ],
    );
  };
  const start = async () => {
    const [own, asked] = [turn(), { limit: 25, ...query, ...chosen, after }];
    const state = toolbar();
    const feed = `${arrival.entry} ${route} ${stringify(asked)}`;
    fill(tools, controls?.(chosen), state);
    /** @param {AbortSignal} each @returns {Promise<Page>} */
    const read = (each) =>
      words && chosen.search
        ? search(route, asked, words, each)
        : call("GET", route, { query: asked, signal: each });
    const show = isFeed && !after ? holding(feed, state, drawPage) : drawPage;
    await follow(own, read, show, { pause: isFeed ? 1000 : 3000 }).catch((error) => {
      if (!own.aborted) throw error;
    });
    return true;
  };
  /** @param {Promise<unknown>} [started] */
  const load = (started) => {
    const content = async () => {
      const own = started ?? start();
      started = undefined;
      await own;
      return stack(rows, steps);
    };
    fill(body, later(content));
  };
  load();
  if (!filters.length) return h("div", { class: "list" }, tools, body);

  const spec = { fields: filters, values: chosen, verb: "Filter", inline: true, quiet: true };
  // It does not wait, so that a new choice overtakes a slow one.
  const { element } = form(spec, (filter) => void go(filter, "", []));
  element.role = "search";
  element.addEventListener("change", ({ target }) => {
    if (target instanceof HTMLSelectElement) element.requestSubmit();
  });
  // On a phone, many filters would fill the first screen.
  const isFolded = filters.length > 2 && matchMedia("(width < 720px)").matches;
  const open = Object.keys(chosen).length > 0;
  const top = isFolded ? h("details", { open }, h("summary", {}, "Filters"), element) : element;
  return h("div", { class: "list" }, top, tools, body);
}

/**
 * Gives what shows a feed's newest page, unless the reader holds it or has come Back to an older one.
 * @param {string} feed @param {HTMLElement} state @param {(page: Page) => void} drawPage
 */
function holding(feed, state, drawPage) {
  let held = left?.feed === feed && left.arrival !== arrival.count ? left.page : null;
  /** @type {string | null} */
  let drawn = null;
  /** @param {Page} page */
  const show = (page) => {
    const ids = new Set(held?.items.map(({ id }) => id));
    const firstHeld = page.items.findIndex(({ id }) => ids.has(id));
    const fresh = firstHeld < 0 ? page.items.length : firstHeld;
    if (drawn == null && !(fresh && ids.size)) held = null;
    held &&= updated(held, page);
    left = { feed, arrival: arrival.count, page: held ?? page };
    const text = stringify(left.page);
    if (text !== drawn) drawPage(left.page);
    drawn = text;
    const waiting = `${fresh}${page.next && fresh === page.items.length ? " or more" : ""}`;
    const toggle = () => {
      held = held ? null : page;
      show(page);
    };
    fill(
      state,
      button(held ? "Follow" : "Hold", toggle, { "data-key": "hold" }),
      held && badge(`${waiting} new`, "info"),
    );
  };
  return show;
}

/** The items of a held page, as far as the newest page tells what became of them. @param {Page} held @param {Page} newest @returns {Page} */
function updated(held, newest) {
  const now = new Map(newest.items.map((item) => [item.id, item]));
  const reach = newest.next ? held.items.findLastIndex(({ id }) => now.has(id)) : Infinity;
  const items = held.items.flatMap((item, i) => now.get(item.id) ?? (i < reach ? [] : item));
  return { ...held, items };
}

/**
 * A page of the items that have a text among their words.
 * @param {string} route @param {{limit: number, after: string, search?: string}} asked
 * @param {(item: any) => string} words @param {AbortSignal} signal @returns {Promise<Page>}
 */
async function search(route, { limit, after, search: text = "", ...query }, words, signal) {
  const items = [];
  do {
    /** @type {Page} */
    const page = await call("GET", route, { query: { ...query, limit: 1000, after }, signal });
    items.push(...page.items.filter((it) => words(it).toLowerCase().includes(text.toLowerCase())));
    after = page.next ?? "";
  } while (after && items.length <= limit);
  return { items: items.slice(0, limit), next: items[limit] ? items[limit - 1].name : null };
}
