// Rows over two columns or on the earth, in the colours of their classes.

import { fill, h, onWidth, svg } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { field, muted, select } from "../ui/parts.js";
import { children, classes, isWithin, title, top } from "./nodes.js";
import { scaleOf, toNumber } from "./scale.js";

/** @import { TahNode, Values } from "../lib/types.js" */
/** @import { Scene } from "./editor.js" */
/** @import { Place } from "./nodes.js" */

const [LEFT, BOTTOM, RADIANS, EARTH_KM] = [64, 26, Math.PI / 180, 6371.0088];

/** @param {Values} values @param {Scene} scene */
export function scatterChart(values, scene) {
  const { columns, shape } = values;
  const [chart, about] = [h("div", { class: "scatter" }), muted()];
  const isMap = shape === "places";
  const on = { change: () => draw() };
  const pickers = (isMap ? [1, 0] : [0, 1]).map((i) => select(columns, columns[i], { on }));
  let width = 0;

  const draw = () => {
    const { points: given = [], rows } = values;
    const points = given.map((point) => point.map(toNumber));
    fill(
      about,
      points.length < rows && `${count(points.length)} of ${count(rows)} rows are drawn.`,
    );
    if (!width || !points.length) return;
    const height = Math.min(440, Math.max(260, width * 0.6));
    const [across, up] = pickers.map((picker) => Math.max(0, picker.selectedIndex));
    const pixels = [width - LEFT, height - BOTTOM];
    const ends = [across, up].map((i) => extent(points.map((point) => point[i])));
    const middles = ends.map(([low, high]) => (low + high) / 2);
    let spans = ends.map(([low, high]) => (high - low || 1) * 1.08);
    if (isMap) {
      // A kilometre is as long across as it is up.
      const squeeze = [Math.max(0.1, Math.cos(middles[1] * RADIANS)), 1];
      const perPixel = Math.max(...spans.map((span, i) => (span * squeeze[i]) / pixels[i]));
      spans = pixels.map((length, i) => (perPixel * length) / squeeze[i]);
    }
    const x = (/** @type {number} */ value) =>
      LEFT + ((value - middles[0]) / spans[0] + 0.5) * pixels[0];
    const y = (/** @type {number} */ value) => (0.5 - (value - middles[1]) / spans[1]) * pixels[1];
    const [xTicks, yTicks] = [across, up].map((column, i) =>
      scaleOf(given[0][column]).ticks(
        middles[i] - spans[i] / 2,
        middles[i] + spans[i] / 2,
        pixels[i],
      ),
    );
    const grid = [
      ...xTicks.flatMap(({ value, text }) => [
        svg("line", { class: "grid", x1: x(value), x2: x(value), y2: pixels[1] }),
        svg("text", { x: x(value), y: height - 8, "text-anchor": "middle" }, text),
      ]),
      ...yTicks.flatMap(({ value, text }) => [
        svg("line", { class: "grid", x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
        svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, text),
      ]),
    ];
    const homes = points.map((point) => home(point, scene.root, columns));
    const [dots, labels] = [svg("g"), svg("g")];
    for (const place of classes(scene.root)) {
      const own = points.flatMap((point, i) =>
        isWithin(homes[i], place.path)
          ? [{ x: x(point[across]), y: y(point[up]), at: homes[i] }]
          : [],
      );
      const circles = own.map((dot) =>
        svg("circle", {
          cx: dot.x,
          cy: dot.y,
          r: 3,
          class: isWithin(dot.at, scene.selected) ? null : "dim",
        }),
      );
      dots.append(
        svg(
          "g",
          { class: "tint", style: scene.hue(place), on: { click: () => scene.select(place) } },
          circles,
        ),
      );
      const middle = (/** @type {number[]} */ all) => all.sort((a, b) => a - b)[all.length >> 1];
      const at = { x: middle(own.map((dot) => dot.x)), y: middle(own.map((dot) => dot.y)) };
      if (own.length && !place.node.rest)
        labels.append(
          svg("text", { class: "label", ...at, "text-anchor": "middle" }, title(place)),
        );
    }
    fill(
      chart,
      svg(
        "svg",
        { width, height, role: "img", "aria-label": `${columns[up]} against ${columns[across]}` },
        grid,
        dots,
        labels,
      ),
    );
  };
  onWidth(chart, (pixels) => {
    width = pixels;
    draw();
  });
  const axes = !isMap && [field("Across", pickers[0]), field("Up", pickers[1])];
  return {
    element: h("div", { class: "stack" }, chart, h("div", { class: "toolbar form" }, axes, about)),
    draw,
  };
}

/** The least and the greatest, less any that lie far out. @param {number[]} numbers */
function extent(numbers) {
  numbers.sort((a, b) => a - b);
  const skipped = Math.floor(numbers.length / 200);
  const [low, high] = [numbers[skipped], numbers[numbers.length - 1 - skipped]];
  const near = numbers.filter((own) => own >= 2 * low - high && own <= 2 * high - low);
  return [near[0], near[near.length - 1]];
}

/** The finest node that holds a row. @param {number[]} point @param {TahNode} root @param {string[]} columns */
function home(point, root, columns) {
  let place = top(root);
  for (;;) {
    const inBox = (/** @type {Place} */ { node: { column, min, max } }) => {
      const value = point[(root.axes?.map((axis) => axis.column) ?? columns).indexOf(column ?? "")];
      return (min == null || value >= toNumber(min)) && (max == null || value < toNumber(max));
    };
    const next = place.node.children[0]?.column
      ? children(place).find(inBox)
      : nearest(point, rivals(place), root);
    if (!next) return place;
    place = next;
  }
}

/** A node with no centre is only a group: its children compete with its siblings. @param {Place} place @returns {Place[]} */
function rivals(place) {
  return children(place).flatMap((child) =>
    child.node.centre || child.node.rest ? [child] : rivals(child),
  );
}

/** @param {number[]} point @param {Place[]} places @param {TahNode} root */
function nearest(point, places, root) {
  const measured = places.flatMap((place) =>
    place.node.centre ? [{ place, far: distance(point, place.node.centre.map(Number), root) }] : [],
  );
  const rest = places.find(({ node }) => node.rest);
  if (rest)
    return measured.find(({ place, far }) => far <= Number(place.node.radius))?.place ?? rest;
  return measured.sort((a, b) => a.far - b.far)[0]?.place;
}

/** @param {number[]} a @param {number[]} b @param {TahNode} root */
function distance(a, b, { sphere, axes = [] }) {
  if (!sphere) {
    const steps = axes.map(
      ({ min, max, weight }, i) =>
        ((a[i] - b[i]) * Math.sqrt(Number(weight))) / (toNumber(max) - toNumber(min) || 1),
    );
    return Math.hypot(...steps);
  }
  const [north, east] = [0, 1].map((i) => Math.sin(((b[i] - a[i]) * RADIANS) / 2) ** 2);
  return (
    2 *
    EARTH_KM *
    Math.asin(
      Math.min(1, Math.sqrt(north + Math.cos(a[0] * RADIANS) * Math.cos(b[0] * RADIANS) * east)),
    )
  );
}
