// The real program on a private PostgreSQL, and Chromium to look at it with.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, existsSync, mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { text as bodyOf } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { isDeepStrictEqual, promisify } from "node:util";
import { chromium } from "playwright-core";

/** @import { Locator, Page } from "playwright-core" */
/** @typedef {{after: (work: () => unknown) => void}} Test */

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const ADMIN = "the-token-of-the-browser-tests";
/** Text that would show itself, and set a flag, if it were ever read as markup. */
export const MARKUP = "<img src=x onerror=window.ran=1><b>bold</b>";

export function launchChromium() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const found = ["chromium", "chromium-browser", "google-chrome"]
    .flatMap((name) => folders.map((folder) => join(folder, name)))
    .find(existsSync);
  const executablePath = process.env.CHROMIUM ?? found;
  assert(executablePath, "install Chromium, or set CHROMIUM to its path");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * Starts the program, and waits for a line of its output.
 * @param {"serve" | "demo"} command @param {RegExp} ready Its first group is what `found` will be.
 */
export async function run(command, ready) {
  const program = process.env.WATCHWORD_BIN ?? join(ROOT, "target/debug/watchword");
  assert(existsSync(program), `${program} is missing; run cargo build, or set WATCHWORD_BIN`);
  const folder = mkdtempSync(join(tmpdir(), "watchword-console-"));
  // Under root, PostgreSQL runs as another user, who has to get in.
  chmodSync(folder, 0o755);
  const settings = {
    WATCHWORD_TOKEN: ADMIN,
    WATCHWORD_DATA_DIR: join(folder, "data"),
    DATABASE_URL: undefined,
    NO_COLOR: "1",
  };
  const child = spawn(program, [command, "--listen", "127.0.0.1:0"], {
    env: { ...process.env, ...settings },
  });
  const ended = once(child, "exit");
  // A test file that throws at its top level ends with no "exit".
  for (const end of ["exit", "uncaughtExceptionMonitor"]) process.on(end, () => child.kill());
  let log = "";
  /** @type {string} */
  const found = await new Promise((resolve, reject) => {
    for (const output of [child.stdout, child.stderr]) {
      createInterface(output).on("line", (line) => {
        log += `${line}\n`;
        const match = ready.exec(line);
        if (match) resolve(match[1]);
      });
    }
    ended.then(() => reject(new Error(`watchword ${command} ended:\n${log}`)));
  });
  const stop = async () => {
    child.kill();
    await ended;
    rmSync(folder, { recursive: true, force: true });
  };
  return { found, log, stop, child };
}

