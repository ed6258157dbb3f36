// Finding one's way in lists that change.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import {
  answer,
  button,
  eventually,
  field,
  link,
  receiver,
  sees,
  start,
  submit,
} from "./harness.js";

/** @import { Page } from "playwright-core" */

const { api, sql, open, url, stop } = await start();
after(stop);
await sql(`CREATE TABLE disks (kind text DEFAULT 'ssd', host text, slot int, used int);
  CREATE TABLE jobs (n int); CREATE TABLE ticks (n int)`);

/** @param {Page} page */
const rows = (page) => page.locator("main tbody tr");

test("a double click retries one delivery, and acknowledges one alert", async (t) => {
  const hook = await receiver(t);
  hook.status = 422;
  await api("PUT", "/v1/actions/hook", { kind: "webhook", url: hook.url, retry: { attempts: 1 } });
  await api("PUT", "/v1/rules/job", { source: "ALERT jobs WHILE n > 0 PER n DO hook[n]" });
  await sql("INSERT INTO jobs VALUES (1), (2), (3)");
  const page = await open(t, "deliveries?state=dead");
  await eventually(() => rows(page).count(), 3);
  hook.status = 200;
  /** The second click comes once the page has answered the first. @param {string} name @param {() => Promise<unknown>} answered */
  const doubleClick = async (name, answered) => {
    await button(page, name).first().click();
    await answered();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
    await page.locator("[aria-busy]").waitFor({ state: "detached" });
  };
  await doubleClick("Retry", () => eventually(() => rows(page).count(), 2));
  assert.equal((await api("GET", "/v1/deliveries?state=dead")).items.length, 2);

  await button(rows(page), "Discard").first().click();
  await answer(page);
  await eventually(() => rows(page).count(), 1);

  await link(page, "Alerts").click();
  await doubleClick("Acknowledge", () => button(page, "Take back").waitFor());
  assert.equal(
    await sql("SELECT count(*) FROM watchword.alerts WHERE acknowledged_at IS NOT NULL"),
    "1",
  );
  await api("DELETE", "/v1/rules/job?discard=true");
});

test("firings, deliveries and alerts are told apart, and filtered by a key of two parts and by time", async (t) => {
  await api("PUT", "/v1/actions/note", { kind: "sql", sql: "SELECT $1::int" });
  await api("PUT", "/v1/rules/full", {
    source: "ALERT disks WHILE used > 90 PER (host, slot) DO note[used]",
  });
  await sql(
    "INSERT INTO disks (host, slot, used) VALUES ('db-1', 7, 95), ('db-1', 8, 96), ('db-2', 7, 97)",
  );
  await api("POST", "/v1/sync");
  const page = await open(t, "", undefined, { timezoneId: "Asia/Tokyo" });
  /** What a clock in Tokyo shows. @param {number} time */
  const inTokyo = (time) => new Date(time + 9 * 3600000).toISOString();
  const [hourAgo, inAnHour] = [-1, 1].map((sign) =>
    inTokyo(Date.now() + sign * 3600000).slice(0, 16),
  );
  for (const section of ["firings", "deliveries", "alerts"]) {
    await page.goto(`${url}/#/${section}?rule=full`);
    await page.getByRole("heading", { name: section }).waitFor();
    await eventually(() => rows(page).count(), 3);
    const shown = await rows(page).allInnerTexts();
    assert.deepEqual(
      shown.map((text) => /\b9[567]\b/.test(text) && /db-\d, \d/.exec(text)?.[0]).sort(),
      ["db-1, 7", "db-1, 8", "db-2, 7"],
    );

    await submit(page, { Key: "db-1, 8", From: inAnHour }, "Filter");
    await sees(page, "Nothing matches");
    await submit(page, { From: hourAgo, Before: inAnHour }, "Filter");
    await sees(rows(page), "db-1, 8");
    await page.reload();
    await sees(rows(page), "db-1, 8");
    assert.equal(await rows(page).count(), 1);
    assert.equal(await field(page, "From").inputValue(), hourAgo);
  }
  const [firing] = (await api("GET", "/v1/firings?rule=full")).items;
  await page.goto(`${url}/#/firings/${firing.id}`);
  await sees(page, inTokyo(Date.parse(firing.fired_at)).slice(0, 19).replace("T", " "));
  await sees(page, "Times in Asia/Tokyo");
});

test("Back and a copied address lead to the same place in a list", async (t) => {
  await api("PUT", "/v1/rules/tick", { source: "ON INSERT ON ticks" });
  await sql("INSERT INTO ticks SELECT generate_series(1, 120)");
  await api("POST", "/v1/sync");
  const page = await open(t, "firings?rule=tick");
  const top = async () => /n (\d+)/.exec(await rows(page).first().innerText())?.[1];
  await eventually(top, "120");
  await button(page, "Next").click();
  await eventually(top, "70");
  const [address, last] = [page.url(), rows(page).last().getByRole("link").first()];
  await last.scrollIntoViewIfNeeded();
  const scrolled = await page.evaluate(() => scrollY);
  await last.click();
  await sees(page, "Timeline");
  await page.goBack();
  await eventually(() => page.evaluate(() => scrollY), scrolled);
  assert(scrolled > 0 && (await last.evaluate((own) => own === document.activeElement)));
  await button(page, "Previous").click();
  await eventually(top, "120");

  // The newest page moves on meanwhile, and Back shows it as it was left.
  await rows(page).first().getByRole("link").first().click();
  await sees(page, "Timeline");
  await sql("INSERT INTO ticks VALUES (121)");
  await api("POST", "/v1/sync");
  await page.goBack();
  await sees(page, "1 new");
  assert.equal(await top(), "120");
  await button(page, "Follow").click();
  await eventually(top, "121");

  const other = await open(t, address.split("#/")[1]);
  await sees(rows(other).first(), "n 70");
});

test("rules are found by their name, their text and their state, a page at a time", async (t) => {
  const rules = Array.from({ length: 30 }, (_, n) => [
    `many_${n + 10}`,
    { source: `ON DELETE ON ticks IF n = ${n}` },
  ]);
  await api("POST", "/v1/apply", { rules: Object.fromEntries(rules) });
  await api("POST", "/v1/rules/many_39/pause");
  const page = await open(t, "rules");
  const names = () => rows(page).getByRole("link").allTextContents();
  await submit(page, { Search: "on delete" }, "Filter");
  await eventually(async () => (await names())[0], "many_10");
  await button(page, "Next").click();
  await eventually(names, ["many_35", "many_36", "many_37", "many_38", "many_39"]);
  await submit(page, { Search: "MANY" }, "Filter");
  await field(page, "State").selectOption("paused");
  await eventually(names, ["many_39"]);
  assert.equal(page.url(), `${url}/#/rules?search=MANY&state=paused`);
});
