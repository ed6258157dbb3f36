// The editor, with what the server makes of its text: errors, the exact form and the pattern.

import { call, isStatus } from "../lib/api.js";
import { fill, h, link } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { sleep, turns } from "../lib/tasks.js";
import { badge, button, card, columns, failure, muted, notice, stack } from "../ui/parts.js";
import { code, termTable } from "./code.js";
import { diagram } from "./diagram.js";
import { editor } from "./editor.js";
import { starters } from "./starters.js";
import { tokenize } from "./tokens.js";

/** @import { Checked, Diagnostic } from "../lib/types.js" */
/** @import { Catalog } from "./complete.js" */

const PAUSE = 350;
const EXAMPLE = "ON INSERT ON table IF condition DO action[argument]";

/** A control for a form. @param {Promise<Catalog>} fetched @param {AbortSignal} signal @param {() => void} onChange Also called when the exact form changes. */
export function workbench(fetched, signal, onChange) {
  /** @type {Catalog | null} */
  let catalog = null;
  /** The text that was last found good, and its exact form. @type {{source: string, exact: string} | null} */
  let good = null;
  const [said, exact, pattern] = [stack(), h("div"), h("div")];
  const warnings = [exact, pattern].map(() => badge("of an earlier text", "warn"));
  const blankTurn = turns(signal);
  let [isChecking, isDue, typedAt] = [false, false, 0];
  const text = editor("Rule text", EXAMPLE, () => catalog);

  /** @param {boolean} isStale */
  const setStale = (isStale) => {
    for (const warning of warnings) warning.hidden = !isStale || !good;
    for (const result of [exact, pattern]) result.classList.toggle("stale", isStale);
  };
  /** @param {Diagnostic[]} diagnostics @param {string} tone */
  const diagnose = (diagnostics, tone) => {
    text.mark(diagnostics, tone);
    const notices = diagnostics.map((own) => {
      const place = button(`${own.line}:${own.column}`, () => text.reveal(own), {
        class: "quiet",
        title: "Show in the text",
      });
      return notice(tone, sentence(own.message), own.hint && sentence(own.hint), place);
    });
    fill(said, notices.length ? notices : h("p", { class: "fine", role: "status" }, "No problems"));
  };
  const showBlank = () => {
    good = null;
    fill(
      said,
      muted(
        "Tables, columns and terms are offered as you type. Tab takes one, and Ctrl+Space offers all.",
      ),
      catalog && starters(catalog, text.write, blankTurn()),
    );
    fill(exact, muted("The rule appears here with each term replaced by its condition."));
    fill(pattern, muted("The pattern is drawn here."));
    setStale(false);
  };
  /** @param {string} source */
  const checkText = async (source) => {
    if (!source.trim()) return void showBlank();
    try {
      /** @type {Checked} */
      const checked = await call("POST", "/v1/check", { body: { source }, signal });
      if (source !== text.text) return;
      good = { source, exact: checked.exact };
      diagnose(checked.warnings, "warn");
      if (!tokenize(source).some((token) => token.text.toUpperCase() === "DO")) {
        const next = link("actions", "", "an action");
        said.append(
          h(
            "p",
            { class: "muted" },
            "It only records firings. Add DO and ",
            next,
            " to act on them.",
          ),
        );
      }
      const terms = checked.terms.length > 0 && termTable(checked.terms, checked.generated_tahs);
      fill(exact, stack(code(checked.exact), terms));
      fill(pattern, checked.pattern && diagram(checked.pattern));
      setStale(false);
      onChange();
    } catch (error) {
      if (source !== text.text) return;
      if (isStatus(error, 422) && error.body.diagnostics) diagnose(error.body.diagnostics, "bad");
      else fill(said, failure(error, button("Check again", check)));
      setStale(true);
    }
  };
  /** A check may have to read a table, so only one runs at a time. */
  const check = async () => {
    isDue = true;
    if (isChecking) return;
    isChecking = true;
    while (isDue && !signal.aborted) {
      do await sleep(PAUSE / 8, signal);
      while (Date.now() - typedAt < PAUSE && !signal.aborted);
      isDue = false;
      await checkText(text.text);
    }
    isChecking = false;
  };
  const changed = () => {
    blankTurn();
    fill(said, muted("Checking…"));
    setStale(true);
    onChange();
    check();
  };
  text.element.addEventListener("input", () => {
    typedAt = Date.now();
    changed();
  });
  // What the text names may have been made or changed in another tab.
  document.addEventListener("visibilitychange", () => document.hidden || !text.text || check(), {
    signal,
  });
  fetched.then((known) => {
    catalog = known;
    if (!text.text.trim()) showBlank();
  });
  showBlank();
  return {
    element: stack(
      columns(card("In words", stack(text.element, said)), card("Exact form", exact, warnings[0])),
      card("Pattern", pattern, warnings[1]),
    ),
    get value() {
      return text.text;
    },
    set value(source) {
      text.set(source);
      changed();
    },
    /** That of the present text, if it is known. */
    get exact() {
      return good?.source === text.text ? good.exact : null;
    },
    check,
  };
}
