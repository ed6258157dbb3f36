import assert from "node:assert/strict";
import { after, test } from "node:test";
import {
  answer,
  button,
  link,
  MARKUP,
  receiver,
  region,
  sees,
  showsMarkupAsText,
  start,
  submit,
} from "./harness.js";

const { api, sql, open, token, stop } = await start();
after(stop);
await sql("CREATE TABLE disks (host text PRIMARY KEY, used int)");

test("a Slack action is made, tested, edited and paused, and its backlog is called off", async (t) => {
  const chat = await receiver(t);
  chat.reply = MARKUP;
  const page = await open(t, "actions");
  await link(page, "New action").click();
  await page.getByLabel("Kind").selectOption("slack");
  await submit(page, { Name: "chat", URL: "#alerts" });
  await sees(page.getByRole("alert"), "must be an http");
  await submit(page, { URL: chat.url });
  await button(page, "Test").click();
  await answer(page);
  await sees(page, "The test was delivered.");
  await showsMarkupAsText(page);
  await link(page, "See what was sent").click();
  await sees(region(page, "Sent"), '{"text":"A test from Watchword"');
  await page.goBack();

  await page.getByText("More settings").click();
  await submit(page, { "Digest window": "1 hour" });
  await sees(page, "Saved as version 2.");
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
  await link(page, "Silence").click();
  await submit(page, { Comment: MARKUP });
  await sees(page, "It covers 1 open alert.");
  await link(page, "Alerts").click();
  await page.getByText("silenced", { exact: true }).waitFor();
  await page.getByRole("link", { name: "Silences" }).click();
  await showsMarkupAsText(page);
  await button(page, "End").click();
  await answer(page);
  await sees(page, "No silences");
});
