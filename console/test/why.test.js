import assert from "node:assert/strict";
import { after, test } from "node:test";
import { button, MARKUP, region, sees, showsMarkupAsText, start, submit } from "./harness.js";

const { api, sql, open, stop, token } = await start();
after(stop);
await sql(`
  CREATE TABLE orders (id int PRIMARY KEY, customer int, total int DEFAULT 5, note text);
  INSERT INTO orders VALUES (99, 99, 42, 'from before the rule');
  CREATE TABLE payments (id int PRIMARY KEY, customer int);
  CREATE TABLE readings (sensor text, at timestamptz DEFAULT now())`);
const rules = {
  paid: `DEFINE EVENT ordered AS INSERT ON orders; DEFINE EVENT paid AS INSERT ON payments;
    ON ordered FOLLOWED-BY paid WITHIN 10 ms PER customer`,
  big: "ON INSERT ON orders IF total > 100",
  noted: "ON INSERT ON orders IF note <> ''",
  rises: "ON INSERT ON orders IF total > PREV(total) PER customer",
  paused: "ON INSERT ON orders",
  twice: "ON 2 TIMES (INSERT ON readings OCCURS AT at) PER sensor USING (lateness = '1 hour')",
};
for (const [name, source] of Object.entries(rules))
  await api("PUT", `/v1/rules/${name}`, { source });
await api("POST", "/v1/rules/paused/pause");
await sql("INSERT INTO orders VALUES (1, 1, 200, '')");
await sql(`INSERT INTO orders (id, customer, note) VALUES (2, 1, '${MARKUP}')`);
await sql("INSERT INTO payments VALUES (1, 2)");

/** @param {import("./harness.js").Test} t @param {string} rule @param {string} key @param {string} [as] */
async function ask(t, rule, key, as) {
  const page = await open(t, `rules/${rule}`, as);
  await page.getByRole("tab", { name: "Why didn't it fire?" }).click();
  await submit(page, { Key: key }, "Filter");
  return page;
}

test("a row that came after WITHIN is told so", async (t) => {
  const page = await ask(t, "paid", "1");
  await sees(page, /ran out at .* its window of 10 milliseconds passed with no paid/);
  await sql("INSERT INTO payments VALUES (2, 1)");
  await sees(page, /payments \(id 2\).* It came too late: .* \(WITHIN 10 milliseconds\)/);
});

test("a row that came before the first step is told so", async (t) => {
  const page = await ask(t, "paid", "2");
  await sees(page, /payments \(id 1\).* ordered must come first/);
  assert.match(page.url(), /key=2/);
});

test("a column's default is the value that failed", async (t) => {
  const page = await ask(t, "big", "2");
  await sees(page, "total > 100 was false, as total was 5.");
  await showsMarkupAsText(page);
});

test("an empty text is not taken for NULL", async (t) => {
  await sees(await ask(t, "noted", "1"), "note <> '' was false, as note was ''.");
});

test("PREV is what it was when the row came", async (t) => {
  const page = await ask(t, "rises", "1");
  await sees(page, /\(id 2\).* was false, as total was 5 and PREV\(total\) was 200\./i);
  await sees(page, /\(id 1\).* was NULL, as total was 200 and PREV\(total\) was NULL\./i);
});

test("a row that met a paused rule is told so, also after the rule is resumed", async (t) => {
  await api("POST", "/v1/rules/paused/resume");
  const page = await ask(t, "paused", "1");
  const row = page.getByRole("row", { name: /withheld .*\(id 1\).* as the rule was paused/ });
  await row.getByRole("link").click();
  await page.waitForURL(/firings\/\w+/);
});

test("a row from before the record is replayed, but not for a viewer", async (t) => {
  const page = await ask(t, "big", "99");
  await sees(page, "It has seen no row from before.");
  await sees(region(page, "Replay"), /Replayed from the table: .* total was 42\./);
  const viewer = await ask(t, "big", "99", await token("viewer"));
  await sees(viewer, "With the role operator");
  assert(await button(viewer, "Replay the table").isDisabled());
});

test("events that wait for lateness are counted and listed", async (t) => {
  const page = await open(t, "rules/twice");
  await sql("INSERT INTO readings VALUES ('roof')");
  await page.getByRole("link", { name: /Waiting events\s*1/ }).click();
  await page.getByRole("row", { name: /roof waiting .* waits for lateness \(1 hour\)/ }).waitFor();
  await page.getByRole("tab", { name: "Why didn't it fire?" }).click();
  await sees(page, /waits for lateness .* it is judged at/);
});
