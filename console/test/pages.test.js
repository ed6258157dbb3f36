// Every page, at a desk and on a phone. With CONSOLE_SHOTS, a picture of each goes to that folder.

import axe from "axe-core";
import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { button, eventually, field, receiver, sees, start } from "./harness.js";

/** @import { Page } from "playwright-core" */

const { api, sql, open, url, stop } = await start();
after(stop);
const hook = await receiver({ after });
Object.assign(hook, { status: 422, reply: '{"error": "no such channel"}' });
await sql(`CREATE TABLE orders AS SELECT n AS id, '2026-01-01'::timestamptz + n * interval '1 hour' AS created_at,
  'customer-' || n % 7 || '@a-rather-long-domain.example.com' AS email, n * n % 997 AS total
  FROM generate_series(1, 300) n`);
const DEFINITIONS = {
  "actions/hook": { kind: "webhook", url: hook.url, retry: { attempts: 1 } },
  "concepts/big": { table: "orders", subject: "sale", term: "big", means: "total > 900" },
  "events/large": {
    source: 'DEFINE EVENT large AS INSERT ON orders OCCURS AT created_at IF total IS "very high"',
  },
  "rules/large_orders_in_a_row": {
    source: "ON 2 TIMES large WITHIN 1 hour\nPER email USING (order = arrival)\nDO hook[email]",
  },
  "rules/owing": { source: "ALERT orders WHILE total > 5000 PER email" },
  "profiles/clerk": { relaxation_order: ["total"] },
  "silences/night": { rule: "batch_*", for: "2 hours", comment: "Moving the warehouse" },
  "streams/field": {},
  "tahs/emails": { table: "orders", column: "email", generate: {} },
  "tahs/pair": { table: "orders", columns: ["id", "total"], generate: {} },
  "tahs/each": { table: "orders", column: "total", per: ["id % 2"], generate: {} },
  "tokens/ada": { role: "operator" },
};
for (const [route, body] of Object.entries(DEFINITIONS)) await api("PUT", `/v1/${route}`, body);
await sql(`INSERT INTO orders SELECT 300 + n, now(), 'customer-' || n % 3 || '@a-rather-long-domain.example.com',
  1000 * n FROM generate_series(1, 7) n`);
await api("POST", "/v1/streams/field/messages", [
  { source: "gate", seq: 1, kind: "begin" },
  { source: "mast", seq: 1, kind: "discrete", data: { wind: 12 } },
  { source: "gate", seq: 2, kind: "end" },
]);
await api("POST", "/v1/sync");
await eventually(async () => (await api("GET", "/v1/deliveries?state=pending")).items, []);
const first = async (/** @type {string} */ list) => (await api("GET", `/v1/${list}`)).items[0].id;

/** Each page by a name, with its address and a text that shows that it is whole. */
const PAGES = {
  overview: ["", "last hour"],
  alerts: ["alerts", "owing"],
  alert: [`alerts/${await first("alerts")}`, "Latest row"],
  firings: ["firings", "owing"],
  firing: [`firings/${await first("firings?rule=large_orders_in_a_row")}`, "1 attempt"],
  deliveries: ["deliveries", "1 attempt"],
  delivery: [`deliveries/${await first("deliveries")}`, "no such channel"],
  silences: ["silences", "warehouse"],
  silence: ["silences/night", "Until"],
  rules: ["rules", "owing"],
  rule: ["rules/large_orders_in_a_row", "No problems"],
  "new-rule": ["new-rule", "A day with none"],
  actions: ["actions", "Webhook"],
  action: ["actions/hook", "1 attempt"],
  "new-action": ["new-action?kind=email", "One mailbox a line"],
  events: ["events", "very high"],
  event: ["events/large", "very high"],
  tahs: ["tahs", "generated"],
  tah: ["tahs/orders.total", "Drag a cut"],
  "tah-versions": ["tahs/orders.total?tab=versions", "The first"],
  "tah-drift": ["tahs/orders.total?tab=drift", "have shifted"],
  "tah-sets": ["tahs/emails", "customer-1@"],
  "tah-pair": ["tahs/pair", "Across"],
  "tah-group": ["tahs/each?group=1", "Drag a cut"],
  "new-tah": ["new-tah", "lowest first"],
  concepts: ["concepts", "total > 900"],
  concept: ["concepts/big", "Means"],
  profiles: ["profiles", "clerk"],
  profile: ["profiles/clerk", "Widen first"],
  sources: ["sources", "the home database"],
  source: ["sources/default", "Time zone"],
  "new-source": ["new-source", "Time zone"],
  streams: ["streams", "field"],
  stream: ["streams/field?slot=2", "wind"],
  tokens: ["tokens", "operator"],
  token: ["tokens/ada", "Also pauses"],
  missing: ["rules/none", "It may have been deleted."],
  nowhere: ["nowhere", "There is no such page"],
};

