import assert from "node:assert/strict";
import { after, test } from "node:test";
import { button, MARKUP, region, sees, showsMarkupAsText, start } from "./harness.js";

const { api, sql, open, token, stop } = await start();
after(stop);
await sql("CREATE TABLE readings (sensor text, value int, at timestamptz DEFAULT now())");
await api("PUT", "/v1/rules/warm", { source: "ALERT readings WHILE value > 8 PER sensor" });

test("what is firing comes first, is acknowledged with a click, and has its key's timeline", async (t) => {
  for (const value of [9, 1, 10])
    await sql(`INSERT INTO readings VALUES ($q$${MARKUP}$q$, ${value})`);
  await api("POST", "/v1/sync");
  const viewer = await open(t, "", await token("viewer"));
  assert(await button(viewer, "Acknowledge").isDisabled());

  const page = await open(t, "");
  await button(region(page, "Firing now"), "Acknowledge").click();
  await sees(page, "Acknowledged by admin");
  assert.equal(await page.getByRole("region").first().getAttribute("aria-label"), "Firing now");
  await page.getByRole("link", { name: "warm · " }).click();
  const bars = region(page, "Timeline of this key").getByRole("link");
  await bars.nth(1).waitFor();
  await showsMarkupAsText(page);
  await button(page, "Take back").click();
  await button(page, "Acknowledge").waitFor();
  await bars.nth(1).dispatchEvent("click");
  await sees(page, "when its condition no longer held");
  await sees(region(page, "Firings"), "resolved");

  await page.getByRole("link", { name: "Alerts", exact: true }).click();
  await sees(page, "warm · ");
  await page.getByLabel("State").selectOption("pending");
  await sees(page, "Nothing matches");
});
