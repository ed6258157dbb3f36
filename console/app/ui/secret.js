// Shows a secret for copying.

import { h } from "../lib/dom.js";
import { ask } from "./dialog.js";
import { button, field } from "./parts.js";

/** @param {string} title @param {string} secret @param {string} hint */
export function reveal(title, secret, hint) {
  const shown = h("input", { value: secret, readonly: true, class: "secret" });
  const copy = button("Copy", () => {
    shown.select();
    // The newer call is missing from a page that came without TLS.
    if (document.execCommand("copy")) copy.textContent = "Copied";
  });
  const spec = { title, body: field("Secret", shown, hint), controls: copy, verb: "Done" };
  return ask({ ...spec, cancel: false }, () => {});
}
