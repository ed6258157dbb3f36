// The one way to keep a page true: read what it shows again and again, and draw it when it differs.

import { call, isStatus, NO_ANSWER, tagged } from "./api.js";
import { stringify } from "./json.js";
import { pointerAtRest } from "./pointer.js";
import { sleep, turns } from "./tasks.js";

/** After so long a reading counts as unanswered, and after so long it is begun anew. */
const [PATIENCE, LONGEST] = [4000, 30000];
/** A slow reading is repeated less often, so that it takes at most this share of the server's time. */
const DUTY = 0.2;

/** What makes each follower read at once. @type {Set<() => Promise<void>>} */
const followers = new Set();
/** Why a follower's last reading failed. @type {Map<unknown, unknown>} */
const failures = new Map();

/** `onChange` hears why the page may be out of date, and undefined once it no longer is. */
export const trouble = { onChange: (/** @type {unknown} */ error) => void error };

/** @param {unknown} follower @param {unknown} [error] */
function report(follower, error) {
  const [before] = failures.values();
  if (error) failures.set(follower, error);
  else failures.delete(follower);
  const [now] = failures.values();
  if (String(now) !== String(before)) trouble.onChange(now);
}

/**
 * Shows what `read` gives, now and whenever that changes, until the signal is aborted. It rejects
 * if the first reading fails, and later failures go to `trouble`.
 * @template T
 * @param {AbortSignal} signal @param {(signal: AbortSignal) => Promise<T>} read
 * @param {(value: T) => unknown} show
 * @param {{pause?: number, known?: T}} [options] `known` takes the place of the first reading.
 */
export async function follow(signal, read, show, { pause = 3000, known } = {}) {
  const first = known === undefined ? await read(signal) : known;
  signal.throwIfAborted();
  let [shown, took] = [stringify(first), 0];
  show(first);

  // A reading that is overtaken may be from before a write, so it is dropped.
  const turn = turns(signal);
  const look = async (isAsked = true) => {
    const [own, began] = [turn(), performance.now()];
    const late = setTimeout(() => own.aborted || report(look, NO_ANSWER), PATIENCE);
    let value;
    try {
      value = await read(AbortSignal.any([own, AbortSignal.timeout(LONGEST)]));
    } catch (error) {
      return void (own.aborted || report(look, error));
    } finally {
      clearTimeout(late);
    }
    took = Math.min(PATIENCE, performance.now() - began);
    const text = stringify(value);
    if (!isAsked && text !== shown) await pointerAtRest(own);
    if (own.aborted) return;
    report(look);
    if (text !== shown) show(value);
    shown = text;
  };
  followers.add(look);
  document.addEventListener("visibilitychange", () => document.hidden || look(), { signal });
  signal.addEventListener("abort", () => followers.delete(look) && report(look));
  (async () => {
    while (!signal.aborted) {
      await sleep(Math.max(pause, took / DUTY), signal);
      if (!signal.aborted && !document.hidden) await look(false);
    }
  })();
}

/**
 * For `follow`: reads one thing with its `ETag`, or null while there is none.
 * @param {string} route @returns {(signal?: AbortSignal) => Promise<import("./types.js").Tagged | null>}
 */
export function resource(route) {
  return (signal) =>
    tagged("GET", route, { signal }).catch((error) => {
      if (isStatus(error, 404)) return null;
      throw error;
    });
}

/** Brings all that is followed up to date. */
export async function refresh() {
  await Promise.all([...followers].map((look) => look()));
}

/** A write, after which the page shows what came of it. @type {typeof call} */
export function change(method, route, options) {
  return call(method, route, options).finally(refresh);
}
