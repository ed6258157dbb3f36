// TAHs in their list, and the form that makes one.

import { all } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { badge, muted, when } from "../ui/parts.js";
import { classes, hues, title } from "./nodes.js";

/** @import { Table, Tah } from "../lib/types.js" */
/** @import { Field, Texts } from "../ui/fields.js" */

/** @type {Record<string, string>} */
const METHODS = {
  "": "Numbers and times get ranges, pairs get clusters, and texts get sets of values.",
  centred: "Ranges of one column, with the median in medium and at most 5% in very high.",
  optimal: "Ranges of one column, with the least squared error.",
  disc: "Ranges of one column, or boxes of two.",
  kmeans: "Clusters of two columns, or of places.",
  dbscan: "Circles where the rows are dense, and one class for the rest.",
  pattern: "Sets of the values that look alike in other columns.",
};

/** @param {Texts} texts */
async function columns({ table }) {
  /** @type {Table[]} */
  const tables = await all("/v1/tables");
  const chosen = tables.find(({ name }) => name === table.trim());
  return chosen?.columns.map(({ written }) => written) ?? [];
}

/** @type {Field[]} */
const FIELDS = [
  { name: "table", label: "Table", required: true, suggests: "/v1/tables" },
  { name: "column", label: "Column", required: true, suggests: columns, hint: "Or an expression." },
  {
    name: "second",
    label: "Second column",
    suggests: columns,
    hint: "For a pair, such as latitude and longitude. After a column of texts, it tells which of those are alike.",
  },
  {
    name: "generate.method",
    label: "Method",
    choices: Object.keys(METHODS).map((method) => [method, method || "what suits the columns"]),
    hint: (texts) => METHODS[texts["generate.method"]],
  },
  {
    name: "generate.terms",
    label: "Terms",
    type: "lines",
    placeholder: "calm\nbreezy\nstormy",
    hint: "One a line, lowest first. Leave it empty for the defaults.",
  },
  { name: "generate.where", label: "Only rows where", more: true, hint: "A condition in SQL." },
  {
    name: "per",
    label: "A tree for each",
    type: "lines",
    more: true,
    hint: "One column a line, for FOR ITS.",
  },
  { name: "profile", label: "Profile", more: true, hint: "The kind of user that it is for." },
  { name: "context", label: "Context", more: true, hint: "The situation that it is for." },
];

/** @type {import("../definitions/kind.js").Kind} */
export const tahs = {
  word: "tah",
  noun: "TAH",
  title: "TAHs",
  about: "Type abstraction hierarchies say what each term means for a column.",
  first:
    'Make one from a column, or save a rule with a term such as IS "very high" and it gets one.',
  columns: ["Classes, by share of rows", "Version", "Saved"],
  state: ({ profile, context }) => [profile, context].map((own) => own && badge(own, "info")),
  summary: (tah) => h("div", {}, muted(subject(tah))),
  row: (tah) => [
    strip(tah),
    [`v${tah.version} `, badge(tah.generated ? "generated" : "edited")],
    when(tah.updated_at),
  ],
  naming: "Such as weather.wind. A term finds its TAH by the column, whatever the name.",
  editor: () => ({ fields: FIELDS }),
  toForm: ({ columns: [column, second] = [], ...tah }) => ({ column, second, ...tah }),
  toBody: ({ column, second, ...rest }) => ({
    generate: {},
    ...rest,
    ...(second ? { columns: [column, second] } : { column }),
  }),
  removal: { effect: "All its versions go. One that something uses is refused." },
};

/** What a TAH is of. @param {Tah} tah */
export function subject({ table, column, columns: several, root }) {
  const [first, ...others] = several ?? [column];
  if (!table || !first) return "a query";
  if (root?.values && others.length) return `${first} in ${table}, grouped by ${others.join(", ")}`;
  return `${[first, ...others].join(", ")} in ${table}`;
}

/** @param {Tah} tah */
function strip({ root }) {
  if (!root) return muted("a tree for each set of arguments");
  const hue = hues(root, !root.values && !root.axes && !root.sphere);
  const parts = classes(root).map((place) =>
    h("span", {
      class: "tint",
      title: title(place),
      style: { ...hue(place), "flex-grow": place.node.rows ?? 1 },
    }),
  );
  return h("div", { class: "strip" }, parts);
}
