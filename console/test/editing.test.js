// Writing a definition while time passes, connections fail and others work.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { answer, button, eventually, field, link, region, sees, start, submit } from "./harness.js";

const { api, sql, open, url, stop } = await start();
after(stop);
await sql(`
  CREATE TABLE ar_internal_metadata (key varchar PRIMARY KEY, value varchar);
  CREATE TABLE "Order" (id serial PRIMARY KEY, "userId" int, "totalCents" int, "createdAt" timestamp(3));
  INSERT INTO "Order" SELECT n, n, CASE n WHEN 7 THEN 99999 ELSE n END, '2026-01-01' FROM generate_series(1, 200) n;
  CREATE TABLE sky (at timestamptz DEFAULT now(), wind int, width int);
  INSERT INTO sky (wind) SELECT generate_series(1, 10);
  CREATE FUNCTION slowly(t timestamptz) RETURNS timestamptz LANGUAGE sql AS 'SELECT t FROM pg_sleep(100)'`);

const over = (/** @type {number} */ limit) => `ON INSERT ON sky IF wind > ${limit}`;

test("Enter makes a new line, and a suggestion replaces a selection", async (t) => {
  const page = await open(t, "new-rule");
  await sees(page, "Start from");
  const text = field(page, "Rule text");
  await text.pressSequentially("ON INSERT ON sky IF wi");
  await page.getByRole("option", { name: "wind" }).waitFor();
  await text.press("Enter");
  assert.equal(await text.inputValue(), "ON INSERT ON sky IF wi\n");

  await text.fill("ON INSERT ON sky IF ");
  await text.pressSequentially("wi");
  for (const key of ["ArrowDown", "Enter"]) await text.press(key);
  assert.equal(await text.inputValue(), "ON INSERT ON sky IF width");

  await text.fill("ON INSERT ON sky IF 1 + 2 > 3");
  await text.evaluate((/** @type {HTMLTextAreaElement} */ area) => area.setSelectionRange(20, 25));
  await text.press("Control+Space");
  await page.getByRole("option", { name: "wind" }).click();
  assert.equal(await text.inputValue(), "ON INSERT ON sky IF wind > 3");
});

test("each starter rule fits the table that it is offered for", async (t) => {
  const page = await open(t, "new-rule");
  const text = field(page, "Rule text");
  await field(page, "Table to start from").selectOption('"Order"');
  await button(page, "order_extreme_total_cents").click();
  assert.match(
    await text.inputValue(),
    /INSERT ON "Order" .*\sIF "totalCents" IS "extremely high"/,
  );
  await sees(page, "No problems");

  await text.fill("");
  await field(page, "Table to start from").selectOption("ar_internal_metadata");
  const offers = page.locator("select + .toolbar:not([aria-busy])").getByRole("button");
  await eventually(() => offers.allTextContents(), ["Every new row", "A day with none"]);
});

test("a backtest stops in the database when it is cancelled or its page is left", async (t) => {
  const sleepers = () => sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
  const page = await open(t, "new-rule");
  await field(page, "Rule text").fill("ON INSERT ON sky OCCURS AT slowly(at)");
  const ends = [
    () => button(page, "Cancel").click(),
    () => page.reload(),
    () => link(page, "Rules").click(),
  ];
  for (const end of ends) {
    await button(page, "Run backtest").click();
    await sees(page.locator(".share-done"), "%");
    await eventually(sleepers, "1");
    await end();
    await eventually(sleepers, "0");
    assert.equal(await sql("SELECT count(*) FROM watchword.backtests"), "0");
  }
});

test("a draft outlasts a reload, a link and a sign-out, until it is saved or discarded", async (t) => {
  await api("PUT", "/v1/rules/kept", { source: over(1) });
  const admin = async () => (await api("PUT", "/v1/tokens/writer", { role: "admin" })).token;
  const page = await open(t, "new-rule", await admin());
  const drafts = [
    ["new-rule", "Rule text", "ON INSERT ON unfinish"],
    ["new-concept", "Means", "wind > 9"],
    ["rules/kept", "Rule text", over(2)],
  ];
  for (const [address, label, text] of drafts) {
    await page.goto(`${url}/#/${address}`);
    await field(page, label).fill(text);
    await page.reload();
    assert.equal(await field(page, label).inputValue(), text);
  }
  await api("DELETE", "/v1/tokens/writer");
  await submit(page, { Token: await admin() }, "Sign in");
  await sees(page, "Unsaved changes");
  for (const [address, label, text] of drafts) {
    await link(page, "Overview").click();
    await page.goto(`${url}/#/${address}`);
    assert.equal(await field(page, label).inputValue(), text);
    await button(page, address === "rules/kept" ? "Save" : "Discard").click();
    await page.getByText("Unsaved changes").waitFor({ state: "detached" });
  }
  assert.equal((await api("GET", "/v1/rules/kept")).source, over(2));
  assert.doesNotMatch(await page.evaluate(() => Object.keys(localStorage).join()), /draft/);
});

test("a draft of an older version does not overwrite a newer one unasked", async (t) => {
  await api("PUT", "/v1/rules/old", { source: over(1) });
  const page = await open(t, "rules/old");
  await field(page, "Rule text").fill(over(2));
  await link(page, "Overview").click();
  await api("PUT", "/v1/rules/old", { source: over(3) });
  await page.goBack();
  await sees(page, "Someone else saved version 2");
  await button(page, "Save").click();
  await sees(page, "Choose first");
  await button(page, "Take theirs").click();
  assert.equal(await field(page, "Rule text").inputValue(), over(3));
  assert.equal((await api("GET", "/v1/rules/old")).version, 2);
});

