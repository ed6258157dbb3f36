// The server's messages name routes and give times in UTC. Here they name pages and the reader's times.

import { h, href } from "../lib/dom.js";
import { time } from "./time.js";

/** @import { Child } from "../lib/dom.js" */

/** @param {string} text @param {Parameters<typeof href>} place */
function to(text, ...place) {
  return h("a", { href: href(...place) }, text);
}

/** @param {string} search */
function query(search = "") {
  return Object.fromEntries(new URLSearchParams(search));
}

/** A name ends where the sentence goes on. */
const NAME = String.raw`([^/]+?)(?=[,;]|\.?$| says )`;

/** The first that fits applies. @type {[string, (...groups: string[]) => Child][]} */
const PHRASES = [
  [
    String.raw`PUT /v1/(action|stream|event|concept|source)s/${NAME}`,
    (kind, name) => to(`New ${kind}`, `new-${kind}`, "", { name }),
  ],
  [String.raw`PUT /v1/tahs/${NAME}`, (name) => to("New TAH", "new-tah", "", { name })],
  [
    String.raw`/v1/rules/([^/]+)/(errors|late)`,
    (name, tab) => to(`The tab ${tab === "late" ? "Late" : "Errors"}`, "rules", name, { tab }),
  ],
  [
    String.raw`/v1/tahs/([^/]+)/versions`,
    (name) => to("Versions", "tahs", name, { tab: "versions" }),
  ],
  [String.raw`POST /v1/actions/([^/]+)/resume`, (name) => to("Resume", "actions", name)],
  [
    String.raw`/v1/(tahs|sources)/${NAME}`,
    (section, name) => to(`the page of ${name}`, section, name),
  ],
  [
    String.raw`POST /v1/deliveries/discard with state=pending and their action or rule`,
    () => ["discard them under ", to("Deliveries", "deliveries", "", { state: "pending" })],
  ],
  [
    String.raw`/v1/deliveries\?state=(\w+)`,
    (state) => to(`The list of ${state} deliveries`, "deliveries", "", { state }),
  ],
  [
    String.raw`/v1/firings\?(\S+) against your tables; POST /v1/firings/replay\S+ (.*) /v1/firings/dismiss`,
    (search, effect) => [
      to("these firings", "firings", "", query(search)),
      ` against your tables; there “Replay all” ${effect} “Dismiss all”`,
    ],
  ],
  [String.raw`POST /v1/restore/confirm`, () => to("“Confirm the restore”", "")],
  [String.raw`put the rule with \?reset=true to start afresh`, () => "the rule must start afresh"],
  [String.raw`the rule's /late`, () => "the rule's tab Late"],
  [String.raw`its /gaps`, () => "Its page"],
  [
    String.raw`(?<=\b(?:at|from|to|since|until|between|and) )(\d{4}-\d\d-\d\d[T ][\d:.]+(?:Z| UTC))`,
    (written) => time(written.replace(" UTC", "Z").replace(" ", "T")),
  ],
];
const PATTERNS = PHRASES.map(([source]) => new RegExp(String.raw`(?<!\S)${source}`, "i"));

/** @param {string} text @returns {import("../lib/dom.js").Leaf[]} */
export function linked(text) {
  for (const [index, pattern] of PATTERNS.entries()) {
    const found = pattern.exec(text);
    if (!found) continue;
    const [before, after] = [text.slice(0, found.index), text.slice(found.index + found[0].length)];
    const own = [PHRASES[index][1](...found.slice(1))].flat(2);
    return [...linked(before), ...own, ...linked(after)];
  }
  return [text];
}
