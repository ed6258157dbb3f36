// graphile-worker with one task, which posts its job: `node worker.js DATABASE HOOK default|tuned`.
// It prints `ready now` once it listens for jobs.

import { Agent, request } from "node:http";
import process from "node:process";

import { Logger, run } from "graphile-worker";

const [connectionString, hook, mode] = process.argv.slice(2);
const agent = new Agent({ keepAlive: true });

/** The settings of graphile-worker's own performance page. */
const TUNED = {
  concurrentJobs: 24,
  maxPoolSize: 25,
  localQueue: { size: 500 },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
};

/**
 * Uses `node:http`, which takes less time for a request than `fetch`.
 * @param {unknown} payload
 * @returns {Promise<void>}
 */
function post(payload) {
  return new Promise((resolve, reject) => {
    const options = { method: "POST", agent, headers: { "content-type": "application/json" } };
    request(hook, options, (response) => {
      const failure = response.statusCode === 200 ? null : `status ${response.statusCode}`;
      response.resume().on("end", () => (failure ? reject(new Error(failure)) : resolve()));
    })
      .on("error", reject)
      .end(JSON.stringify({ data: payload }));
  });
}

const runner = await run({
  taskList: { post },
  logger: new Logger(() => () => {}),
  preset: { worker: { connectionString, ...(mode === "tuned" ? TUNED : {}) } },
});
process.stdout.write("ready now\n");
await runner.promise;
