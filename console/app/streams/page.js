// Streams, and one stream's slots, messages and gaps.

import { address, setQuery } from "../lib/address.js";
import { path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { change } from "../lib/follow.js";
import { cell, count } from "../lib/format.js";
import { turns } from "../lib/tasks.js";
import { ask } from "../ui/dialog.js";
import { list } from "../ui/list.js";
import {
  badge,
  button,
  card,
  empty,
  figure,
  notice,
  stack,
  table,
  time,
  toast,
} from "../ui/parts.js";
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

/** @type {import("../ui/fields.js").Field[]} */
const FIELDS = [
  {
    name: "max_wait",
    label: "Longest wait",
    placeholder: "10 seconds",
    hint: "How long a message waits for earlier ones.",
  },
  {
    name: "keep",
    label: "Keep for",
    placeholder: "1 week",
    hint: "How long messages and slots are listed.",
  },
  {
    name: "relay",
    label: "Relay",
    suggests: "/v1/actions",
    hint: "An action that is given each list of delivered messages.",
  },
  {
    name: "max_waiting",
    label: "Most messages waiting",
    type: "number",
    placeholder: "10000",
    more: true,
  },
  { name: "max_sources", label: "Most sources", type: "number", placeholder: "1000", more: true },
  {
    name: "closeness",
    label: "Closeness",
    type: "json",
    more: true,
    hint: 'Its scales, as in {"distance": [0, 100], "hops": [0, 8], "scale": [0, 1000], "location": [0, 0]}.',
  },
];

/** @type {import("../definitions/kind.js").Kind} */
export const streams = {
  word: "stream",
  title: "Streams",
  about: "Messages from devices with no common clock, in causal order.",
  first: "Make one, and give its devices a token with the role ingest.",
  columns: COUNTS.map(([, title]) => `#${title}`),
  /** @param {Stream} stream */
  row: ({ stats }) => COUNTS.map(([own]) => count(stats[own])),
  naming: "A rule watches it with MESSAGE ON name or SLOT ON name.",
  editor: () => ({ fields: FIELDS }),
  parts: (view) => ({
    controls: () => posting(view.name),
    /** @param {Stream} stream */
    status: ({ stats }) =>
      h(
        "div",
        { class: "figures" },
        COUNTS.map(([own, title]) => figure(title, count(stats[own]))),
      ),
    above: listings(view),
  }),
  removal: { effect: "Its messages go with it. One that a rule uses is refused." },
};

/** @param {View} view */
function listings({ name, signal }) {
  const [route, opened, turn] = [path`/v1/streams/${name}`, h("div"), turns(signal)];
  const showSlot = () => {
    const slot = address().query.get("slot");
    if (!slot) return;
    const none = empty("No messages", "This slot is no longer kept.");
    const options = { query: { slot }, signal: turn(), place: "messages", none };
    fill(opened, card(`Slot ${slot}`, list(`${route}/messages`, options, messageTable)));
  };
  /** @param {number} slot */
  const open = (slot) => {
    setQuery({ slot: String(slot), messages: null }, "replaceState");
    showSlot();
  };
  showSlot();
  const target = h("code", {}, new URL(`.${route}/messages`, location.href).href);
  const slots = list(
    `${route}/slots`,
    {
      query: { order: "desc", limit: 12 },
      signal,
      place: "slots",
      none: empty("No messages yet", ["Devices post theirs to ", target]),
    },
    (items) => slotChart(items.toReversed(), open),
  );
  const none = empty("No gaps", "A message that was waited for in vain would be listed here.");
  const gaps = list(`${route}/gaps`, { signal, place: "gaps", none }, gapTable);
  return stack(card("Slots", slots), opened, card("Gaps", gaps));
}

/** @param {string} name */
function posting(name) {
  /** @type {import("../ui/form.js").Form & {title: string}} */
  const spec = {
    title: `Post to ${name}`,
    fields: [
      {
        name: "messages",
        label: "Messages",
        type: "json",
        required: true,
        hint: "Rules see them like any device's.",
      },
    ],
    values: { messages: [{ source: "console", seq: 1, kind: "discrete", data: {} }] },
    verb: "Post",
  };
  /** @param {{messages: unknown}} value */
  const post = async ({ messages: body }) => {
    const { accepted, repeated } = await change("POST", path`/v1/streams/${name}/messages`, {
      body,
    });
    toast(notice("good", `${count(accepted)} accepted, ${count(repeated)} repeated.`));
  };
  return button("Post messages", () => ask(spec, post), {
    needs: "POST /v1/streams/{name}/messages",
  });
}

/** @param {Message[]} messages */
function messageTable(messages) {
  const rows = messages.map(({ source, seq, kind, closeness, hops, arrived_at: arrived, data }) => [
    source,
    String(seq),
    badge(kind),
    closeness == null ? "–" : Number(closeness).toFixed(2),
    hops,
    time(arrived),
    h("span", { class: "row-line" }, data == null ? "" : cell(data)),
  ]);
  return table(["Source", "#Seq", "Kind", "#Closeness", "#Hops", "Arrived", "Data"], rows);
}

/** @param {Gap[]} gaps */
function gapTable(gaps) {
  const rows = gaps.map(({ at, kind, source, message }) => [
    time(at),
    badge(kind, "warn"),
    source,
    message,
  ]);
  return table(["When", "Kind", "Source", "What"], rows);
}
