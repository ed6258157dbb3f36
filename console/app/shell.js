// What surrounds every page: the menu, the theme and signing out.

import { h, href, svg } from "./lib/dom.js";
import { session } from "./lib/session.js";
import { badge, button, select } from "./ui/parts.js";

const THEME = "watchword.theme";
const MENU = [
  ["", "Overview", "M3 3h6v8H3zM13 3h6v5h-6zM13 12h6v7h-6zM3 15h6v4H3z"],
  ["alerts", "Alerts", "M3 16h16l-2-3V9a6 6 0 0 0-12 0v4zM9 19h4"],
  ["silences", "Silences", "M3 8h4l5-4v14l-5-4H3zM15 8l5 6M20 8l-5 6"],
  ["rules", "Rules", "M8 6l-5 5 5 5M14 6l5 5-5 5"],
  ["tahs", "TAHs", "M8 3h6v5H8zM2 14h6v5H2zM14 14h6v5h-6zM11 8v3M5 14v-3h12v3"],
  ["firings", "Firings", "M12 2L4 13h6l-1 7 9-11h-7z"],
  ["actions", "Actions", "M6 3l13 8-13 8z"],
  ["deliveries", "Deliveries", "M20 2L2 9l7 4 4 7zM20 2L9 13"],
  ["streams", "Streams", "M2 5h9M15 5h5M6 11h12M2 17h4M10 17h10"],
];

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "auto";
}

export function brand() {
  return h("span", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Watchword");
}

/** `trouble` is for a failure to keep the page up to date. @param {string} section @param {() => unknown} leave */
export function shell(section, leave) {
  const links = MENU.map(([page, title, icon]) =>
    h(
      "a",
      { href: href(page), "aria-current": page === section ? "page" : null, "data-key": title },
      svg("svg", { viewBox: "0 0 22 22", "aria-hidden": true }, svg("path", { d: icon })),
      title,
    ),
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
  const trouble = h("div");
  const main = h("main", {}, trouble);
  const menu = h(
    "aside",
    {},
    brand(),
    h("nav", {}, links),
    h("footer", {}, who, theme, button("Sign out", leave)),
  );
  return { element: h("div", { class: "shell" }, menu, main), main, trouble };
}
