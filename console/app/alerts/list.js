// Lists of alerts, each with one click to acknowledge it.

import { call, path } from "../lib/api.js";
import { h, href, link } from "../lib/dom.js";
import { key } from "../lib/format.js";
import { pages } from "../ui/pages.js";
import { badge, button, empty, heading, muted, stack, table, when } from "../ui/parts.js";
import { rowLine } from "../ui/row.js";

/** @import { Alert, View } from "../lib/types.js" */

const STATES = { Open: "", Firing: "firing", Pending: "pending", Resolved: "resolved" };

/** @param {View} view */
export async function alertsPage({ query, signal, every }) {
  const [state, rule] = [query.get("state") ?? "", query.get("rule") ?? ""];
  const none = empty(
    `No ${state || "open"} alerts`,
    "A rule that begins with ALERT has one for each key for which its condition holds.",
  );
  /** @type {ReturnType<typeof pages>} */
  const list = pages("/v1/alerts", { query: { state, rule }, signal }, (items) =>
    items.length ? alertTable(items, list.refresh) : none,
  );
  every(2000, list.refresh);
  const filters = Object.entries(STATES).map(([label, value]) =>
    h(
      "a",
      { href: href("alerts", "", { state: value, rule }), "aria-current": value === state },
      label,
    ),
  );
  const about = rule
    ? [`Of the rule ${rule}. `, h("a", { href: href("alerts", "", { state }) }, "Show all")]
    : "Newest first.";
  return stack(
    heading("Alerts", about, h("div", { class: "segments" }, filters)),
    h("section", { class: "card" }, list.element),
  );
}

/** @param {Alert[]} alerts @param {() => Promise<unknown>} refresh */
export function alertTable(alerts, refresh) {
  return table(
    ["State", "Alert", "Since", "Latest row", "#"],
    alerts.map((alert) => [
      marks(alert),
      link("alerts", alert.id, title(alert)),
      when(alert.since),
      rowLine({ new: alert.row }),
      acknowledging(alert, refresh),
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

/** @param {Alert} alert @param {() => Promise<unknown>} refresh */
export function acknowledging({ id, state, acknowledged }, refresh) {
  const verb = acknowledged ? "unack" : "ack";
  const work = () => call("POST", path`/v1/alerts/${id}/${verb}`).finally(refresh);
  const props = { needs: `POST /v1/alerts/{id}/${verb}`, "data-key": id };
  return [
    acknowledged != null && muted(`Acknowledged by ${acknowledged.by} `),
    state !== "resolved" && button(acknowledged ? "Take back" : "Acknowledge", work, props),
  ];
}
