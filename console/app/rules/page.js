// One rule, saved or new.

import { discarding } from "../deliveries.js";
import { liveFirings } from "../firings/list.js";
import { call, create, isStatus, path, tagged } from "../lib/api.js";
import { fill, h, href } from "../lib/dom.js";
import { count, plural, sentence } from "../lib/format.js";
import { forbidden } from "../lib/session.js";
import { ask } from "../ui/dialog.js";
import {
  badge,
  button,
  card,
  failure,
  field,
  figure,
  heading,
  later,
  notice,
  stack,
  toast,
} from "../ui/parts.js";
import { tabs } from "../ui/tabs.js";
import { backtestPanel } from "./backtest.js";
import { code } from "./code.js";
import { fetchCatalog } from "./complete.js";
import { explainPanel } from "./explain.js";
import { noticePanel, partialPanel, stepTable } from "./inspect.js";
import { workbench } from "./workbench.js";

/** @import { Rule, View } from "../lib/types.js" */

const SAVE = "PUT /v1/rules/{name}";

/** @param {View} view */
export async function newRulePage(view) {
  const bench = workbench("", fetchCatalog(view.signal), view.signal, () => backtest.sync());
  const backtest = backtestPanel(() => bench.editor.text, view.signal);
  view.isUnsaved = () => bench.editor.text.trim() !== "";
  const name = h("input", { required: true, autocapitalize: "off" });
  const form = {
    title: "Save the rule",
    verb: "Save",
    body: field("Name", name, "Saving puts triggers on its tables, and it starts at once."),
  };
  const work = async () => {
    await create(path`/v1/rules/${name.value.trim()}`, { source: bench.editor.text });
    view.isUnsaved = () => false;
    location.hash = href("rules", name.value.trim());
  };
  const save = saveButton(() => ask(form, work), view.signal);
  return stack(
    heading(
      "New rule",
      forbidden(SAVE)
        ? "You can try a rule here. An admin can save it."
        : "Nothing is installed until you save.",
      save,
    ),
    bench.element,
    card("Backtest", backtest.element),
  );
}