test("two people who change different fields both keep their work", async (t) => {
  await api("PUT", "/v1/streams/shared", {});
  const page = await open(t, "streams/shared");
  await sees(page, "No gaps");
  // No save waits for the rest of the page, which may be slow to read.
  await page.route("**/v1/streams/shared/gaps*", () => {});
  await field(page, "Keep for").fill("2 days");
  await api("PUT", "/v1/streams/shared", { max_wait: "3 seconds" });
  await button(page, "Save").click();
  await button(page, "Save both").click();
  await sees(page, "Saved as version 3.");
  await submit(page, { "Keep for": "3 days" });
  await sees(page, "Saved as version 4.");
  const { keep, max_wait: wait } = await api("GET", "/v1/streams/shared");
  assert.deepEqual([keep, wait], ["3 days", "3 seconds"]);
});

test("a save whose reply is lost is no conflict when it is repeated", async (t) => {
  const page = await open(t, "new-rule");
  for (const version of [1, 2]) {
    let isLost = false;
    await page.route("**/v1/rules/lost", async (route) => {
      if (isLost || route.request().method() !== "PUT") return route.fallback();
      isLost = true;
      await route.fetch();
      return route.abort();
    });
    await submit(page, { ...(version === 1 && { Name: "lost" }), "Rule text": over(version) });
    await sees(page.getByRole("alert"), "does not answer");
    await button(page, "Save").click();
    await sees(page, `Saved as version ${version}.`);
    await sees(page, `Version ${version}`);
    await button(page, "Pause").waitFor();
  }
});

test("a rule's page follows it as it changes, breaks, goes and is made again", async (t) => {
  await sql("CREATE TABLE sea (depth int)");
  await api("PUT", "/v1/rules/deep", { source: "ON INSERT ON sea IF depth > 1" });
  const page = await open(t, "rules/deep");
  const [title, exact] = [page.getByRole("heading", { level: 1 }), region(page, "Exact form")];
  await sees(exact, "depth > 1");
  await sql("ALTER TABLE sea RENAME depth TO fathoms");
  await sees(title, "broken");
  await sees(region(page, "In words").getByRole("alert"), "depth");
  await api("DELETE", "/v1/rules/deep");
  await sees(title, "deleted");
  await api("PUT", "/v1/rules/deep", { source: "ON INSERT ON sea IF fathoms > 2" });
  await sees(title, "active");
  await sees(exact, "fathoms > 2");
  await submit(page, { "Rule text": "ON INSERT ON sea IF fathoms > 3" });
  await sees(page, "Saved as version 2.");
});

test("a stream's page follows it as it goes and is made again", async (t) => {
  await api("PUT", "/v1/streams/tide", {});
  await api("POST", "/v1/streams/tide/messages", [{ source: "before", seq: 1, kind: "discrete" }]);
  const page = await open(t, "streams/tide");
  await sees(region(page, "Slots"), "before");
  await api("DELETE", "/v1/streams/tide");
  await sees(page, "This stream has been deleted.");
  assert.equal(
    await page.getByText("before", { exact: true }).filter({ visible: true }).count(),
    0,
  );
  await api("PUT", "/v1/streams/tide", { max_wait: "7 seconds" });
  await api("POST", "/v1/streams/tide/messages", [{ source: "after", seq: 1, kind: "discrete" }]);
  await sees(region(page, "Slots"), "after");
  await eventually(() => field(page, "Longest wait").inputValue(), "7 seconds");
  await eventually(() => page.getByRole("alert").count(), 0);
});

test("a check and a backtest say when they are of an earlier text", async (t) => {
  const page = await open(t, "new-rule");
  await submit(page, { "Rule text": over(7) }, "Run backtest");
  await sees(page, "3 firings in 10 rows");
  await sees(page, "No problems");
  await field(page, "Rule text").fill(`${over(7)} AND`);
  await sees(page, "The text has changed since this backtest.");
  await sees(region(page, "Exact form"), "of an earlier text");
  assert.equal(await page.getByText("No problems").count(), 0);
  await field(page, "Rule text").fill(over(7));
  await sees(page, "No problems");
  assert.equal(
    await page
      .getByText(/earlier text|has changed/)
      .filter({ visible: true })
      .count(),
    0,
  );
});

test("hints link to pages, and name no route", async (t) => {
  const page = await open(t, "new-rule");
  const hints = {
    "ON INSERT ON sky DO page_me": "#/new-action?name=page_me",
    "ON MESSAGE ON buoys": "#/new-stream?name=buoys",
    'ON INSERT ON sky IF wind IS "high" USE-TAH winds': "#/new-tah?name=winds",
  };
  for (const [source, address] of Object.entries(hints)) {
    await field(page, "Rule text").fill(source);
    await region(page, "In words").locator(`.notice a[href="${address}"]`).waitFor();
    assert.doesNotMatch(await page.locator("main").innerText(), /\/v1\//);
  }
});

test("a rule that has halted is started afresh", async (t) => {
  await api("PUT", "/v1/rules/halted", { source: over(99) });
  await api("POST", "/v1/sync");
  await sql(`UPDATE watchword.rule_progress
    SET problem = 'Watchword failed while running it; put the rule with ?reset=true to start afresh'
    WHERE rule = (SELECT id FROM watchword.rules WHERE name = 'halted')`);
  const page = await open(t, "rules/halted");
  await button(page, "Start afresh").click();
  await answer(page);
  await sees(page.getByRole("heading", { level: 1 }), "active");
});
