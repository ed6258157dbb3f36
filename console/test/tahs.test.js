import assert from "node:assert/strict";
import { after, test } from "node:test";
import {
  answer,
  button,
  field,
  link,
  MARKUP,
  region,
  sees,
  showsMarkupAsText,
  start,
  submit,
} from "./harness.js";

/** @import { Page } from "playwright-core" */

const { api, sql, open, token, stop } = await start();
after(stop);
await sql(`
  CREATE TABLE weather AS SELECT '2013-01-01'::timestamptz + n * interval '1 hour' AS at,
    n % 100 AS wind, (ARRAY['fog', 'rain', 'snow', 'sun'])[n % 4 + 1] AS sky,
    40 + n % 2 * 5 + n % 7 * 0.1 AS lat, -70 - n % 2 * 20 - n % 11 * 0.1 AS lon
  FROM generate_series(1, 1000) n`);

/** Makes a TAH of the wind, and a rule that uses it. @param {string} name */
async function wind(name) {
  const children = [
    { term: "calm", max: 30 },
    { term: "fresh", min: 30, max: 70 },
    { term: "gale", min: 70 },
  ];
  await api("PUT", `/v1/tahs/${name}`, {
    table: "weather",
    column: "wind",
    profile: name,
    root: { children },
  });
  const source = `ON INSERT ON weather OCCURS AT at IF wind IS "gale" USE-TAH ${name}`;
  await api("PUT", `/v1/rules/${name}`, { source });
}

/** @param {string} name @returns {Promise<import("../app/lib/types.js").TahNode[]>} */
async function stored(name) {
  return (await api("GET", `/v1/tahs/${name}`)).root.children;
}

/** @param {Page} page @param {string} term */
function cut(page, term) {
  return page.getByRole("slider", { name: `Start of ${term}` });
}

/** @param {Page} page @param {string} term */
function node(page, term) {
  return button(page.getByRole("tabpanel"), term);
}

/** @param {Page} page @param {number} version */
async function save(page, version) {
  await button(page, "Save").click();
  await sees(page, `Saved as version ${version}.`);
}

test("a group is picked and edited, and its edits are taken back", async (t) => {
  await api("PUT", "/v1/rules/its", {
    source: 'ON INSERT ON weather IF wind IS "very high" FOR ITS sky',
  });
  const route = `/v1/tahs/${encodeURIComponent("weather.wind by sky")}`;
  const page = await open(t, route.slice(4), await token("operator"));
  await page.getByLabel("Group of sky").fill("fog");
  await button(page, "Show").click();
  await sees(page, "Its tree is as it was generated.");
  await sees(page, "250 rows");
  await cut(page, "fairly high").press("ArrowLeft");
  await sees(region(page, "Unsaved changes"), "VERSION 2");
  await save(page, 2);
  await sees(page, "regenerating leaves it alone");
  assert.equal((await api("GET", `${route}/groups/fog`)).origin, "edited");
  await button(page, "Take the edits back").click();
  await sees(page, "Its tree is as it was generated.");
  await api("DELETE", "/v1/rules/its");
  await api("DELETE", route);
});

test("a dragged cut shows what it does to a rule, and is saved and rolled back", async (t) => {
  await wind("dragged");
  const page = await open(t, "tahs/dragged", await token("operator"));
  const [fresh, gale] = [
    await cut(page, "fresh").boundingBox(),
    await cut(page, "gale").boundingBox(),
  ];
  assert(fresh && gale);
  await cut(page, "gale").hover();
  await page.mouse.down();
  await page.mouse.move(gale.x + gale.width / 2 + (gale.x - fresh.x) / 2, gale.y + 50, {
    steps: 4,
  });
  await page.mouse.up();
  const changes = region(page, "Unsaved changes");
  await sees(changes, "wind >= 70");
  await sees(changes, "wind >= 90");
  await button(changes, "Compare backtests").click();
  await sees(changes, "300 firings now");
  await sees(changes, "100 after");
  assert.equal((await stored("dragged"))[2].min, 70);

  await save(page, 2);
  assert.match((await api("GET", "/v1/rules/dragged")).exact, /wind >= 90/);
  await page.getByRole("tab", { name: "Versions" }).click();
  await sees(page.getByRole("tabpanel"), "gale: 90 and over");
  await button(page, "Roll back").click();
  await save(page, 3);
  assert.equal((await stored("dragged"))[2].min, 70);
});

