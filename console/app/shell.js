// What surrounds every page: the menu, the theme and signing out.

import { isStatus } from "./lib/api.js";
import { fill, h, href, land, svg } from "./lib/dom.js";
import { trouble } from "./lib/follow.js";
import { sentence, ZONE } from "./lib/format.js";
import { forbidden, session } from "./lib/session.js";
import { badge, button, notice, select } from "./ui/parts.js";

const THEME = "watchword.theme";
/** What happens, what is defined, and how it is set up. Each page has a section, a title and an icon. */
const MENU = [
  [
    ["", "Overview", "M3 3h6v8H3zM13 3h6v5h-6zM13 12h6v7h-6zM3 15h6v4H3z"],
    ["alerts", "Alerts", "M3 16h16l-2-3V9a6 6 0 0 0-12 0v4zM9 19h4"],
    ["firings", "Firings", "M12 2L4 13h6l-1 7 9-11h-7z"],
    ["deliveries", "Deliveries", "M20 2L2 9l7 4 4 7zM20 2L9 13"],
    ["silences", "Silences", "M3 8h4l5-4v14l-5-4H3zM15 8l5 6M20 8l-5 6"],
  ],
  [
    ["rules", "Rules", "M8 6l-5 5 5 5M14 6l5 5-5 5"],
    ["actions", "Actions", "M6 3l13 8-13 8z"],
    ["events", "Shared events", "M11 3l8 8-8 8-8-8z"],
    ["tahs", "TAHs", "M8 3h6v5H8zM2 14h6v5H2zM14 14h6v5h-6zM11 8v3M5 14v-3h12v3"],
    ["concepts", "Concepts", "M3 3h8l8 8-8 8-8-8zM7 7h.1"],
    ["profiles", "Profiles", "M3 6h16M3 16h16M8 3v6M14 13v6"],
  ],
  [
    [
      "sources",
      "Sources",
      "M4 5c0-3 14-3 14 0v12c0 3-14 3-14 0zM4 5c0 3 14 3 14 0M4 11c0 3 14 3 14 0",
    ],
    ["streams", "Streams", "M2 5h9M15 5h5M6 11h12M2 17h4M10 17h10"],
    ["tokens", "Tokens", "M10 11a4 4 0 1 1-8 0 4 4 0 0 1 8 0h10v4M16 11v3"],
  ],
];

/** Says why the page may be out of date. It outlasts the page, as its cause may. */
const banner = h("div", { class: "trouble" });
trouble.onChange = (error) => {
  const check = isStatus(error, 0) ? " Check that watchword serve is running." : "";
  const hint = `What this page shows may be out of date.${check}`;
  fill(banner, error != null && notice("bad", sentence(error), hint));
};

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "auto";
}

export function brand() {
  return h("span", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Watchword");
}

/** @param {string} section @param {() => unknown} leave */
export function shell(section, leave) {
  const current = section.replace(/^new-(.*)/, "$1s");
  /** @param {string[]} entry */
  const entry = ([page, title, icon]) =>
    !(page === "tokens" && forbidden("GET /v1/tokens")) &&
    h(
      "a",
      { href: href(page), "aria-current": page === current ? "page" : null },
      svg("svg", { viewBox: "0 0 22 22", "aria-hidden": true }, svg("path", { d: icon })),
      title,
    );
  const theme = select(
    [
      ["auto", "System"],
      ["light", "Light"],
      ["dark", "Dark"],
    ],
    localStorage.getItem(THEME),
    { "aria-label": "Theme" },
  );
  theme.addEventListener("change", () => {
    localStorage.setItem(THEME, theme.value);
    applyTheme();
  });
  const who = h(
    "p",
    { class: "who" },
    badge(session.role, "info"),
    h("a", { href: "docs/", target: "_blank" }, "API"),
    `v${session.version}`,
  );
  const main = h("main", {}, banner);
  // Only a narrow screen has this button, and folds the menu away behind it.
  /** @type {HTMLElement} */
  const unfold = button(
    "Menu",
    () => (unfold.ariaExpanded = String(unfold.ariaExpanded !== "true")),
    {
      class: "unfold",
      "aria-expanded": false,
    },
  );
  const menu = h(
    "aside",
    {},
    button("Skip to the page", () => land(main), { class: "skip" }),
    brand(),
    unfold,
    h(
      "nav",
      {},
      MENU.map((group) => h("div", {}, group.map(entry))),
    ),
    h(
      "footer",
      {},
      h("p", { class: "who" }, `Times in ${ZONE}`),
      who,
      theme,
      button("Sign out", leave),
    ),
  );
  return { element: h("div", { class: "shell" }, menu, main), main };
}
