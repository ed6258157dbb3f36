// The one way to the server. Addresses are relative, so a proxy may serve it under a path.

import { parse, stringify } from "./json.js";

/** @import { Diagnostic } from "./types.js" */
/**
 * @typedef {object} Options
 * @property {Record<string, string | number | boolean | null | undefined>} [query]
 * @property {unknown} [body]
 * @property {string | null} [etag] Of the only version that may be replaced. Null allows none.
 * @property {boolean} [keepalive] Send it even if the tab closes.
 * @property {AbortSignal} [signal]
 * @property {(progress: any) => void} [report] Asks for lines of JSON, and gets each as it comes. The last is the reply.
 */

/** A refusal by the server, or with status 0, no answer. */
export class Problem extends Error {
  /**
   * @param {number} status
   * @param {{detail: string, diagnostics?: Diagnostic[], partial_matches?: number,
   *   users?: {kind: string, name: string}[]}} body
   */
  constructor(status, body) {
    super(body.detail);
    this.status = status;
    this.body = body;
  }
}

export const TAKEN = "that name is taken; choose another";
export const NO_ANSWER = new Problem(0, { detail: "the server does not answer" });

/** @param {unknown} error @param {number} status @returns {error is Problem & {is: true}} */
export function isStatus(error, status) {
  return error instanceof Problem && error.status === status;
}

export const credentials = { token: "", onRefused() {} };

/** Builds a path with its names escaped. @param {TemplateStringsArray} parts @param {string[]} names */
export function path(parts, ...names) {
  return String.raw(parts, ...names.map(encodeURIComponent));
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
export async function tagged(method, route, options = {}) {
  const { query = {}, body, etag, signal, keepalive, report } = options;
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const search = String(new URLSearchParams(given.map(([name, value]) => [name, String(value)])));
  const { token } = credentials;
  const headers = new Headers({ authorization: `Bearer ${token}` });
  if (etag) headers.set("if-match", etag);
  if (etag === null) headers.set("if-none-match", "*");
  if (body !== undefined) headers.set("content-type", "application/json");
  if (report) headers.set("accept", "application/x-ndjson");
  /** @param {unknown} error @returns {never} */
  const unanswered = (error) => {
    throw signal?.aborted && signal.reason.name !== "TimeoutError" ? error : NO_ANSWER;
  };
  const response = await fetch(`.${route}${search && `?${search}`}`, {
    method,
    headers,
    signal,
    keepalive,
    cache: "no-store",
    body: body === undefined ? null : stringify(body),
  }).catch(unanswered);
  if (!response.ok) {
    if (response.status === 401 && token === credentials.token) credentials.onRefused();
    throw new Problem(response.status, {
      detail: `the server answered ${response.status} ${response.statusText}`,
      ...(await response.json().catch(() => null)),
    });
  }
  const text = await (report ? lastLine(response, report) : response.text()).catch(unanswered);
  // A proxy that compresses replies marks their tags as weak.
  const tag = response.headers.get("etag")?.replace(/^W\//, "") ?? "";
  return { value: text ? parse(text) : null, etag: tag };
}

/** @param {Response} response @param {(progress: any) => void} report Gets each line as it comes. */
async function lastLine({ body }, report) {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let [last, unread] = ["", ""];
  for (let read = await reader?.read(); read?.value; read = await reader?.read()) {
    const lines = (unread + read.value).split("\n");
    unread = lines.pop() ?? "";
    for (last of lines) report(parse(last));
  }
  return last;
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
