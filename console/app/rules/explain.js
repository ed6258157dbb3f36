// Why a row would or would not fire a rule.

import { call, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { cell, key, moment, sentence } from "../lib/format.js";
import { parse } from "../lib/json.js";
import { badge, empty, failure, field, muted, notice, select, stack, table } from "../ui/parts.js";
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
export function explainPanel(rule, known) {
  const tables = tablesIn(rule.exact, known);
  if (!tables.length)
    return empty("There is no row to try", "This rule names no table of the home database.");
  const [which, op] = [
    select(tables.map(({ name }) => name)),
    select(["insert", "update", "delete"]),
  ];
  op.value = /\b(INSERT|UPDATE|DELETE)\b/.exec(rule.exact)?.[1].toLowerCase() ?? "insert";
  const [fields, before, answer] = [h("div"), h("div"), h("div")];
  let [row, old] = [rowForm(tables[0], "NULL"), rowForm(tables[0], "the same", "Old ")];
  const draw = () => {
    fill(fields, row.element);
    fill(before, op.value === "update" && old.element);
  };
  which.addEventListener("change", () => {
    const chosen = tables[which.selectedIndex];
    [row, old] = [rowForm(chosen, "NULL"), rowForm(chosen, "the same", "Old ")];
    draw();
  });
  op.addEventListener("change", draw);
  draw();
  /** @param {Event} event */
  const submit = async (event) => {
    event.preventDefault();
    try {
      const name = which.value.replace(/^("([^"]|"")*"|[^".]+)$/, "public.$1");
      const body = {
        table: name,
        op: op.value,
        row: row.read(),
        old: op.value === "update" ? old.read() : undefined,
      };
      /** @type {{fires: boolean, reason: string, steps: Step[]}} */
      const { fires, reason, steps } = await call("POST", path`/v1/rules/${rule.name}/explain`, {
        body,
      });
      const verdict = h("strong", {}, fires ? "It would fire." : "It would not fire.");
      fill(
        answer,
        stack(notice(fires ? "good" : "warn", verdict, sentence(reason)), steps.map(explained)),
      );
    } catch (error) {
      fill(answer, failure(error));
    }
  };
  return h(
    "form",
    { class: "stack", on: { submit } },
    muted("Try a row on the saved rule, as if it were written now. Nothing is written."),
    h("div", { class: "toolbar form" }, field("Table", which), field("Operation", op)),
    fields,
    before,
    h("div", {}, h("button", { class: "primary" }, "Explain")),
    answer,
  );
}

/** @param {Table} table @param {string} blank What an empty field stands for. @param {string} [prefix] */
function rowForm({ columns }, blank, prefix = "") {
  const inputs = columns.map(() => h("input", { placeholder: blank, autocapitalize: "off" }));
  const read = () => {
    // PostgreSQL reads any other type from its text.
    const pairs = columns.map(({ name, type }, i) => {
      const { value } = inputs[i];
      return value === "" ? [] : [[name, /^jsonb?$/.test(type) ? parse(value) : value]];
    });
    return Object.fromEntries(pairs.flat());
  };
  const fields = columns.map(({ name, type }, i) => field(prefix + name, inputs[i], type));
  return { element: h("div", { class: "fields" }, fields), read };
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
