// Times on a page. Each has the exact instant in its tooltip.

import { h } from "../lib/dom.js";
import { ago, moment, ZONE } from "../lib/format.js";

/** In the reader's zone. @param {string} instant RFC 3339. */
export function time(instant) {
  return h("time", { datetime: instant, title: instant }, moment(instant));
}

/** As seen from now. @param {string} instant RFC 3339. */
export function when(instant) {
  const title = `${moment(instant)} ${ZONE}`;
  return h("time", { class: "ago", datetime: instant, title }, ago(instant));
}

/** Keeps "2 min ago" true on a page that does not change otherwise. */
export function keepTimes() {
  setInterval(() => {
    for (const element of document.querySelectorAll("time.ago")) {
      const text = ago(element.getAttribute("datetime") ?? "");
      if (element.textContent !== text) element.textContent = text;
    }
  }, 5000);
}
