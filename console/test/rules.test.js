import assert from "node:assert/strict";
import { after, test } from "node:test";
import {
  answer,
  button,
  MARKUP,
  region,
  sees,
  showsMarkupAsText,
  start,
  submit,
  link,
} from "./harness.js";

const { api, sql, open, stop } = await start();
after(stop);
await sql(`
  CREATE TABLE weather (origin text, at timestamptz DEFAULT now(), wind_speed float8, serial int8);
  INSERT INTO weather SELECT (ARRAY['JFK', 'LGA'])[n % 2 + 1],
    '2013-01-01'::timestamptz + n * interval '1 hour', n % 50, n FROM generate_series(1, 1000) n`);

test("a rule is written, backtested, saved and seen to fire", async (t) => {
  const page = await open(t, "rules");
  await sees(page, "No rules yet");
  await link(page, "New rule").click();
  await sees(page, "Start from");
  const text = page.getByLabel("Rule text");
  await text.pressSequentially("ON INSERT ON wea");
  await text.press("Tab");
  await text.pressSequentially(" OCCURS AT at PER origin IF wind_sped > 1");
  await sees(page.getByRole("alert"), /wind_sped/);
  await page.locator(".editor .mark.bad", { hasText: "wind_sped" }).waitFor();

  await text.fill("ON INSERT ON weather OCCURS AT at PER origin IF");
  await text.pressSequentially(" wi");
  await text.press("Tab");
  await text.pressSequentially(' IS "very');
  await page.getByRole("option", { name: "very high" }).click();
  const source = 'ON INSERT ON weather OCCURS AT at PER origin IF wind_speed IS "very high"';
  assert.equal(await text.inputValue(), source);
  const { terms } = await api("POST", "/v1/check", { source });
  await sees(region(page, "Exact form"), terms[0].exact);
  await sees(region(page, "Pattern"), "INSERT ON weather");

  await button(page, "Run backtest").click();
  const expected = await sql(`SELECT count(*) FROM weather WHERE ${terms[0].exact}`);
  await sees(page, `${expected} firings in 1,000 rows`);
  await page.getByRole("img", { name: /^Firings from 2013/ }).waitFor();
  await page.getByRole("cell", { name: "LGA" }).waitFor();

  await submit(page, { Name: "gale" });
  await sees(page, "No firings yet");
  await sql(`INSERT INTO weather VALUES ('${MARKUP}', now(), 80, 9007199254740993)`);
  await showsMarkupAsText(page);
  await page.getByRole("tabpanel").getByRole("link").first().click();
  await sees(region(page, "Rows"), "9007199254740993");
  await sees(region(page, "Terms"), terms[0].exact);
  assert.equal(await region(page, "Timeline").locator(".dot").count(), 1);
  await showsMarkupAsText(page);
});

test("a backtest draws a key's expected band with its firings", async (t) => {
  await sql(`CREATE TABLE metrics AS
    SELECT host, '2026-01-05'::timestamptz + n * interval '10 minutes' AS at,
      50 + 20 * sin(n * pi() / 72) + n % 3 + (n = 500 AND host = 'b')::int * 90 AS cpu
    FROM generate_series(1, 600) n, unnest(ARRAY['a', 'b']) host`);
  const source = "ON INSERT ON metrics OCCURS AT at PER host IF cpu IS UNUSUALLY HIGH";
  await api("PUT", "/v1/rules/odd", { source });
  const page = await open(t, "rules/odd");
  await page.getByRole("tab", { name: "Backtest" }).click();
  await button(page, "Run backtest").click();
  await page.getByRole("img", { name: "cpu with its expected band, and 1 firing" }).waitFor();
  await page.getByLabel("Key").selectOption("a");
  await page.getByRole("img", { name: "cpu with its expected band, and 0 firings" }).waitFor();
});

