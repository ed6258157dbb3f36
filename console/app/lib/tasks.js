// Work that waits, and ends with its page.

/** @param {number} milliseconds @param {AbortSignal} signal @returns {Promise<void>} */
export function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", done);
  });
}

/** Gives a function whose every call gives a new signal and aborts the one before. @param {AbortSignal} parent */
export function turns(parent) {
  let current = new AbortController();
  parent.addEventListener("abort", () => current.abort());
  return () => {
    current.abort();
    current = new AbortController();
    if (parent.aborted) current.abort();
    return current.signal;
  };
}
