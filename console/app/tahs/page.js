// One TAH: look at it on today's data, change it, and see what that does before saving.

import { removing } from "../definitions/pages.js";
import { all, path, tagged } from "../lib/api.js";
import { fill, h, href, link } from "../lib/dom.js";
import { follow } from "../lib/follow.js";
import { turns } from "../lib/tasks.js";
import { code } from "../rules/code.js";
import { badge, button, card, empty, heading, later, stack, table } from "../ui/parts.js";
import { tabs } from "../ui/tabs.js";
import { groupPage, groupPicker } from "./groups.js";
import { drift, versions } from "./history.js";
import { subject, tahs } from "./kind.js";
import { workbench } from "./workbench.js";

/** @import { Tah, View } from "../lib/types.js" */
/** @import { Draft, Replacement } from "./draft.js" */

/** @param {View} view */
export async function tahPage(view) {
  const { name, signal } = view;
  const [route, group] = [path`/v1/tahs/${name}`, view.query.get("group")];
  const first = await tagged("GET", route, { signal });
  if (group) return groupPage(first.value, group, view);
  if (!first.value.root) return templatePage(view);

  const [top, tree, below, tabsTurn] = [stack(), h("div"), h("div"), turns(signal)];
  /** @param {Draft} draft */
  const onVersion = (draft) => {
    /** @param {Replacement} change */
    const propose = async (change) => {
      if (draft.change.steps.length && !confirm("Discard your unsaved changes?")) return;
      await draft.replace(change);
      pending.scrollIntoView({ block: "nearest" });
    };
    const regenerate = () =>
      propose({ says: "Generate the tree again from today's rows", verb: "regenerate" });
    const tah = draft.saved.value;
    const needs = "POST /v1/tahs/{name}/regenerate";
    const again = tah.generate && button("Regenerate", regenerate, { needs });
    const own = tabsTurn();
    if (draft.isDeleted) return void (fill(top, header(view)) && fill(below));
    fill(top, header(view, tah, again), groupPicker(tah, view));
    const panels = {
      Tree: () => tree,
      Versions: (/** @type {AbortSignal} */ each) => later(() => versions(draft, propose, each)),
      Drift: (/** @type {AbortSignal} */ each) => later(() => drift(draft, each)),
    };
    fill(below, tabs(panels, own));
  };
  const { figure, pending, tree: nodes } = await workbench(view, route, first, onVersion);
  fill(tree, nodes);
  return stack(top, figure, pending, below);
}

/** @param {View} view @param {Tah} [tah] None once it is deleted. @param {import("../lib/dom.js").Child} [control] */
function header(view, tah, control) {
  if (!tah) return heading([view.name, " ", badge("deleted", "bad")], null);
  const leave = () => {
    view.isUnsaved = () => false;
    location.replace(href("tahs"));
  };
  const state = !tah.root ? "with parameters" : tah.generated ? "as generated" : "edited";
  const about = `Of ${subject(tah)}. Version ${tah.version}, ${state}.`;
  return heading(tah.name, about, removing(tahs, tah, leave), control);
}

/** A TAH with parameters, which has a tree for each set of arguments. @param {View} view */
async function templatePage(view) {
  const [page, { name, signal }] = [stack(), view];
  /** @param {AbortSignal} each @returns {Promise<Tah[]>} */
  const read = async (each) =>
    (await all("/v1/tahs", each)).filter((tah) => [tah.name, tah.instance_of].includes(name));
  await follow(signal, read, (family) => {
    const template = family.find((tah) => tah.name === name);
    const trees = family.filter((tah) => tah !== template);
    const rows = trees.map((tah) => [link("tahs", tah.name), tah.version]);
    const next = `Each set of arguments gets one when a rule first says USE-TAH ${name}(…).`;
    fill(
      page,
      header(view, template),
      template && [
        card("Query", code(template.query ?? "")),
        card(
          "Trees",
          rows.length ? table(["Name", "#Version"], rows) : empty("No trees yet", next),
        ),
      ],
    );
  });
  return page;
}
