// One firing: what matched, when, and what came of it.

import { deliveryList } from "../deliveries/list.js";
import { call, path } from "../lib/api.js";
import { fill, h, link } from "../lib/dom.js";
import { change, follow } from "../lib/follow.js";
import { key, shortId } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { termTable } from "../rules/code.js";
import { ask } from "../ui/dialog.js";
import { badge, button, card, empty, heading, muted, stack, time, verbatim } from "../ui/parts.js";
import { rowValues } from "../ui/row.js";
import { marks } from "./list.js";
import { timeline } from "./timeline.js";
import { REASONS } from "./withheld.js";

/** @import { Firing, View } from "../lib/types.js" */

const MOST_ROWS = 200;

/** @param {View} view */
export async function firingPage({ name, signal }) {
  const route = path`/v1/firings/${name}`;
  /** @param {AbortSignal} each @returns {Promise<Firing>} */
  const read = (each) => call("GET", route, { signal: each });
  const firing = await read(signal);
  const why = REASONS[firing.withheld ?? ""];
  const none = empty(
    "No deliveries",
    why ?? "The rule has no DO, or its deliveries are no longer kept.",
  );
  const [shownMarks, json] = [h("span", { class: "toolbar" }), verbatim("")];
  /** @param {Firing} latest */
  const show = (latest) => {
    fill(shownMarks, marks(latest));
    fill(json, stringify(latest, 2));
  };
  await follow(signal, read, show, { known: firing, pause: 10000 });
  const spec = {
    title: "Replay this firing?",
    body: h("p", {}, "Its actions run now, as the rule calls them today."),
    verb: "Replay",
  };
  const replay = () => ask(spec, () => change("POST", `${route}/replay`));
  return stack(
    heading(
      [link("rules", firing.rule), firing.key.length > 0 && ` · ${key(firing.key)}`],
      [
        `Firing ${shortId(firing.id)}, at `,
        time(firing.fired_at),
        ` by version ${firing.rule_version}`,
      ],
      shownMarks,
      button("Replay", replay, { needs: "POST /v1/firings/{id}/replay" }),
    ),
    card("Timeline", timeline(firing)),
    firing.events.length > 0 && card("Rows", eventRows(firing)),
    firing.terms.length > 0 && card("Terms", termTable(firing.terms)),
    card("Deliveries", deliveryList({ signal, query: { firing: firing.id }, none })),
    h("details", { class: "card" }, h("summary", {}, "As JSON"), json),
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
          muted(` ${event.op} on ${event.table}`, isTimed && [" at ", time(event.time)]),
        ),
        rowValues(event.new ?? event.old ?? {}, event.new && event.old),
      ),
    );
  return stack(
    rows,
    events.length > MOST_ROWS && muted(`The first ${MOST_ROWS} of ${events.length}.`),
  );
}
