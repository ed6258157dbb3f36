// The console's entry: signs in, then shows the page that the address names.

import { address, arrive } from "./lib/address.js";
import { call, credentials, isStatus } from "./lib/api.js";
import { fill, land } from "./lib/dom.js";
import { follow } from "./lib/follow.js";
import { leavePlace, returnToPlace } from "./lib/place.js";
import { guardPointer } from "./lib/pointer.js";
import {
  forgetToken,
  hasVisitEnded,
  session,
  signIn,
  signOut,
  storedToken,
  takeLinkedToken,
} from "./lib/session.js";
import { turns } from "./lib/tasks.js";
import { pageAt } from "./routes.js";
import { applyTheme, shell } from "./shell.js";
import { signInPage } from "./signin.js";
import { heading, later } from "./ui/parts.js";
import { keepTimes } from "./ui/time.js";

/** @import { View } from "./lib/types.js" */

const forever = new AbortController().signal;
const [pageTurn, sessionTurn] = [turns(forever), turns(forever)];
/** @type {View | null} */
let view = null;

function show() {
  const { section, name, query } = address();
  const [signal, isFirst] = [pageTurn(), view == null];
  document.querySelector("dialog")?.close();
  if (view) leavePlace();
  arrive();
  const { element, main } = shell(section, () => mayLeave() && leave(signOut));
  /** @type {View} */
  const own = { name, query, signal, isUnsaved: () => false };
  view = own;
  main.append(
    later(
      () => pageAt(section, name)(own),
      () => heading(name || "This page cannot be shown", null),
    ),
  );
  document.title = [name, section, "Watchword"].filter(Boolean).join(" · ");
  document.querySelector(".shell, .sign-in")?.remove();
  document.body.prepend(element);
  if (!isFirst) land(main);
  returnToPlace(main, signal);
}

function begin() {
  show();
  /** @param {{role: string}} me */
  const showRole = ({ role }) => {
    if (role === session.role) return;
    session.role = role;
    if (!view?.isUnsaved()) show();
  };
  // So that even a page that follows nothing learns of a silent server, and of its token's end.
  follow(sessionTurn(), (signal) => call("GET", "/v1/me", { signal }), showRole, {
    known: { role: session.role },
  });
}

function mayLeave() {
  return !view?.isUnsaved() || confirm("Leave without saving your changes?");
}

/** @param {(() => void) | null} drop What becomes of the token. @param {unknown} [why] */
function leave(drop, why) {
  // First, as a page may need the token to end what it began.
  pageTurn();
  sessionTurn();
  drop?.();
  view = null;
  document.querySelector("dialog")?.close();
  fill(document.body, signInPage(why, begin));
  document.querySelector("input")?.focus();
}

/** @param {string | null} token */
async function enter(token) {
  if (!token) leave(null);
  // A server that is down has not refused the token, so a reload may try it again.
  else
    await signIn(token).then(begin, (why) => leave(isStatus(why, 401) ? forgetToken : null, why));
}

credentials.onRefused = () => view && leave(forgetToken, "the token is no longer valid");
for (const event of ["storage", "pageshow"]) {
  addEventListener(event, () => view && hasVisitEnded() && leave(forgetToken));
}
addEventListener("hashchange", ({ oldURL }) => {
  const token = takeLinkedToken();
  if (token) enter(token);
  else if (!view) return;
  else if (mayLeave()) show();
  else history.pushState(null, "", oldURL);
});
addEventListener("beforeunload", (event) => {
  if (view?.isUnsaved()) event.preventDefault();
});
applyTheme();
guardPointer();
keepTimes();
enter(takeLinkedToken() ?? storedToken());
