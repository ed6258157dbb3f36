// A text area over a coloured copy of its text, so that typing, undo and input methods stay native.

import { fill, h } from "../lib/dom.js";
import { coloured } from "./code.js";
import { complete } from "./complete.js";

/** @import { Diagnostic } from "../lib/types.js" */

/**
 * @param {string} label @param {string} placeholder
 * @param {() => import("./complete.js").Catalog | null} catalog
 */
export function editor(label, placeholder, catalog) {
  const copy = h("pre", { "aria-hidden": true });
  const list = h("ul", {
    id: "choices",
    class: "choices",
    role: "listbox",
    "aria-label": "Suggestions",
    hidden: true,
  });
  const area = h("textarea", {
    "aria-label": label,
    "aria-autocomplete": "list",
    "aria-controls": "choices",
    placeholder,
    spellcheck: "false",
    autocapitalize: "off",
    autocorrect: "off",
  });
  const element = h("div", { class: "editor" }, copy, area, list);
  /** @type {ReturnType<typeof complete> | null} */
  let offer = null;
  let chosen = 0;
  /** Whether the user asked for the list or has moved in it. Until then, Enter is a new line. */
  let isEntered = false;

  /** The added space gives an error at the very end something to underline. @param {import("./code.js").Mark[]} [marks] */
  const paint = (marks) => fill(copy, coloured(`${area.value} `, marks));

  const close = () => {
    offer = null;
    isEntered = false;
    list.hidden = true;
    area.removeAttribute("aria-activedescendant");
  };
  /** @param {number} index */
  const choose = (index) => {
    chosen = index;
    [...list.children].forEach((item, i) => (item.ariaSelected = String(i === index)));
    list.children[index].scrollIntoView({ block: "nearest" });
    area.setAttribute("aria-activedescendant", `choice-${index}`);
  };
  /** @param {boolean} isAsked */
  const suggest = (isAsked) => {
    const known = catalog();
    offer = known && complete(area.value, area.selectionStart, known, isAsked);
    if (!offer?.choices.length) return void close();
    offer.to = Math.max(offer.to, area.selectionEnd);
    isEntered = isAsked;
    const items = offer.choices.map(({ text, about }, index) =>
      h(
        "li",
        { id: `choice-${index}`, role: "option", on: { click: () => accept(index) } },
        h("code", {}, text),
        h("small", {}, about),
      ),
    );
    fill(list, items).hidden = false;
    const [place, box] = [placeOf(copy, offer.from), element.getBoundingClientRect()];
    list.style.left = `${Math.max(0, Math.min(place.left - box.left, box.width - list.offsetWidth))}px`;
    list.style.top = `${place.bottom - box.top + 4}px`;
    choose(0);
  };
  /** @param {number} from @param {number} to @param {string} text */
  const replace = (from, to, text) => {
    area.focus();
    area.setSelectionRange(from, to);
    // No newer call keeps the browser's undo history.
    document.execCommand("insertText", false, text);
    close();
  };
  /** @param {number} index */
  const accept = (index) => offer && replace(offer.from, offer.to, offer.choices[index].text);

  area.addEventListener("input", (event) => {
    paint();
    const isTyped =
      event instanceof InputEvent && event.inputType === "insertText" && event.data != null;
    if (isTyped || offer) suggest(false);
  });
  area.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === " " && event.ctrlKey) suggest(true);
    else if (!offer || event.isComposing || event.ctrlKey || event.metaKey) return;
    else if (event.shiftKey && (step || event.key === "Tab")) return void close();
    else if (step) {
      isEntered = true;
      choose((chosen + step + offer.choices.length) % offer.choices.length);
    } else if (event.key === "Tab" || (event.key === "Enter" && isEntered)) accept(chosen);
    else if (event.key === "Escape") close();
    else return void (/^(Arrow|Home|End|Page|Enter)/.test(event.key) && close());
    event.preventDefault();
  });
  area.addEventListener("blur", close);
  area.addEventListener("pointerdown", close);
  list.addEventListener("mousedown", (event) => event.preventDefault());
  paint();

  return {
    element,
    get text() {
      return area.value;
    },
    /** @param {string} text */
    set(text) {
      area.value = text;
      paint();
    },
    /** As an edit that can be undone. @param {string} text */
    write: (text) => replace(0, area.value.length, text),
    /** @param {Diagnostic[]} diagnostics @param {string} tone */
    mark: (diagnostics, tone) =>
      paint(diagnostics.map((own) => ({ ...stretch(area.value, own), tone }))),
    /** @param {Diagnostic} diagnostic */
    reveal(diagnostic) {
      const { from, to } = stretch(area.value, diagnostic);
      area.focus();
      area.setSelectionRange(from, to);
    },
  };
}

/** The server counts characters, and strings here count UTF-16 units. @param {string} text @param {Diagnostic} diagnostic */
function stretch(text, { line, column, length }) {
  const start = text
    .split("\n", Math.max(0, line - 1))
    .reduce((sum, own) => sum + own.length + 1, 0);
  const characters = [...text.slice(start), " "];
  const after = (/** @type {number} */ count) =>
    start + characters.slice(0, Math.max(0, count)).join("").length;
  return { from: after(column - 1), to: after(column - 1 + Math.max(1, length)) };
}

/** Where on the screen a character is. @param {HTMLElement} copy @param {number} offset */
function placeOf(copy, offset) {
  const range = document.createRange();
  for (const { firstChild: text } of copy.children) {
    const length = text?.textContent?.length ?? 0;
    if (text && offset < length) {
      range.setStart(text, offset);
      range.setEnd(text, offset + 1);
      break;
    }
    offset -= length;
  }
  return range.getBoundingClientRect();
}