test("the keyboard moves, renames, splits and merges", async (t) => {
  await wind("typed");
  const page = await open(t, "tahs/typed");
  await cut(page, "fresh").press("Shift+ArrowLeft");
  await page.keyboard.press("ArrowRight");
  await sees(page, "Start “fresh” at 21");

  await node(page, "gale").press("r");
  await answer(page, { Term: "storm" });
  await sees(page.getByRole("dialog").getByRole("alert"), /typed/);
  await page.keyboard.press("Escape");
  await page.getByRole("dialog").waitFor({ state: "detached" });

  await node(page, "gale").press("ArrowUp");
  await page.keyboard.press("m");
  await answer(page, { "Term of the two together": "mild" });
  await node(page, "mild").press("r");
  await page.keyboard.type(`${MARKUP}\n`);
  await node(page, MARKUP).waitFor();
  await node(page, "gale").press("s");
  await answer(page, {
    "First term": "strong",
    "Second term": "wild",
    "Second part starts at": "88",
  });
  await cut(page, "wild").press("ArrowRight");
  await sees(page, "Start “wild” at 89");
  await button(page, "Undo").click();
  await save(page, 2);
  await showsMarkupAsText(page);
  const [low, high] = await stored("typed");
  assert.deepEqual(
    [low.term, low.max, high.children.map(({ term, min }) => [term, min])],
    [
      MARKUP,
      70,
      [
        ["strong", 70],
        ["wild", 88],
      ],
    ],
  );
});

test("two people who edit one TAH get a conflict, and neither edit is lost", async (t) => {
  await wind("both");
  const [first, second] = [await open(t, "tahs/both"), await open(t, "tahs/both")];
  await cut(first, "gale").press("ArrowRight");
  await cut(second, "fresh").press("ArrowLeft");
  await sees(second, "Start “fresh” at 29");
  await save(first, 2);
  await sees(second, "Someone else saved version 2");
  assert.deepEqual(
    (await stored("both")).map(({ min }) => min),
    [null, 30, 71],
  );
  await button(second, "Apply to version 2").click();
  await save(second, 3);
  assert.deepEqual(
    (await stored("both")).map(({ min }) => min),
    [null, 29, 71],
  );
});

test("a cut in time moves by a round step", async (t) => {
  const children = [
    { term: "early", max: "2013-01-20T00:00:00Z" },
    { term: "late", min: "2013-01-20T00:00:00Z" },
  ];
  await api("PUT", "/v1/tahs/time", { table: "weather", column: "at", root: { children } });
  const page = await open(t, "tahs/time");
  await cut(page, "late").press("ArrowRight");
  await save(page, 2);
  assert.equal((await stored("time"))[1].min, "2013-01-20T03:00:00Z");
});

test("categories are split, and those in no class are shown as drift and added", async (t) => {
  const children = [
    { term: "wet", values: ["fog", "rain", "snow"] },
    { term: "dry", values: ["sun"] },
  ];
  await api("PUT", "/v1/tahs/sky", { table: "weather", column: "sky", root: { children } });
  await sql("INSERT INTO weather (sky) SELECT 'dust' FROM generate_series(1, 250)");
  const page = await open(t, "tahs/sky");
  await sees(page.locator(".outside"), "dust");
  await node(page, "wet").press("s");
  await page.getByRole("checkbox", { name: "snow" }).check();
  await answer(page, { "First term": "mild", "Second term": "cold" });
  await node(page, "cold").waitFor();
  await node(page, "dry").press("a");
  await page.getByRole("checkbox", { name: "dust" }).check();
  await answer(page);
  await page.getByRole("tab", { name: "Drift" }).click();
  await sees(page, "shifted by 20.0%");
  await save(page, 2);
  const [wet, dry] = await stored("sky");
  assert.deepEqual([wet.children[1].values, dry.values?.toSorted()], [["snow"], ["dust", "sun"]]);
});

