// Asks before something is done.

import { h } from "../lib/dom.js";
import { form } from "./form.js";
import { button } from "./parts.js";

/**
 * Shows a form over the page until `work` succeeds or the user gives up.
 * @param {import("./form.js").Form & {title: string, cancel?: boolean}} spec
 * @param {(value: any) => unknown} work
 * @returns {Promise<boolean>} Whether it was done.
 */
export function ask({ title, cancel = true, ...spec }, work) {
  const controls = [spec.controls, cancel && button("Cancel", () => dialog.close())].flat(2);
  const { element } = form({ ...spec, controls }, async (value) => {
    await work(value);
    dialog.close("done");
  });
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), element);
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
