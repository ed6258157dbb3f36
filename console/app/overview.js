// The first page: what is firing, what needs attention, what runs, and how often rules fire.

import { alertTable } from "./alerts/list.js";
import { address, setQuery } from "./lib/address.js";
import { call } from "./lib/api.js";
import { fill, h, href, link } from "./lib/dom.js";
import { change, follow, refresh } from "./lib/follow.js";
import { bytes, count, duration, plural, sentence } from "./lib/format.js";
import { forbidden } from "./lib/session.js";
import { SUGGEST, suggestionList } from "./rules/suggestions.js";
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
  later,
  linkButton,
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

/** @type {Record<string, {title: string, step: number, buckets: number}>} */
const PERIODS = {
  "10m": { title: "Last 10 minutes", step: 10, buckets: 60 },
  "1h": { title: "Last hour", step: 60, buckets: 60 },
  "1d": { title: "Last day", step: 1200, buckets: 72 },
  "1w": { title: "Last week", step: 7200, buckets: 84 },
};

/** The section whose page is about a matter's subject. @type {Record<string, string>} */
const SECTIONS = {
  broken_rule: "rules",
  missing_trigger: "rules",
  open_transaction: "rules",
  dropped_partial_matches: "rules",
  paused_action: "actions",
  unreachable_source: "sources",
  large_log: "sources",
  stream_gap: "streams",
};

/** @param {View} view */
export async function overviewPage({ signal }) {
  const [top, chart, bottom] = [stack(), h("div"), h("div")];
  const fired = h("div", { class: "contents" });
  const suggested = h("div");
  const titles = Object.entries(PERIODS).map(
    ([name, { title }]) => /** @type {[string, string]} */ ([name, title]),
  );
  const given = address().query.get("period") ?? "";
  const period = select(titles, Object.hasOwn(PERIODS, given) ? given : "1h", {
    "aria-label": "Period",
  });
  period.addEventListener("change", () => {
    setQuery({ period: period.value }, "replaceState");
    refresh();
  });

  /** @param {AbortSignal} each */
  const readCounts = async (each) => {
    const { title, ...query } = PERIODS[period.value];
    return { title, ...(await call("GET", "/v1/firings/counts", { query, signal: each })) };
  };
  /** @param {{title: string, timeline: Bucket[], complete: boolean}} counts */
  const showCounts = ({ title, timeline, complete }) => {
    const total = `${count(timeline.reduce((sum, bucket) => sum + bucket.count, 0))}${complete ? "" : "+"}`;
    fill(fired, figure("Firings", total, title.toLowerCase(), href("firings")));
    fill(chart, bars(timeline), !complete && muted("Only the newest 250,000 firings are counted."));
  };
  /** @param {AbortSignal} each */
  const readStatus = (each) =>
    Promise.all([
      call("GET", "/v1/status", { signal: each }),
      call("GET", "/v1/alerts", { query: { state: "firing", limit: 10 }, signal: each }),
    ]);
  /** @param {[Status, {items: Alert[], next: string | null}]} both */
  const showStatus = ([status, firing]) => {
    const more =
      firing.next && h("a", { href: href("alerts", "", { state: "firing" }) }, "Show all");
    const isFiring = firing.items.length > 0;
    if (hasRules(status) || forbidden(SUGGEST)) fill(suggested);
    else if (!suggested.hasChildNodes())
      fill(suggested, card("Rules that your data suggests", suggestionList(signal)));
    fill(
      top,
      isFiring && card("Firing now", alertTable(firing.items), more),
      (!isFiring || status.attention.length > 0) && attention(status),
      figures(status, fired),
    );
    fill(bottom, columns(card("Agents", agents(status)), card("Sources", sources(status))));
  };
  const counted = later(() =>
    follow(signal, readCounts, showCounts, { pause: 5000 }).then(() => chart),
  );
  await follow(signal, readStatus, showStatus);
  return stack(
    heading("Overview", "What is firing, and what needs attention."),
    top,
    suggested,
    card("Firings over time", counted, period),
    bottom,
  );
}

/** @param {Status} status */
function hasRules({ rules }) {
  return rules.active + rules.paused + rules.broken > 0;
}

/** @param {Status} status */
function attention(status) {
  const items = status.attention;
  if (items.length) {
    return items.map(({ level, kind, subject, message, hint }) => {
      const to = placeOf(kind, subject);
      /** @type {HTMLElement[]} */
      const open = to ? [linkButton("Open", to)] : [];
      if (kind === "restored") open.push(confirmRestore());
      return notice(
        level === "error" ? "bad" : "warn",
        sentence(message),
        hint && sentence(hint),
        ...open,
      );
    });
  }
  if (hasRules(status)) return notice("good", "Nothing needs attention.");
  return notice(
    "info",
    "There are no rules yet.",
    "A rule says what to watch for in your tables, and an action what to do then.",
    linkButton("New action", href("new-action"), { needs: "PUT /v1/actions/{name}" }),
    linkButton("New rule", href("new-rule"), { class: "primary" }),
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
  const work = () => change("POST", "/v1/restore/confirm");
  return button("Confirm the restore", () => ask(form, work), {
    needs: "POST /v1/restore/confirm",
  });
}

/** The page on which a matter can be looked into. @param {string} kind @param {string | null} subject */
function placeOf(kind, subject) {
  if (kind === "withheld_firings")
    return href("firings", "", { rule: subject ?? "", withheld: "gap" });
  if (subject && ["evaluation_errors", "late_events"].includes(kind))
    return href("rules", subject, { tab: kind === "late_events" ? "late" : "errors" });
  if (kind.includes("dead"))
    return href("deliveries", "", { state: "dead", action: subject ?? "" });
  if (kind.includes("deliver"))
    return href("deliveries", "", { state: "pending", action: subject ?? "" });
  return SECTIONS[kind] ? href(SECTIONS[kind], subject ?? "") : null;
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
      link("sources", source.name),
      badge(source.capture),
      source.lag_seconds == null ? "–" : duration(Number(source.lag_seconds)),
      source.log_bytes == null ? "–" : bytes(source.log_bytes),
      count(source.gaps.length),
    ]),
  );
}
