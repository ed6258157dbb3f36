// What sets one version of a TAH apart from another, in words.

import { cell, key } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { classes, covers, region, title, walk } from "./nodes.js";

/** @import { Tah, TahNode } from "../lib/types.js" */
/** @import { Place } from "./nodes.js" */

const SETTINGS = [
  "table",
  "column",
  "columns",
  "query",
  "parameters",
  "per",
  "zone",
  "profile",
  "context",
];

/** A text that is the same for two trees if only their counts differ. @param {TahNode | null} root */
export function outline(root) {
  const COUNTS = ["rows", "re", "basis"];
  return JSON.stringify(root, (name, value) => (COUNTS.includes(name) ? undefined : value));
}

/** @param {Tah} before @param {Tah} after @returns {string[]} */
export function changes(before, after) {
  const [old, now] = [settings(before), settings(after)];
  const differing = [...new Set([...old.keys(), ...now.keys()])]
    .filter((name) => old.get(name) !== now.get(name))
    .map((name) => `${name}: ${now.get(name) ?? "none"}, was ${old.get(name) ?? "none"}`);
  return [...differing, ...ofTrees(before.root, after.root), ...ofGroups(before, after)];
}

/** @param {Record<string, any>} tah */
function settings(tah) {
  const all = [...SETTINGS.map((name) => [name, tah[name]]), ...Object.entries(tah.generate ?? {})];
  const given = all.filter(([, value]) => value != null);
  return new Map(given.map(([name, value]) => [name, key([value].flat())]));
}

/** @param {Tah} before @param {Tah} after */
function ofGroups(before, after) {
  const [old, now] = [before, after].map(
    ({ edited_groups: all = [] }) => new Map(all.map((it) => [stringify(it.key), it])),
  );
  return [...new Map([...old, ...now])].flatMap(([id, group]) => {
    const [was, is] = [old.get(id), now.get(id)];
    const lines =
      was && is
        ? ofTrees(was.root, is.root)
        : [is ? "edited by hand" : "its edits were taken back"];
    return lines.map((line) => `Group ${key(group.key)}: ${line}`);
  });
}

/** @param {TahNode | null} before @param {TahNode | null} after */
function ofTrees(before, after) {
  if (outline(before) === outline(after)) return [];
  if (!before || !after) return [after ? "It has a tree now" : "It has no tree of its own now"];
  const [old, now] = [before, after].map((root) =>
    walk(root).map((place) => ({ ...place, holds: region(place) })),
  );
  /** @type {Map<Place, (typeof old)[0]>} */
  const earlier = new Map();
  const left = new Set(old);
  /** Pairs the nodes that are still alone. @param {(it: (typeof old)[0]) => string | null} by */
  const pair = (by) => {
    const alone = new Map([...left].reverse().map((it) => [by(it), it]));
    for (const place of now.filter((it) => !earlier.has(it) && by(it) != null)) {
      const found = alone.get(by(place));
      if (found && left.delete(found)) earlier.set(place, found);
    }
  };
  pair(({ node, holds }) => stringify([node.term, holds]));
  pair(({ node, holds }) => (node.term == null ? null : holds));
  pair(({ node }) => node.term);
  pair(({ holds }) => holds);

  // Below the classes lie finer nodes, which only relaxation uses.
  const [wasShown, isShown] = [before, after].map((root) => {
    const paths = new Set(classes(root).map(({ path }) => path));
    return (/** @type {Place} */ it) => it.node.term != null || paths.has(it.path);
  });
  const lines = now.flatMap((place) => {
    const was = earlier.get(place);
    if (!was) return isShown(place) ? `New: ${described(place)}` : [];
    if (was.node.term !== place.node.term) return renamed(was, place);
    return was.holds === place.holds ? [] : moved(was, place);
  });
  lines.push(...[...left].filter(wasShown).map((place) => `Gone: ${described(place)}`));
  return lines.length ? lines : ["Only what lies below the classes has changed"];
}

/** @param {Place} place */
function described(place) {
  return [title(place), covers(place.node)].filter(Boolean).join(", ");
}

/** @param {Place} was @param {Place} place */
function renamed(was, place) {
  if (place.node.term == null) return `“${title(was)}” is no longer a term`;
  return `“${title(was)}” is now “${title(place)}”`;
}

/** @param {Place} was @param {Place} place */
function moved(was, place) {
  const [old, now] = [was, place].map(({ node }) => new Set(node.values?.map(cell)));
  const gained = [...now].filter((value) => !old.has(value));
  const lost = [...old].filter((value) => !now.has(value));
  const some = (/** @type {string[]} */ values) => covers({ ...place.node, values });
  const [before, after] = [was, place].map(({ node }) => covers(node));
  const parts = [gained.length && `gains ${some(gained)}`, lost.length && `loses ${some(lost)}`];
  const said = parts.filter(Boolean).join("; ");
  return `${title(place)}: ${said || (before === after ? "its bounds have moved" : `${after}, was ${before}`)}`;
}
