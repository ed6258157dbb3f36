// Firings as they happen, newest first.

import { call } from "../lib/api.js";
import { fill, h, href, link } from "../lib/dom.js";
import { key, moment } from "../lib/format.js";
import { sleep } from "../lib/tasks.js";
import { badge, button, empty, heading, select, stack, table, toolbar } from "../ui/parts.js";
import { rowLine } from "../ui/row.js";
import { follow } from "./follow.js";
import { inBulk, REASONS } from "./withheld.js";

/** @import { Firing, View } from "../lib/types.js" */

const PAGE = 50;

/** @param {View} view */
export async function firingsPage({ query, signal }) {
  const filter = Object.fromEntries(
    ["rule", "key", "withheld"].map((name) => [name, query.get(name) ?? ""]),
  );
  const reason = select([["", "Withheld or not"], ...Object.keys(REASONS)], filter.withheld, {
    "aria-label": "Withheld",
  });
  const [rule, wanted] = [
    ["Rule", filter.rule],
    ["Key", filter.key],
  ].map(([label, value]) =>
    h("input", { type: "search", value, placeholder: label, "aria-label": label, size: 14 }),
  );
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    location.hash = href("firings", "", {
      rule: rule.value.trim(),
      key: wanted.value.trim(),
      withheld: reason.value,
    });
  };
  const form = h(
    "form",
    { class: "toolbar", on: { submit } },
    rule,
    wanted,
    reason,
    h("button", {}, "Filter"),
  );
  return stack(
    heading("Firings", "Each match of a rule, as it happens.", form),
    h("section", { class: "card" }, await liveFirings(filter, signal)),
  );
}

/** @param {Record<string, string>} filter @param {AbortSignal} signal */
export async function liveFirings(filter, signal) {
  /** @param {string} [after] @returns {Promise<Firing[]>} */
  const fetchPage = async (after) =>
    (
      await call("GET", "/v1/firings", {
        query: { ...filter, order: "desc", limit: PAGE, after },
        signal,
      })
    ).items;
  let newest = await fetchPage();
  let shown = newest;
  let [isHeld, isLive, isPointedAt, waiting] = [false, true, false, 0];
  const [list, state] = [h("div"), h("span")];
  const hold = button("Hold", () => (isHeld ? resume() : setHeld(true)));
  const older = button("Older", async () => {
    setHeld(true);
    const page = await fetchPage(shown.at(-1)?.id);
    if (page.length) draw(page);
    else older.disabled = true;
  });

  const drawState = () => {
    const held = badge(`held, ${waiting < PAGE ? waiting : `${PAGE} or more`} new`, "info");
    fill(state, !isLive ? badge("reconnecting", "warn") : isHeld ? held : badge("live"));
  };
  /** @param {Firing[]} firings */
  const draw = (firings) => {
    shown = firings;
    older.disabled = firings.length < PAGE;
    const next =
      "One appears here as soon as a rule matches. A backtest shows whether it would have.";
    fill(list, firings.length ? firingTable(firings, !filter.rule) : empty("No firings yet", next));
  };
  /** @param {boolean} held */
  const setHeld = (held) => {
    isHeld = held;
    hold.textContent = held ? "Follow" : "Hold";
    drawState();
  };
  const resume = () => {
    waiting = 0;
    setHeld(false);
    draw(newest);
  };
  const refresh = async () => {
    const page = await fetchPage();
    const known = page.findIndex(({ id }) => id === newest[0]?.id);
    if (known === 0 || !page.length) return;
    newest = page;
    waiting += known < 0 ? page.length : known;
    // Drawing waits for the end of a click, or the link would be gone from under it.
    while (isPointedAt && !signal.aborted) await sleep(100, signal);
    if (isHeld) drawState();
    else resume();
  };
  addEventListener("pointerdown", () => (isPointedAt = true), { signal });
  for (const end of ["pointerup", "pointercancel", "contextmenu"]) {
    addEventListener(end, () => (isPointedAt = false), { signal });
  }
  follow(filter, signal, refresh, (live) => {
    isLive = live;
    drawState();
  });
  resume();
  const reload = async () => {
    newest = await fetchPage();
    resume();
  };
  const bulk = filter.rule && filter.withheld ? inBulk(filter, reload) : [];
  return stack(toolbar(state, h("span", { class: "spacer" }), bulk, hold, older), list);
}

/** @param {Firing[]} firings @param {boolean} withRule */
function firingTable(firings, withRule) {
  const rows = firings.map((firing) => [
    h(
      "a",
      { href: href("firings", firing.id), "data-key": firing.id },
      h("time", {}, moment(firing.fired_at)),
    ),
    ...(withRule ? [link("rules", firing.rule)] : []),
    [key(firing.key), " ", marks(firing)].flat(),
    rowLine(firing.events.at(-1)),
  ]);
  return table(["Fired", ...(withRule ? ["Rule"] : []), "Key", "Last row"], rows);
}

/** What sets a firing apart from an ordinary one. @param {Firing} firing */
export function marks({
  alert,
  withheld,
  replayed_at: replayed,
  dismissed_at: dismissed,
  certainty,
}) {
  return [
    alert != null && link("alerts", alert.id, badge(alert.event, "info")),
    withheld && badge(`withheld: ${withheld}`, "warn"),
    replayed ? badge("replayed", "good") : dismissed && badge("dismissed"),
    certainty === "maybe" && badge("maybe", "warn"),
  ];
}
