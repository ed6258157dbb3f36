import assert from "node:assert/strict";
import { after, test } from "node:test";
import {
  button,
  launchChromium,
  MARKUP,
  receiver,
  region,
  run,
  sees,
  showsMarkupAsText,
  start,
} from "./harness.js";

const { api, sql, open, token, url, child, stop } = await start();
after(stop);
await sql("CREATE TABLE orders AS SELECT n AS total FROM generate_series(1, 100) n");
await api("PUT", "/v1/rules/large", { source: 'ON INSERT ON orders IF total IS "very high"' });

test("a dead delivery needs attention, shows what it sent and got back, and is retried", async (t) => {
  const hook = await receiver(t);
  Object.assign(hook, { status: 500, reply: MARKUP });
  await api("PUT", "/v1/actions/hook", { kind: "webhook", url: hook.url, retry: { attempts: 1 } });
  await api("PUT", "/v1/rules/any", { source: "ON INSERT ON orders DO hook" });
  const page = await open(t, "");
  await sees(page, "Nothing needs attention.");
  await sees(region(page, "Agents"), "trigger");
  await sees(region(page, "Sources"), "default");

  await sql("INSERT INTO orders VALUES (1)");
  await page
    .getByRole("alert")
    .filter({ hasText: "dead" })
    .getByRole("link", { name: "Open" })
    .click();
  await page.getByRole("cell").getByRole("link").first().click();
  await region(page, "Attempts").getByRole("cell", { name: "500", exact: true }).waitFor();
  await showsMarkupAsText(page);
  assert.equal(await region(page, "Sent").locator("pre").textContent(), hook.requests[0].body);
  hook.status = 200;
  await button(page, "Retry").click();
  await region(page, "Attempts").getByRole("cell", { name: "200", exact: true }).waitFor();
  await page.goBack();
  await sees(page, "Nothing matches");
});

test("a firing that rests on a gap needs attention, and is replayed or dismissed", async (t) => {
  await sql("CREATE TABLE asks (k int); CREATE TABLE answers (k int); CREATE TABLE done (k int)");
  await api("PUT", "/v1/actions/note", { kind: "sql", sql: "INSERT INTO done VALUES ($1)" });
  await api("PUT", "/v1/rules/unanswered", {
    source: `ON INSERT ON asks FOLLOWED-BY NOT INSERT ON answers FOR 1 second PER k DO note[asks.k]`,
  });
  await sql(`BEGIN; INSERT INTO asks VALUES (1), (2), (3);
    SET LOCAL watchword.capture = off; INSERT INTO answers VALUES (1); COMMIT`);
  const page = await open(t, "rules/unanswered");
  await page.getByRole("link", { name: /Withheld for a gap\s*3/ }).click();
  await button(page, "Replay all").waitFor();
  await page.getByRole("cell").getByRole("link").first().click();
  await sees(page, "may have been missed");
  await button(page, "Replay").click();
  await button(page.getByRole("dialog"), "Replay").click();
  await sees(page, "replayed");
  await sees(region(page, "Deliveries"), "delivered");

  await page.getByRole("link", { name: "Overview" }).click();
  const notice = page.getByRole("status").filter({ hasText: "has withheld 2 firings" });
  await notice.getByRole("link", { name: "Open" }).click();
  await button(page, "Dismiss all").click();
  await sees(page, "Dismiss 2 firings?");
  await button(page.getByRole("dialog"), "Dismiss").click();
  await page.getByRole("cell", { name: "dismissed" }).nth(1).waitFor();
  await api("DELETE", "/v1/rules/unanswered");
});

test("a stream's slots are drawn as its messages arrive", async (t) => {
  await api("PUT", "/v1/streams/field", {});
  const page = await open(t, "streams");
  await page.getByRole("link", { name: "field" }).click();
  await sees(page, "No messages yet");
  await api("POST", "/v1/streams/field/messages", [
    { source: "x", seq: 1, kind: "begin" },
    { source: "x", seq: 2, kind: "data" },
    { source: "w", seq: 1, kind: "discrete", data: MARKUP },
    { source: "x", seq: 3, kind: "end" },
  ]);
  await button(page, "Slot 2").click();
  await showsMarkupAsText(page);
  const lane = (/** @type {string} */ source) =>
    page.locator(`.slots tr:has(th:text-is("${source}")) td`).allTextContents();
  assert.deepEqual(
    [await lane("w"), await lane("x")],
    [
      ["", "1", ""],
      ["12", "", "3"],
    ],
  );
});

