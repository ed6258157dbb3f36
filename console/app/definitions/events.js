// Shared events: definitions that any rule can name.

import { excerpt } from "../rules/code.js";
import { fetchCatalog } from "../rules/complete.js";
import { editor } from "../rules/editor.js";
import { card } from "../ui/parts.js";

/** @type {import("./kind.js").Kind} */
export const events = {
  word: "event",
  title: "Shared events",
  about: "Events, intervals and queries that are defined once, for any rule to name.",
  first: "Make one of a DEFINE that several rules repeat.",
  columns: [],
  summary: ({ source }) => excerpt(source),
  row: () => [],
  naming: "The one that follows DEFINE EVENT, DEFINE INTERVAL or DEFINE QUERY.",
  editor({ signal }) {
    /** @type {import("../rules/complete.js").Catalog | null} */
    let catalog = null;
    fetchCatalog(signal).then((known) => (catalog = known));
    const text = editor(
      "Definition",
      "DEFINE EVENT large AS INSERT ON orders IF total > 1000",
      () => catalog,
    );
    const control = {
      element: card("In words", text.element),
      get value() {
        return text.text;
      },
      set value(source) {
        text.set(source);
      },
    };
    return {
      fields: [{ name: "source", label: "Definition", type: "code", control }],
      isWorkbench: true,
    };
  },
  removal: { effect: "One that a rule or another event uses is refused." },
};
