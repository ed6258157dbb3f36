// Asks for a token.

import { isStatus } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { signIn } from "./lib/session.js";
import { brand } from "./shell.js";
import { failure, field } from "./ui/parts.js";

/** @param {unknown} why What went wrong before, if anything. @param {() => void} done */
export function signInPage(why, done) {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const problem = h("div", {}, why != null && explained(why));
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    signIn(token.value.trim(), remember.checked).then(done, (error) =>
      fill(problem, explained(error)),
    );
  };
  const form = h(
    "form",
    { class: "card stack", on: { submit } },
    h("h1", {}, brand()),
    field(
      "Token",
      token,
      "The server's WATCHWORD_TOKEN, the one that it showed at its first start, or one that an admin made for you.",
    ),
    h("label", { class: "check" }, remember, "Stay signed in on this device"),
    problem,
    h("button", { class: "primary" }, "Sign in"),
  );
  return h("main", { class: "sign-in" }, form);
}

/** @param {unknown} error */
function explained(error) {
  return failure(
    isStatus(error, 403) ? "this token may only post to streams; use a viewer's" : error,
  );
}
