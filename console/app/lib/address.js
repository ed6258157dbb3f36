// What a page keeps in the address and in its entry of the history, so that a reload, Back and a
// copied link all lead to the same place.

/** The parts of `#/section/name?query`. */
export function address() {
  const [, section, name, search] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash) ?? [];
  return { section, name: decoded(name), query: new URLSearchParams(search) };
}

/** @param {string} name */
function decoded(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

/**
 * Changes the address's query, and leaves the drawing to the caller. An empty value is taken out.
 * @param {Record<string, string | null | undefined>} changes
 * @param {"pushState" | "replaceState"} how @param {Record<string, unknown>} [state]
 */
export function setQuery(changes, how, state) {
  const { query } = address();
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  const page = location.hash.split("?")[0] || "#/";
  history[how]({ ...history.state, ...state }, "", query.size ? `${page}?${query}` : page);
}

/** `entry` names the present entry of the history, and `count` tells one arrival at it from the next. */
export const arrival = { entry: "", count: 0 };

/** Notes that a page is being shown. */
export function arrive() {
  arrival.entry = history.state?.entry ?? String(Math.random());
  arrival.count++;
  history.replaceState({ ...history.state, entry: arrival.entry }, "");
}
