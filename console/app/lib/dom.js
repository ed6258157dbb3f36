// Builds elements. A string is always text, never markup.

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child */
/** @typedef {{[K in keyof HTMLElementEventMap]?: (event: HTMLElementEventMap[K]) => unknown}} Handlers */
/** @typedef {{on?: Handlers, style?: Record<string, string | number>, [attribute: string]: unknown}} Props */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Props} [props] @param {Child[]} children
 */
export function h(tag, props = {}, ...children) {
  return fill(dress(document.createElement(tag), props), ...children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag @param {Props} [props] @param {Child[]} children
 */
export function svg(tag, props = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fill(dress(element, props), ...children);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element @param {Props} props
 */
function dress(element, { on = {}, style = {}, ...attributes }) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("aria-") ? value != null : value != null && value !== false) {
      element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : String(value));
    }
  }
  // The content security policy forbids the style attribute, but not this.
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, String(value));
  for (const [name, handler] of Object.entries(on)) {
    element.addEventListener(name, /** @type {EventListener} */ (handler));
  }
  return element;
}

/**
 * Replaces what an element holds. The focus passes to the new element with the same `data-key` or
 * `href`, or else to the element itself, so that the keyboard keeps its place.
 * @template {Element} E
 * @param {E} element @param {Child[]} children
 */
export function fill(element, ...children) {
  const focused = document.activeElement;
  const isWithin =
    focused instanceof HTMLElement && !element.isSameNode(focused) && element.contains(focused);
  const find = isWithin && finder(element, focused);
  const shown = children
    .flat(2)
    .filter((child) => child != null && child !== false && child !== "");
  element.replaceChildren(...shown.map((child) => (child instanceof Node ? child : String(child))));
  if (find && element instanceof HTMLElement) {
    (element.contains(focused) ? focused : find())?.focus({ preventScroll: true });
    if (!element.contains(document.activeElement)) land(element);
  }
  return element;
}

/** Gives what finds an element's like after a page is drawn anew. @param {Element} within @param {Element} element */
export function finder(within, element) {
  const name = ["data-key", "href"].find((own) => element.hasAttribute(own));
  const selector = name && `[${name}="${CSS.escape(element.getAttribute(name) ?? "")}"]`;
  const likes = () => (selector ? [...within.querySelectorAll(selector)] : []);
  const index = likes().indexOf(element);
  return () => /** @type {HTMLElement | undefined} */ (likes()[index]);
}

/** Puts the focus on what is no control, for Tab to go on from there. @param {HTMLElement} element */
export function land(element) {
  if (!element.hasAttribute("tabindex")) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/**
 * Lets the keyboard reach an element for as long as it has more than it shows.
 * @template {HTMLElement} E
 * @param {E} element
 */
export function scrolling(element) {
  const observer = new ResizeObserver(() => {
    const { scrollWidth, clientWidth, scrollHeight, clientHeight } = element;
    if (scrollWidth > clientWidth || scrollHeight > clientHeight) element.tabIndex = 0;
    else element.removeAttribute("tabindex");
  });
  observer.observe(element);
  return element;
}

/** @param {Element} within @param {string} key */
export function focus(within, key) {
  const found = within.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (found instanceof HTMLElement) found.focus({ preventScroll: true });
}

/**
 * Calls `draw` with an element's width, at first and whenever it changes.
 * @param {Element} element @param {(width: number) => void} draw
 */
export function onWidth(element, draw) {
  let known = 0;
  new ResizeObserver(() => {
    const width = element.clientWidth;
    // Drawing changes the height, which an observer may not do in its own turn.
    if (width && width !== known) requestAnimationFrame(() => draw(width));
    known = width;
  }).observe(element);
}

/**
 * The address of a page of the console.
 * @param {string} page @param {string} [name] @param {Record<string, string>} [query]
 */
export function href(page, name, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${page}${name ? `/${encodeURIComponent(name)}` : ""}${search && `?${search}`}`;
}

/** @param {string} page @param {string} name @param {Child} [text] */
export function link(page, name, text = name) {
  return h("a", { href: href(page, name) }, text);
}
