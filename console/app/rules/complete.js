// What may be written at a place in a rule.

import { all } from "../lib/api.js";
import { walk } from "../tahs/nodes.js";
import { meaningful, PHRASES, tablesIn, tokenize } from "./tokens.js";

/** @import { Table, Tah } from "../lib/types.js" */
/** @typedef {{name: string}} Named */
/** @typedef {Named & {subject: string, term: string}} Concept */
/** @typedef {{tables: Table[], tahs: Tah[], concepts: Concept[], actions: Named[], events: Named[], streams: Named[]}} Catalog */
/** @typedef {{text: string, about: string}} Choice */

const DEFAULT_TERMS = [
  "extremely low",
  "very low",
  "fairly low",
  "low",
  "medium",
  "high",
  "fairly high",
  "very high",
  "extremely high",
];
const MOST = 50;

/** A list that cannot be read only costs its suggestions. @param {AbortSignal} signal @returns {Promise<Catalog>} */
export async function fetchCatalog(signal) {
  const kinds = ["tables", "tahs", "concepts", "actions", "events", "streams"];
  const lists = kinds.map((kind) => all(`/v1/${kind}`, signal).catch(() => []));
  const [tables, tahs, concepts, actions, events, streams] = await Promise.all(lists);
  return { tables, tahs, concepts, actions, events, streams };
}

/**
 * The choices at the caret, and the stretch of text that one would replace.
 * @param {string} source @param {number} caret @param {Catalog} catalog
 * @param {boolean} isAsked Whether to offer everything, even before a word is begun.
 */
export function complete(source, caret, catalog, isAsked) {
  const tokens = tokenize(source.slice(0, caret));
  const last = tokens.at(-1);
  const begun = last && ["word", "keyword", "quoted", "term"].includes(last.kind) ? last : null;
  let from = begun?.at ?? caret;
  if (last && ["comment", "text", "number"].includes(last.kind))
    return { from, to: caret, choices: [] };
  const earlier = meaningful(tokens).filter((token) => token !== begun);
  const lead = earlier
    .slice(-40)
    .map(({ text }) => text)
    .join(" ");
  const tables = tablesIn(source, catalog.tables);

  const offer = () => {
    const term = /(\S+) IS(?: NOT)?(?: AT (?:LEAST|MOST))?$/i.exec(lead);
    if (term && (!begun || begun.kind === "term")) return terms(term[1], tables, catalog);
    const table =
      /\b(?:(?:INSERT|DELETE|TRUNCATE|UPDATE(?: OF \S+(?: , \S+)*)?) ON|ALERT)( \S+ \.)?$/i.exec(
        lead,
      );
    if (table?.[1]) from = earlier[earlier.length - 2].at;
    if (table) return named(catalog.tables, "table");
    if (/\b(?:MESSAGE|SLOT) ON$/i.test(lead)) return named(catalog.streams, "stream");
    if (/\bUSE-TAH$/i.test(lead)) return named(catalog.tahs, "TAH");
    if (/\bDO(?: \S+(?: \[ [^\]]*\])? ,)*$/i.test(lead)) return named(catalog.actions, "action");
    if (last?.text === "." || lead.endsWith(" ."))
      return columns(tablesOfStep(earlier.at(-2)?.text, source, tables));
    if ((!begun && !isAsked) || /\bDEFINE \w+$/i.test(lead)) return [];
    const defined = [...source.matchAll(/\bDEFINE\s+(?:EVENT|INTERVAL)\s+(\w+)/gi)];
    const events = [...defined.map(([, name]) => ({ name })), ...catalog.events];
    const words = PHRASES.map((text) => ({ text, about: "" }));
    return [...columns(tables), ...named(events, "event"), ...words];
  };
  const offered = [...new Map(offer().map((choice) => [choice.text, choice])).values()];
  const typed = source.slice(from, caret).toLowerCase();
  const bare = typed.replace(/^"/, "");
  const fitting = offered.filter(({ text }) =>
    text.toLowerCase().replace(/^"/, "").startsWith(bare),
  );
  const isWhole = fitting.some(({ text }) =>
    [text, text.replace(/^(\w+) .*/, "$1")].some((own) => own.toLowerCase() === typed),
  );
  const rest = begun
    ? (typed.startsWith('"') ? /^[^"\n]{0,30}"(?!\w)/ : /^\w*/).exec(source.slice(caret))
    : null;
  const to = caret + (rest?.[0].length ?? 0);
  return { from, to, choices: isWhole && !isAsked ? [] : fitting.slice(0, MOST) };
}

/** @param {Named[]} things @param {string} about @returns {Choice[]} */
function named(things, about) {
  return things.map(({ name }) => ({ text: name, about }));
}

/** @param {Table[]} tables @returns {Choice[]} */
function columns(tables) {
  return tables.flatMap((table) =>
    table.columns.map(({ written, type }) => ({ text: written, about: type })),
  );
}

/** @param {string | undefined} step @param {string} source @param {Table[]} tables */
function tablesOfStep(step, source, tables) {
  const defines = (/** @type {string} */ part) =>
    /\bDEFINE\s+\w+\s+(\w+)/i.exec(part)?.[1] === step;
  const own = tablesIn(source.split(";").find(defines) ?? step ?? "", tables);
  return own.length ? own : tables;
}

/** @param {string} written A column or a concept's subject. @param {Table[]} tables @param {Catalog} catalog */
function terms(written, tables, { tahs, concepts }) {
  const column = written.startsWith('"') ? written : written.toLowerCase();
  const isHere = (/** @type {Tah} */ { table }) => !table || tablesIn(table, tables).length > 0;
  const own = tahs.filter(
    (tah) => isHere(tah) && (tah.column === column || (column === ")" && tah.columns)),
  );
  const known = [
    ...own.flatMap(({ name, root }) =>
      (root ? walk(root) : []).map(({ node }) => [node.term, name]),
    ),
    ...concepts.filter(({ subject }) => subject === column).map(({ term }) => [term, "concept"]),
  ].filter(([term]) => term);
  const pairs = known.length ? known : DEFAULT_TERMS.map((term) => [term, "from the data"]);
  return pairs.map(([term, about]) => ({
    text: `"${term?.replaceAll('"', '""')}"`,
    about: about ?? "",
  }));
}
