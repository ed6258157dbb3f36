// Unsaved edits, kept in the browser until they are saved or discarded.

/** @import { Texts } from "../ui/fields.js" */
/**
 * @typedef {object} Draft
 * @property {Texts} texts The fields that were changed.
 * @property {Texts} before What those held at first, to tell whether someone else has changed them.
 */

/** @param {string} page */
function keyOf(page) {
  return `watchword.draft ${location.pathname}${page}`;
}

/** @param {string} page @returns {Draft | null} */
export function storedDraft(page) {
  return JSON.parse(localStorage.getItem(keyOf(page)) ?? "null");
}

/** Whether it could be kept. @param {string} page @param {Draft | null} draft */
export function storeDraft(page, draft) {
  try {
    if (draft) localStorage.setItem(keyOf(page), JSON.stringify(draft));
    else localStorage.removeItem(keyOf(page));
    return true;
  } catch {
    return false;
  }
}
