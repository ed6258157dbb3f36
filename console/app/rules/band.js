// A key's values over time, with the band that UNUSUAL expected and the rule's firings.

import { call, path } from "../lib/api.js";
import { fill, h, onWidth, svg } from "../lib/dom.js";
import { key, moment, plural } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { field, later, muted, select, stack } from "../ui/parts.js";
import { multiples, niceStep } from "../ui/ticks.js";

/** @import { Backtest, Firing, Num } from "../lib/types.js" */
/** @typedef {{at: string, value: Num, min: Num | null, max: Num | null}} Point */
/** @typedef {{of: string, key: unknown[], points: Point[]}} Band */

const [HEIGHT, TOP, BOTTOM, LEFT] = [220, 8, 22, 52];

/** Nothing, unless the rule has an UNUSUAL. @param {Backtest} test @param {AbortSignal} signal */
export function bands(test, signal) {
  const route = path`/v1/backtests/${test.id}`;
  return later(async () => {
    /** @type {{items: Band[]}} */
    const { items } = await call("GET", `${route}/bands`, { query: { limit: 10 }, signal });
    if (!items.length) return null;
    /** @type {{items: Firing[]}} */
    const firings = await call("GET", `${route}/firings`, { query: { limit: 1000 }, signal });
    const keys = new Map([...test.keys, ...items].map((own) => [stringify(own.key), key(own.key)]));
    const [charts, chosen] = [h("div"), select([...keys], null, { on: { change: () => show() } })];
    const draw = async (/** @type {string} */ wanted) => {
      /** @type {{items: Band[]}} */
      const own = await call("GET", `${route}/bands`, { query: { key: wanted }, signal });
      const fired = firings.items.filter((it) => stringify(it.key) === wanted && !it.throttled);
      const times = fired.map((firing) => Date.parse(firing.fired_at));
      if (!own.items.length)
        return muted("This backtest has too many keys to keep this one's values.");
      return stack(own.items.flatMap((band) => [h("h2", {}, band.of), chart(band, times)]));
    };
    /** @type {() => unknown} */
    const show = () =>
      fill(
        charts,
        later(() => draw(chosen.value)),
      );
    show();
    return stack(keys.size > 1 && field("Key", chosen), charts);
  });
}

/** @param {Band} band @param {number[]} firings When each fired. */
function chart({ of, points }, firings) {
  const element = h("div", { class: "band" });
  const times = points.map((point) => Date.parse(point.at));
  const [from, to] = [times[0], Math.max(times[0] + 1, ...times)];
  // The axis is for the values. A band that reaches far beyond them is cut off.
  const values = points.map((point) => Number(point.value));
  const room = (Math.max(...values) - Math.min(...values)) * 0.15 || 1;
  const [least, most] = [Math.min(...values) - room, Math.max(...values) + room];
  /** @param {number} value */
  const y = (value) =>
    TOP + Math.min(1, Math.max(0, (most - value) / (most - least))) * (HEIGHT - TOP - BOTTOM);

  onWidth(element, (width) => {
    const x = (/** @type {number} */ time) => LEFT + ((time - from) / (to - from)) * (width - LEFT);
    const judged = points.flatMap((point, i) =>
      point.min == null && point.max == null ? [] : [{ ...point, x: x(times[i]) }],
    );
    const edge = [
      ...judged.map((point) => `${point.x},${y(Number(point.max ?? Infinity))}`),
      ...judged.map((point) => `${point.x},${y(Number(point.min ?? -Infinity))}`).reverse(),
    ];
    const grid = multiples(least, most, niceStep((most - least) / 4)).flatMap((level) => [
      svg("line", { class: "grid", x1: LEFT, x2: width, y1: y(level), y2: y(level) }),
      svg(
        "text",
        { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" },
        level.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 4 }),
      ),
    ]);
    const marks = firings.map((time) =>
      svg(
        "line",
        { class: "firing", x1: x(time), x2: x(time), y1: TOP, y2: HEIGHT - BOTTOM },
        svg("title", {}, `Fired at ${moment(time)}`),
      ),
    );
    const line = values.map((value, i) => `${x(times[i])},${y(value)}`);
    const label = `${of} with its expected band, and ${plural(firings.length, "firing")}`;
    fill(
      element,
      svg(
        "svg",
        { width, height: HEIGHT, role: "img", "aria-label": label },
        grid,
        svg("polygon", { class: "expected", points: edge.join(" ") }),
        marks,
        svg("polyline", { class: "values", points: line.join(" ") }),
        svg("text", { x: LEFT, y: HEIGHT - 5 }, moment(from)),
        svg("text", { x: width, y: HEIGHT - 5, "text-anchor": "end" }, moment(to)),
      ),
    );
  });
  return element;
}
