// Keeps a click from landing on something other than what it was aimed at.

import { sleep } from "./tasks.js";

/** A pointer that moved over a table this recently is being aimed. */
const AIMING = 500;
const LONGEST_WAIT = 3000;

let [isDown, movedAt] = [false, -Infinity];

export function guardPointer() {
  const capture = { capture: true };
  /** @param {Event} event @param {string} selector */
  const isIn = ({ target }, selector) => target instanceof Element && target.closest(selector);
  addEventListener("pointerdown", () => (isDown = true), capture);
  for (const end of ["pointerup", "pointercancel", "contextmenu"]) {
    addEventListener(end, () => (isDown = false), capture);
  }
  addEventListener("pointermove", (event) => isIn(event, "td") && (movedAt = performance.now()));
  // By the second click of two, or a held key's repeat, the button may be another row's or mean the opposite.
  /** @param {UIEvent} event */
  const dropRepeat = (event) => {
    const isRepeat =
      event instanceof KeyboardEvent ? event.repeat && event.key === "Enter" : event.detail > 1;
    if (!isRepeat || !isIn(event, "button:not(.repeats)")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", dropRepeat, capture);
  addEventListener("keydown", dropRepeat, capture);
}

/** Waits until rows may move. @param {AbortSignal} signal */
export async function pointerAtRest(signal) {
  const end = performance.now() + LONGEST_WAIT;
  const isBusy = (/** @type {number} */ now) => now < end && (isDown || now < movedAt + AIMING);
  while (isBusy(performance.now()) && !signal.aborted) await sleep(50, signal);
}
