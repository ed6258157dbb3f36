// A column's histogram with the tree above it, and cuts that can be moved.

import { fill, focus, h, onWidth, svg } from "../lib/dom.js";
import { count, percent, plural } from "../lib/format.js";
import { failure, muted, toast, toolbar } from "../ui/parts.js";
import { histogram } from "./histogram.js";
import { address, classes, isDivided, isWithin, title, walk } from "./nodes.js";
import { toNumber } from "./scale.js";

/** @import { Values } from "../lib/types.js" */
/** @import { Scene } from "./editor.js" */

const [LEVEL, PLOT] = [42, 210];
/** How long after the last arrow key a moved cut is tried. */
const PAUSE = 400;

/** @param {Values} values @param {Scene} scene */
export function rangeChart(values, scene) {
  const { draft } = scene;
  const chart = h("div", { class: "ranges" });
  const isLog = h("input", { type: "checkbox", on: { change: () => draw() } });
  const note = muted();
  let [width, timer] = [0, 0];
  /** The cut that the pointer holds. @type {((value: number) => void) | null} */
  let held = null;
  const fit = () =>
    histogram(
      values,
      classes(scene.root).flatMap(({ node }) => node.min ?? []),
      scene.root.observed,
    );
  let [data, fitted] = [fit(), values.bins];
  isLog.checked = data.isSteep;
  const settle = () => draft.settle().catch((error) => toast(failure(error)));

  const draw = () => {
    const leaves = classes(scene.root);
    const bounds = leaves.map((place) => draft.moves.get(address(place)) ?? place.node.min);
    const end = scene.root.max;
    const edges = [
      ...bounds.map((own) => (own == null ? -Infinity : toNumber(own))),
      end == null ? Infinity : toNumber(end),
    ];
    // The axis stays still while a cut moves, and only grows for one that was put beyond it.
    const isBeyond = edges.slice(1, -1).some((edge) => edge <= data.from || edge >= data.to);
    if (!draft.moves.size && !held && (isBeyond || fitted !== values.bins))
      [data, fitted] = [fit(), values.bins];
    if (!width) return;
    const { from, to, scale } = data;
    /** @param {number} value */
    const x = (value) => Math.max(0, Math.min(1, (value - from) / (to - from))) * width;
    const shown = walk(scene.root, isDivided).filter(
      (place) => place.depth > 0 || !isDivided(place),
    );
    const levels = Math.max(1, ...shown.map(({ depth }) => depth));

    const nodes = shown.map((place) => {
      const [first, last] = [
        leaves.findIndex((leaf) => isWithin(leaf, place.path)),
        leaves.findLastIndex((leaf) => isWithin(leaf, place.path)),
      ];
      const [low, high, level] = [edges[first], edges[last + 1], Math.max(1, place.depth) - 1];
      const rows = data.rowsIn(low, high);
      const style = {
        left: `${x(low) + 1}px`,
        width: `${Math.max(2, x(high) - x(low) - 2)}px`,
        top: `${level * LEVEL}px`,
        height: `${(isDivided(place) ? 1 : levels - level) * LEVEL - 3}px`,
      };
      const about = { class: "node tint", title: `${title(place)}: ${count(rows)} rows`, style };
      return scene.nodeButton(
        place,
        "chart",
        about,
        h("span", {}, title(place)),
        h("small", {}, percent(rows / (values.rows || 1))),
      );
    });

    const size = (/** @type {number} */ rows) => (isLog.checked ? Math.log1p(rows) : rows);
    const most = size(Math.max(1, ...data.bars.map(({ rows }) => rows)));
    const bars = leaves.map((place, i) => {
      const rects = data.bars.flatMap(({ low, high, only, rows }) => {
        // A bar of one value is wholly in one class, and any other is cut where the classes are.
        const isMine = only == null || (edges[i] <= only && only < edges[i + 1]);
        const [left, right] =
          only == null
            ? [Math.max(x(low) + 0.5, x(edges[i])), Math.min(x(high) - 0.5, x(edges[i + 1]))]
            : [x(low), x(high)];
        const height = Math.max(2, (size(rows) / most) * (PLOT - 34));
        const says = svg(
          "title",
          {},
          `${count(rows)} rows ${only == null ? "from" : "at"} ${scale.bound(only ?? low)}`,
        );
        return isMine && right > left
          ? svg("rect", { x: left, width: right - left, y: PLOT - height, height, rx: 1 }, says)
          : [];
      });
      return svg("g", { class: "tint", style: scene.hue(place) }, rects);
    });
    const ticks = scale.ticks(from, to, width).map(({ value, text }) => {
      const anchor = x(value) < 25 ? "start" : x(value) > width - 25 ? "end" : "middle";
      return svg("text", { x: x(value), y: PLOT + 17, "text-anchor": anchor }, text);
    });
    const base = svg("line", { class: "grid", x2: width, y1: PLOT, y2: PLOT });
    const plot = svg(
      "svg",
      { width, height: PLOT + 24, role: "img", "aria-label": `Histogram of ${values.columns[0]}` },
      bars,
      base,
      ticks,
    );

    let [lastX, row] = [-Infinity, 0];
    const cuts = leaves.slice(1).map((place, index) => {
      const i = index + 1;
      const [least, greatest] = [Math.max(from, edges[i - 1]), Math.min(to, edges[i + 1])];
      /** @param {number} value */
      const move = (value) => {
        const bound = scale.nearest(
          Math.max(least + data.fine, Math.min(greatest - data.fine, value)),
          data.fine,
        );
        if (toNumber(bound) <= least || toNumber(bound) >= greatest) return;
        draft.moves.set(address(place), bound);
        draw();
      };
      /** @param {PointerEvent} event */
      const pointerdown = (event) => {
        if (!scene.canEdit || event.button) return;
        event.preventDefault();
        scene.select(place);
        focus(chart, `cut ${i}`);
        // The handle is drawn anew at each move, so the chart holds the pointer.
        chart.setPointerCapture(event.pointerId);
        held = (pointer) =>
          Math.abs(pointer - event.clientX) + draft.moves.size > 1 &&
          move(edges[i] + ((pointer - event.clientX) / width) * (to - from));
      };
      /** @param {KeyboardEvent} event */
      const keydown = (event) => {
        const step = {
          ArrowLeft: -1,
          ArrowDown: -1,
          ArrowRight: 1,
          ArrowUp: 1,
          PageDown: -10,
          PageUp: 10,
        }[event.key];
        if (!scene.canEdit || (!step && event.key !== "Enter")) return;
        event.preventDefault();
        if (!step) return void scene.run("Move cut", place);
        scene.select(place);
        move(edges[i] + step * (event.shiftKey ? 10 : 1) * data.fine);
        clearTimeout(timer);
        timer = window.setTimeout(settle, PAUSE);
      };
      const text = String(bounds[i]);
      row = x(edges[i]) - lastX < text.length * 8 + 16 ? (row + 1) % 3 : 0;
      lastX = x(edges[i]);
      const props = {
        class: "cut",
        role: "slider",
        tabindex: 0,
        "data-key": `cut ${i}`,
        "aria-label": `Start of ${title(place)}`,
        "aria-valuenow": edges[i],
        "aria-valuetext": text,
        "aria-valuemin": least,
        "aria-valuemax": greatest,
        "aria-readonly": !scene.canEdit,
        style: { left: `${lastX}px`, top: `${levels * LEVEL - 3}px`, "--row": row },
        on: { pointerdown, keydown },
      };
      return h("div", props, h("span", {}, text));
    });
    chart.style.paddingTop = `${levels * LEVEL}px`;
    fill(chart, plot, nodes, cuts);
    fill(
      note,
      data.beyond > 0 && `${plural(data.beyond, "row lies", "rows lie")} far beyond the chart.`,
    );
  };

  chart.addEventListener("pointermove", (event) => held?.(event.clientX));
  for (const end of ["pointerup", "pointercancel"]) {
    chart.addEventListener(end, () => {
      if (held) settle();
      held = null;
    });
  }
  onWidth(chart, (pixels) => {
    width = pixels;
    draw();
  });
  const help = scene.canEdit && muted("Drag a cut, or focus it and use the arrow keys.");
  const below = toolbar(
    help,
    note,
    h("span", { class: "spacer" }),
    h("label", { class: "check muted" }, isLog, "Log scale"),
  );
  return { element: h("div", {}, chart, below), draw };
}