test("a firing's intervals are drawn to scale, with their relation", async (t) => {
  await sql("CREATE TABLE spans (kind text, began timestamptz, ended timestamptz)");
  const source = `DEFINE INTERVAL flash AS INSERT ON spans SPANS began TO ended IF kind = 'flash';
    DEFINE INTERVAL bang AS INSERT ON spans SPANS began TO ended IF kind = 'bang';
    ON INTERVALS (flash precedes bang) USING (order = arrival)`;
  await api("PUT", "/v1/rules/thunder", { source });
  await sql(`INSERT INTO spans VALUES ('flash', '2013-01-01 09:00:00', '2013-01-01 09:00:01'),
    ('bang', '2013-01-01 09:00:03', '2013-01-01 09:00:05')`);
  const page = await open(t, "rules/thunder");
  await sees(region(page, "Pattern"), "INTERVALS");
  await page.getByRole("tabpanel").getByRole("link").click();
  await sees(region(page, "Timeline"), "flash precedes bang");
  const ends = await page
    .locator(".interval")
    .evaluateAll((bars) => bars.map(({ style }) => `${style.left} ${style.right}`));
  assert.deepEqual(ends, ["0% 80%", "60% 0%"]);
});

test("markup in an error is text", async (t) => {
  const page = await open(t, "new-rule");
  await page.getByLabel("Rule text").fill(`ON INSERT ON weather IF "${MARKUP}" > 1`);
  await sees(page.getByRole("alert"), MARKUP);
  await showsMarkupAsText(page);
});

test("a pattern is drawn, its partial matches listed, and a made-up row tried", async (t) => {
  const source = `DEFINE EVENT up AS INSERT ON weather IF wind_speed > 100;
    DEFINE EVENT down AS INSERT ON weather IF wind_speed < 0;
    ON up FOLLOWED-BY down WITHIN 1 hour PER origin`;
  await api("PUT", "/v1/rules/swing", { source });
  await sql("INSERT INTO weather VALUES ('EWR', now(), 101)");
  await api("POST", "/v1/sync");
  const page = await open(t, "rules/swing");
  await sees(region(page, "Pattern"), "WITHIN 1 hour");
  assert.deepEqual(await page.locator(".step > strong, .arrow").allTextContents(), [
    "up",
    "then",
    "down",
  ]);
  await page.getByRole("tab", { name: "Partial matches" }).click();
  await page.getByRole("row", { name: /^EWR up .* down/ }).waitFor();

  await page.getByRole("tab", { name: "Try a row" }).click();
  await page.getByLabel("origin", { exact: true }).fill("EWR");
  await page.getByLabel("wind_speed", { exact: true }).fill("3");
  await button(page, "Try it").click();
  await sees(page, "It would not fire.");
  await page.getByRole("row", { name: "false wind_speed < 0 wind_speed is 3" }).waitFor();
  await page.getByLabel("wind_speed", { exact: true }).fill("-3");
  await button(page, "Try it").click();
  await sees(page, "It would fire.");

  await page.getByLabel("Rule text").fill(source.replace("FOLLOWED-BY", "AND"));
  await button(page, "Save").click();
  await sees(page.getByRole("dialog"), "1 partial match cannot be kept");
  await answer(page);
  await sees(page, "Saved as version 2.");
});

test("a save overwrites neither another's edit nor a rule of the same name", async (t) => {
  const over = (/** @type {number} */ limit) => `ON INSERT ON weather IF serial > ${limit}`;
  await api("PUT", "/v1/rules/shared", { source: over(1) });
  const page = await open(t, "rules/shared");
  await page.getByLabel("Rule text").fill(over(2));
  await api("PUT", "/v1/rules/shared", { source: over(3) });
  await page.keyboard.press("Control+s");
  await sees(page, "Someone else saved version 2");
  assert.equal((await api("GET", "/v1/rules/shared")).source, over(3));
  await button(page, "Save mine over it").click();
  await sees(page, "Saved as version 3.");
  await api("PUT", "/v1/rules/shared", { source: over(5) });
  await sees(region(page, "Exact form"), "serial > 5");

  const other = await open(t, "new-rule");
  await other.getByLabel("Rule text").fill(over(4));
  await submit(other, { Name: "shared" });
  await sees(other, "that name is taken");
  assert.equal((await api("GET", "/v1/rules/shared")).source, over(5));
});
