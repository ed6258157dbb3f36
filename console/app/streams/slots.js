// Slots side by side, with a lane for each source and its messages in the order of delivery.

import { h, scrolling } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { muted, toolbar } from "../ui/parts.js";

/** @import { Num } from "../lib/types.js" */
/** @typedef {{source: string, seq: Num, kind: string, closeness: Num | null}} Member */
/** @typedef {{slot: number, closed: boolean, sources: string[], size: number, messages: Member[]}} Slot */

const [MOST_MESSAGES, MOST_SOURCES] = [24, 50];

/** @param {Slot[]} slots Oldest first. @param {(slot: number) => void} open */
export function slotChart(slots, open) {
  const every = [...new Set(slots.flatMap((slot) => slot.sources))].sort();
  const sources = every.slice(0, MOST_SOURCES);
  const head = slots.map(({ slot, closed, size }) => {
    const name = h(
      "button",
      {
        class: "quiet",
        type: "button",
        "data-key": `slot ${slot}`,
        on: { click: () => open(slot) },
      },
      `Slot ${slot}`,
    );
    return h(
      "th",
      { scope: "col" },
      name,
      h("small", {}, closed ? count(size) : `${count(size)}, open`),
    );
  });
  const lanes = sources.map((source) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, source),
      slots.map((slot) => h("td", {}, lane(slot, source))),
    ),
  );
  const chart = h(
    "div",
    { class: "slots scroll" },
    h("table", {}, h("thead", {}, h("tr", {}, h("td"), head)), h("tbody", {}, lanes)),
  );
  const legend = ["begin", "data", "end", "discrete"].map((kind) =>
    h("span", { class: `message ${kind}` }, kind),
  );
  const more = every.length - sources.length;
  const note = `Choose a slot to list its messages.${more ? ` Left out: ${plural(more, "source")}.` : ""}`;
  return [scrolling(chart), toolbar(legend, h("span", { class: "spacer" }), muted(note))];
}

/** A large slot shows only each source's share of it. @param {Slot} slot @param {string} source */
function lane({ size, sources, messages }, source) {
  if (size > MOST_MESSAGES) {
    const own = messages.filter((message) => message.source === source);
    const run = own.length
      ? `${own[0].seq}–${size > messages.length ? "…" : own[own.length - 1].seq}`
      : "…";
    return sources.includes(source) && h("span", { class: "message run" }, run);
  }
  const marks = messages.map(({ source: own, seq, kind, closeness }, i) => {
    const title = `${own} ${seq}, ${kind}${closeness == null ? "" : `, closeness ${Number(closeness).toFixed(2)}`}`;
    return (
      own === source &&
      h("span", { class: `message ${kind}`, title, style: { "grid-column": i + 1 } }, String(seq))
    );
  });
  return h("div", { style: { "--size": size } }, marks);
}
