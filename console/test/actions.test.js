import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { answer, button, MARKUP, region, sees, showsMarkupAsText, start } from "./harness.js";

const { api, sql, open, token, stop } = await start();
after(stop);
await sql("CREATE TABLE disks (host text PRIMARY KEY, used int)");

test("a Slack action is made, tested, edited and paused, and its backlog is called off", async (t) => {
  const receiver = createServer((_, response) => response.end(MARKUP));
  await once(receiver.listen(0, "127.0.0.1"), "listening");
  t.after(() => receiver.close().closeAllConnections());
  const { port } = /** @type {import("node:net").AddressInfo} */ (receiver.address());
  const page = await open(t, "actions");
  await button(page, "New action").click();
  await page.getByLabel("Kind").selectOption("slack");
  await answer(page, { Name: "chat", URL: "#alerts" });
  await sees(page.getByRole("dialog"), "must be an http");
  await answer(page, { URL: `http://127.0.0.1:${port}/` });
  await button(page, "Test").click();
  await answer(page);
  await sees(page, "The test was delivered.");
  await showsMarkupAsText(page);
  await page.getByText("1 attempt").click();
  await sees(region(page, "Deliveries"), '{"text":"A test from Watchword"');

  await button(page, "Edit").click();
  await answer(page, { "Digest window": "1 hour" });
  await page.getByRole("dialog").waitFor({ state: "detached" });
  const { digest, rate_limit: rate } = await api("GET", "/v1/actions/chat");
  assert.deepEqual([digest.window, rate], ["1 hour", "1 per second"]);
  await button(page, "Pause").click();
  await sees(page, "the action is paused");
  await api("PUT", "/v1/rules/new_disk", { source: "ON INSERT ON disks DO chat" });
  await sql("INSERT INTO disks VALUES ('a', 1), ('b', 1)");
  await sees(page, "(2 firings)");
  await button(page, "Discard pending").click();
  await answer(page);
  await sees(page, "1 delivery discarded.");
  await button(page, "Resume").click();
  await button(page, "Pause").waitFor();
});

test("an operator silences an alert, and ends the silence", async (t) => {
  await api("PUT", "/v1/rules/full", { source: "ALERT disks WHILE used > 90" });
  await sql("INSERT INTO disks VALUES ('db-1', 95)");
  const page = await open(t, "alerts", await token("operator"));
  await page.getByRole("link", { name: "full · db-1" }).click();
  await button(page, "Silence").click();
  await answer(page, { Comment: MARKUP });
  await sees(page, "It covers 1 open alert.");
  await page.getByText("silenced", { exact: true }).waitFor();
  await page.getByRole("link", { name: "Silences" }).click();
  await showsMarkupAsText(page);
  await button(page, "End").click();
  await sees(page, "No silences");
});
