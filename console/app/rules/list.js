// Every rule, with its state and counts.

import { all } from "../lib/api.js";
import { fill, h, href, link } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { searchable } from "../ui/search.js";
import { badge, button, empty, heading, stack, table } from "../ui/parts.js";
import { coloured } from "./code.js";

/** @import { Rule, View } from "../lib/types.js" */

export function newRuleButton() {
  return button("New rule", () => (location.hash = href("new-rule")), { class: "primary" });
}

/** @param {View} view */
export async function rulesPage({ signal }) {
  /** @type {Rule[]} */
  const rules = await all("/v1/rules", signal);
  const { input, list } = searchable(
    rules,
    ({ name, source, state }) => `${name} ${state} ${source}`,
    ruleTable,
  );
  if (!rules.length) {
    fill(
      list,
      empty(
        "No rules yet",
        "Write one here and backtest it, or load a folder of them with watchword apply.",
      ),
    );
  }
  return stack(
    heading("Rules", "What Watchword watches for.", rules.length > 0 && input, newRuleButton()),
    list,
  );
}

/** @param {Rule[]} rules */
function ruleTable(rules) {
  const rows = rules.map(({ name, state, source, problem, stats }) => [
    [
      h("strong", {}, link("rules", name)),
      " ",
      badge(state),
      h("code", { class: "excerpt" }, coloured(source.slice(0, 400))),
      problem && h("span", { class: "error" }, problem),
    ],
    count(stats.firings),
    count(stats.partial_matches),
    h("span", { class: stats.errors ? "error" : null }, count(stats.errors)),
  ]);
  return table(["Rule", "#Firings", "#Partial", "#Errors"], rows);
}
