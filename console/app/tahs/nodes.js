// Finding one's way in a TAH's tree.

import { cell } from "../lib/format.js";
import { stringify } from "../lib/json.js";

/** @import { TahNode } from "../lib/types.js" */
/** @typedef {{node: TahNode, path: string, depth: number, parent: Place | null}} Place A node, with its position, such as `/3/1`. */

/** @param {TahNode} root @returns {Place} */
export function top(root) {
  return { node: root, path: "", depth: 0, parent: null };
}

/** @param {Place} parent @returns {Place[]} */
export function children(parent) {
  return parent.node.children.map((node, i) => ({
    node,
    path: `${parent.path}/${i + 1}`,
    depth: parent.depth + 1,
    parent,
  }));
}

/** Parents first. @param {TahNode} root @param {(place: Place) => boolean} [isOpen] */
export function walk(root, isOpen = () => true) {
  /** @param {Place} place @returns {Place[]} */
  const from = (place) => [place, ...(isOpen(place) ? children(place).flatMap(from) : [])];
  return from(top(root));
}

/** @param {TahNode} node @returns {boolean} */
export function hasTermsBelow(node) {
  return node.children.some((child) => child.term != null || hasTermsBelow(child));
}

/** Whether a node's children are drawn. Below the last terms lie finer nodes that only relaxation uses. @param {Place} place */
export function isDivided({ node, depth }) {
  return node.children.length > 0 && (depth === 0 || hasTermsBelow(node));
}

/** The finest nodes that are drawn. @param {TahNode} root */
export function classes(root) {
  return walk(root, isDivided).filter((place) => !isDivided(place));
}

/** @param {Place} place @param {string} path */
export function isWithin(place, path) {
  return `${place.path}/`.startsWith(`${path}/`);
}

/** A text that is the same for two nodes if they hold the same, wherever they stand. @param {Place} place @returns {string} */
export function region(place) {
  const { values, centre, radius, rest, min, max } = place.node;
  if (values) return stringify(values.map(cell).sort());
  if (centre || rest) return stringify([centre, radius, rest]);
  if (min == null && max == null) return place.depth ? children(place).map(region).join() : "";
  /** A box is narrowed by those above it. @type {Map<string, unknown>} */
  const bounds = new Map();
  for (let at = /** @type {Place | null} */ (place); at; at = at.parent) {
    for (const end of /** @type {const} */ (["min", "max"])) {
      const name = `${end} ${at.node.column}`;
      if (at.node[end] != null && !bounds.has(name)) bounds.set(name, at.node[end]);
    }
  }
  return stringify([...bounds].sort());
}

/** How an edit names a node. @param {Place} place */
export function address({ node, path }) {
  return node.term ?? (path || "/");
}

/** @param {Place} place */
export function title({ node, path }) {
  return node.term ?? (path ? `node ${path.slice(1).replaceAll("/", ".")}` : "all");
}

/** What a node holds, in a few words. @param {TahNode} node @param {boolean} [isOnEarth] */
export function covers({ column, min, max, values, centre, radius, rest }, isOnEarth) {
  const short = (/** @type {unknown} */ number) => Number(Number(number).toPrecision(4));
  if (values)
    return (
      values.slice(0, 12).map(cell).join(", ") +
      (values.length > 12 ? ` and ${values.length - 12} more` : "")
    );
  if (rest) return "all the rest";
  if (centre)
    return `around ${centre.map(short).join(", ")}${isOnEarth && radius != null ? `, ${short(radius)} km` : ""}`;
  if (min == null && max == null) return "";
  const range =
    min == null ? `under ${max}` : max == null ? `${min} and over` : `${min} to under ${max}`;
  return column ? `${column} ${range}` : range;
}

/** The hue of each class: cool to warm if they are in order, else far apart. @param {TahNode} root @param {boolean} isOrdered */
export function hues(root, isOrdered) {
  const all = classes(root);
  const hue = (/** @type {number} */ i) =>
    isOrdered ? 260 - (235 * i) / Math.max(1, all.length - 1) : (260 + i * 137.5) % 360;
  /** A node that holds several classes takes their middle, or none. @param {Place} place */
  return (place) => {
    const own = all.flatMap((other, i) =>
      isWithin(other, place.path) || isWithin(place, other.path) ? [i] : [],
    );
    if (own.length > 1 && (!isOrdered || !place.depth)) return { "--hue": 260, "--chroma": 0.02 };
    return { "--hue": hue((own[0] + own[own.length - 1]) / 2), "--chroma": 0.14 };
  };
}
