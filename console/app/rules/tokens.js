// Cuts a rule's text into tokens, for colours and completion. The server alone judges the text.

/** @typedef {{kind: string, text: string, at: number}} Token */

/** The words of the language, offered as one types. */
export const PHRASES =
  `DEFINE EVENT, DEFINE INTERVAL, ON, INSERT ON, UPDATE ON, UPDATE OF, DELETE ON,
  TRUNCATE ON, MESSAGE ON, SLOT ON, AS, IF, DO, USING, WITHIN, PER, OCCURS AT, VALID FROM, TO,
  FOR EACH ROW, FOR EACH STATEMENT, USE-TAH, RELAXATION-LEVEL, FOLLOWED-BY, IMMEDIATE-FOLLOWED-BY,
  AND, OR, NOT, FOR, TIMES, AFTER, DUE, EVERY, EVERY DAY AT, CRON, IS, AT LEAST, AT MOST,
  APPROXIMATELY, NEAR-TO, SIMILAR-TO, THRESHOLD, WEIGHT, PREV, OVER, NEW, OLD, WHILE, SPANS, LASTS,
  INTERVALS, SIMULTANEOUS, START OF, END OF, ALERT, UNTIL, ON RESOLVE DO, REMIND EVERY,
  ESCALATE AFTER, DEFINE QUERY, FOR ITS, UNUSUAL, UNUSUALLY HIGH, UNUSUALLY LOW, BETWEEN, IN, LIKE,
  NULL`.split(/,\s+/);

const SQL = "SELECT WHERE CASE WHEN THEN ELSE TRUE FALSE DISTINCT EXISTS INSERTED DELETED SAME";
const KEYWORDS = new Set([...PHRASES, SQL].flatMap((phrase) => phrase.split(" ")));
/** As likely to be columns, so they are keywords only in capitals. */
const COMMON = new Set(
  "DAY START END MESSAGE SLOT WEIGHT THRESHOLD EVENT ROW VALID DUE DELETED ALERT QUERY".split(" "),
);

const KINDS = Object.entries({
  space: /\s+/,
  comment: /--.*|\/\*[^]*?(?:\*\/|$)/,
  text: /'(?:[^']|'')*'?|\$\$[^]*?(?:\$\$|$)/,
  quoted: /"(?:[^"\n]|"")*"?/,
  parameter: /\$\w+\$/,
  number: /\d+(?:\.\d+)?(?:e[+-]?\d+)?/,
  word: /(?:immediate-)?followed-\w*|(?:immediate|use|relaxation|near|similar)-\w*|[\p{L}_][\p{L}\p{M}\d_]*/u,
  sign: /[^]/,
});
const TOKEN = new RegExp(KINDS.map(([, pattern]) => `(${pattern.source})`).join("|"), "giu");

/** Every character is in exactly one token. @param {string} source @returns {Token[]} */
export function tokenize(source) {
  let before = "";
  return [...source.matchAll(TOKEN)].map(({ 0: text, index: at, ...groups }) => {
    let kind = KINDS.find((_, i) => groups[i + 1] != null)?.[0] ?? "sign";
    const upper = text.toUpperCase();
    if (kind === "word" && before !== "." && KEYWORDS.has(upper)) {
      if (text === upper || !COMMON.has(upper)) kind = "keyword";
    }
    if (kind === "quoted" && ["IS", "NOT", "LEAST", "MOST"].includes(before)) kind = "term";
    if (kind !== "space" && kind !== "comment") before = upper;
    return { kind, text, at };
  });
}

/** @param {Token[]} tokens */
export function meaningful(tokens) {
  return tokens.filter(({ kind }) => kind !== "space" && kind !== "comment");
}

/**
 * The tables that a text names.
 * @param {string} source @param {import("../lib/types.js").Table[]} tables
 */
export function tablesIn(source, tables) {
  const words = meaningful(tokenize(source)).map(({ kind, text }) =>
    kind === "quoted" ? text : text.toLowerCase(),
  );
  const names = new Set(words.flatMap((word, i) => [word, words.slice(i, i + 3).join("")]));
  return tables.filter((table) => names.has(table.name));
}