test("places and pairs are plotted in the classes that the server counts", async (t) => {
  const page = await open(t, "tahs");
  await link(page, "New TAH").click();
  await field(page, "Table").fill("weather");
  await field(page, "Column").focus();
  await page.locator("option[value=lat]").waitFor({ state: "attached" });
  await submit(page, {
    Name: "places",
    Column: "lat",
    "Second column": "lon",
    Terms: "east\nwest",
  });
  await page.getByRole("img", { name: "lat against lon" }).waitFor();
  for (const method of ["kmeans", "disc"]) {
    const generate = { method, terms: ["a", "b", "c"] };
    await api("PUT", `/v1/tahs/${method}`, {
      table: "weather",
      columns: ["wind", "lat"],
      generate,
    });
  }
  for (const name of ["places", "kmeans", "disc"]) {
    const plot = await open(t, `tahs/${name}`);
    await plot.locator("circle").first().waitFor();
    const drawn = await plot
      .locator("g.tint")
      .evaluateAll((groups) => groups.map((group) => group.childElementCount));
    /** @type {{classes: {rows_now: number}[]}} */
    const { classes } = await api("GET", `/v1/tahs/${name}/drift`);
    assert.deepEqual(
      drawn,
      classes.map(({ rows_now: rows }) => rows),
      name,
    );
  }
});

/** @param {Page} page @param {string} from @param {string} to */
async function rename(page, from, to) {
  await node(page, from).press("r");
  await answer(page, { Term: to });
  await sees(region(page, "Unsaved changes"), `to “${to}”`);
}

/** Someone else's edits. @param {string} name @param {object[]} edits */
function edit(name, ...edits) {
  return api("POST", `/v1/tahs/${name}/edit`, { edits });
}

/** Makes a TAH of the wind that nothing uses. @param {string} name @param {(string | null)[]} words */
function cutEvenly(name, words) {
  const children = words.map((term, i) => ({
    term,
    min: i ? i * 20 : null,
    max: i + 1 < words.length ? (i + 1) * 20 : null,
  }));
  const body = { table: "weather", column: "wind", profile: name, root: { children } };
  return api("PUT", `/v1/tahs/${name}`, body);
}

/** @param {string} name */
async function terms(name) {
  return (await stored(name)).map(({ term }) => term);
}

test("an edit goes to its own class in a newer version, or is left out", async (t) => {
  await cutEvenly("places-shift", [null, null, null, "fast", "wild"]);
  const page = await open(t, "tahs/places-shift");
  await rename(page, "node 3", "third");
  await rename(page, "fast", "quick");
  await cut(page, "wild").press("ArrowRight");
  await sees(page, "Start “wild” at 81");
  await edit(
    "places-shift",
    { add: { under: "/", node: { term: "still", max: 5 } } },
    { rename: { node: "fast", to: "theirs" } },
    { rename: { node: "/3", to: "fast" } },
    { move_cut: { node: "wild", to: 90 } },
  );
  await sees(page, "Someone else saved version 2");
  await sees(page, "New: still, under 5");
  await button(page, "Apply to version 2").click();
  await sees(page, "Rename “fast” to “quick”. Its class has been changed meanwhile.");
  await sees(page, "Start “wild” at 81. Its class has been changed meanwhile.");
  await save(page, 3);
  assert.deepEqual(await terms("places-shift"), ["still", null, "fast", "third", "theirs", "wild"]);
  assert.equal((await stored("places-shift"))[5].min, 90);
});

