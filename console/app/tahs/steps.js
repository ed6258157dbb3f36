// One edit of a tree. It remembers the nodes as its maker saw them, so that on another version it
// goes to the same ones or is refused, and never by position to others.

import { cell } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { address, classes, region, title, walk } from "./nodes.js";

/** @import { TahNode } from "../lib/types.js" */
/** @import { Place } from "./nodes.js" */
/** @typedef {{term: string | null, path: string, region: string, parts: string[]}} Seen */
/**
 * @typedef {object} Step
 * @property {string} says
 * @property {string} verb
 * @property {Record<string, any>} how The members of its edit.
 * @property {Seen[]} on
 * @property {string} replaces What it overwrites, beside the terms of those nodes.
 */

/** @param {string} says @param {string} verb @param {Place[]} places @param {object} how @returns {Step} */
export function step(says, verb, places, how) {
  const nodes = places.map(address);
  const named = verb === "merge" ? { nodes } : { [verb === "add" ? "under" : "node"]: nodes[0] };
  const replaces = overwritten(verb, places[0], how);
  return { says, verb, how: { ...how, ...named }, on: places.map(seen), replaces };
}

/** @param {Place} place @param {import("../lib/types.js").Bound} to */
export function moveCut(place, to) {
  return step(`Start “${title(place)}” at ${to}`, "move_cut", [place], { to });
}

/** The same step on another tree. @param {Step} old @param {TahNode} root */
export function stepOn({ says, verb, how, on, replaces }, root) {
  const places = on.flatMap((it) => counterpart(it, root) ?? []);
  const made = places.length === on.length && step(says, verb, places, how);
  if (made && made.replaces === replaces) return made;
  throw new Error("its class has been changed meanwhile");
}

/** @param {Place} place @returns {Seen} */
function seen(place) {
  const { term, min, max, values } = place.node;
  const ends = min == null && max == null ? [] : [`from ${min}`, `to ${max}`];
  return { term, path: place.path, region: region(place), parts: values?.map(cell) ?? ends };
}

/** A node is the same if it holds the same. One with a term may also keep just an end, or some values. @param {Seen} old @param {TahNode} root */
function counterpart({ term, path, region: held, parts }, root) {
  const alike = walk(root).filter((it) => it.node.term === term && !it.path === !path);
  const same = alike.filter((it) => !path || region(it) === held);
  const kept = new Set(term == null ? [] : parts);
  return (
    same.find((it) => it.path === path) ??
    same[0] ??
    alike.find((it) => term != null && seen(it).parts.some((part) => kept.has(part)))
  );
}

/** @param {string} verb @param {Place} place @param {any} how */
function overwritten(verb, place, how) {
  if (verb === "move_cut") return String(place.node.min);
  if (verb !== "add") return "";
  let top = place;
  while (top.parent) top = top.parent;
  const all = classes(top.node);
  const holder = (/** @type {string} */ value) => {
    const found = all.find(({ node }) => node.values?.some((own) => cell(own) === value));
    return found && (found.node.term ?? region(found));
  };
  return stringify(how.node.values.map(holder));
}
