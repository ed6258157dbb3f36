// Round numbers for axes.

/** The least of 1, 2 and 5 times a power of ten that reaches `rough`. @param {number} rough */
export function niceStep(rough) {
  const power = Math.floor(Math.log10(rough));
  const steps = [1, 2, 5, 10].map((digit) => Number(`${digit}e${power}`));
  return steps.find((step) => step >= rough) ?? 1;
}

/** The multiple of `step` nearest to `value`, without a float's stray digits. @param {number} value @param {number} step */
export function snap(value, step) {
  return Number((Math.round(value / step) * step).toPrecision(15));
}

/** @param {number} from @param {number} to @param {number} step */
export function multiples(from, to, step) {
  const first = Math.ceil(from / step);
  const length = Math.floor(to / step) - first + 1;
  return Array.from({ length }, (_, i) => snap((first + i) * step, step));
}
