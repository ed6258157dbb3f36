// How long pages take with 1,000 rules and a million firings. It is no test: `npm run measure`.

import { button, sees, start } from "./harness.js";

/** @import { Page } from "playwright-core" */

const [RULES, TABLES, FIRINGS, DELIVERIES, RUNS] = [1000, 20, 1_000_000, 100_000, 5];

const { api, sql, open, url, stop } = await start();
/** @type {(() => unknown)[]} */
const endings = [];
try {
  await fill();
  await measure(await open({ after: (work) => endings.push(work) }, "nowhere"));
  for (const end of endings) await end();
} finally {
  await stop();
}

/** One firing and its delivery are real, and the others are copies, spread over a day. */
async function fill() {
  for (let n = 0; n < TABLES; n++) await sql(`CREATE TABLE t${n} (host text, slot int, used int)`);
  await api("PUT", "/v1/actions/note", { kind: "sql", sql: "SELECT $1::int" });
  const rules = Array.from({ length: RULES }, (_, n) => [
    `rule_${n}`,
    { source: `ON INSERT ON t${n % TABLES} IF used = ${n} PER (host, slot) DO note[used]` },
  ]);
  await api("POST", "/v1/apply", { rules: Object.fromEntries(rules) });
  await sql("INSERT INTO t0 VALUES ('db-1', 7, 0)");
  await api("POST", "/v1/sync");
  await sql(`INSERT INTO watchword.firings (id, rule, key_hash, fired_at, depth, body)
    SELECT c.id, c.rule, CASE WHEN n % 5000 = 0 THEN key_hash ELSE int4send(n % 5000) END,
      now() - (${FIRINGS} - n) * interval '1 day' / ${FIRINGS}, 0,
      replace(replace(body, f.id, c.id), '"rule_0"', '"' || c.rule || '"')
    FROM watchword.firings f, generate_series(2, ${FIRINGS}) n,
      LATERAL (SELECT lpad(n::text, 26, '0') AS id, 'rule_' || n % ${RULES} AS rule) c ORDER BY n`);
  await sql(`INSERT INTO watchword.deliveries (id, firing, action, args, state, attempts, due_at, finished_at, error)
    SELECT id, seq, 'note', '[0]', CASE WHEN seq % 100 = 0 THEN 'dead' ELSE 'delivered' END, 1, NULL, now(),
      CASE WHEN seq % 100 = 0 THEN 'it failed' END
    FROM watchword.firings WHERE seq > ${FIRINGS - DELIVERIES} ORDER BY seq`);
  await sql("VACUUM ANALYZE");
}

/** @param {Page} page */
async function measure(page) {
  const hoursAgo = (/** @type {number} */ hours) =>
    new Date(Date.now() - hours * 3600000).toISOString();
  const rows = () => page.locator("main tbody tr").first().waitFor();
  /** Each address, with what shows that its page is drawn. @type {[string, () => Promise<unknown>][]} */
  const pages = [
    ["", () => page.getByRole("img", { name: /^Firings from/ }).waitFor()],
    ["rules", rows],
    ["rules?search=rule_999", rows],
    ["rules/rule_500", rows],
    ["new-rule", () => button(page, "Every new row").waitFor()],
    ["firings", rows],
    ["firings?rule=rule_500", rows],
    ["firings?key=db-1,7", rows],
    [`firings?since=${hoursAgo(23)}&until=${hoursAgo(22)}`, rows],
    [`firings?since=${hoursAgo(-1)}`, () => sees(page, "Nothing matches")],
    [`firings/${String(FIRINGS).padStart(26, "0")}`, rows],
    ["deliveries", rows],
    ["deliveries?state=dead", rows],
    ["deliveries?rule=rule_500", rows],
    ["deliveries?key=db-1,7", rows],
    ["actions/note", rows],
    ["alerts", () => sees(page, "No open alerts")],
    ["sources/default", () => sees(page, "Time zone")],
  ];
  for (const [address, isDrawn] of pages) {
    const times = [];
    for (let run = 0; run < RUNS; run++) {
      await page.goto(`${url}/#/nowhere`);
      await sees(page, "There is no such page");
      const began = performance.now();
      await page.goto(`${url}/#/${address}`);
      await isDrawn();
      times.push(Math.round(performance.now() - began));
    }
    times.sort((a, b) => a - b);
    process.stdout.write(`${times[RUNS >> 1]} ms (${times[0]} to ${times.at(-1)})\t#/${address}\n`);
  }
}
