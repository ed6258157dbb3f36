// One alert: its key's earlier ones, its row, and what has been said of it.

import { marks as firingMarks } from "../firings/list.js";
import { call, path } from "../lib/api.js";
import { fill, href, link } from "../lib/dom.js";
import { change, follow } from "../lib/follow.js";
import { stringify } from "../lib/json.js";
import { ask } from "../ui/dialog.js";
import { button, card, heading, linkButton, notice, stack, table, time } from "../ui/parts.js";
import { rowValues } from "../ui/row.js";
import { acknowledging, marks, title } from "./list.js";
import { alertTimeline } from "./timeline.js";

/** @import { Alert, Firing, View } from "../lib/types.js" */

/** @type {Record<string, string>} */
const ENDS = {
  recovered: "its condition no longer held",
  row_gone: "its row had gone",
  rule_deleted: "its rule was deleted",
  rule_reset: "its rule started afresh",
  dropped: "its rule had reached max_partial",
};

/** @param {View} view */
export async function alertPage({ name, signal }) {
  const [page, route] = [stack(), path`/v1/alerts/${name}`];
  /** @param {AbortSignal} each */
  const read = async (each) => {
    /** @type {Alert & {firings: Firing[]}} */
    const alert = await call("GET", route, { signal: each });
    const ofKey = { rule: alert.rule, key: stringify(alert.key) };
    const lists = await Promise.all(
      ["", "resolved"].map((state) =>
        call("GET", "/v1/alerts", { query: { ...ofKey, state }, signal: each }),
      ),
    );
    const others = lists.flatMap((list) => list.items).filter(({ id }) => id !== alert.id);
    // The timeline grows even while nothing else changes.
    return { alert, ofKey, others, minute: Math.floor(Date.now() / 60000) };
  };
  const fields = [{ name: "comment", label: "Comment", hint: "For whoever looks at it next." }];
  const comment = () =>
    ask({ title: "Acknowledge", fields, verb: "Acknowledge" }, (body) =>
      change("POST", `${route}/ack`, { body }),
    );
  await follow(signal, read, ({ alert, ofKey, others }) => {
    const end = alert.resolved_at
      ? [" until ", time(alert.resolved_at), `, when ${ENDS[alert.reason ?? ""] ?? "it ended"}`]
      : [];
    const events = alert.firings.map((firing) => [
      link("firings", firing.id, firing.alert?.event),
      time(firing.fired_at),
      firingMarks({ ...firing, alert: undefined }),
    ]);
    fill(
      page,
      heading(
        title(alert),
        ["The rule ", link("rules", alert.rule), " has held from ", time(alert.since), end, "."],
        marks(alert),
        alert.state !== "resolved" && [
          linkButton("Silence", href("new-silence", "", ofKey), {
            needs: "PUT /v1/silences/{name}",
          }),
          !alert.acknowledged &&
            button("Acknowledge with a comment", comment, { needs: "POST /v1/alerts/{id}/ack" }),
        ],
        acknowledging(alert),
      ),
      alert.acknowledged?.comment && notice("info", [alert.acknowledged.comment]),
      card("Timeline of this key", alertTimeline([alert, ...others], Date.now(), true)),
      card("Latest row", rowValues(alert.row)),
      events.length > 0 && card("Firings", table(["Event", "At", ""], events.reverse())),
    );
  });
  return page;
}
