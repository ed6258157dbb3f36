// Asks for a token.

import { isStatus } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { signIn } from "./lib/session.js";
import { brand } from "./shell.js";
import { form } from "./ui/form.js";
import { failure } from "./ui/parts.js";

/** @type {import("./ui/fields.js").Field[]} */
const FIELDS = [
  {
    name: "token",
    label: "Token",
    type: "login",
    required: true,
    hint: "The server's WATCHWORD_TOKEN, the one that it showed at its first start, or one that an admin made for you.",
  },
  { name: "remember", label: "Stay signed in on this device", type: "check" },
];

/** @param {unknown} why What went wrong before, if anything. @param {() => void} done */
export function signInPage(why, done) {
  const before = why != null && failure(explained(why));
  const body = [h("h1", {}, brand()), before];
  const { element } = form(
    { fields: FIELDS, body, verb: "Sign in" },
    ({ token = "", remember }) => {
      if (before) before.remove();
      return signIn(token, remember).then(done, (error) => Promise.reject(explained(error)));
    },
  );
  element.classList.add("card");
  return h("main", { class: "sign-in" }, element);
}

/** @param {unknown} error */
function explained(error) {
  return isStatus(error, 403) ? "this token may only post to streams; use a viewer's" : error;
}
