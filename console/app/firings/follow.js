// Follows the stream of firings. `EventSource` cannot send a token, so this reads it by hand.

import { request } from "../lib/api.js";
import { parse } from "../lib/json.js";
import { sleep } from "../lib/tasks.js";

/** @import { Firing } from "../lib/types.js" */

/**
 * Goes on where it was after a lost connection, until the signal is aborted.
 * @param {{rule: string, key: string, after: string}} query @param {AbortSignal} signal
 * @param {(firings: Firing[]) => void} take @param {(isLive: boolean) => void} report
 */
export async function follow({ rule, key, after }, signal, take, report) {
  while (!signal.aborted) {
    try {
      const response = await request("GET", "/v1/firings/stream", {
        query: { rule, key, after },
        signal,
      });
      const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
      report(true);
      let rest = "";
      for (let read = await reader?.read(); read?.value; read = await reader?.read()) {
        const events = (rest + read.value).split("\n\n");
        rest = events.pop() ?? "";
        const firings = [];
        for (const lines of events.map((event) => event.split("\n"))) {
          const [data, id] = ["data:", "id:"].map((name) =>
            lines
              .find((line) => line.startsWith(name))
              ?.slice(name.length)
              .trim(),
          );
          if (data) firings.push(parse(data));
          after = id ?? after;
        }
        take(firings);
      }
    } catch {
      // Every way of ending is reported alike, below.
    }
    if (!signal.aborted) report(false);
    await sleep(1500, signal);
  }
}
