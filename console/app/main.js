// The console's entry: signs in, then shows the page that the address names.

import { actionPage, actionsPage } from "./actions/page.js";
import { alertsPage } from "./alerts/list.js";
import { alertPage } from "./alerts/page.js";
import { deliveriesPage } from "./deliveries.js";
import { firingPage } from "./firings/page.js";
import { firingsPage } from "./firings/list.js";
import { credentials, isStatus } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import { session, signIn, signOut, storedToken, takeLinkedToken } from "./lib/session.js";
import { repeat, turns } from "./lib/tasks.js";
import { overviewPage } from "./overview.js";
import { rulesPage } from "./rules/list.js";
import { newRulePage, rulePage } from "./rules/page.js";
import { applyTheme, shell } from "./shell.js";
import { signInPage } from "./signin.js";
import { silencesPage } from "./silences.js";
import { streamPage, streamsPage } from "./streams/page.js";
import { tahsPage } from "./tahs/list.js";
import { tahPage } from "./tahs/page.js";
import { empty, failure, later } from "./ui/parts.js";

/** @import { View } from "./lib/types.js" */
/** @typedef {(view: View) => Promise<import("./lib/dom.js").Child>} Page */

/** Each section's list, and the page for one of its things. @type {Map<string, Page[]>} */
const PAGES = new Map([
  ["", [overviewPage]],
  ["alerts", [alertsPage, alertPage]],
  ["rules", [rulesPage, rulePage]],
  ["new-rule", [newRulePage]],
  ["tahs", [tahsPage, tahPage]],
  ["firings", [firingsPage, firingPage]],
  ["actions", [actionsPage, actionPage]],
  ["silences", [silencesPage]],
  ["deliveries", [deliveriesPage]],
  ["streams", [streamsPage, streamPage]],
]);

const turn = turns(new AbortController().signal);
/** @type {View | null} */
let view = null;
let shownAddress = "";

function show() {
  const [, section, name, search] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash) ?? [];
  const signal = turn();
  document.querySelector("dialog")?.close();
  const { element, main, trouble } = shell(
    section === "new-rule" ? "rules" : section,
    () => mayLeave() && leave(),
  );
  /** @type {View} */
  const own = {
    name: decoded(name),
    query: new URLSearchParams(search),
    signal,
    isUnsaved: () => false,
    every: (milliseconds, work, until = signal) =>
      repeat(milliseconds, until, work, (error) => fill(trouble, error != null && failure(error))),
  };
  [view, shownAddress] = [own, location.hash];
  const page = PAGES.get(section)?.[name ? 1 : 0] ?? noPage;
  main.append(later(() => page(own)));
  document.title = [own.name, section, "Watchword"].filter(Boolean).join(" · ");
  fill(document.body, element);
  scrollTo(0, 0);
}

/** @type {Page} */
async function noPage() {
  return empty("There is no such page", "Choose one from the menu.");
}

/** @param {string} name */
function decoded(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

function mayLeave() {
  return !view?.isUnsaved() || confirm("Leave without saving your changes?");
}

/** @param {unknown} [why] */
function leave(why) {
  // A server that is down has not refused the token, so a reload may try it again.
  if (!why || isStatus(why, 401)) signOut();
  turn();
  view = null;
  fill(document.body, signInPage(why, show));
  document.querySelector("input")?.focus();
}

/** @param {string | null} token */
async function enter(token) {
  if (token) await signIn(token).then(show, leave);
  else leave();
}

credentials.onRefused = () => {
  if (!view) return;
  signOut();
  leave("the token is no longer valid");
};
addEventListener("hashchange", () => {
  const token = takeLinkedToken();
  if (token) enter(token);
  else if (!session.role) return;
  else if (mayLeave()) show();
  else history.pushState(null, "", shownAddress);
});
addEventListener("beforeunload", (event) => {
  if (view?.isUnsaved()) event.preventDefault();
});
applyTheme();
enter(takeLinkedToken() ?? storedToken());
