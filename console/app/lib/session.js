// Who is signed in, and what they may do.

import { call, credentials } from "./api.js";

const KEY = "watchword.token";
const RANKS = ["viewer", "operator", "admin"];

export const session = { role: "", version: "" };
/** @type {Record<string, Record<string, {"x-role"?: string}>>} */
let routes = {};

/** The token of a sign-in link, which leaves the address and the history at once. */
export function takeLinkedToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token != null) history.replaceState(null, "", "#/");
  return token;
}

export function storedToken() {
  return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
}

/** @param {string} token @param {boolean} [remember] Keep it after the tab is closed. */
export async function signIn(token, remember = false) {
  if (!/^[!-~]+$/.test(token)) throw new Error("a token holds only visible ASCII characters");
  credentials.token = token;
  const [me, document] = await Promise.all([call("GET", "/v1/me"), call("GET", "/openapi.json")]);
  Object.assign(session, { role: me.role, version: document.info.version });
  routes = document.paths;
  (remember ? localStorage : sessionStorage).setItem(KEY, token);
}

export function signOut() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
  credentials.token = session.role = "";
}

/**
 * Why the caller may not use an operation such as `PUT /v1/rules/{name}`, if that is so.
 * The server's own description decides, so the two never disagree.
 * @param {string} operation
 */
export function forbidden(operation) {
  const [method, route] = operation.split(" ");
  const needed = routes[route]?.[method.toLowerCase()]?.["x-role"] ?? "admin";
  return RANKS.indexOf(session.role) < RANKS.indexOf(needed) ? `Needs the role ${needed}` : null;
}
