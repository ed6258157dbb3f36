// Who is signed in, and what they may do.

import { call, credentials } from "./api.js";

const TOKEN = "watchword.token";
/** Shared by all tabs until one signs out. A tab's own token counts only with a copy of it. */
const VISIT = "watchword.visit";
const RANKS = ["viewer", "operator", "admin"];
const PATIENCE = 10000;

export const session = { role: "", version: "" };
/** @type {Record<string, Record<string, {"x-role"?: string}>>} */
let routes = {};

/** The token of a sign-in link, which leaves the address and the history at once. */
export function takeLinkedToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token != null) history.replaceState(null, "", "#/");
  return token;
}

/** Whether some tab has signed out since this one signed in. */
export function hasVisitEnded() {
  return sessionStorage.getItem(VISIT) !== localStorage.getItem(VISIT);
}

export function storedToken() {
  if (hasVisitEnded()) sessionStorage.removeItem(TOKEN);
  return sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);
}

/** @param {string} token @param {boolean} [remember] Keep it after the tab is closed. */
export async function signIn(token, remember = false) {
  if (!/^[!-~]+$/.test(token)) throw new Error("a token holds only visible ASCII characters");
  credentials.token = token;
  const signal = AbortSignal.timeout(PATIENCE);
  const [me, document] = await Promise.all(
    ["/v1/me", "/openapi.json"].map((route) => call("GET", route, { signal })),
  );
  Object.assign(session, { role: me.role, version: document.info.version });
  routes = document.paths;
  const visit = localStorage.getItem(VISIT) ?? String(Date.now());
  for (const storage of [localStorage, sessionStorage]) storage.setItem(VISIT, visit);
  sessionStorage.setItem(TOKEN, token);
  if (remember) localStorage.setItem(TOKEN, token);
}

/** Drops this tab's token. Tabs with another one go on. */
export function forgetToken() {
  if (localStorage.getItem(TOKEN) === credentials.token) localStorage.removeItem(TOKEN);
  for (const key of [TOKEN, VISIT]) sessionStorage.removeItem(key);
  credentials.token = session.role = "";
}

/** Signs every tab of this browser out. */
export function signOut() {
  for (const key of [TOKEN, VISIT]) localStorage.removeItem(key);
  forgetToken();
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
