// Silences.

import { key, plural, sentence } from "../lib/format.js";
import { badge, muted, notice, time, toast } from "../ui/parts.js";
import { removing } from "./pages.js";

/** @import { Silence } from "../lib/types.js" */

/** @type {import("./kind.js").Kind} */
export const silences = {
  word: "silence",
  title: "Silences",
  about: "The firings that one covers are withheld.",
  first: "Make one before planned work, so that it pages nobody.",
  columns: ["Covers", "Time", "Comment", "#"],
  state: ({ state }) => badge(state),
  /** @param {Silence} silence */
  row: (silence) => [
    [silence.rule ?? muted("any rule"), " · ", silence.key ? key(silence.key) : muted("any key")],
    [time(silence.from), " to ", time(silence.until)],
    [silence.comment, muted(` by ${silence.by}`)],
    removing(silences, silence),
  ],
  naming: "Any name that is not taken.",
  blank: () => ({ name: `silence-${Date.now().toString(36)}`, for: "2 hours" }),
  editor: (_, isNew) => ({
    fields: [
      { name: "rule", label: "Rule", hint: "A * stands for any text, so * alone is every rule." },
      {
        name: "key",
        label: "Key",
        type: "key",
        hint: "Its parts with commas between them, where * is any. Empty is every key.",
      },
      { name: "from", label: "From", type: "time", hint: "Empty is now." },
      isNew
        ? { name: "for", label: "For", required: true }
        : { name: "until", label: "Until", type: "time", required: true },
      { name: "comment", label: "Comment" },
    ],
  }),
  saved: ({ alerts, warnings = [] }) =>
    toast(
      warnings.length
        ? notice("bad", sentence(warnings[0]))
        : notice("good", `Saved. It covers ${plural(alerts, "open alert")}.`),
    ),
  removal: {
    verb: ({ state }) => (state === "ended" ? "Delete" : "End"),
    effect: "What it covers acts again, and alerts that still fire are told.",
  },
};
