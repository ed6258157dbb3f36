// One firing: what matched, when, and what came of it.

import { deliveryList } from "../deliveries.js";
import { call, path } from "../lib/api.js";
import { fill, h, link } from "../lib/dom.js";
import { key, moment } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { termTable } from "../rules/code.js";
import { ask } from "../ui/dialog.js";
import { badge, button, card, empty, heading, muted, stack } from "../ui/parts.js";
import { rowValues } from "../ui/row.js";
import { marks } from "./list.js";
import { timeline } from "./timeline.js";
import { REASONS } from "./withheld.js";

/** @import { Firing, View } from "../lib/types.js" */

const MOST_ROWS = 200;

/** @param {View} view */
export async function firingPage(view) {
  const route = path`/v1/firings/${view.name}`;
  /** @type {Firing} */
  const firing = await call("GET", route, { signal: view.signal });
  const why = REASONS[firing.withheld ?? ""];
  const none = empty(
    "No deliveries",
    why ?? "The rule has no DO, or its deliveries are no longer kept.",
  );
  const deliveries = deliveryList(view, { firing: firing.id }, none);
  const shownMarks = h("span", { class: "toolbar" }, marks(firing));
  const replay = async () => {
    await call("POST", `${route}/replay`);
    fill(shownMarks, marks(await call("GET", route)));
    await deliveries.refresh();
  };
  const form = {
    title: "Replay this firing?",
    body: h("p", {}, "Its actions run now, as the rule calls them today."),
    verb: "Replay",
  };
  const about = `Fired at ${moment(firing.fired_at)} UTC by version ${firing.rule_version}`;
  return stack(
    heading(
      [link("rules", firing.rule), firing.key.length > 0 && ` · ${key(firing.key)}`],
      about,
      shownMarks,
      button("Replay", () => ask(form, replay), { needs: "POST /v1/firings/{id}/replay" }),
    ),
    card("Timeline", timeline(firing)),
    firing.events.length > 0 && card("Rows", eventRows(firing)),
    firing.terms.length > 0 && card("Terms", termTable(firing.terms)),
    card("Deliveries", deliveries.element),
    h(
      "details",
      { class: "card" },
      h("summary", {}, "As JSON"),
      h("pre", { class: "code" }, stringify(firing, 2)),
    ),
  );
}

/** @param {Firing} firing @param {boolean} [isTimed] */
export function eventRows({ events }, isTimed = true) {
  const rows = events
    .slice(0, MOST_ROWS)
    .map((event, index) =>
      h(
        "div",
        { class: "event" },
        h(
          "p",
          {},
          badge(String(index + 1), "info"),
          h("strong", {}, event.step),
          muted(` ${event.op} on ${event.table}`, isTimed && [" at ", h("time", {}, event.time)]),
        ),
        rowValues(event.new ?? event.old ?? {}, event.new && event.old),
      ),
    );
  return stack(
    rows,
    events.length > MOST_ROWS && muted(`The first ${MOST_ROWS} of ${events.length}.`),
  );
}
