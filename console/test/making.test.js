// Whatever the API can make, the console can.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { after, test } from "node:test";
import {
  answer,
  button,
  eventually,
  field,
  link,
  receiver,
  region,
  sees,
  start,
  submit,
} from "./harness.js";

/** @import { Page } from "playwright-core" */

const { api, sql, open, url, stop } = await start();
after(stop);
await sql("CREATE TABLE orders (id serial PRIMARY KEY, total int, city text)");

/** Saves a new definition, and gives it as it is stored. @param {Page} page @param {string} kind @param {Record<string, string>} fields */
async function make(page, kind, fields) {
  await page.goto(`${url}/#/new-${kind}`);
  await submit(page, fields);
  await page.getByRole("heading", { name: fields.Name }).waitFor();
  return api("GET", `/v1/${kind}s/${fields.Name}`);
}

test("every member of every definition has a field", async (t) => {
  const page = await open(t, "");
  /** @type {Record<string, string[]>} */
  const offered = await page.evaluate(async (module) => {
    /** @type {import("../app/routes.js")} */
    const { KINDS } = await import(module);
    const view = {
      name: "",
      query: new URLSearchParams(),
      signal: AbortSignal.abort(),
      isUnsaved: () => false,
    };
    const names = KINDS.map(({ word, editor }) => [
      `/v1/${word}s/{name}`,
      [true, false].flatMap((isNew) =>
        editor(view, isNew).fields.map(({ name }) => name.split(".")[0]),
      ),
    ]);
    return Object.fromEntries(names);
  }, "/console/routes.js");
  const { paths, components } = await api("GET", "/openapi.json");
  /** @param {any} schema @returns {string[]} */
  const members = (schema) =>
    schema.$ref
      ? members(components.schemas[schema.$ref.split("/").at(-1)])
      : [
          ...Object.keys(schema.properties ?? {}).filter(
            (name) => !schema.properties[name].readOnly,
          ),
          ...(schema.allOf ?? schema.oneOf ?? []).flatMap(members),
        ];
  const lacking = Object.entries(paths)
    .filter(([route, { put }]) => put && !route.startsWith("/v1/tahs"))
    .flatMap(([route, { put }]) => {
      const all = members(put.requestBody.content["application/json"].schema);
      assert(all.length > 0, route);
      return all
        .filter((name) => !offered[route]?.includes(name))
        .map((name) => `${route} ${name}`);
    });
  // The server fills these in from an SQL action's statement.
  assert.deepEqual(lacking, ["/v1/actions/{name} parameters", "/v1/actions/{name} writes"]);
});

test("a user of the console alone gets a signed webhook", async (t) => {
  const [hook, page] = [await receiver(t), await open(t, "new-rule")];
  await submit(page, {
    Name: "large",
    "Rule text": "ON INSERT ON orders IF total > 100 DO hook[total]",
  });
  await link(region(page, "In words"), "New action").click();
  await submit(page, { URL: hook.url });
  await button(page, "Secret").click();
  const secret = await field(page.getByRole("dialog"), "Secret").inputValue();
  await answer(page);
  await page.goBack();
  await sees(page, "No problems");
  await button(page, "Save").click();
  await sees(page, "No firings yet");

  await sql("INSERT INTO orders (total) VALUES (500)");
  await eventually(() => hook.requests.length, 1);
  const [{ headers, body }] = hook.requests;
  assert.deepEqual(JSON.parse(body).data.args, [500]);
  const signature = createHmac("sha256", Buffer.from(secret.replace("whsec_", ""), "base64"))
    .update(`${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${body}`)
    .digest("base64");
  assert.equal(headers["webhook-signature"], `v1,${signature}`);
});

