// Which page each address shows.

import { actions } from "./actions/page.js";
import { alertsPage } from "./alerts/list.js";
import { alertPage } from "./alerts/page.js";
import { concepts } from "./definitions/concepts.js";
import { events } from "./definitions/events.js";
import { definitionPage, listPage, newPage } from "./definitions/pages.js";
import { profiles } from "./definitions/profiles.js";
import { silences } from "./definitions/silences.js";
import { sources } from "./definitions/sources.js";
import { tokens } from "./definitions/tokens.js";
import { deliveriesPage } from "./deliveries/list.js";
import { deliveryPage } from "./deliveries/page.js";
import { firingsPage } from "./firings/list.js";
import { firingPage } from "./firings/page.js";
import { overviewPage } from "./overview.js";
import { rules } from "./rules/page.js";
import { streams } from "./streams/page.js";
import { tahs } from "./tahs/kind.js";
import { tahPage } from "./tahs/page.js";
import { heading } from "./ui/parts.js";

/** @typedef {(view: import("./lib/types.js").View) => Promise<import("./lib/dom.js").Child>} Page */

/** Each section's list, and the page for one of its things. @type {Map<string, Page[]>} */
const PAGES = new Map([
  ["", [overviewPage]],
  ["alerts", [alertsPage, alertPage]],
  ["tahs", [(view) => listPage(tahs, view), tahPage]],
  ["new-tah", [(view) => newPage(tahs, view)]],
  ["firings", [firingsPage, firingPage]],
  ["deliveries", [deliveriesPage, deliveryPage]],
]);
export const KINDS = [
  actions,
  concepts,
  events,
  profiles,
  rules,
  silences,
  sources,
  streams,
  tokens,
];
for (const kind of KINDS) {
  PAGES.set(`${kind.word}s`, [
    (view) => listPage(kind, view),
    (view) => definitionPage(kind, view),
  ]);
  PAGES.set(`new-${kind.word}`, [(view) => newPage(kind, view)]);
}

/** @param {string} section @param {string} name @returns {Page} */
export function pageAt(section, name) {
  return PAGES.get(section)?.[name ? 1 : 0] ?? noPage;
}

/** @type {Page} */
async function noPage() {
  return heading("There is no such page", "Choose one from the menu.");
}
