// Streams, and one stream's slots, messages and gaps.

import { all, call, path } from "../lib/api.js";
import { fill, h, link } from "../lib/dom.js";
import { cell, count, moment } from "../lib/format.js";
import { pages } from "../ui/pages.js";
import { badge, card, empty, figure, heading, stack, table } from "../ui/parts.js";
import { slotChart } from "./slots.js";

/** @import { Num, View } from "../lib/types.js" */
/** @typedef {{name: string, stats: Record<"sources" | "delivered" | "waiting" | "gaps", number>}} Stream */
/** @typedef {{source: string, seq: Num, kind: string, closeness: Num | null, hops: number, arrived_at: string, data: unknown}} Message */
/** @typedef {{at: string, kind: string, source: string, message: string}} Gap */

const COUNTS = /** @type {const} */ ([
  ["sources", "Sources"],
  ["delivered", "Delivered"],
  ["waiting", "Waiting"],
  ["gaps", "Gaps"],
]);

/** @param {View} view */
export async function streamsPage({ signal }) {
  /** @type {Stream[]} */
  const streams = await all("/v1/streams", signal);
  const rows = streams.map(({ name, stats }) => [
    h("strong", {}, link("streams", name)),
    ...COUNTS.map(([own]) => count(stats[own])),
  ]);
  const none = empty(
    "No streams yet",
    "Put one at /v1/streams/{name}, and let devices post to its /messages.",
  );
  return stack(
    heading("Streams", "Messages from devices with no common clock, in causal order."),
    h(
      "section",
      { class: "card" },
      rows.length ? table(["Stream", ...COUNTS.map(([, title]) => `#${title}`)], rows) : none,
    ),
  );
}

/** @param {View} view */
export async function streamPage({ name, signal, every }) {
  const route = path`/v1/streams/${name}`;
  const [figures, opened] = [h("div", { class: "figures" }), h("div")];
  const recount = async () => {
    /** @type {Stream} */
    const { stats } = await call("GET", route, { signal });
    fill(
      figures,
      COUNTS.map(([own, title]) => figure(title, count(stats[own]))),
    );
  };
  await recount();
  /** @param {number} slot */
  const open = (slot) => {
    const list = pages(`${route}/messages`, { query: { slot }, signal }, messageTable);
    fill(opened, card(`Slot ${slot}`, list.element));
  };
  const slots = pages(`${route}/slots`, { query: { order: "desc", limit: 12 }, signal }, (items) =>
    items.length
      ? slotChart(items.toReversed(), open)
      : empty("No messages yet", `Post some to ${route}/messages.`),
  );
  const gaps = pages(`${route}/gaps`, { signal }, gapTable);
  every(2000, () => Promise.all([recount(), slots.refresh(), gaps.refresh()]));
  return stack(
    heading(name, "The messages of one slot are taken to be simultaneous."),
    figures,
    card("Slots", slots.element),
    opened,
    card("Gaps", gaps.element),
  );
}

/** @param {Message[]} messages */
function messageTable(messages) {
  const rows = messages.map(({ source, seq, kind, closeness, hops, arrived_at: arrived, data }) => [
    source,
    String(seq),
    badge(kind),
    closeness == null ? "–" : Number(closeness).toFixed(2),
    hops,
    h("time", {}, moment(arrived)),
    h("span", { class: "row-line" }, data == null ? "" : cell(data)),
  ]);
  return table(["Source", "#Seq", "Kind", "#Closeness", "#Hops", "Arrived", "Data"], rows);
}

/** @param {Gap[]} gaps */
function gapTable(gaps) {
  if (!gaps.length)
    return empty("No gaps", "A message that was waited for in vain would be listed here.");
  const rows = gaps.map(({ at, kind, source, message }) => [
    h("time", {}, moment(at)),
    badge(kind, "warn"),
    source,
    message,
  ]);
  return table(["When", "Kind", "Source", "What"], rows);
}
