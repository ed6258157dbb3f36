// Where on a page the reader was, for Back to return to.

import { arrival } from "./address.js";
import { finder } from "./dom.js";

/** By entry of the history. @type {Map<string, {top: number, focused: () => HTMLElement | undefined}>} */
const places = new Map();

history.scrollRestoration = "manual";

export function leavePlace() {
  const focused = finder(document.body, document.activeElement ?? document.body);
  places.set(arrival.entry, { top: scrollY, focused });
}

/** A page fills in parts, so this goes on until the reader moves. @param {HTMLElement} main @param {AbortSignal} signal */
export function returnToPlace(main, signal) {
  const place = places.get(arrival.entry);
  scrollTo(0, 0);
  if (!place) return;
  const observer = new ResizeObserver(() => {
    scrollTo(0, place.top);
    const focused = place.focused();
    if (focused && main.contains(focused)) focused.focus({ preventScroll: true });
    if (Math.abs(scrollY - place.top) < 1 && main.contains(focused ?? null)) stop();
  });
  const stop = () => observer.disconnect();
  observer.observe(main.lastElementChild ?? main);
  for (const move of ["wheel", "pointerdown", "keydown"]) addEventListener(move, stop, { signal });
  signal.addEventListener("abort", stop);
  setTimeout(stop, 5000);
}
