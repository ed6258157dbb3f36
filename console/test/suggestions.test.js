import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { button, field, link, MARKUP, region, sees, showsMarkupAsText, start } from "./harness.js";

const { api, sql, open, token, stop } = await start();
after(stop);
await sql(readFileSync(new URL("../../tests/it/files/shop.sql", import.meta.url), "utf8"));
await sql(`ALTER TABLE tills RENAME TO "${MARKUP}"`);

test("with no rules, the first page suggests some, and one is saved from there", async (t) => {
  const viewer = await open(t, "", await token("viewer"));
  await sees(viewer, "There are no rules yet.");
  assert.equal(await region(viewer, "Rules that your data suggests").count(), 0);

  const page = await open(t, "");
  const suggested = region(page, "Rules that your data suggests");
  await sees(suggested, "Would have fired 72 times");
  await showsMarkupAsText(page);
  await link(suggested, "Open in the editor: orders_without_payments").click();
  assert.match(await field(page, "Rule text").inputValue(), /FOLLOWED-BY NOT child FOR 30 minutes/);
  await sees(page, "No problems");
  await button(page, "Save").click();
  await page.waitForURL(/rules\/orders_without_payments/);
  assert.equal((await api("GET", "/v1/rules/orders_without_payments")).state, "active");

  await link(page, "Overview").click();
  await sees(page, "Nothing needs attention.");
  assert.equal(await suggested.count(), 0);
});
