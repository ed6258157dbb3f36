// Rules: their list, and what the page of one has besides its text.

import { discarding } from "../deliveries/list.js";
import { firingList } from "../firings/list.js";
import { path, tagged } from "../lib/api.js";
import { fill, h, href, link } from "../lib/dom.js";
import { change } from "../lib/follow.js";
import { count, plural, sentence } from "../lib/format.js";
import { turns } from "../lib/tasks.js";
import { ask } from "../ui/dialog.js";
import { linked } from "../ui/hints.js";
import { SEARCH } from "../ui/list.js";
import { badge, button, card, figure, later, notice, stack, toast } from "../ui/parts.js";
import { tabs } from "../ui/tabs.js";
import { backtestPanel } from "./backtest.js";
import { excerpt } from "./code.js";
import { fetchCatalog } from "./complete.js";
import { noticePanel, partialPanel, stepTable } from "./inspect.js";
import { trialPanel } from "./trial.js";
import { waitingPanel, whyPanel } from "./why.js";
import { workbench } from "./workbench.js";

/** @import { Rule, View } from "../lib/types.js" */

/** The warnings that come of how a rule runs, which a check of its text does not give. */
const RUNNING = ["waiting", "unreachable_source", "open_transaction", "cycle", "possible_loop"];

/** @type {import("../definitions/kind.js").Kind} */
export const rules = {
  word: "rule",
  title: "Rules",
  about: "What Watchword watches for.",
  first: "Write one here and backtest it, or load a folder of them with watchword apply.",
  columns: ["#Firings", "#Partial", "#Errors"],
  filters: [
    SEARCH,
    { name: "state", label: "State", choices: [["", "any"], "active", "paused", "broken"] },
  ],
  state: ({ state }) => badge(state),
  summary: ({ source, problem }) => [
    excerpt(source),
    problem && h("span", { class: "error" }, linked(problem)),
  ],
  /** @param {Rule} rule */
  row: ({ stats }) => [
    count(stats.firings),
    count(stats.partial_matches),
    h("span", { class: stats.errors ? "error" : null }, count(stats.errors)),
  ],
  naming: "Saving puts triggers on its tables, and it starts at once.",
  editor: ruleEditor,
  toBody: ({ source = "" }) => ({ source }),
  parts: ({ name }) => ({
    controls({ state }) {
      const [verb, text] = state === "paused" ? ["resume", "Resume"] : ["pause", "Pause"];
      const toggle = () => change("POST", path`/v1/rules/${name}/${verb}`);
      const props = { needs: `POST /v1/rules/{name}/${verb}`, "data-key": "pause" };
      return [discarding({ rule: name }), button(text, toggle, props)];
    },
    status,
  }),
  removal: {
    effect: "Its partial matches go with it. Its firings stay.",
    fields: [{ name: "discard", label: "Also discard its pending deliveries", type: "check" }],
    done: (left) =>
      left?.pending &&
      toast(
        notice("warn", `${plural(left.pending, "delivery", "deliveries")} will still be sent.`),
      ),
  },
};

/** @param {View} view @param {boolean} isNew @returns {import("../definitions/kind.js").Editor} */
function ruleEditor(view, isNew) {
  const { name, signal } = view;
  const catalog = fetchCatalog(signal);
  const bench = workbench(catalog, signal, () => backtest.sync());
  const backtest = backtestPanel(bench, signal);
  /** @type {import("../ui/fields.js").Field[]} */
  const fields = [{ name: "source", label: "Rule text", type: "code", control: bench }];
  if (isNew) return { fields, isWorkbench: true, below: card("Backtest", backtest.element) };

  const [steps, below] = [h("div"), h("div")];
  /** @type {Rule | null} */
  let shown = null;
  const panelsTurn = turns(signal);
  /** @param {Rule | null} rule */
  const draw = (rule) => {
    const before = shown;
    shown = rule;
    if (!rule) return void (panelsTurn() && fill(below));
    fill(steps, stepTable(rule));
    if (before && (before.exact !== rule.exact || before.problem !== rule.problem)) bench.check();
    if (before?.version === rule.version && before.created_at === rule.created_at) return;
    /** @type {Parameters<typeof tabs>[0]} */
    const panels = {
      Firings: (own) => firingList(own, name),
      Backtest: () => backtest.element,
      "Partial matches": (own) => partialPanel(view, own),
      Waiting: (own) => waitingPanel(view, own),
      "Why didn't it fire?": (own) => whyPanel(view, own),
      "Try a row": () => later(async () => trialPanel(rule, (await catalog).tables)),
      Steps: () => steps,
      Late: (own) => noticePanel(view, "late", own),
      Errors: (own) => noticePanel(view, "errors", own),
    };
    fill(below, tabs(panels, panelsTurn()));
  };
  return { fields, isWorkbench: true, below, draw };
}

/** @param {Rule} rule */
function restarting({ name }) {
  const route = path`/v1/rules/${name}`;
  const work = async () => {
    const { value, etag } = await tagged("GET", route);
    await change("PUT", route, { body: { source: value.source }, query: { reset: true }, etag });
  };
  const body = h("p", {}, "Its partial matches are discarded.");
  const spec = { title: `Start ${name} afresh?`, body, verb: "Start afresh", danger: true };
  return button("Start afresh", () => ask(spec, work), { needs: "PUT /v1/rules/{name}" });
}

/** @param {Rule} rule */
function status(rule) {
  const { name, stats, problem, warnings, hidden_columns: hidden } = rule;
  /** @param {string} tab */
  const to = (tab) => href("rules", name, { tab });
  const figures = [
    figure("Firings", count(stats.firings)),
    figure(
      "Partial matches",
      count(stats.partial_matches),
      stats.dropped > 0 && `${count(stats.dropped)} dropped`,
    ),
    stats.withheld > 0 &&
      figure(
        "Withheld for a gap",
        count(stats.withheld),
        "review and replay",
        href("firings", "", { rule: name, withheld: "gap" }),
      ),
    stats.learning_keys > 0 && figure("Keys still learning", count(stats.learning_keys)),
    stats.remembered_keys > 0 && figure("Keys remembered", count(stats.remembered_keys)),
    stats.waiting_events > 0 &&
      figure("Waiting events", count(stats.waiting_events), "not judged yet", to("waiting")),
    figure("Late events", count(stats.late), null, stats.late ? to("late") : undefined),
    figure("Errors", count(stats.errors), null, stats.errors ? to("errors") : undefined),
  ];
  const waits = warnings.filter(({ code }) => RUNNING.includes(code));
  return stack(
    problem?.includes("?reset=true")
      ? notice("bad", sentence(problem), null, restarting(rule))
      : problem && notice("bad", sentence(problem), "Mend the cause or the text, then save."),
    waits.map(({ message, hint }) => notice("warn", sentence(message), hint && sentence(hint))),
    h("div", { class: "figures" }, figures),
    hidden.length > 0 &&
      h(
        "p",
        { class: "muted" },
        `The values of ${hidden.join(", ")} are hidden. To show one, list it among the revealed columns of `,
        link("sources", "", "its source"),
        ".",
      ),
  );
}
