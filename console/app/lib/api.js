// The one way to the server. Addresses are relative, so a proxy may serve it under a path.

import { parse, stringify } from "./json.js";

/** @import { Diagnostic } from "./types.js" */
/**
 * @typedef {object} Options
 * @property {Record<string, string | number | boolean | null | undefined>} [query]
 * @property {unknown} [body]
 * @property {string} [etag] Sent as `If-Match`.
 * @property {AbortSignal} [signal]
 */

/** A refusal by the server, or with status 0, no answer. */
export class Problem extends Error {
  /**
   * @param {number} status
   * @param {{detail: string, diagnostics?: Diagnostic[], partial_matches?: number}} body
   */
  constructor(status, body) {
    super(body.detail);
    this.status = status;
    this.body = body;
  }
}

/** @param {unknown} error @param {number} status @returns {error is Problem & {is: true}} */
export function isStatus(error, status) {
  return error instanceof Problem && error.status === status;
}

export const credentials = { token: "", onRefused() {} };

/** Builds a path with its names escaped. @param {TemplateStringsArray} parts @param {string[]} names */
export function path(parts, ...names) {
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/** @param {string} method @param {string} route @param {Options} [options] */
export async function request(method, route, { query = {}, body, etag, signal } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const search = String(new URLSearchParams(given.map(([name, value]) => [name, String(value)])));
  const headers = new Headers({ authorization: `Bearer ${credentials.token}` });
  if (etag) headers.set("if-match", etag);
  if (body !== undefined) headers.set("content-type", "application/json");
  const response = await fetch(`.${route}${search && `?${search}`}`, {
    method,
    headers,
    signal,
    cache: "no-store",
    body: body === undefined ? null : stringify(body),
  }).catch((error) => {
    throw signal?.aborted ? error : new Problem(0, { detail: "the server does not answer" });
  });
  if (response.ok) return response;
  if (response.status === 401) credentials.onRefused();
  const problem = await response.json().catch(() => null);
  throw new Problem(response.status, {
    detail: `the server answered ${response.status} ${response.statusText}`,
    ...problem,
  });
}

/** @param {string} method @param {string} route @param {Options} [options] @returns {Promise<any>} */
export async function call(method, route, options) {
  return (await tagged(method, route, options)).value;
}

/**
 * A reply with its `ETag`.
 * @param {string} method @param {string} route @param {Options} [options]
 * @returns {Promise<{value: any, etag: string}>}
 */
export async function tagged(method, route, options) {
  const response = await request(method, route, options);
  const text = await response.text();
  // A proxy that compresses replies marks their tags as weak.
  const etag = response.headers.get("etag")?.replace(/^W\//, "") ?? "";
  return { value: text ? parse(text) : null, etag };
}

/** Every page of a list. @param {string} route @param {AbortSignal} [signal] @returns {Promise<any[]>} */
export async function all(route, signal) {
  const items = [];
  let after = null;
  do {
    const page = await call("GET", route, { query: { limit: 1000, after }, signal });
    items.push(...page.items);
    after = page.next;
  } while (after);
  return items;
}

/** A `PUT` that does not replace what already has the name. @param {string} route @param {unknown} body */
export async function create(route, body) {
  try {
    await request("GET", route);
  } catch (error) {
    if (isStatus(error, 404)) return call("PUT", route, { body });
    throw error;
  }
  throw new Error("that name is taken; choose another");
}
