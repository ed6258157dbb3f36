// What became of a rule's latest events, and which of them still wait.

import { call, path } from "../lib/api.js";
import { fill, h, link } from "../lib/dom.js";
import { key, shortId } from "../lib/format.js";
import { turns } from "../lib/tasks.js";
import { form } from "../ui/form.js";
import { linked } from "../ui/hints.js";
import { list } from "../ui/list.js";
import { badge, empty, failure, muted, stack, table, time } from "../ui/parts.js";
import { rowLine } from "../ui/row.js";
import { inline } from "./code.js";

/** @import { RowEvent, View } from "../lib/types.js" */
/**
 * @typedef {object} Item
 * @property {string} at
 * @property {unknown[] | null} key
 * @property {string} outcome
 * @property {string} sentence
 * @property {RowEvent | null} event
 * @property {{text: string}[]} failed
 * @property {string[]} firings
 * @property {string | null} until
 * @property {boolean} replayed
 */
/** @typedef {{items: Item[], notes: string[]}} Trace */

const TONES = {
  good: ["fired"],
  info: ["completed", "advanced", "began", "opened", "closed", "scheduled"],
  warn: ["withheld", "waiting", "late", "expired", "ended", "unmatched", "filtered", "reset"],
  bad: ["error", "dropped", "unjudged"],
};
const REPLAYED = 100;

/** @param {View} view @param {AbortSignal} signal */
export function whyPanel({ name }, signal) {
  const route = path`/v1/rules/${name}/trace`;
  const [turn, replayed] = [turns(signal), stack()];
  /** @type {import("../ui/list.js").Chosen} */
  let chosen = {};
  /** What the list says already. @type {string[]} */
  let said = [];

  // A replay reads the user's tables, so it is asked for once and not followed.
  /** @param {{replay?: boolean, around?: string}} asked */
  const replay = async (asked) => {
    const query = { ...chosen, ...asked, limit: REPLAYED };
    /** @type {Trace} */
    const { items, notes } = await call("GET", route, { query, signal: turn() });
    const own = items.filter((item) => item.replayed);
    const news = notes.filter((note) => !said.includes(note));
    fill(replayed, remarks(news), own.length > 0 && itemTable(own));
  };
  /** @type {string | null} */
  let lookedFor = null;
  /** @param {Trace} trace @param {typeof chosen} filters */
  const above = ({ notes }, filters) => {
    [said, chosen] = [notes, filters];
    if (lookedFor !== (filters.key ?? "")) {
      lookedFor = filters.key ?? "";
      fill(replayed);
      if (!filters.key) turn();
      else
        replay({}).catch((error) => error.name === "AbortError" || fill(replayed, failure(error)));
    }
    return remarks(notes);
  };
  const none = empty(
    "No events yet",
    "Write a row to one of the rule's tables, and what became of it shows here.",
  );
  const filters = [{ name: "key", label: "Key", placeholder: "or a row's id" }];
  const options = { signal, query: { replay: false }, filters, none, above };
  const { element } = form(
    {
      fields: [{ name: "around", label: "Around", type: "time" }],
      verb: "Replay the table",
      needs: "POST /v1/backtests",
      inline: true,
      quiet: true,
    },
    ({ around }) => replay({ replay: true, around }),
  );
  const older = h("section", { "aria-label": "Replay", class: "stack" }, element, replayed);
  return stack(list(route, options, itemTable), older);
}

/** @param {View} view @param {AbortSignal} signal */
export function waitingPanel({ name }, signal) {
  const none = empty(
    "No waiting events",
    "A rule with OCCURS AT holds each row for its lateness, in case an earlier one is on its way.",
  );
  return list(path`/v1/rules/${name}/waiting`, { signal, none }, itemTable);
}

/** @param {string[]} notes */
function remarks(notes) {
  return notes.map((note) => h("p", {}, muted(linked(note))));
}

/** @param {Item[]} items */
function itemTable(items) {
  const events = items.map(({ event }) => event ?? undefined);
  const rows = items.map((item) => {
    const tone = Object.entries(TONES).find(([, all]) => all.includes(item.outcome))?.[0];
    const firings = item.firings
      .slice(0, 5)
      .map((id) => [" ", link("firings", id, `Firing ${shortId(id)}`)]);
    return [
      time(item.at),
      item.key?.length ? key(item.key) : "–",
      badge(item.outcome, tone),
      [h("p", {}, words(item), firings.flat()), rowLine(item.event, events)],
    ];
  });
  return table(["When", "Key", "Outcome", "What became of it"], rows);
}

/** Its sentence, with the parts of conditions as code. @param {Item} item */
function words({ sentence, failed }) {
  return sentence.split(/(`[^`]+`)/).flatMap((piece) => {
    const part = failed.find(({ text }) => piece === `\`${text}\``);
    return part ? [inline(part.text)] : linked(piece);
  });
}
