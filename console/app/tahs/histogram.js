// A column's values as bars on an axis that shows every cut.

import { snap } from "../ui/ticks.js";
import { scaleOf, toNumber } from "./scale.js";

/** @import { Bound, Values } from "../lib/types.js" */
/** @typedef {{low: number, high: number, rows: number, only?: number}} Bar `only` is the value of a bar that has just one. */

const BARS = 90;

/** @param {Values} values @param {Bound[]} cuts @param {Bound[]} [observed] The ends of the column when the tree was made. */
export function histogram({ bins: given = [], rows: total }, cuts, observed = []) {
  const bins = given.map(({ min, max, rows }) => ({
    min: toNumber(min),
    max: toNumber(max),
    rows,
  }));
  const scale = scaleOf(
    given[0]?.min ?? cuts[0] ?? 0,
    bins.length > 0 && bins.every(({ min, max }) => Number.isInteger(min) && Number.isInteger(max)),
  );
  /** @param {number} share */
  const quantile = (share) => {
    let seen = 0;
    return bins.find(({ rows }) => (seen += rows) >= share * total)?.max ?? 0;
  };
  const core = [
    ...(bins.length ? [quantile(0.005), quantile(0.995)] : observed.map(toNumber)),
    ...cuts.map(toNumber),
  ];
  const [low, high] = core.length ? [Math.min(...core), Math.max(...core)] : [0, 1];
  const span = high - low || Math.abs(high) || 1;
  // One faulty reading must not squeeze all the rest into a corner.
  const near = bins.filter(({ min, max }) => min >= low - span / 2 && max <= high + span / 2);
  const size = scale.step(span / BARS);
  const margin = Math.max(size, span / 40);
  // The outer classes need room for their terms.
  const room = cuts.flatMap((cut) => [toNumber(cut) - span / 12, toNumber(cut) + span / 12]);
  const from = Math.min(low, near[0]?.min ?? low, ...room) - margin;
  let to = Math.max(high, near.at(-1)?.max ?? high, ...room) + margin;

  /** @type {Bar[]} */
  let bars;
  if (near.length <= BARS && near.every(({ min, max }) => min === max)) {
    const gaps = near.slice(1).map(({ min }, i) => min - near[i].min);
    const usual = Math.min(span / 15, gaps.toSorted((a, b) => a - b)[gaps.length >> 1] ?? span);
    bars = near.map(({ min, rows }, i) => {
      const wide = Math.max(0.9 * Math.min(usual, gaps[i] ?? usual), span / 300);
      return { low: min, high: min + wide, only: min, rows };
    });
    to = Math.max(to, bars.at(-1)?.high ?? to);
  } else {
    /** @type {Map<number, number>} */
    const sums = new Map();
    for (const { min, max, rows } of near) {
      const index = Math.floor((min + max) / 2 / size + 1e-9);
      sums.set(index, (sums.get(index) ?? 0) + rows);
    }
    bars = [...sums].map(([index, rows]) => ({
      low: snap(index * size, size),
      high: (index + 1) * size,
      rows,
    }));
  }
  /** @param {{rows: number}[]} some */
  const sum = (some) => some.reduce((rows, bin) => rows + bin.rows, 0);
  const heights = bars.map(({ rows }) => rows).sort((a, b) => a - b);
  return {
    from,
    to,
    scale,
    bars,
    /** Whether the tallest bar would flatten most of the others. */
    isSteep: heights[heights.length - 1] > 30 * heights[heights.length >> 1],
    /** The step by which a cut moves. */
    fine: scale.step((to - from) / 600),
    beyond: total - sum(near),
    /** @param {number} least @param {number} above */
    rowsIn: (least, above) => sum(bins.filter(({ min }) => least <= min && min < above)),
  };
}
