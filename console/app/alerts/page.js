// One alert: its key's earlier ones, its row, and what has been said of it.

import { marks as firingMarks } from "../firings/list.js";
import { call, path } from "../lib/api.js";
import { fill, h, link } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { silencing } from "../silences.js";
import { card, heading, notice, stack, table } from "../ui/parts.js";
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
export async function alertPage({ name, signal, every }) {
  const page = stack();
  const refresh = async () => {
    /** @type {Alert & {firings: Firing[]}} */
    const alert = await call("GET", path`/v1/alerts/${name}`, { signal });
    const query = { rule: alert.rule, key: stringify(alert.key) };
    const lists = await Promise.all(
      ["", "resolved"].map((state) =>
        call("GET", "/v1/alerts", { query: { ...query, state }, signal }),
      ),
    );
    const others = lists.flatMap((list) => list.items).filter(({ id }) => id !== alert.id);
    const end = alert.resolved_at
      ? ` until ${moment(alert.resolved_at)} UTC, when ${ENDS[alert.reason ?? ""] ?? "it ended"}`
      : " UTC";
    const events = alert.firings.map((firing) => [
      link("firings", firing.id, firing.alert?.event),
      h("time", {}, moment(firing.fired_at)),
      firingMarks({ ...firing, alert: undefined }),
    ]);
    fill(
      page,
      heading(
        title(alert),
        ["The rule ", link("rules", alert.rule), ` has held from ${moment(alert.since)}${end}.`],
        marks(alert),
        alert.state !== "resolved" && silencing("Silence", alert, refresh),
        acknowledging(alert, refresh),
      ),
      alert.acknowledged?.comment && notice("info", alert.acknowledged.comment),
      card("Timeline of this key", alertTimeline([alert, ...others], Date.now(), true)),
      card("Latest row", rowValues(alert.row)),
      events.length > 0 && card("Firings", table(["Event", "At", ""], events.reverse())),
    );
  };
  await refresh();
  every(5000, refresh);
  return page;
}
