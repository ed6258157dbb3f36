// The parts that need no browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { parse, stringify } from "../app/lib/json.js";
import { complete } from "../app/rules/complete.js";
import { tokenize } from "../app/rules/tokens.js";
import { histogram } from "../app/tahs/histogram.js";

test("numbers keep every digit", () => {
  const text = '{"a":[9007199254740993,1.50,-0,1e400,2],"b":"3.10 \\" 4.0"}';
  assert.equal(stringify(parse(text)), text);
});

test("tokens cover any text, and tell terms from names", () => {
  const source = `on INSERT ON "T" -- it's\nIF t.day IS NOT "a""b" FOLLOWED-BY '😀 $p$`;
  const tokens = tokenize(source);
  assert.equal(tokens.map(({ text }) => text).join(""), source);
  assert.equal(
    tokens.flatMap(({ kind }) => (kind === "space" ? [] : kind)).join(" "),
    "keyword keyword keyword quoted comment keyword word sign word keyword keyword term keyword text",
  );
});

test("completion offers what fits at the caret", () => {
  /** @param {string} name @param {string[]} columns */
  const table = (name, ...columns) => ({
    name,
    columns: columns.map((own) => ({ name: own, written: own, type: "" })),
  });
  const root = {
    term: null,
    children: [
      { term: "calm", children: [] },
      { term: "gale", children: [] },
    ],
  };
  /** @type {any} */
  const catalog = {
    tables: [table("weather", "wind", "origin"), table("shop.orders", "total", "owner")],
    tahs: [{ name: "winds", table: "weather", column: "wind", root }],
    concepts: [],
    actions: [{ name: "hook" }],
    events: [],
    streams: [],
  };
  const cases = {
    "ON INSERT ON |": "weather, shop.orders",
    "ON UPDATE OF a, b ON shop.o|": "shop.orders",
    "ON INSERT ON weather IF ori|": "origin",
    "ON INSERT ON weather IF origin|": "",
    "ON INSERT ON weather IF tot|": "",
    "ON INSERT ON weather IF origin = 'wi|": "",
    "ON INSERT ON weather IF wind IS AT LEAST |": '"calm", "gale"',
    'ON INSERT ON shop.orders IF total IS "very|': '"very low", "very high"',
    "DEFINE EVENT a AS INSERT ON weather; DEFINE EVENT b AS INSERT ON shop.orders; ON a AND b IF b.|":
      "total, owner",
    "ON a followed-|": "FOLLOWED-BY",
    "ON a USE-TAH |": "winds",
    "ON a DO hook[1, 2], |": "hook",
  };
  for (const [source, expected] of Object.entries(cases)) {
    const { choices } = complete(source.replace("|", ""), source.indexOf("|"), catalog, false);
    assert.equal(choices.map(({ text }) => text).join(", "), expected, source);
  }
});

test("one faulty reading does not stretch a histogram", () => {
  const bins = [...Array(40).keys(), 1048].map((value) => ({
    min: value,
    max: value,
    rows: value < 40 ? 100 : 1,
  }));
  const drawn = histogram(
    { shape: "ranges", columns: [], rows: 4001, sampled_from: null, bins },
    [20],
  );
  assert.deepEqual(
    [drawn.from, drawn.to, drawn.beyond, drawn.rowsIn(20, Infinity)],
    [-1, 40, 1, 2001],
  );
});
