// The first page: what is firing, what needs attention, what runs, and how often rules fire.

import { alertTable } from "./alerts/list.js";
import { call } from "./lib/api.js";
import { fill, h, href } from "./lib/dom.js";
import { bytes, count, duration, plural, sentence } from "./lib/format.js";
import { newRuleButton } from "./rules/list.js";
import { bars } from "./ui/bars.js";
import { ask } from "./ui/dialog.js";
import {
  badge,
  button,
  card,
  columns,
  empty,
  figure,
  heading,
  muted,
  notice,
  select,
  stack,
  table,
  when,
} from "./ui/parts.js";

/** @import { Alert, Bucket, Num, View } from "./lib/types.js" */
/**
 * @typedef {object} Status
 * @property {{id: string, kinds: string[], host: string, started_at: string, seen_at: string, shards: number[]}[]} agents
 * @property {{name: string, lag_seconds: Num | null, log_bytes: number | null, capture: string, gaps: unknown[]}[]} sources
 * @property {{active: number, paused: number, broken: number}} rules
 * @property {{pending: number, dead: number}} deliveries
 * @property {{level: string, kind: string, subject: string | null, message: string, hint: string | null}[]} attention
 */

/** @type {Record<string, {step: number, buckets: number}>} */
const PERIODS = {
  "Last 10 minutes": { step: 10, buckets: 60 },
  "Last hour": { step: 60, buckets: 60 },
  "Last day": { step: 1200, buckets: 72 },
  "Last week": { step: 7200, buckets: 84 },
};

const OF_A_RULE = [
  "broken_rule",
  "open_transaction",
  "evaluation_errors",
  "late_events",
  "dropped_partial_matches",
];

/** @param {View} view */
export async function overviewPage({ signal, every }) {
  const [top, chart, bottom] = [stack(), h("div"), h("div")];
  const period = select(Object.keys(PERIODS), "Last hour", { "aria-label": "Period" });
  const refresh = async () => {
    /** @type {[Status, {timeline: Bucket[], complete: boolean}, {items: Alert[], next: string | null}]} */
    const [status, { timeline, complete }, firing] = await Promise.all([
      call("GET", "/v1/status", { signal }),
      call("GET", "/v1/firings/counts", { query: PERIODS[period.value], signal }),
      call("GET", "/v1/alerts", { query: { state: "firing", limit: 10 }, signal }),
    ]);
    const total = timeline.reduce((sum, bucket) => sum + bucket.count, 0);
    const fired = figure(
      "Firings",
      `${count(total)}${complete ? "" : "+"}`,
      period.value.toLowerCase(),
      href("firings"),
    );
    const more =
      firing.next && h("a", { href: href("alerts", "", { state: "firing" }) }, "Show all");
    const isFiring = firing.items.length > 0;
    fill(
      top,
      isFiring && card("Firing now", alertTable(firing.items, refresh), more),
      (!isFiring || status.attention.length > 0) && attention(status),
      figures(status, fired),
    );
    fill(chart, bars(timeline), !complete && muted("Only the newest 250,000 firings are counted."));
    fill(bottom, columns(card("Agents", agents(status)), card("Sources", sources(status))));
  };
  await refresh();
  every(5000, refresh);
  // A failure shows at the next regular refresh.
  period.addEventListener("change", () => refresh().catch(() => {}));
  return stack(
    heading("Overview", "Times are in UTC."),
    top,
    card("Firings over time", chart, period),
    bottom,
  );
}

/** @param {Status} status */
function attention({ attention: items, rules }) {
  if (items.length) {
    return items.map(({ level, kind, subject, message, hint }) => {
      const to = placeOf(kind, subject);
      /** @type {HTMLElement[]} */
      const open = to ? [h("a", { class: "button", href: to }, "Open")] : [];
      if (kind === "restored") open.push(confirmRestore());
      return notice(
        level === "error" ? "bad" : "warn",
        sentence(message),
        hint && sentence(hint),
        ...open,
      );
    });
  }
  if (rules.active + rules.paused + rules.broken) return notice("good", "Nothing needs attention.");
  return notice(
    "info",
    "There are no rules yet.",
    "A rule says what to watch for in your tables.",
    newRuleButton(),
  );
}

function confirmRestore() {
  const effect =
    "Everything that was held goes to the real receivers, and other sources are read and written again. " +
    "Stop the original's Watchword first.";
  const form = {
    title: "Let this database take the original's place?",
    body: h("p", {}, effect),
    verb: "Confirm",
    danger: true,
  };
  const work = () => call("POST", "/v1/restore/confirm");
  return button("Confirm the restore", () => ask(form, work), {
    needs: "POST /v1/restore/confirm",
  });
}

/** The page on which a matter can be looked into. @param {string} kind @param {string | null} subject */
function placeOf(kind, subject) {
  if (kind === "withheld_firings")
    return href("firings", "", { rule: subject ?? "", withheld: "gap" });
  if (kind === "paused_action") return href("actions", subject ?? "");
  if (kind.includes("dead"))
    return href("deliveries", "", { state: "dead", action: subject ?? "" });
  if (kind.includes("deliver"))
    return href("deliveries", "", { state: "pending", action: subject ?? "" });
  return OF_A_RULE.includes(kind) ? href("rules", subject ?? "") : null;
}

/** @param {Status} status @param {HTMLElement} fired */
function figures({ rules, deliveries, sources: all }, fired) {
  const lags = all.flatMap((source) =>
    source.lag_seconds == null ? [] : Number(source.lag_seconds),
  );
  return h(
    "div",
    { class: "figures" },
    figure(
      "Active rules",
      count(rules.active),
      `${count(rules.paused)} paused, ${count(rules.broken)} broken`,
      href("rules"),
    ),
    fired,
    figure("Lag", lags.length ? duration(Math.max(...lags)) : "–", plural(all.length, "source")),
    figure(
      "Dead deliveries",
      count(deliveries.dead),
      `${count(deliveries.pending)} pending`,
      href("deliveries", "", { state: "dead" }),
    ),
  );
}

/** @param {Status} status */
function agents(status) {
  if (!status.agents.length) return empty("No agent is running", "Start one with watchword serve.");
  return table(
    ["Host", "Runs", "#Shards", "Started", "Seen"],
    status.agents.map((agent) => [
      h("span", { title: agent.id }, agent.host),
      agent.kinds.map((kind) => badge(kind)),
      count(agent.shards.length),
      when(agent.started_at),
      when(agent.seen_at),
    ]),
  );
}

/** @param {Status} status */
function sources(status) {
  return table(
    ["Source", "Capture", "#Lag", "#Log", "#Gaps"],
    status.sources.map((source) => [
      source.name,
      badge(source.capture),
      source.lag_seconds == null ? "–" : duration(Number(source.lag_seconds)),
      source.log_bytes == null ? "–" : bytes(source.log_bytes),
      count(source.gaps.length),
    ]),
  );
}
