// Lists of alerts, each with one click to acknowledge it.

import { path } from "../lib/api.js";
import { h, link } from "../lib/dom.js";
import { change } from "../lib/follow.js";
import { key } from "../lib/format.js";
import { list, PERIOD } from "../ui/list.js";
import { badge, button, empty, heading, muted, stack, table, when } from "../ui/parts.js";
import { rowLine } from "../ui/row.js";

/** @import { Alert, View } from "../lib/types.js" */

/** @param {View} view */
export async function alertsPage({ signal }) {
  /** @type {import("../ui/list.js").Options} */
  const options = {
    signal,
    isFeed: true,
    filters: [
      { name: "state", label: "State", choices: [["", "open"], "firing", "pending", "resolved"] },
      { name: "rule", label: "Rule" },
      { name: "key", label: "Key" },
      ...PERIOD,
    ],
    none: empty(
      "No open alerts",
      "A rule that begins with ALERT has one for each key for which its condition holds.",
    ),
  };
  return stack(
    heading("Alerts", "Newest first."),
    h("section", { class: "card" }, list("/v1/alerts", options, alertTable)),
  );
}

/** @param {Alert[]} alerts */
export function alertTable(alerts) {
  return table(
    ["State", "Alert", "Since", "Latest row", "#"],
    alerts.map((alert) => [
      marks(alert),
      link("alerts", alert.id, title(alert)),
      when(alert.since),
      rowLine({ new: alert.row }, [], alert.key),
      acknowledging(alert),
    ]),
  );
}

/** @param {Alert} alert */
export function title(alert) {
  return alert.key.length ? `${alert.rule} · ${key(alert.key)}` : alert.rule;
}

/** @param {Alert} alert */
export function marks({ state, withheld, silenced }) {
  const why = withheld == null ? silenced && "silenced" : `withheld: ${withheld}`;
  return [badge(state), why && badge(why, "warn")];
}

/** @param {Alert} alert */
export function acknowledging({ id, state, acknowledged }) {
  const verb = acknowledged ? "unack" : "ack";
  const work = () => change("POST", path`/v1/alerts/${id}/${verb}`);
  const props = { needs: `POST /v1/alerts/{id}/${verb}`, "data-key": id };
  return [
    acknowledged != null && muted(`Acknowledged by ${acknowledged.by} `),
    state !== "resolved" && button(acknowledged ? "Take back" : "Acknowledge", work, props),
  ];
}