/** @param {View} view */
export async function rulePage(view) {
  const { name, signal } = view;
  const route = path`/v1/rules/${name}`;
  /** What the text in the editor began as. @type {{value: Rule, etag: string}} */
  let base = await tagged("GET", route, { signal });
  let rule = base.value;
  const catalog = fetchCatalog(signal);
  const [hidden, about, state, trouble, refusal, figures, steps] = [
    h("p", { class: "muted" }),
    h("span"),
    h("span"),
    stack(),
    h("div"),
    h("div", { class: "figures" }),
    h("div"),
  ];
  const bench = workbench(rule.source, catalog, signal, () => {
    backtest.sync();
    draw();
  });
  const backtest = backtestPanel(() => bench.editor.text, signal);
  // A text area turns every line end into a line feed.
  view.isUnsaved = () => bench.editor.text !== base.value.source.replace(/\r\n?/g, "\n");

  const draw = () => {
    const { stats, problem, version } = rule;
    fill(about, `Version ${version}`, view.isUnsaved() && ", with unsaved changes");
    fill(state, badge(rule.state));
    pause.textContent = rule.state === "paused" ? "Resume" : "Pause";
    save.disabled = forbidden(SAVE) != null || (!view.isUnsaved() && !problem);
    if (trouble.dataset.problem !== (problem ?? ""))
      fill(
        trouble,
        problem && notice("bad", sentence(problem), "Mend the cause or the text, then save."),
      );
    trouble.dataset.problem = problem ?? "";
    fill(
      figures,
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
      figure("Late events", count(stats.late)),
      figure("Errors", count(stats.errors)),
    );
    fill(steps, stepTable(rule));
    hidden.hidden = rule.hidden_columns.length === 0;
    hidden.textContent = `The values of ${rule.hidden_columns.join(", ")} are hidden. To show one, list it in its source's reveal_columns.`;
  };
  /** @param {string} etag @param {boolean} [reset] */
  const put = async (etag, reset) => {
    try {
      base = await tagged("PUT", route, {
        body: { source: bench.editor.text },
        etag,
        query: { reset },
      });
      rule = base.value;
      fill(refusal);
      toast(notice("good", `Saved as version ${rule.version}.`));
      draw();
    } catch (error) {
      const lost = isStatus(error, 409) && error.body.partial_matches;
      if (isStatus(error, 412)) await conflict();
      else if (!lost) fill(refusal, failure(error));
      else {
        const body = h(
          "p",
          {},
          `This changes the rule's shape, so its ${plural(lost, "partial match", "partial matches")} cannot be kept.`,
        );
        await ask(
          { title: "Discard partial matches?", body, verb: "Discard and save", danger: true },
          () => put(etag, true),
        );
      }
    }
  };
  const conflict = async () => {
    const theirs = await tagged("GET", route);
    // A change to a TAH also makes a new version, and that overwrites nobody.
    if (theirs.value.source === base.value.source) return void (await put(theirs.etag));
    const take = () => {
      [base, rule] = [theirs, theirs.value];
      bench.editor.write(rule.source);
      fill(refusal);
    };
    const choices = [
      button("Take theirs", take),
      button("Save mine over it", () => put(theirs.etag), { class: "danger" }),
    ];
    const said = notice(
      "bad",
      `Someone else saved version ${theirs.value.version} while you were editing.`,
      "Yours is not saved. This is theirs:",
      choices,
    );
    fill(refusal, stack(said, code(theirs.value.source)));
  };
  const toggle = async () => {
    rule = await call("POST", `${route}/${rule.state === "paused" ? "resume" : "pause"}`);
    draw();
  };
  const discard = h("input", { type: "checkbox" });
  const remove = async () => {
    const left = await call("DELETE", route, { query: { discard: discard.checked } });
    if (left?.pending)
      toast(
        notice("warn", `${plural(left.pending, "delivery", "deliveries")} will still be sent.`),
      );
    view.isUnsaved = () => false;
    location.hash = href("rules");
  };
  const warning = {
    title: `Delete ${name}?`,
    body: stack(
      h("p", {}, "Its partial matches go with it. Its firings stay."),
      h("label", { class: "check" }, discard, "Also discard its pending deliveries"),
    ),
    verb: "Delete",
    danger: true,
  };
  const save = saveButton(() => put(base.etag), signal);
  const pause = button("Pause", toggle, { needs: "POST /v1/rules/{name}/pause" });
  draw();
  view.every(3000, async () => {
    const latest = await tagged("GET", route, { signal });
    // A reply from before our own save is out of date.
    if (latest.value.version < base.value.version) return;
    rule = latest.value;
    if (rule.version > base.value.version && !view.isUnsaved()) {
      base = latest;
      bench.load(rule.source);
    }
    draw();
  });
  return stack(
    heading(
      [name, " ", state],
      about,
      button("Delete", () => ask(warning, remove), { needs: "DELETE /v1/rules/{name}" }),
      discarding({ rule: name }, () => {}),
      pause,
      save,
    ),
    trouble,
    refusal,
    figures,
    bench.element,
    hidden,
    tabs(
      {
        Firings: (own) => later(() => liveFirings({ rule: name }, own)),
        Backtest: () => backtest.element,
        "Partial matches": (own) => partialPanel(view, own),
        "Why didn't it fire?": () => later(async () => explainPanel(rule, (await catalog).tables)),
        Steps: () => steps,
        Late: (own) => noticePanel(view, "late", own),
        Errors: (own) => noticePanel(view, "errors", own),
      },
      signal,
    ),
  );
}

/** @param {() => unknown} work @param {AbortSignal} signal */
function saveButton(work, signal) {
  const save = button("Save", work, { class: "primary", needs: SAVE, title: "Ctrl+S" });
  /** @param {KeyboardEvent} event */
  const keydown = (event) => {
    if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    save.click();
  };
  addEventListener("keydown", keydown, { signal });
  return save;
}