export async function start() {
  const browser = await launchChromium();
  const {
    found: url,
    log,
    stop,
    child,
  } = await run("serve", /listening on (http\S+)/).catch(async (error) => {
    await browser.close();
    throw error;
  });

  const psql = /open it with: (.*)/.exec(log)?.[1];

  /** @param {string} method @param {string} route @param {unknown} [body] @returns {Promise<any>} */
  const api = async (method, route, body) => {
    const headers = { authorization: `Bearer ${ADMIN}`, "content-type": "application/json" };
    const response = await fetch(url + route, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    assert(response.ok, `${method} ${route}: ${text}`);
    return text && JSON.parse(text);
  };
  return {
    url,
    api,
    /** The program's process. */
    child,
    /** Gives the rows as text. @param {string} statement */
    async sql(statement) {
      const command = `${psql} -XAtq -v ON_ERROR_STOP=1 -c "$1"`;
      return (await promisify(execFile)("sh", ["-c", command, "sh", statement])).stdout.trim();
    },
    /** @param {string} role @returns {Promise<string>} */
    token: async (role) => (await api("PUT", `/v1/tokens/${crypto.randomUUID()}`, { role })).token,
    /**
     * Opens a page as a new visitor. The test fails if a script does, if the content security
     * policy is broken, or if anything is asked of another server.
     * @param {Test} test @param {string} address @param {string | null} [token]
     * @param {import("playwright-core").BrowserContextOptions} [options]
     */
    async open(test, address, token = ADMIN, options = {}) {
      const viewport = { width: 1280, height: 1000 };
      const context = await browser.newContext({ viewport, timezoneId: "UTC", ...options });
      /** @type {string[]} */
      const faults = [];
      context.on("weberror", (failed) => faults.push(String(failed.error().stack)));
      context.on(
        "console",
        (said) => /Content Security|Trusted/.test(said.text()) && faults.push(said.text()),
      );
      context.on("request", (sent) => sent.url().startsWith(url) || faults.push(sent.url()));
      test.after(async () => {
        await context.close();
        assert.deepEqual(faults, []);
      });
      if (process.env.CONSOLE_FROM_DISK) await fromDisk(context);
      if (process.env.CONSOLE_LAG) await lagging(context, Number(process.env.CONSOLE_LAG));
      const page = await context.newPage();
      await page.goto(token ? `${url}/#token=${token}` : url);
      if (token) await page.locator(".shell").waitFor();
      if (address) await page.goto(`${url}/#/${address}`);
      return page;
    },
    stop: () => browser.close().finally(stop),
  };
}

/** Serves the scripts and styles as they are in the checkout, so a change needs no build. @param {import("playwright-core").BrowserContext} context */
function fromDisk(context) {
  return context.route(
    ({ pathname }) => pathname.startsWith("/console/"),
    (route) =>
      route.fulfill({
        path: join(
          ROOT,
          "console/app",
          new URL(route.request().url()).pathname.slice("/console/".length),
        ),
      }),
  );
}

/** Holds each request to the API, and its answer, for a random time. @param {import("playwright-core").BrowserContext} context @param {number} longest */
function lagging(context, longest) {
  return context.addInitScript((most) => {
    const send = fetch;
    window.fetch = async (request, options) => {
      // A real request ends as soon as it is aborted.
      const lag = () =>
        new Promise((resolve) => {
          window.setTimeout(resolve, options?.signal?.aborted ? 0 : Math.random() * most);
          options?.signal?.addEventListener("abort", resolve);
        });
      // One that outlives its page has no time to wait.
      if (!options?.keepalive) await lag();
      return send(request, options).finally(lag);
    };
  }, longest / 2);
}

/** Waits until a text is shown. @param {Page | Locator} within @param {string | RegExp} text */
export function sees(within, text) {
  return within.getByText(text).filter({ visible: true }).first().waitFor();
}

/** @param {Page | Locator} within @param {string} name */
export function button(within, name) {
  return within.getByRole("button", { name, exact: true });
}

/** @param {Page} page @param {string} name */
export function region(page, name) {
  return page.getByRole("region", { name, exact: true });
}

/** @param {Page | Locator} within @param {string} name */
export function link(within, name) {
  return within.getByRole("link", { name, exact: true });
}

/** @param {Page | Locator} within @param {string} label */
export function field(within, label) {
  return within.getByLabel(label, { exact: true }).filter({ visible: true });
}

/** Fills in a form and presses its button. @param {Page | Locator} within @param {Record<string, string>} fields @param {string} [verb] */
export async function submit(within, fields, verb = "Save") {
  for (const [label, text] of Object.entries(fields)) await field(within, label).fill(text);
  await button(within, verb).click();
}

/** Fills in the open dialog and confirms it. @param {Page} page @param {Record<string, string>} [fields] */
export async function answer(page, fields = {}) {
  const dialog = page.getByRole("dialog");
  for (const [label, text] of Object.entries(fields)) await field(dialog, label).fill(text);
  await dialog.locator("button.primary").click();
}

/** Asks until the answer is the expected one. @param {() => unknown} read @param {unknown} expected */
export async function eventually(read, expected) {
  const end = Date.now() + 30000;
  while (Date.now() < end) {
    if (isDeepStrictEqual(await read(), expected)) return;
    await setTimeout(50);
  }
  assert.deepEqual(await read(), expected);
}

/** A receiver of webhooks, whose `status` and `reply` may be changed. @param {Test} test */
export async function receiver(test) {
  /** @type {{headers: import("node:http").IncomingHttpHeaders, body: string}[]} */
  const requests = [];
  const own = { url: "", status: 200, reply: "", requests };
  const server = createServer(async (request, response) => {
    requests.push({ headers: request.headers, body: await bodyOf(request) });
    response.writeHead(own.status).end(own.reply);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => server.close().closeAllConnections());
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  own.url = `http://127.0.0.1:${port}/`;
  return own;
}

/** `MARKUP` is on the page as text, and nothing was made of it. @param {Page} page */
export async function showsMarkupAsText(page) {
  await sees(page, MARKUP);
  assert.equal(await page.locator("main img, b").count(), 0);
  assert.equal(await page.evaluate(() => "ran" in window), false);
}