test("signing in takes a good token, keeps it out of the address, and ends with it", async (t) => {
  const page = await open(t, "", null);
  const signIn = async (/** @type {string} */ text) => {
    await page.getByLabel("Token", { exact: true }).fill(text);
    await button(page, "Sign in").click();
  };
  await signIn("wrong");
  await sees(page, /token is not valid/);
  await signIn(await token("ingest"));
  await sees(page, /may only post to streams/);
  const own = (await api("PUT", "/v1/tokens/brief", { role: "viewer" })).token;
  await signIn(own);
  await button(page, "Sign out").click();
  assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length), 0);

  await page.goto(`${url}/#token=${own}`);
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  assert.equal(page.url(), `${url}/#/`);
  await page.reload();
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  await api("DELETE", "/v1/tokens/brief");
  await sees(page, /no longer valid/);
});

test("the demo's link opens it signed in, and its rules can be backtested", async (t) => {
  const demo = await run("demo", /(http\S+#token=\S+)/);
  t.after(demo.stop);
  const browser = await launchChromium();
  t.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto(demo.found);
  await page.getByRole("link", { name: "Rules", exact: true }).click();
  await page.getByRole("link", { name: "storm_delay" }).click();
  await page.getByRole("tab", { name: "Backtest" }).click();
  await button(page, "Run backtest").click();
  await sees(page, /^[1-9][\d,]* firings in/);
});

test("each role gets the controls that it may use", async (t) => {
  const roles = {
    viewer: [false, false, false],
    operator: [true, false, true],
    admin: [true, true, true],
  };
  for (const [role, expected] of Object.entries(roles)) {
    const page = await open(t, "rules/large", await token(role));
    const may = [await button(page, "Pause").isEnabled(), await button(page, "Delete").isEnabled()];
    await region(page, "Exact form").getByRole("link", { name: "orders.total" }).click();
    may.push((await page.getByRole("slider").first().getAttribute("aria-readonly")) === "false");
    assert.deepEqual(may, expected, role);
  }
});

test("the browser refuses markup and scripts from strings", async (t) => {
  const page = await open(t, "");
  page.context().removeAllListeners("console");
  const attempt = page.evaluate(
    (text) => document.createRange().createContextualFragment(text),
    MARKUP,
  );
  await assert.rejects(attempt, /TrustedHTML/);
});

test("the theme is the system's until one is chosen", async (t) => {
  const page = await open(t, "");
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await page.getByLabel("Theme").selectOption("light");
  await page.reload();
  await page.getByRole("navigation").waitFor();
  assert.equal(await background(), light);
});

test("a server that does not answer is reported, until it does", async (t) => {
  const page = await open(t, "");
  await sees(page, "Sources");
  await page.context().setOffline(true);
  await page.getByRole("link", { name: "Rules", exact: true }).click();
  await sees(page, "Check that watchword serve is running");
  await page.context().setOffline(false);
  await button(page, "Try again").click();
  await page.getByRole("link", { name: "large" }).waitFor();
});

test("a frozen server is reported on a page that follows something, and on one that does not", async (t) => {
  const pages = [await open(t, "rules/large"), await open(t, "new-token")];
  await sees(pages[0], "No problems");
  child.kill("SIGSTOP");
  try {
    for (const page of pages) await sees(page.getByRole("alert"), "The server does not answer.");
  } finally {
    child.kill("SIGCONT");
  }
  for (const page of pages) await page.getByRole("alert").waitFor({ state: "detached" });
});

test("signing out signs every tab out", async (t) => {
  const first = await open(t, "");
  const second = await first.context().newPage();
  await second.goto(`${url}/#token=${await token("viewer")}`);
  await second.getByRole("navigation").waitFor();
  await button(first, "Sign out").click();
  await button(second, "Sign in").waitFor();
  await second.reload();
  await button(second, "Sign in").waitFor();
});
