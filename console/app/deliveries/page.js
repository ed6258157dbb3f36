// One delivery: what it sent, and what came back each time.

import { call, path } from "../lib/api.js";
import { fill, h, link } from "../lib/dom.js";
import { follow } from "../lib/follow.js";
import { count, duration, sentence, shortId } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { badge, card, heading, muted, notice, stack, table, time, verbatim } from "../ui/parts.js";
import { cause, controls, progress } from "./list.js";

/** @import { Delivery, View } from "../lib/types.js" */

/** @param {View} view */
export async function deliveryPage({ name, signal }) {
  const page = stack();
  /** @param {Delivery} delivery */
  const show = (delivery) => {
    const { id, action, state, error, args, body, history } = delivery;
    const attempts = history.map((attempt) => [
      count(attempt.number),
      time(attempt.started_at),
      attempt.duration_ms == null ? "interrupted" : duration(attempt.duration_ms / 1000),
      attempt.status ?? "–",
      [attempt.error ?? "succeeded", attempt.reply && verbatim(attempt.reply)],
    ]);
    fill(
      page,
      heading(
        [`Delivery ${shortId(id)} `, badge(state)],
        [
          "Made at ",
          time(delivery.created_at),
          " of ",
          link("actions", action),
          " for ",
          cause(delivery),
          ". Its id is ",
          h("code", {}, id),
          ".",
        ].flat(),
        controls(delivery),
      ),
      error && notice(state === "dead" ? "bad" : "warn", sentence(error)),
      args.length > 0 && card("Arguments", verbatim(stringify(args))),
      body != null && card("Sent", verbatim(body), muted("Secrets are left out.")),
      card(
        "Attempts",
        attempts.length
          ? table(["#No.", "Started", "#Took", "#Status", "What came back"], attempts.reverse())
          : muted("None has ended yet."),
        muted(progress(delivery)),
      ),
    );
  };
  await follow(signal, (each) => call("GET", path`/v1/deliveries/${name}`, { signal: each }), show);
  return page;
}