/** What is wrong with a page as it stands. @param {Page} page @param {string} name */
async function faults(page, name, within = "html") {
  const { width } = page.viewportSize() ?? {};
  await eventually(() => page.locator(".loading").count(), 0);
  // What follows an element's size is set as the next frame is drawn.
  await page.evaluate(
    "new Promise((go) => requestAnimationFrame(() => requestAnimationFrame(go)))",
  );
  if (process.env.CONSOLE_SHOTS)
    await page.screenshot({
      path: join(process.env.CONSOLE_SHOTS, `${width}-${name}.png`),
      fullPage: true,
    });
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  /** @type {string[]} */
  const found =
    await page.evaluate(`axe.run("${within}", { resultTypes: ["violations"] }).then(({ violations }) =>
    violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => id + " " + html.slice(0, 120))))`);
  const { wide, text } = await page.evaluate(() => ({
    wide: document.documentElement.scrollWidth,
    text: document.body.innerText,
  }));
  if (wide !== width) found.push(`it is ${wide} wide`);
  found.push(...(text.match(/NaN|undefined|\[object|(?<!\S)\/v1\//g) ?? []));
  return found.map((fault) => `${name}: ${fault}`);
}

/** The controls that Tab does not reach, or on which the focus cannot be seen. @param {Page} page */
async function unreachable(page) {
  const stops = await page.evaluateHandle(() => {
    const all = document.querySelectorAll(
      "main :is(a, button, input, select, textarea, summary, [role=slider])",
    );
    // Arrows move among tabs.
    const wanted = [...all].filter(
      (it) => it.checkVisibility() && !it.matches(":disabled, [aria-selected=false]"),
    );
    const left = new Set(wanted);
    const main = /** @type {HTMLElement} */ (document.querySelector("main"));
    main.addEventListener("focusin", () => {
      const [it] = main.querySelectorAll(":focus");
      if (
        it &&
        (getComputedStyle(it).outlineStyle !== "none" || it.matches("[type=datetime-local]"))
      )
        left.delete(it);
    });
    main.tabIndex = -1;
    main.focus();
    return left;
  });
  const left = () =>
    stops.evaluate((all) =>
      [...all]
        .filter((it) => it.isConnected)
        .map((it) => `${it.tagName} ${it.ariaLabel ?? it.textContent}`),
    );
  for (let round = 0; round < 20 && (await left()).length; round++)
    await Promise.all(Array.from({ length: 8 }, () => page.keyboard.press("Tab")));
  return left();
}

for (const [width, colorScheme] of /** @type {const} */ ([
  [1280, "light"],
  [360, "dark"],
])) {
  test(`every page is accessible ${width} pixels wide, in the ${colorScheme} theme`, async (t) => {
    const options = { viewport: { width, height: 800 }, colorScheme };
    const page = await open(t, "", undefined, options);
    const found = [];
    for (const [name, [address, text]] of Object.entries(PAGES)) {
      await page.goto(`${url}/#/${address}`);
      await sees(page.getByRole("main"), text);
      found.push(...(await faults(page, name)));
      const others = address.includes("?tab=") ? [] : (await page.getByRole("tab").all()).slice(1);
      for (const [index, tab] of others.entries()) {
        await tab.click();
        found.push(...(await faults(page, `${name}-tab-${index + 2}`, "[role=tabpanel]")));
      }
      if (width > 360) found.push(...(await unreachable(page)).map((it) => `${name}: ${it}`));
    }
    await page.goto(`${url}/#/rules/large_orders_in_a_row?tab=backtest`);
    await button(page, "Run backtest").click();
    await sees(page, /firings? in/);
    found.push(...(await faults(page, "backtest")));
    await button(page, "Delete").click();
    found.push(...(await faults(page, "dialog")));
    await page.keyboard.press("Escape");
    if (width === 360) {
      await button(page, "Menu").click();
      found.push(...(await faults(page, "menu")));
    }
    await button(page, "Sign out").click();
    found.push(...(await faults(page, "sign-in")));
    assert.deepEqual(found, []);
  });
}

test("a silence is made and ended with the keyboard alone", async (t) => {
  const page = await open(t, "");
  /** Tabs to a control, and presses Enter. @param {string} text */
  const enter = async (text) => {
    await sees(page, text);
    const isThere = async () => {
      await page.keyboard.press("Tab");
      return page.evaluate(() => document.activeElement?.textContent);
    };
    for (let presses = 0; (await isThere()) !== text; presses++) assert(presses < 80, text);
    await page.keyboard.press("Enter");
  };
  await enter("Silences");
  await enter("New silence");
  await field(page, "Name").waitFor();
  await page.keyboard.press("Tab");
  await page.keyboard.type("typed");
  await page.keyboard.press("Tab");
  await page.keyboard.type("owing\n");
  await page.getByRole("heading", { name: "typed" }).waitFor();
  await enter("End");
  await page.getByRole("dialog").waitFor();
  await enter("End");
  await page.getByRole("heading", { name: "Silences" }).waitFor();
  await assert.rejects(api("GET", "/v1/silences/typed"), /404/);
});
