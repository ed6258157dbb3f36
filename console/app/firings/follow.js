// Listens to the stream of firings, only to learn when to look again. So a flood costs no more than
// a trickle, and a lost connection loses nothing.

import { request } from "../lib/api.js";
import { sleep, turns } from "../lib/tasks.js";

const [PAUSE, RETRY] = [400, 1500];

/**
 * Calls `refresh` at first and after new firings, until the signal is aborted.
 * @param {Record<string, string>} query @param {AbortSignal} signal
 * @param {() => Promise<void>} refresh @param {(isLive: boolean) => void} report
 */
export async function follow(query, signal, refresh, report) {
  const turn = turns(signal);
  // A browser opens only six connections to a server, so a hidden tab gives up its own.
  document.addEventListener("visibilitychange", turn, { signal });
  while (!signal.aborted) {
    const own = turn();
    if (!document.hidden) {
      try {
        // `EventSource` cannot send a token.
        const { body } = await request("GET", "/v1/firings/stream", { query, signal: own });
        const reader = body?.getReader();
        report(true);
        do {
          await refresh();
          await sleep(PAUSE, own);
        } while ((await reader?.read())?.value);
      } catch {
        // Every way of ending is reported alike, below.
      }
      if (!own.aborted) report(false);
    }
    await sleep(RETRY, own);
  }
}
