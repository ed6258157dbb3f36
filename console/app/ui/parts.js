// The small pieces that every page is made of.

import { Problem } from "../lib/api.js";
import { fill, h, link, scrolling } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { forbidden } from "../lib/session.js";
import { linked } from "./hints.js";

export { time, when } from "./time.js";

/** @import { Child, Props } from "../lib/dom.js" */

/** @param {Child} title @param {Child} about @param {Child[]} controls */
export function heading(title, about, ...controls) {
  return h(
    "header",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, about)),
    toolbar(...controls),
  );
}

/** @param {Child[]} controls */
export function toolbar(...controls) {
  return h("div", { class: "toolbar" }, ...controls);
}

/** @param {string} title @param {Child} body @param {Child[]} controls */
export function card(title, body, ...controls) {
  return h(
    "section",
    { class: "card", "aria-label": title },
    h("header", {}, h("h2", {}, title), toolbar(...controls)),
    body,
  );
}

/** @param {Child[]} children */
export function stack(...children) {
  return h("div", { class: "stack" }, ...children);
}

/** @param {Child[]} children */
export function columns(...children) {
  return h("div", { class: "columns" }, ...children);
}

/** @param {Child[]} text */
export function muted(...text) {
  return h("span", { class: "muted" }, ...text);
}

/** @type {Record<string, string>} */
const TONES = {
  active: "good",
  delivered: "good",
  live: "good",
  on: "good",
  paused: "warn",
  pending: "warn",
  resolved: "good",
  firing: "bad",
  broken: "bad",
  dead: "bad",
};

/** @param {string} text @param {string} [tone] `good`, `warn`, `bad` or `info`. */
export function badge(text, tone = TONES[text] ?? "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}

/** @param {string} label @param {Child} value @param {Child} [detail] @param {string} [to] */
export function figure(label, value, detail, to) {
  const parts = [muted(label), h("strong", {}, value), detail && h("small", {}, detail)];
  return h(to ? "a" : "div", { class: "figure", href: to }, parts);
}

/** @param {string} title @param {Child} next What to do about it. @param {Child} [control] */
export function empty(title, next, control) {
  return h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, next), control);
}

/** A text or a hint that is a string is taken for the server's own words. @param {string} tone @param {Child} text @param {Child} [hint] @param {Child[]} controls */
export function notice(tone, text, hint, ...controls) {
  const said = (/** @type {Child} */ it) => (typeof it === "string" ? linked(it) : it);
  return h(
    "div",
    { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" },
    h("div", {}, h("p", {}, said(text)), hint ? h("p", { class: "muted" }, said(hint)) : null),
    controls.length > 0 && toolbar(...controls),
  );
}

/** @type {Record<number, string>} */
const NEXT = {
  0: "Check that watchword serve is running and can be reached from here.",
  403: "Sign in with a token of another role.",
  404: "It may have been deleted.",
  503: "Try again in a moment. The command watchword doctor looks for the cause.",
};

/** An error, with what to do next. @param {unknown} error @param {Child[]} controls */
export function failure(error, ...controls) {
  if (!(error instanceof Problem)) return notice("bad", sentence(error), null, ...controls);
  const { diagnostics, users } = error.body;
  const next = diagnostics?.[0]?.hint ?? NEXT[error.status];
  const links = users?.slice(0, 20).flatMap(({ kind, name }) => [link(`${kind}s`, name), " "]);
  const hint = links ? ["See ", ...links] : next && sentence(next);
  return notice("bad", sentence(error), hint, ...controls);
}

/** A passing message. @param {HTMLElement} message */
export function toast(message) {
  const box = h("div", { class: "toast" }, message);
  box.addEventListener("click", () => box.remove());
  document.querySelector(".toast")?.remove();
  document.body.append(box);
  setTimeout(() => box.remove(), message.role === "alert" ? 15000 : 4000);
}

/**
 * A button that ignores clicks while its work runs, and shows a failure of it.
 * `needs` names the operation that it calls; a role that lacks it finds the button off.
 * @param {Child} text @param {() => unknown} work @param {Props & {needs?: string}} [props]
 */
export function button(text, work, props = {}) {
  const click = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      if (!(error instanceof DOMException && error.name === "AbortError")) toast(failure(error));
    } finally {
      element.ariaBusy = null;
    }
  };
  const element = submitButton(text, { type: "button", ...props, on: { click } });
  return element;
}

/** The button of a form. @param {Child} text @param {Props & {needs?: string}} props */
export function submitButton(text, { needs, ...props }) {
  const why = needs && forbidden(needs);
  const key = typeof text === "string" ? text : null;
  return h(
    "button",
    { "data-key": key, ...props, ...(why && { disabled: true, title: why }) },
    text,
  );
}

/** A link that looks like a button, and is off as one is. @param {string} text @param {string} to @param {Props & {needs?: string}} [props] */
export function linkButton(text, to, { needs, ...props } = {}) {
  return needs && forbidden(needs)
    ? submitButton(text, { needs, type: "button", ...props })
    : h("a", { ...props, href: to, class: `button ${props.class ?? ""}` }, text);
}

/**
 * A title that starts with `#` is that of a column of numbers or of buttons.
 * On a phone, each row of a `wide` table is a block.
 * @param {string[]} titles @param {Child[][]} rows
 */
export function table(titles, rows, layout = titles.length > 3 ? "wide" : "") {
  const props = titles.map((title) => ({
    class: title.startsWith("#") ? "number" : null,
    "data-title": title.replace(/^#/, ""),
  }));
  const head = h(
    "tr",
    {},
    props.map((own) => h(own["data-title"] ? "th" : "td", own, own["data-title"])),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((content, i) => h("td", props[i], content)),
    ),
  );
  const whole = h("table", { class: layout || null }, h("thead", {}, head), h("tbody", {}, body));
  return scrolling(h("div", { class: "scroll" }, whole));
}

/** Text as it is, such as a request's body. @param {Child} text */
export function verbatim(text) {
  return scrolling(h("pre", { class: "code" }, text));
}

/** @param {string} label @param {HTMLElement} control @param {Child} [hint] */
export function field(label, control, hint) {
  control.ariaLabel = label;
  return h(
    "label",
    { class: "field" },
    h("span", {}, label),
    control,
    hint && h("small", {}, hint),
  );
}

/** @param {(string | [string, string])[]} choices Each a value, or a value and its label. @param {string | null} [chosen] @param {Props} [props] */
export function select(choices, chosen, props) {
  const options = choices.map((choice) => {
    const [value, label] = typeof choice === "string" ? [choice, choice] : choice;
    return h("option", { value, selected: value === chosen }, label);
  });
  return h("select", props, options);
}

/** A place for what is still being fetched. @param {() => Promise<Child>} load @param {() => Child} [instead] What stands before a failure. */
export function later(load, instead) {
  const place = h("div");
  const attempt = () => {
    fill(place, h("p", { class: "loading muted" }, "Loading…"));
    load().then(
      (content) => fill(place, content),
      (error) => fill(place, instead?.(), failure(error, button("Try again", attempt))),
    );
  };
  attempt();
  return place;
}
