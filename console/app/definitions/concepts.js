// Concepts: terms for a whole row.

import { plural } from "../lib/format.js";
import { inline } from "../rules/code.js";
import { badge, notice, toast } from "../ui/parts.js";

/** @type {import("./kind.js").Kind} */
export const concepts = {
  word: "concept",
  title: "Concepts",
  about: "A concept gives a term to a condition on a whole row.",
  first: 'Make one, and a rule can say IF weather IS "very bad".',
  columns: ["Table", "Written", "Means"],
  state: ({ profile, context }) => [profile, context].map((own) => own && badge(own, "info")),
  row: ({ table, subject, term, means }) => [
    table,
    inline(`${subject} IS "${term}"`),
    inline(means),
  ],
  naming: "Firings name it as the source of its term.",
  editor: () => ({
    fields: [
      { name: "table", label: "Table", required: true, suggests: "/v1/tables" },
      {
        name: "subject",
        label: "Subject",
        required: true,
        placeholder: "weather",
        hint: "What the term is said of. A rule writes it like a column.",
      },
      { name: "term", label: "Term", required: true, placeholder: "very bad" },
      {
        name: "means",
        label: "Means",
        type: "code",
        required: true,
        placeholder: 'wind_speed IS "very high" AND visibility < 1',
        hint: "A condition on the row. It may use terms and other concepts.",
      },
      { name: "profile", label: "Profile", more: true, hint: "The kind of user that it is for." },
      { name: "context", label: "Context", more: true, hint: "The situation that it is for." },
    ],
  }),
  saved({ version, rules = [] }) {
    const changed = rules.filter((/** @type {any} */ it) => it.before !== it.after).length;
    const effect = `${plural(changed, "rule has", "rules have")} changed with it.`;
    if (changed) toast(notice("good", `Saved as version ${version}.`, effect));
  },
  removal: { effect: "One that a rule or another concept uses is refused." },
};