test("a page follows its TAH, and its unsaved edits outlast a reload", async (t) => {
  await cutEvenly("followed", ["a", "b"]);
  const page = await open(t, "tahs/followed");
  await node(page, "a").waitFor();
  await edit("followed", { rename: { node: "a", to: "theirs" } });
  await rename(page, "theirs", "mine");
  await page.reload();
  await save(page, 3);
  assert.deepEqual(await terms("followed"), ["mine", "b"]);
  await api("DELETE", "/v1/tahs/followed");
  await sees(page, "This TAH has been deleted.");
  await api("PUT", "/v1/tahs/followed", { table: "weather", column: "sky", generate: {} });
  await sees(page, "Of sky in weather. Version 1");
  await sees(region(page, "sky"), "fog");
  await button(page, "Delete").click();
  await answer(page);
  await page.getByRole("heading", { name: "TAHs" }).waitFor();
});

test("a rename keeps the drift, and another edit counts today's rows everywhere", async (t) => {
  await sql("CREATE TABLE tides AS SELECT n AS level FROM generate_series(1, 100) n");
  const children = [
    { term: "ebb", max: 51 },
    { term: "flood", min: 51 },
  ];
  await api("PUT", "/v1/tahs/tides", { table: "tides", column: "level", root: { children } });
  await sql("INSERT INTO tides SELECT 90 FROM generate_series(1, 100)");
  const page = await open(t, "tahs/tides");
  const tab = (/** @type {string} */ name) => page.getByRole("tab", { name }).click();
  await rename(page, "flood", "high");
  await save(page, 2);
  await tab("Drift");
  await sees(page, "shifted by 25.0%");

  await sql("INSERT INTO tides SELECT 10 FROM generate_series(1, 300)");
  await tab("Tree");
  await node(page, "high").press("c");
  await answer(page, { "Starts at": "61" });
  await sees(region(page, "level"), "500 rows");
  await sees(region(page, "level").getByRole("button", { name: "ebb" }), "72.0%");
  await sees(page.getByRole("row", { name: /ebb/ }), /360\s*72.0%/);
  await save(page, 3);
  await tab("Drift");
  await sees(page, "shifted by 0.0%");
});

test("a rename is refused with a link to each thing that it would break", async (t) => {
  await sql("CREATE TABLE rivers AS SELECT n AS depth FROM generate_series(1, 100) n");
  const generate = { terms: ["shallow", "deep"] };
  await api("PUT", "/v1/tahs/rivers", { table: "rivers", column: "depth", generate });
  const means = 'depth IS "deep"';
  await api("PUT", "/v1/concepts/risky", {
    table: "rivers",
    subject: "ford",
    term: "risky",
    means,
  });
  const source = `DEFINE EVENT rising AS INSERT ON rivers IF ${means}`;
  await api("PUT", "/v1/events/rising", { source });
  const page = await open(t, "tahs/rivers");
  const refusal = page.getByRole("dialog").getByRole("alert");
  await node(page, "deep").press("r");
  await answer(page, { Term: "bottomless" });
  await sees(refusal, 'would break the concept "risky" and the event "rising"');
  for (const name of ["one", "two"])
    await api("PUT", `/v1/rules/${name}`, { source: `ON INSERT ON rivers IF ${means}` });
  await answer(page);
  await link(refusal, "two").waitFor();
  const links = await refusal.getByRole("link").allTextContents();
  assert.deepEqual(links, ["one", "two", "risky", "rising"]);
  assert.deepEqual(await terms("rivers"), ["shallow", "deep"]);
});

