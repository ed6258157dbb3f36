// Profiles: defaults for cooperative queries.

import { muted } from "../ui/parts.js";

/** How a query may be widened, in a profile or in an action. @type {import("../ui/fields.js").Field[]} */
export const CONTROLS = [
  {
    name: "relaxation_order",
    label: "Widen first",
    type: "lines",
    hint: "Columns, one a line. Each is widened as far as it goes.",
  },
  { name: "not_relaxable", label: "Never widen", type: "lines", hint: "Columns, one a line." },
  {
    name: "preference_list",
    label: "Preferred values",
    type: "json",
    hint: 'For each column, those to try first, as in {"origin": ["JFK", "LGA"]}.',
  },
  {
    name: "unacceptable_list",
    label: "Unacceptable values",
    type: "json",
    hint: 'For each column, those never to give, as in {"origin": ["EWR"]}.',
  },
  { name: "relaxation_level", label: "Most steps", type: "number" },
];

/** @type {import("./kind.js").Kind} */
export const profiles = {
  word: "profile",
  title: "Profiles",
  about: "How the queries of one kind of user are widened, unless they say otherwise.",
  first: "TAHs, concepts and rules can name a profile without one being made here.",
  columns: ["Widens first", "Never widens", "#Most steps"],
  row: (profile) => [
    profile.relaxation_order.join(", ") || muted("–"),
    profile.not_relaxable.join(", ") || muted("–"),
    profile.relaxation_level ?? muted("–"),
  ],
  naming: "The kind of user, such as pilot.",
  editor: () => ({ fields: CONTROLS }),
  removal: { effect: "Queries that name it go on without these defaults." },
};