test("each kind of action is made, and an edit keeps its secrets and other settings", async (t) => {
  const page = await open(t, "");
  const { url: place } = await receiver(t);
  const { host } = new URL(place);
  /** @type {Record<string, [Record<string, string>, object]>} */
  const kinds = {
    webhook: [{ URL: `${place}?token=hunter2` }, { signed: true }],
    slack: [{ URL: `${place}services/T0/B0/hunter2` }, { rate_limit: "1 per second" }],
    pagerduty: [{ "Routing key": "hunter2".padEnd(32, "0"), URL: place }, { severity: "critical" }],
    alertmanager: [{ URL: place, Labels: "team: ops" }, { labels: { team: "ops" } }],
    email: [
      {
        URL: `smtp://${host}`,
        From: "a@example.com",
        To: "b@example.com\nc@example.com",
        User: "a",
        Password: "hunter2",
      },
      { to: ["b@example.com", "c@example.com"], hidden: ["password"] },
    ],
    sql: [{ Statement: "SELECT $1::int" }, { sql: "SELECT $1::int" }],
    nats: [{ URL: `nats://${host}`, Subject: "alerts.storm" }, { subject: "alerts.storm" }],
    query: [
      { Table: "orders", Condition: "total > $least$", "Action that gets the rows": "a_webhook" },
      { where: "total > $least$", then: "a_webhook" },
    ],
  };
  for (const [kind, [fields, expected]] of Object.entries(kinds)) {
    await page.goto(`${url}/#/new-action?kind=${kind}`);
    await submit(page, { Name: `a_${kind}`, ...fields });
    await page.getByRole("heading", { name: `a_${kind}` }).waitFor();
    const made = await api("GET", `/v1/actions/a_${kind}`);
    assert.deepEqual(made, { ...made, kind, ...expected });

    await page.getByText("More settings").click();
    await submit(page, { Attempts: "7" });
    await sees(page, "Version 2");
    const edited = await api("GET", `/v1/actions/a_${kind}`);
    const changes = {
      version: 2,
      retry: { ...made.retry, attempts: 7 },
      updated_at: edited.updated_at,
    };
    assert.deepEqual(edited, { ...made, ...changes });
  }
});

test("a refusal is shown at its field, and a typed secret is never stored in the browser", async (t) => {
  const page = await open(t, "new-action");
  await page.getByText("More settings").click();
  await submit(page, { Name: "slow", URL: "http://127.0.0.1/hunter2", Timeout: "soon" });
  await sees(page.getByRole("alert"), /^Timeout: /);
  assert.equal(await page.locator(":focus[aria-invalid]").getAttribute("aria-label"), "Timeout");
  const stored = await page.evaluate(() => JSON.stringify({ ...localStorage, ...sessionStorage }));
  assert.match(stored, /soon/);
  assert.doesNotMatch(stored, /hunter2/);
});

test("a concept and a shared event are made, used, and not deleted while in use", async (t) => {
  const page = await open(t, "");
  await make(page, "concept", {
    Name: "big",
    Table: "orders",
    Subject: "sale",
    Term: "big",
    Means: "total > 1000",
  });
  await make(page, "event", {
    Name: "windfall",
    Definition: 'DEFINE EVENT windfall AS INSERT ON orders IF sale IS "big"',
  });
  const { exact } = await make(page, "rule", { Name: "cheer", "Rule text": "ON windfall" });
  assert.match(exact, /total > 1000/);

  await page.goto(`${url}/#/events/windfall`);
  await page.getByRole("heading", { name: "windfall" }).waitFor();
  await button(page, "Delete").click();
  await answer(page);
  await link(page.getByRole("dialog"), "cheer").click();
  await page.getByRole("heading", { name: "cheer" }).waitFor();
  await button(page, "Delete").click();
  await answer(page);
  await page.getByRole("heading", { name: "Rules" }).waitFor();
  await assert.rejects(api("GET", "/v1/rules/cheer"), /404/);
});

test("a source, a stream and a profile are made", async (t) => {
  await sql("CREATE DATABASE shop");
  const place = await sql(`SELECT format('host=%s port=%s user=%s dbname=shop',
    current_setting('unix_socket_directories'), current_setting('port'), current_user)`);
  const page = await open(t, "");
  const source = await make(page, "source", {
    Name: "shop",
    URL: place,
    "Time zone": "Asia/Tokyo",
  });
  assert.equal(source.zone, "Asia/Tokyo");
  await button(page, "Check its set-up").click();
  await region(page, "Set-up").getByRole("status").first().waitFor();

  const profile = await make(page, "profile", { Name: "pilot", "Never widen": "city\ntotal" });
  assert.deepEqual(profile.not_relaxable, ["city", "total"]);
  const stream = await make(page, "stream", { Name: "field", "Longest wait": "3 seconds" });
  assert.equal(stream.max_wait, "3 seconds");
  await button(page, "Post messages").click();
  await answer(page);
  await sees(page, "1 accepted");
});

test("a token is shown once, signs in, and is ended", async (t) => {
  const page = await open(t, "new-token");
  await field(page, "Role").selectOption("operator");
  await submit(page, { Name: "ada" });
  const token = await field(page.getByRole("dialog"), "Secret").inputValue();
  await answer(page);
  const hers = await open(t, "rules", token);
  await sees(hers.getByRole("complementary"), "operator");
  assert.equal(await link(hers, "Tokens").count(), 0);
  await button(page, "Delete").click();
  await answer(page);
  await sees(hers, "no longer valid");
});
