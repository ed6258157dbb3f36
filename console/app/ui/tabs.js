// Panels of which one is shown.

import { fill, h } from "../lib/dom.js";
import { turns } from "../lib/tasks.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * A panel is made each time that it is chosen, and its signal is aborted when it is left.
 * @param {Record<string, (signal: AbortSignal) => Child>} panels @param {AbortSignal} signal
 */
export function tabs(panels, signal) {
  const names = Object.keys(panels);
  const turn = turns(signal);
  const panel = h("div", { role: "tabpanel" });
  /** @param {number} chosen */
  const choose = (chosen) => {
    buttons.forEach((tab, index) => {
      tab.ariaSelected = String(index === chosen);
      tab.tabIndex = index === chosen ? 0 : -1;
    });
    panel.ariaLabel = names[chosen];
    fill(panel, panels[names[chosen]](turn()));
  };
  const buttons = names.map((name, index) => {
    /** @param {KeyboardEvent} event */
    const keydown = (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      const next = (index + step + names.length) % names.length;
      choose(next);
      buttons[next].focus();
    };
    return h("button", { role: "tab", on: { click: () => choose(index), keydown } }, name);
  });
  choose(0);
  return h("section", { class: "card" }, h("div", { role: "tablist" }, buttons), panel);
}
