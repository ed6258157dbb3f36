// Tokens.

import { h } from "../lib/dom.js";
import { ask } from "../ui/dialog.js";
import { when } from "../ui/parts.js";
import { reveal } from "../ui/secret.js";

/** @type {Record<string, string>} */
const ROLES = {
  viewer: "Sees everything but secrets, and changes nothing.",
  operator: "Also pauses, retries, acknowledges and silences, and edits TAHs and concepts.",
  admin: "Does everything, such as saving rules and actions.",
  ingest: "Only posts messages to streams. It cannot sign in here.",
};

/** @type {import("./kind.js").Kind} */
export const tokens = {
  word: "token",
  title: "Tokens",
  about: "Who may use the console and the API, besides the server's own admin token.",
  first: "Make one for each person or program, so that each can be ended by itself.",
  columns: ["Role", "Made"],
  row: ({ role, created_at: made }) => [role, when(made)],
  naming: "Whose it is. Silences and acknowledgements are signed with this.",
  editor: () => ({
    fields: [
      { name: "role", label: "Role", choices: Object.keys(ROLES), hint: ({ role }) => ROLES[role] },
    ],
  }),
  saved({ name, token }, isNew) {
    if (token) return reveal(`The token ${name}`, token, "Copy it now. It is not shown again.");
    const body = h(
      "p",
      {},
      "Its text was in an answer that never came. Delete it, and make another.",
    );
    return (
      isNew && ask({ title: "The token is lost", body, verb: "Done", cancel: false }, () => {})
    );
  },
  removal: { effect: "It stops working at once, for whoever uses it." },
};
