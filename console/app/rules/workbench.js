// The editor, with what the server makes of its text: errors, the exact form and the pattern.

import { call, isStatus } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { sleep } from "../lib/tasks.js";
import { button, card, columns, failure, muted, notice, stack, toolbar } from "../ui/parts.js";
import { code, termTable } from "./code.js";
import { diagram } from "./diagram.js";
import { editor } from "./editor.js";

/** @import { Checked, Diagnostic } from "../lib/types.js" */
/** @import { Catalog } from "./complete.js" */

const PAUSE = 350;

/** @param {string} source @param {Promise<Catalog>} fetched @param {AbortSignal} signal @param {() => void} onChange */
export function workbench(source, fetched, signal, onChange) {
  /** @type {Catalog | null} */
  let catalog = null;
  const [said, exact, pattern] = [
    stack(),
    h("div", { class: "result" }),
    h("div", { class: "result" }),
  ];
  let [isChecking, typedAt] = [false, 0];
  const text = editor(
    source,
    () => catalog,
    () => {
      typedAt = Date.now();
      onChange();
      keepChecking();
    },
  );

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
    fill(said, notices.length ? notices : h("p", { class: "fine" }, "No problems"));
  };
  const showBlank = () => {
    fill(
      said,
      muted("Tables, columns and terms are offered as you type. Ctrl+Space offers all."),
      catalog && starters(catalog, text.write),
    );
    fill(exact, muted("The rule appears here with each term replaced by its condition."));
    fill(pattern, muted("The pattern is drawn here."));
  };
  /** @param {string} own */
  const check = async (own) => {
    if (!own.trim()) return void showBlank();
    try {
      /** @type {Checked} */
      const checked = await call("POST", "/v1/check", { body: { source: own }, signal });
      if (own !== text.text) return;
      diagnose(checked.warnings, "warn");
      fill(
        exact,
        stack(
          code(checked.exact),
          checked.terms.length > 0 && termTable(checked.terms, checked.generated_tahs),
        ),
      );
      fill(pattern, checked.pattern && diagram(checked.pattern));
      for (const result of [exact, pattern]) result.classList.remove("stale");
    } catch (error) {
      if (own !== text.text) return;
      if (isStatus(error, 422) && error.body.diagnostics) diagnose(error.body.diagnostics, "bad");
      else fill(said, failure(error, button("Check again", keepChecking)));
      for (const result of [exact, pattern]) result.classList.add("stale");
    }
  };
  /** A check may have to read a table, so only one runs at a time. */
  const keepChecking = async () => {
    if (isChecking) return;
    isChecking = true;
    for (let own = null; own !== text.text && !signal.aborted;) {
      while (Date.now() - typedAt < PAUSE && !signal.aborted) await sleep(PAUSE / 4, signal);
      own = text.text;
      await check(own);
    }
    isChecking = false;
  };
  fetched.then((known) => {
    catalog = known;
    if (!text.text.trim()) showBlank();
  });
  keepChecking();
  const element = stack(
    columns(card("In words", stack(text.element, said)), card("Exact form", exact)),
    card("Pattern", pattern),
  );
  /** Shows a newer version, whose exact form may differ even where its words do not. @param {string} newer */
  const load = (newer) => {
    text.set(newer);
    onChange();
    keepChecking();
  };
  return { element, editor: text, load };
}

/** First rules to try, on a table of the user's own. @param {Catalog} catalog @param {(text: string) => void} write */
function starters({ tables }, write) {
  const options = tables.map(({ name, columns: own }) => ({
    name,
    number: own.find(
      ({ name: column, type }) =>
        /^(numeric|double|real|integer|bigint|smallint)[^[]*$/.test(type) &&
        !/(^|_)id$/.test(column),
    ),
    time: own.find(({ type }) => /^(timestamp|date)[^[]*$/.test(type)),
  }));
  const best =
    options.find(({ number, time }) => number && time) ?? options.find(({ number }) => number);
  if (!best) return null;
  const row = `INSERT ON ${best.name}${best.time ? ` OCCURS AT ${best.time.written}` : ""}`;
  const high = `DEFINE EVENT high AS ${row}\n  IF ${best.number?.written} IS "very high";\n`;
  const examples = {
    "An unusual value": `ON ${row}\nIF ${best.number?.written} IS "very high"`,
    "A run of them": `${high}ON 3 TIMES high WITHIN 6 hours`,
    "A silence": `DEFINE EVENT seen AS ${row};\nON seen FOLLOWED-BY NOT seen FOR 1 day`,
  };
  return toolbar(
    muted("Start from"),
    Object.entries(examples).map(([title, text]) => button(title, () => write(text))),
  );
}
