// The form that makes or changes an action.

import { call, create, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { parse, stringify } from "../lib/json.js";
import { ask } from "../ui/dialog.js";
import { field, select, stack } from "../ui/parts.js";

/** @import { Action } from "../lib/types.js" */
/** @typedef {{member: string, label: string, hint?: string, choices?: string[]}} Field */

/** Each kind's name, and the members that most actions of it have. @type {Record<string, [string, Field[]]>} */
export const KINDS = {
  webhook: ["Webhook", [{ member: "url", label: "URL" }]],
  slack: ["Slack", [{ member: "url", label: "URL", hint: "The address of an incoming webhook." }]],
  pagerduty: [
    "PagerDuty",
    [
      { member: "routing_key", label: "Routing key", hint: "Of an Events API v2 integration." },
      { member: "severity", label: "Severity", choices: ["critical", "error", "warning", "info"] },
    ],
  ],
  alertmanager: [
    "Alertmanager",
    [{ member: "url", label: "URL", hint: "Such as http://alertmanager:9093." }],
  ],
  email: [
    "Email",
    [
      { member: "url", label: "Server", hint: "Such as smtp://mail.example.com:587." },
      { member: "username", label: "User" },
      { member: "password", label: "Password" },
      { member: "from", label: "From" },
      { member: "to", label: "To", hint: "With semicolons between several." },
    ],
  ],
  sql: [
    "SQL",
    [{ member: "sql", label: "Statement", hint: "The arguments are $1, $2 and so on." }],
  ],
  nats: [
    "NATS",
    [
      { member: "url", label: "Server", hint: "Such as nats://127.0.0.1:4222." },
      { member: "subject", label: "Subject" },
    ],
  ],
  query: [
    "Query",
    [
      { member: "table", label: "Table" },
      { member: "where", label: "Condition" },
      { member: "then", label: "Action that gets the rows" },
    ],
  ],
};

const SECRETS = ["routing_key", "password"];
const READ_ONLY =
  /^(name|kind|version|paused|held|signed|hidden|warnings|parameters|writes|.*_at)$/;

/**
 * Gives the action's name once it is saved.
 * @param {{value: Action, etag: string}} [stored] Without it, a new one is made.
 * @returns {Promise<string | null>}
 */
export async function askForAction(stored) {
  const action = stored?.value;
  const name = h("input", { required: true });
  const titles = Object.entries(KINDS).map(
    ([kind, [title]]) => /** @type {[string, string]} */ ([kind, title]),
  );
  const kind = select(titles, action?.kind);
  const window = h("input", { placeholder: "5 minutes", value: action?.digest?.window });
  const by = select(["rule", "key", "all"], action?.digest?.by);
  const more = h("textarea", { rows: 6, spellcheck: "false" });
  const own = stack();
  /** @type {Map<string, HTMLInputElement | HTMLSelectElement>} */
  const inputs = new Map();
  const hasDigest = () => !["sql", "query"].includes(kind.value);
  const draw = () => {
    inputs.clear();
    const fields = KINDS[kind.value][1].flatMap(({ member, label, hint, choices }) => {
      const value = member === "to" ? action?.to?.join("; ") : action?.[member];
      // One that names a variable is among the other settings.
      if (value != null && typeof value !== "string") return [];
      const input = choices
        ? select(choices, value)
        : h("input", {
            value,
            type: SECRETS.includes(member) ? "password" : null,
            autocomplete: SECRETS.includes(member) ? "new-password" : null,
            placeholder: action?.hidden.includes(member) ? "Unchanged" : null,
          });
      inputs.set(member, input);
      return field(label, input, hint);
    });
    const digest = [
      field("Digest window", window, "Leave it empty to send each firing by itself."),
      field("A digest for each", by),
    ];
    fill(own, fields, hasDigest() && h("div", { class: "fields" }, digest));
  };
  draw();
  kind.addEventListener("change", draw);
  const others = Object.entries(action ?? {}).filter(
    ([member, value]) =>
      !READ_ONLY.test(member) &&
      member !== "digest" &&
      !inputs.has(member) &&
      (value != null || member === "secret"),
  );
  more.value = others.length
    ? `{\n${others.map(([member, value]) => `  "${member}": ${stringify(value)}`).join(",\n")}\n}`
    : "";

  const save = async () => {
    /** @type {Record<string, unknown>} */
    const body = { ...settings(more.value), kind: kind.value };
    for (const [member, { value }] of inputs) {
      if (value) body[member] = member === "to" ? value.split(";").map((to) => to.trim()) : value;
    }
    if (hasDigest() && window.value)
      body.digest = { ...action?.digest, window: window.value, by: by.value };
    const route = path`/v1/actions/${action?.name ?? name.value}`;
    await (stored ? call("PUT", route, { body, etag: stored.etag }) : create(route, body));
  };
  const body = stack(
    !action && [field("Name", name, "A rule calls it with DO name."), field("Kind", kind)],
    own,
    h(
      "details",
      {},
      h("summary", {}, "Other settings"),
      field("As JSON", more, 'Such as {"timeout": "5 seconds", "rate_limit": "10 per second"}.'),
    ),
  );
  const title = action ? `Edit ${action.name}` : "New action";
  return (await ask({ title, body, verb: "Save" }, save)) ? (action?.name ?? name.value) : null;
}

/** @param {string} text @returns {Record<string, unknown>} */
function settings(text) {
  try {
    return parse(text.trim() || "{}");
  } catch (cause) {
    throw new Error("the other settings are not JSON", { cause });
  }
}
