// Panels of which one is shown.

import { address, setQuery } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { turns } from "../lib/tasks.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * A panel is made each time that it is chosen, and its signal is aborted when it is left.
 * The address's `tab` names the chosen one, and the rest of its query is that panel's.
 * @param {Record<string, (signal: AbortSignal) => Child>} panels @param {AbortSignal} signal
 */
export function tabs(panels, signal) {
  const names = Object.keys(panels);
  const turn = turns(signal);
  const panel = h("div", { role: "tabpanel" });
  const slugs = names.map((name) =>
    name
      .toLowerCase()
      .replace(/ /g, "-")
      .replace(/[^\w-]/g, ""),
  );
  /** @param {number} chosen */
  const choose = (chosen) => {
    const cleared = Object.fromEntries([...address().query.keys()].map((name) => [name, ""]));
    setQuery({ ...cleared, tab: chosen ? slugs[chosen] : "" }, "replaceState");
    show(chosen);
  };
  /** @param {number} chosen */
  const show = (chosen) => {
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
    return h(
      "button",
      { role: "tab", type: "button", on: { click: () => choose(index), keydown } },
      name,
    );
  });
  show(Math.max(0, slugs.indexOf(address().query.get("tab") ?? "")));
  return h("section", { class: "card" }, h("div", { role: "tablist" }, buttons), panel);
}
