// Every TAH, and making a new one.

import { all, create, path } from "../lib/api.js";
import { fill, h, href, link } from "../lib/dom.js";
import { ask } from "../ui/dialog.js";
import { list } from "../ui/list.js";
import {
  badge,
  button,
  empty,
  field,
  heading,
  muted,
  select,
  stack,
  table,
  when,
} from "../ui/parts.js";
import { classes, hues, title } from "./nodes.js";

/** @import { Table, Tah, View } from "../lib/types.js" */

/** @param {View} view */
export async function tahsPage({ signal }) {
  const none = empty(
    "No TAHs yet",
    'Make one from a column, or save a rule with a term such as IS "very high" and it gets one.',
  );
  const words = (/** @type {Tah} */ tah) => `${tah.name} ${subject(tah)}`;
  const make = button("New TAH", () => newTah(signal), {
    class: "primary",
    needs: "PUT /v1/tahs/{name}",
  });
  return stack(
    heading("TAHs", "Type abstraction hierarchies say what each term means for a column.", make),
    h("section", { class: "card" }, list("/v1/tahs", { signal, words, none }, tahTable)),
  );
}

/** What a TAH is of. @param {Tah} tah */
export function subject({ table: of, column, columns }) {
  return of ? `${columns?.join(", ") ?? column} in ${of}` : "a query";
}

/** @param {Tah[]} tahs */
function tahTable(tahs) {
  const rows = tahs.map((tah) => [
    [
      h("strong", {}, link("tahs", tah.name)),
      " ",
      ...[tah.profile, tah.context].map((own) => own && badge(own, "info")),
      h("div", {}, muted(subject(tah))),
    ],
    strip(tah),
    [`v${tah.version} `, badge(tah.generated ? "generated" : "edited")],
    when(tah.updated_at),
  ]);
  return table(["TAH", "Classes, by share of rows", "Version", "Saved"], rows);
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

/** @param {AbortSignal} signal */
async function newTah(signal) {
  /** @type {Table[]} */
  const tables = await all("/v1/tables", signal);
  if (!tables.length) throw new Error("there is no table that Watchword's database role may read");
  const which = select(tables.map((own) => own.name));
  const [first, second, name, terms] = [
    select([]),
    select([]),
    h("input"),
    h("input", { placeholder: "calm, breezy, stormy" }),
  ];
  const chosen = () => [first.value, second.value].filter(Boolean);
  const suggest = () =>
    (name.placeholder = `${which.value}.${chosen().join("+")}`.replaceAll('"', ""));
  const listColumns = () => {
    const options = () =>
      tables[which.selectedIndex].columns.map(({ written, type }) =>
        h("option", { value: written }, `${written} (${type})`),
      );
    fill(first, options());
    fill(second, h("option", { value: "" }, "none"), options());
    suggest();
  };
  which.addEventListener("change", listColumns);
  for (const column of [first, second]) column.addEventListener("change", suggest);
  listColumns();
  const body = [
    field("Table", which),
    field("Column", first),
    field("Second column", second, "For a pair, such as latitude and longitude."),
    field("Terms", terms, "Lowest first. Leave it empty for the defaults."),
    field("Name", name),
  ];
  await ask({ title: "New TAH", body, verb: "Generate" }, async () => {
    const words = terms.value
      .split(",")
      .map((word) => word.trim())
      .filter(Boolean);
    const of = second.value ? { columns: chosen() } : { column: first.value };
    const own = name.value.trim() || name.placeholder;
    await create(path`/v1/tahs/${own}`, {
      table: which.value,
      ...of,
      generate: words.length ? { terms: words } : {},
    });
    location.hash = href("tahs", own);
  });
}
