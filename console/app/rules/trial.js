// What a rule would make of a made-up row.

import { call, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { cell, key, moment, sentence } from "../lib/format.js";
import { parse } from "../lib/json.js";
import { form } from "../ui/form.js";
import { badge, empty, muted, notice, stack, table } from "../ui/parts.js";
import { inline } from "./code.js";
import { partialTable } from "./inspect.js";
import { tablesIn } from "./tokens.js";

/** @import { Partial, Row, Rule, Table } from "../lib/types.js" */
/** @typedef {{text: string, result: boolean | null, error: string | null, values: Row}} Condition */
/**
 * @typedef {object} Step
 * @property {string} step
 * @property {unknown[]} key
 * @property {boolean} passed
 * @property {boolean} [valid]
 * @property {string | null} [due]
 * @property {Condition[]} conditions
 * @property {(Partial & {conditions: Condition[]})[]} [partial]
 */

/** @param {Rule} rule @param {Table[]} known */
export function trialPanel(rule, known) {
  const tables = tablesIn(rule.exact, known);
  if (!tables.length)
    return empty("There is no row to try", "This rule names no table of the home database.");
  /** @param {"row" | "old"} side @returns {import("../ui/fields.js").Field[]} */
  const fieldsOf = (side) =>
    tables.flatMap(({ name: own, columns }, place) =>
      columns.map(({ name }, index) => ({
        name: `${side}_${place}_${index}`,
        label: side === "old" ? `Old ${name}` : name,
        placeholder: side === "old" ? "the same" : "NULL",
        when: (texts) => texts.table === own && (side === "row" || texts.op === "update"),
      })),
    );
  const fields = [
    { name: "table", label: "Table", choices: tables.map(({ name }) => name) },
    { name: "op", label: "Operation", choices: ["insert", "update", "delete"] },
    ...fieldsOf("row"),
    ...fieldsOf("old"),
  ];
  const op = /\b(INSERT|UPDATE|DELETE)\b/.exec(rule.exact)?.[1].toLowerCase() ?? "insert";
  const answer = h("div");
  const attempt = async () => {
    const typed = texts();
    const place = tables.findIndex(({ name }) => name === typed.table);
    /** PostgreSQL reads any type but JSON from its text. @param {string} side */
    const read = (side) =>
      Object.fromEntries(
        tables[place].columns.flatMap(({ name, type }, index) => {
          const text = typed[`${side}_${place}_${index}`];
          return text === "" ? [] : [[name, /^jsonb?$/.test(type) ? parse(text) : text]];
        }),
      );
    fill(answer);
    const body = {
      table: typed.table.replace(/^("([^"]|"")*"|[^".]+)$/, "public.$1"),
      op: typed.op,
      row: read("row"),
      old: typed.op === "update" ? read("old") : undefined,
    };
    /** @type {{fires: boolean, reason: string, steps: Step[]}} */
    const { fires, reason, steps } = await call("POST", path`/v1/rules/${rule.name}/try`, { body });
    const verdict = h("strong", {}, fires ? "It would fire." : "It would not fire.");
    fill(
      answer,
      stack(notice(fires ? "good" : "warn", verdict, sentence(reason)), steps.map(explained)),
    );
  };
  const values = { table: tables[0].name, op };
  const { element, texts } = form({ fields, values, verb: "Try it", inline: true }, attempt);
  const about =
    "Judge a made-up row as if it were written now. Nothing is written, and an empty field is NULL whatever the column's default.";
  return stack(muted(about), element, answer);
}

/** @param {Step} step */
function explained({ step, key: own, passed, valid, due, conditions, partial = [] }) {
  const title = h(
    "p",
    { class: "toolbar" },
    h("strong", {}, step),
    badge(passed ? "condition met" : "condition not met", passed ? "good" : "bad"),
    valid === false && badge("outside VALID", "warn"),
    own.length > 0 && muted(`key ${key(own)}`),
    due && muted(`due at ${moment(due)}`),
  );
  const parts = [...conditions, ...partial.flatMap((match) => match.conditions)];
  const rows = parts.map(({ text, result, error, values }) => [
    badge(error ? "error" : cell(result), result ? "good" : "bad"),
    inline(text),
    error ??
      Object.entries(values).map(([name, value]) =>
        h("div", {}, muted(`${name} is `), cell(value)),
      ),
  ]);
  return h(
    "div",
    { class: "event" },
    title,
    rows.length > 0 && table(["Result", "Part", "Values"], rows),
    partial.length > 0 && partialTable(partial),
  );
}
