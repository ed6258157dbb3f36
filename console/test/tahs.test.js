import assert from "node:assert/strict";
import { after, test } from "node:test";
import { answer, button, MARKUP, region, sees, showsMarkupAsText, start } from "./harness.js";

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
  await button(second, "Save").click();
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
  await button(page, "New TAH").click();
  await page.getByLabel("Column", { exact: true }).selectOption("lat");
  await page.getByLabel("Second column").selectOption("lon");
  await answer(page, { Terms: "east, west", Name: "places" });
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
