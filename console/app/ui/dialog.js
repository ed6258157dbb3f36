// Asks before something is done.

import { fill, h } from "../lib/dom.js";
import { button, failure, toolbar } from "./parts.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * Shows a form until `work` succeeds or the user gives up. A failure is shown in the form.
 * @param {{title: string, body: Child, verb: string, danger?: boolean}} form
 * @param {() => unknown} work
 * @returns {Promise<boolean>} Whether it was done.
 */
export function ask({ title, body, verb, danger }, work) {
  const problem = h("div");
  const confirm = h("button", { class: danger ? "primary danger" : "primary" }, verb);
  /** @param {Event} event */
  const submit = async (event) => {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    try {
      await work();
      dialog.close("done");
    } catch (error) {
      fill(problem, failure(error));
    }
    confirm.ariaBusy = null;
  };
  const buttons = toolbar(
    button("Cancel", () => dialog.close()),
    confirm,
  );
  const form = h(
    "form",
    { class: "stack", on: { submit } },
    h("h2", {}, title),
    body,
    problem,
    buttons,
  );
  const dialog = h("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("input")?.select();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    });
  });
}
