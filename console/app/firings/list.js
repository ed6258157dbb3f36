// Firings as they happen, newest first.

import { h, href, link } from "../lib/dom.js";
import { key, shortId } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { list, PERIOD } from "../ui/list.js";
import { badge, empty, heading, stack, table, time } from "../ui/parts.js";
import { rowLine } from "../ui/row.js";
import { inBulk, REASONS } from "./withheld.js";

/** @import { Firing, View } from "../lib/types.js" */

/** @param {View} view */
export async function firingsPage({ signal }) {
  return stack(
    heading("Firings", "Each match of a rule, as it happens."),
    h("section", { class: "card" }, firingList(signal)),
  );
}

/** @param {AbortSignal} signal @param {string} [rule] Without it, those of all rules. */
export function firingList(signal, rule) {
  /** @type {import("../ui/list.js").Options} */
  const options = {
    signal,
    query: { rule, order: "desc", limit: 50 },
    isFeed: true,
    filters: [
      ...(rule ? [] : [{ name: "rule", label: "Rule" }]),
      { name: "key", label: "Key" },
      { name: "withheld", label: "Withheld", choices: [["", "or not"], ...Object.keys(REASONS)] },
      ...PERIOD,
    ],
    none: empty(
      "No firings yet",
      "One appears here as soon as a rule matches. A backtest shows whether it would have.",
    ),
    controls: ({ rule: of = rule, ...chosen }) =>
      of && chosen.withheld && inBulk({ ...chosen, rule: of }),
  };
  return list("/v1/firings", options, (firings) => firingTable(firings, !rule));
}

/** @param {Firing[]} firings @param {boolean} withRule */
function firingTable(firings, withRule) {
  const lasts = firings.map(({ events }) => events.at(-1));
  /** @param {Firing} firing */
  const ofKey = ({ rule, key: parts }) =>
    h("a", { href: href("firings", "", { rule, key: stringify(parts) }) }, key(parts));
  const rows = firings.map((firing, index) => [
    [
      link("firings", firing.id, time(firing.fired_at)),
      h("div", {}, h("code", { class: "muted" }, shortId(firing.id))),
    ],
    ...(withRule ? [link("rules", firing.rule)] : []),
    [firing.key.length ? ofKey(firing) : "–", " ", marks(firing)].flat(),
    rowLine(lasts[index], lasts, firing.key),
  ]);
  return table(["Fired", ...(withRule ? ["Rule"] : []), "Key", "Last row"], rows, "wide");
}

/** What sets a firing apart from an ordinary one. @param {Firing} firing */
export function marks({
  alert,
  withheld,
  replayed_at: replayed,
  dismissed_at: dismissed,
  certainty,
}) {
  return [
    alert != null && link("alerts", alert.id, badge(alert.event, "info")),
    withheld && badge(`withheld: ${withheld}`, "warn"),
    replayed ? badge("replayed", "good") : dismissed && badge("dismissed"),
    certainty === "maybe" && badge("maybe", "warn"),
  ];
}