test("a save whose reply is lost is no conflict with oneself", async (t) => {
  await cutEvenly("lost", ["a", "b"]);
  const page = await open(t, "tahs/lost");
  /** Lets the next save through, and then loses all replies for the TAH until `mend` is called. */
  const saveUnheard = async () => {
    const isOfTah = (/** @type {URL} */ { pathname }) => pathname.startsWith("/v1/tahs/lost");
    let isMended = false;
    await page.route(isOfTah, async (route) => {
      // So that the page learns of its version by saving again, and not by following.
      if (route.request().method() === "POST" && isMended) return page.unroute(isOfTah);
      if (route.request().method() === "POST") await route.fetch();
      return route.abort();
    });
    await button(page, "Save").click();
    await sees(page.locator(".toast"), "does not answer");
    isMended = true;
  };
  await rename(page, "a", "once");
  await saveUnheard();
  await save(page, 2);
  await region(page, "Unsaved changes").waitFor({ state: "detached" });

  await rename(page, "b", "twice");
  await saveUnheard();
  await edit("lost", { move_cut: { node: "twice", to: 25 } });
  await save(page, 3);
  await sees(page, "Version 4, edited");
  assert.deepEqual(await terms("lost"), ["once", "twice"]);
});

test("the list of versions says what each changed", async (t) => {
  await cutEvenly("told", ["a", "b", "c"]);
  await edit("told", { merge: { nodes: ["a", "b"], into: "ab" } });
  await edit("told", { split: { node: "c", into: ["d", "e"], at: 70 } });
  await edit("told", { rename: { node: "c", to: "de" } });
  await edit("told", { move_cut: { node: "e", to: 75 } });
  await api("PUT", "/v1/tahs/told", { ...(await api("GET", "/v1/tahs/told")), context: "sea" });
  await api("POST", "/v1/tahs/told/rollback", { version: 4 });
  const many = Array.from({ length: 20 }, (_, i) => `v${i}`);
  const children = [
    { term: "many", values: [...many, "zenith"] },
    { term: "few", values: ["sun"] },
  ];
  const body = { table: "weather", column: "sky", profile: "sets", root: { children } };
  await api("PUT", "/v1/tahs/sets", body);
  await edit("sets", { add: { under: "few", node: { values: ["zenith"] } } });

  const page = await open(t, "tahs/told?tab=versions");
  const said = async () => {
    await sees(page, "The first");
    return page.getByRole("tabpanel").locator("tbody td:nth-child(3)").allInnerTexts();
  };
  assert.deepEqual((await said()).reverse(), [
    "The first",
    "New: ab, under 40\n“a” is no longer a term\n“b” is no longer a term",
    "New: d, 40 to under 70\nNew: e, 70 and over",
    "“c” is now “de”",
    "d: 40 to under 75, was 40 to under 70\ne: 75 and over, was 70 and over",
    "context: sea, was none",
    "context: none, was sea\nd: 40 to under 70, was 40 to under 75\ne: 70 and over, was 75 and over",
  ]);
  await page.goto(page.url().replace("told", "sets"));
  await sees(page, "Of sky");
  assert.deepEqual(await said(), ["many: loses zenith\nfew: gains zenith", "The first"]);
});

test("the form keeps a second column whatever the method, and says what became of it", async (t) => {
  const page = await open(t, "new-tah");
  const fields = { Name: "pair", Table: "weather", Column: "wind", "Second column": "lat" };
  await field(page, "Method").selectOption("kmeans");
  for (const [label, text] of Object.entries(fields)) await field(page, label).fill(text);
  await field(page, "Method").selectOption("optimal");
  await button(page, "Save").click();
  await sees(page.getByRole("alert"), "take one column");
  await field(page, "Method").selectOption("disc");
  await button(page, "Save").click();
  await sees(page, "Of wind, lat in weather.");
  const { columns, generate } = await api("GET", "/v1/tahs/pair");
  assert.deepEqual([columns, generate], [["wind", "lat"], { method: "disc" }]);
  await api("DELETE", "/v1/tahs/pair");

  await page.goto(page.url().replace("tahs/pair", "new-tah"));
  await submit(page, { ...fields, Column: "sky" });
  await sees(page, "Of sky in weather, grouped by lat.");
});
