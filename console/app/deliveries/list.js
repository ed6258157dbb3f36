// Lists of deliveries, and retrying and discarding them.

import { address } from "../lib/address.js";
import { path } from "../lib/api.js";
import { h, href, link } from "../lib/dom.js";
import { change } from "../lib/follow.js";
import { cell, count, key, plural, shortId } from "../lib/format.js";
import { ask } from "../ui/dialog.js";
import { linked } from "../ui/hints.js";
import { list, PERIOD } from "../ui/list.js";
import {
  badge,
  button,
  empty,
  heading,
  muted,
  notice,
  stack,
  table,
  time,
  toast,
  when,
} from "../ui/parts.js";

/** @import { Delivery, View } from "../lib/types.js" */

const EFFECTS = {
  Discard: "They are deleted for good, and their actions never run.",
  Retry: "Each keeps its id and gets all its attempts again.",
};

/** @param {View} view */
export async function deliveriesPage({ signal }) {
  const listed = deliveryList({
    signal,
    filters: [
      { name: "state", label: "State", choices: [["", "any"], "pending", "dead", "delivered"] },
      { name: "action", label: "Action", suggests: "/v1/actions" },
      { name: "rule", label: "Rule" },
      { name: "key", label: "Key" },
      ...PERIOD,
    ],
    none: empty("No deliveries yet", [
      link("new-action", "", "Make an action"),
      ", and name it in a rule's DO. Each firing then makes one.",
    ]),
    controls: (chosen) => [
      (chosen.state === "dead" || (chosen.state === "pending" && (chosen.action || chosen.rule))) &&
        inBulk("Discard", chosen),
      ["dead", "pending"].includes(chosen.state) && inBulk("Retry", chosen),
    ],
  });
  return stack(
    heading("Deliveries", "Each run of an action, newest first."),
    h("section", { class: "card" }, listed),
  );
}

/** @param {"Retry" | "Discard"} verb @param {Record<string, string>} query */
function inBulk(verb, query, text = `${verb} all`) {
  const route = `/v1/deliveries/${verb.toLowerCase()}`;
  const { state, action, rule, ...others } = query;
  const of = [action, rule].filter(Boolean).join(" and ");
  const which = Object.keys(others).length ? " that the filters select" : of && ` of ${of}`;
  const work = async () => {
    const { retried, discarded } = await change("POST", route, { query });
    const done = plural(retried ?? discarded, "delivery", "deliveries");
    toast(notice("good", `${done} ${verb === "Retry" ? "queued again" : "discarded"}.`));
  };
  const title = `${verb} all ${state} deliveries${which}?`;
  const spec = { title, body: h("p", {}, EFFECTS[verb]), verb, danger: verb === "Discard" };
  return button(text, () => ask(spec, work), { needs: `POST ${route}` });
}

/** A button that calls off what is pending. @param {{action: string} | {rule: string}} of */
export function discarding(of) {
  return inBulk("Discard", { state: "pending", ...of }, "Discard pending");
}

/** @param {import("../ui/list.js").Options} options */
export function deliveryList(options) {
  /** @param {Delivery} delivery */
  const row = (delivery) => [
    [
      link("deliveries", delivery.id, [time(delivery.created_at)]),
      h("div", {}, h("code", { class: "muted" }, shortId(delivery.id))),
    ],
    [
      h(
        "div",
        { class: "cause" },
        link("actions", delivery.action),
        muted(" for "),
        cause(delivery),
      ),
      h("span", { class: "row-line" }, delivery.args.map(cell).join(", ").slice(0, 300)),
    ],
    h(
      "div",
      { class: "outcome" },
      badge(delivery.state),
      " ",
      muted(progress(delivery)),
      delivery.error && h("div", { class: "error excerpt" }, linked(delivery.error)),
    ),
    controls(delivery),
  ];
  const query = { ...options.query, order: "desc" };
  return list("/v1/deliveries", { ...options, query, isFeed: !options.query?.firing }, (items) =>
    table(["Made", "Action and arguments", "State", "#"], items.map(row)),
  );
}

/** What it was made for. @param {Delivery} delivery */
export function cause({ rule, firing_id: firing, key: parts, digest_count: size }) {
  if (!rule || !firing)
    return muted(size ? `${count(size)} firings of several rules` : "a call by hand");
  if (size != null && size > 1)
    return [link("firings", firing, rule), muted(` (${count(size)} firings)`)];
  return link("firings", firing, parts?.length ? `${rule} · ${key(parts)}` : rule);
}

/** @param {Delivery} delivery */
export function progress({ attempts, next_attempt_at: next }) {
  return [plural(attempts, "attempt"), next && [", next ", when(next)]].flat();
}

/** @param {Delivery} delivery */
export function controls({ id, state, attempts, next_attempt_at: next }) {
  const retry = async () => {
    await change("POST", path`/v1/deliveries/${id}/retry`);
    toast(notice("good", `Delivery ${shortId(id)} is queued again.`));
  };
  const props = { needs: "POST /v1/deliveries/{id}/retry", "data-key": `retry ${id}` };
  const question = {
    title: `Discard delivery ${shortId(id)}?`,
    body: h("p", {}, "It is deleted for good, and its action does not run."),
    verb: "Discard",
    danger: true,
  };
  const discard = async () => {
    await change("POST", path`/v1/deliveries/${id}/discard`);
    if (address().name === id) location.replace(href("deliveries"));
  };
  return [
    state !== "delivered" &&
      button("Discard", () => ask(question, discard), {
        needs: "POST /v1/deliveries/{id}/discard",
        "data-key": `discard ${id}`,
      }),
    (state === "dead" || (attempts > 0 && next != null)) && button("Retry", retry, props),
  ];
}
