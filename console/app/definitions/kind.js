// What the pages of definitions need to know of one kind, such as actions or tokens.

/** @import { Child } from "../lib/dom.js" */
/** @import { View } from "../lib/types.js" */
/** @import { Field } from "../ui/fields.js" */
/**
 * @typedef {object} Kind
 * @property {string} word Such as `action`. With an s it is the route, and the section of the console.
 * @property {string} [noun] How people write that, if otherwise.
 * @property {string} title
 * @property {string} about
 * @property {string} first How to come by the first one.
 * @property {string[]} columns Of its list, after the name.
 * @property {(item: any) => Child[]} row
 * @property {(item: any) => Child} [summary] What stands under the name in its list.
 * @property {(item: any) => Child} [state] What stands beside the name.
 * @property {Field[]} [filters] Its route's own. Without them, its list is searched by name.
 * @property {string} naming The hint for a new one's name.
 * @property {() => object} [blank] What a new one's form holds at first.
 * @property {(view: View, isNew: boolean) => Editor} editor
 * @property {(view: View) => Parts} [parts] What else the page of a saved one has.
 * @property {(item: any) => object} [toForm] Adds what a reply leaves out.
 * @property {(value: any) => object} [toBody]
 * @property {(reply: any, isNew: boolean) => unknown} [saved] Tells what came of a save.
 * @property {Removal} removal
 */
/**
 * @typedef {object} Editor
 * @property {Field[]} fields
 * @property {boolean} [isWorkbench] It has cards of its own, and is of use to those who cannot save.
 * @property {Child} [below]
 * @property {(item: any) => unknown} [draw] Called at first, and whenever the stored one changes. Null is none.
 */
/**
 * @typedef {object} Parts
 * @property {(item: any) => Child} [controls]
 * @property {(item: any) => Child} [status] Drawn anew whenever the stored one changes.
 * @property {Child} [above]
 * @property {Child} [below]
 */
/**
 * @typedef {object} Removal
 * @property {string} effect
 * @property {(item: any) => string | null} [verb] Null if this one cannot be deleted.
 * @property {Field[]} [fields] Each is a parameter of the request.
 * @property {(reply: any) => unknown} [done]
 */

/** @param {Kind} kind @param {string} name */
export function routeOf({ word }, name) {
  // A browser takes these for steps in the path.
  if (/^\.\.?$/.test(name)) throw new Error("name: it cannot be only dots");
  return `/v1/${word}s/${encodeURIComponent(name)}`;
}

/** @param {string} method @param {Kind} kind */
export function operation(method, { word }) {
  return `${method} /v1/${word}s/{name}`;
}
