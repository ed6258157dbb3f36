// Deliveries with their attempts, and retrying the dead ones.

import { call, path } from "./lib/api.js";
import { h, href, link } from "./lib/dom.js";
import { count, duration, moment, plural } from "./lib/format.js";
import { stringify } from "./lib/json.js";
import { ask } from "./ui/dialog.js";
import { pages } from "./ui/pages.js";
import {
  badge,
  button,
  empty,
  heading,
  muted,
  notice,
  stack,
  table,
  toast,
  when,
} from "./ui/parts.js";

/** @import { Delivery, View } from "./lib/types.js" */

const STATES = { All: "", Pending: "pending", Dead: "dead", Delivered: "delivered" };

const EFFECTS = {
  Discard: "They are deleted for good, and their actions never run.",
  Retry: "Each keeps its id and gets all its attempts again.",
};

/** @param {View} view */
export async function deliveriesPage(view) {
  const [state, action] = [view.query.get("state") ?? "", view.query.get("action") ?? ""];
  const none = state
    ? empty(`No ${state} deliveries`, "Choose All to see the others.")
    : empty(
        "No deliveries yet",
        "Make an action, and name it in a rule's DO. Each firing then makes one.",
      );
  const list = deliveryList(view, { state, action }, none);
  const filters = Object.entries(STATES).map(([title, value]) =>
    h(
      "a",
      { href: href("deliveries", "", { state: value, action }), "aria-current": value === state },
      title,
    ),
  );
  return stack(
    heading(
      "Deliveries",
      action
        ? [
            `Of the action ${action}. `,
            h("a", { href: href("deliveries", "", { state }) }, "Show all"),
          ]
        : "Each run of an action, newest first.",
      state === "dead" && [
        inBulk("Discard", { state, action }, list.refresh),
        inBulk("Retry", { state, action }, list.refresh),
      ],
      state === "pending" && action && discarding({ action }, list.refresh),
      h("div", { class: "segments" }, filters),
    ),
    h("section", { class: "card" }, list.element),
  );
}

/** @param {"Retry" | "Discard"} verb @param {Record<string, string>} query @param {() => unknown} refresh */
function inBulk(verb, query, refresh, text = `${verb} all`) {
  const route = `/v1/deliveries/${verb.toLowerCase()}`;
  const of = query.action || query.rule;
  const title = `${verb} all ${query.state} deliveries${of ? ` of ${of}` : ""}?`;
  const work = async () => {
    const { retried, discarded } = await call("POST", route, { query });
    const done = plural(retried ?? discarded, "delivery", "deliveries");
    toast(notice("good", `${done} ${verb === "Retry" ? "queued again" : "discarded"}.`));
    await refresh();
  };
  const form = { title, body: h("p", {}, EFFECTS[verb]), verb, danger: verb === "Discard" };
  return button(text, () => ask(form, work), { needs: `POST ${route}` });
}

/** A button that calls off what is pending. @param {{action: string} | {rule: string}} of @param {() => unknown} refresh */
export function discarding(of, refresh) {
  return inBulk("Discard", { state: "pending", ...of }, refresh, "Discard pending");
}

/** @param {View} view @param {Record<string, string>} filter @param {HTMLElement} none */
export function deliveryList({ signal, every }, filter, none) {
  /** Those whose attempts are shown. @type {Set<string>} */
  const opened = new Set();
  /** @param {Delivery} delivery */
  const row = (delivery) => {
    const { id, action, rule, firing_id: firing, state, digest_count: size } = delivery;
    const retry = async () => {
      await call("POST", path`/v1/deliveries/${id}/retry`);
      toast(notice("good", "Queued again."));
      await list.refresh();
    };
    const canRetry =
      state === "dead" || (delivery.attempts > 0 && delivery.next_attempt_at != null);
    return [
      badge(state),
      h("a", { href: href("deliveries", "", { ...filter, firing: "", action }) }, action),
      [
        rule && firing ? link("firings", firing, rule) : muted(size ? "several rules" : "by hand"),
        size != null && size > 1 && muted(` (${count(size)} firings)`),
      ],
      when(delivery.created_at),
      attempts(delivery, opened),
      canRetry &&
        button("Retry", retry, {
          needs: "POST /v1/deliveries/{id}/retry",
          "data-key": `retry ${id}`,
        }),
    ];
  };
  /** @type {ReturnType<typeof pages>} */
  const list = pages("/v1/deliveries", { query: { ...filter, order: "desc" }, signal }, (items) =>
    items.length
      ? table(["State", "Action", "Firing", "Made", "Attempts", "#"], items.map(row))
      : none,
  );
  every(2000, list.refresh);
  return list;
}

/** @param {Delivery} delivery @param {Set<string>} opened */
function attempts(delivery, opened) {
  const { id, attempts: started, error, history, next_attempt_at: next, args, body } = delivery;
  const summary = h(
    "summary",
    { "data-key": id, on: { click: () => opened.delete(id) || opened.add(id) } },
    plural(started, "attempt"),
    next && muted(", next ", when(next)),
    error && h("span", { class: "error" }, ` ${error}`),
  );
  const rows = history.map((attempt) => [
    count(attempt.number),
    h("time", {}, moment(attempt.started_at)),
    attempt.duration_ms == null ? "interrupted" : duration(attempt.duration_ms / 1000),
    attempt.status ?? "–",
    [attempt.error ?? "succeeded", attempt.reply != null && h("pre", {}, attempt.reply)],
  ]);
  return h(
    "details",
    { class: "attempts", open: opened.has(id) },
    summary,
    rows.length > 0 && table(["#No.", "Started", "#Took", "#Status", "Result"], rows),
    args.length > 0 && [h("p", { class: "muted" }, "Arguments"), h("pre", {}, stringify(args))],
    body != null && [h("p", { class: "muted" }, "Sent"), h("pre", {}, body)],
    h("p", { class: "muted" }, "Id ", h("code", {}, id)),
  );
}
