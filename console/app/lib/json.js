// JSON whose numbers keep every digit.

/** A number that a float would print differently, such as 9007199254740993 or 1.50. */
export class Exact {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/g;
/** Carries such numbers through `JSON.parse` as strings that no data can pose as. */
const MARK = `${crypto.getRandomValues(new Uint32Array(4)).join("")}:`;

/** @param {string} text @returns {any} */
export function parse(text) {
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    token[0] === '"' || String(Number(token)) === token ? token : `"${MARK}${token}"`,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK)
      ? new Exact(value.slice(MARK.length))
      : value,
  );
}

/** @param {unknown} value @param {number} [indent] */
export function stringify(value, indent) {
  const text = JSON.stringify(value, (_, v) => (v instanceof Exact ? MARK + v.text : v), indent);
  return text.replace(new RegExp(`"${MARK}([^"]*)"`, "g"), "$1");
}
