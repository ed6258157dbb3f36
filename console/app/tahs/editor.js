// A TAH's chart and its tree, with one chosen node that the commands act on.

import { fill, focus, h } from "../lib/dom.js";
import { count, percent, plural } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { forbidden } from "../lib/session.js";
import { meter } from "../ui/bars.js";
import { ask } from "../ui/dialog.js";
import { button, card, muted, table, toolbar } from "../ui/parts.js";
import { categoryChart } from "./categories.js";
import { COMMANDS } from "./commands.js";
import { covers, hues, isDivided, title, top, walk } from "./nodes.js";
import { rangeChart } from "./ranges.js";
import { scatterChart } from "./scatter.js";

/** @import { Child, Props } from "../lib/dom.js" */
/** @import { TahNode, Values } from "../lib/types.js" */
/** @import { Draft } from "./draft.js" */
/** @import { Place } from "./nodes.js" */
/**
 * @typedef {object} Scene What a chart is given.
 * @property {Draft} draft
 * @property {TahNode} root
 * @property {boolean} canEdit
 * @property {string} selected The position of the chosen node.
 * @property {(place: Place) => void} select
 * @property {(place: Place) => Record<string, number>} hue
 * @property {(command: string, place: Place) => Promise<void>} run
 * @property {(place: Place, where: string, props: Props, ...content: Child[]) => HTMLElement} nodeButton
 */

export const EDIT = "POST /v1/tahs/{name}/edit";

/** @param {Draft} draft @param {TahNode} root @param {Values} values */
export function tahEditor(draft, root, values) {
  const commands = Object.entries(COMMANDS).filter(
    ([, { shapes }]) => shapes?.includes(values.shape) ?? true,
  );
  const [tools, tree, total] = [toolbar(), h("div", { class: "tree stack" }), muted()];
  /** The nodes that were folded or unfolded by hand. @type {Map<string, boolean>} */
  const opened = new Map();
  const isOpen = (/** @type {Place} */ place) => opened.get(place.path) ?? isDivided(place);
  const whyNot = () =>
    forbidden(EDIT) ??
    ((draft.isDeleted && "It has been deleted") ||
      ((draft.change.replacement || draft.theirs) && "Save or discard the change first"));

  /** @type {Scene} */
  const scene = {
    draft,
    root,
    canEdit: !whyNot(),
    selected: "",
    hue: hues(root, false),
    select(place) {
      scene.selected = place.path;
      draw();
    },
    async run(name, place) {
      const command = COMMANDS[name];
      if (!scene.canEdit || command.unfit?.(place)) return;
      const { read, ...asked } = command.form(place, values);
      const key = document.activeElement?.getAttribute("data-key");
      await ask({ title: `${name}: ${title(place)}`, ...asked, verb: name }, (value) =>
        draft.settle().then(() => draft.add(read(value))),
      );
      // What had the focus was drawn anew behind the dialog.
      if (key) focus(document.body, key);
    },
    nodeButton(place, where, props, ...content) {
      /** @param {KeyboardEvent} event */
      const keydown = (event) => {
        const name = commands.find(([, { key }]) => key === event.key)?.[0];
        const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
        if (event.ctrlKey || event.metaKey || event.altKey || !(name || step)) return;
        event.preventDefault();
        const shown = walk(scene.root, where === "tree" ? isOpen : isDivided);
        const next =
          shown[shown.findIndex(({ path }) => path === place.path) + (step ?? 0)] ?? place;
        scene.select(next);
        focus(document.body, `${where} ${next.path}`);
        if (name) scene.run(name, place);
      };
      const own = {
        "data-key": `${where} ${place.path}`,
        "aria-pressed": place.path === scene.selected,
        style: { ...props.style, ...scene.hue(place) },
        on: { click: () => scene.select(place), keydown },
      };
      return h("button", { ...props, ...own }, ...content);
    },
  };
  const chart = (values.bins ? rangeChart : values.categories ? categoryChart : scatterChart)(
    values,
    scene,
  );

  /** @param {Place} place */
  const row = (place) => {
    const { node, depth, path } = place;
    const fold = () => {
      opened.set(path, !isOpen(place));
      draw();
    };
    const folder = h("button", {
      class: "fold",
      "data-key": `fold ${path}`,
      "aria-label": `Parts of ${title(place)}`,
      "aria-expanded": isOpen(place),
      disabled: !node.children.length,
      on: { click: fold },
    });
    const name = scene.nodeButton(
      place,
      "tree",
      { class: `name tint${node.term ? "" : " muted"}` },
      title(place),
    );
    const share = (node.rows ?? 0) / (scene.root.rows || 1);
    return [
      h("div", { class: "branch", style: { "--depth": depth } }, folder, name),
      covers(node, scene.root.sphere),
      node.rows == null
        ? "–"
        : [count(node.rows), h("span", { class: "share muted" }, percent(share)), meter(share)],
    ];
  };
  const draw = () => {
    scene.root = draft.tah.root ?? root;
    scene.canEdit = !whyNot();
    scene.hue = hues(scene.root, values.bins != null);
    const chosen = walk(scene.root).find(({ path }) => path === scene.selected) ?? top(scene.root);
    scene.selected = chosen.path;
    const buttons = commands.map(([name, { key, unfit }]) => {
      const why =
        whyNot() ||
        (!chosen.depth && isDivided(chosen) && "Choose a node first") ||
        unfit?.(chosen);
      return button(name, () => scene.run(name, chosen), {
        disabled: Boolean(why),
        title: why || `Key ${key.toUpperCase()}`,
        "aria-keyshortcuts": key,
        "data-key": name,
      });
    });
    fill(tools, buttons);
    const counted = muted("These rows are as they were last counted. The chart has today's.");
    fill(tree, table(["Node", "Holds", "#Rows"], walk(scene.root, isOpen).map(row)), counted);
    const sample =
      values.sampled_from == null ? "" : `, sampled from ${count(values.sampled_from)}`;
    fill(total, ` ${plural(values.rows, "row")}${sample}`);
    chart.draw();
  };
  /** Draws a newer reading, unless that is of something else. @param {Values} fresh */
  const takes = (fresh) => {
    if (fresh.shape !== values.shape || String(fresh.columns) !== String(values.columns))
      return false;
    if (stringify(fresh) === stringify(values)) return true;
    Object.assign(values, fresh);
    draw();
    return true;
  };
  draw();
  const figure = card(values.columns.join(", "), chart.element, tools);
  figure.querySelector("h2")?.append(total);
  return { figure, tree, draw, takes };
}
