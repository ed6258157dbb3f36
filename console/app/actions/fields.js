// The settings of each kind of action.

import { CONTROLS } from "../definitions/profiles.js";

/** @import { Field, Texts } from "../ui/fields.js" */

/** @type {Record<string, string>} */
export const KINDS = {
  webhook: "Webhook",
  slack: "Slack",
  pagerduty: "PagerDuty",
  alertmanager: "Alertmanager",
  email: "Email",
  sql: "SQL",
  nats: "NATS",
  query: "Query",
};

const VARIABLE = "Or $WATCHWORD_SECRET_NAME, for a variable that holds it.";

/** @type {Record<string, string>} */
const URLS = {
  webhook: "Each firing is posted to it.",
  slack: "The address of an incoming webhook.",
  pagerduty: "Empty is PagerDuty's own. Another region has another.",
  alertmanager: "Such as http://alertmanager:9093.",
  email: "Such as smtp://mail.example.com:587.",
  nats: "Such as nats://127.0.0.1:4222.",
};

/** @param {string[]} kinds @param {Field[]} fields @returns {Field[]} */
function of(kinds, ...fields) {
  return fields.map((field) => ({
    ...field,
    when: (/** @type {Texts} */ texts) =>
      kinds.includes(texts.kind) && (field.when?.(texts) ?? true),
  }));
}

/** @param {string} name @param {string} label @param {string} hint @returns {Field} */
function secret(name, label, hint) {
  return { name, label, type: "password", secret: true, hint: `${hint} ${VARIABLE}` };
}

/** @param {Field[]} fields */
function folded(...fields) {
  return fields.map((field) => ({ ...field, more: true }));
}

const hasDigest = (/** @type {Texts} */ texts) => texts["digest.window"].trim() !== "";

/** @type {Field[]} */
export const FIELDS = [
  { name: "kind", label: "Kind", choices: Object.entries(KINDS) },
  ...of(["pagerduty"], secret("routing_key", "Routing key", "Of an Events API v2 integration."), {
    name: "severity",
    label: "Severity",
    choices: ["critical", "error", "warning", "info"],
  }),
  ...of(Object.keys(URLS), {
    name: "url",
    label: "URL",
    type: "url",
    secret: true,
    hint: ({ kind }) => `${URLS[kind]} ${VARIABLE}`,
  }),
  ...of(
    ["email"],
    { name: "from", label: "From", required: true },
    { name: "to", label: "To", type: "lines", required: true, hint: "One mailbox a line." },
  ),
  ...of(
    ["email", "nats"],
    {
      name: "subject",
      label: "Subject",
      hint: ({ kind }) =>
        kind === "nats" ? "A JetStream stream must take it." : "A template. Empty names the rule.",
    },
    { name: "username", label: "User" },
    secret("password", "Password", "It is stored encrypted."),
  ),
  ...of(
    ["sql"],
    {
      name: "sql",
      label: "Statement",
      type: "code",
      required: true,
      hint: "The arguments are $1, $2 and so on.",
    },
    {
      name: "source",
      label: "Source",
      suggests: "/v1/sources",
      hint: "Empty is the home database.",
    },
  ),
  ...of(
    ["query"],
    { name: "table", label: "Table", required: true, suggests: "/v1/tables" },
    {
      name: "where",
      label: "Condition",
      type: "code",
      required: true,
      hint: "The call's arguments fill its $parameters$, in order of first use.",
    },
    { name: "then", label: "Action that gets the rows", required: true, suggests: "/v1/actions" },
    { name: "at_least", label: "Rows that are enough", type: "number", placeholder: "1" },
  ),
  ...of(["alertmanager"], {
    name: "labels",
    label: "Labels",
    type: "labels",
    hint: "One name: value a line.",
  }),

  ...folded(
    ...of(["webhook", "alertmanager"], {
      name: "headers",
      label: "Headers",
      type: "headers",
      secret: true,
      hint: "One Name: value a line. A value may be $WATCHWORD_SECRET_NAME.",
    }),
    ...of(["webhook", "email", "nats"], {
      name: "body",
      label: "Body",
      type: "code",
      hint: "A template, which reads such things as {{ rule }} and {{ args[0] }}. Empty is the default.",
    }),
    ...of(
      ["webhook"],
      secret(
        "secret",
        "Signing secret",
        "A new webhook gets one. Empty it later to send unsigned.",
      ),
      secret("previous_secret", "Previous secret", "It also signs, while receivers move over."),
    ),
    ...of(
      ["email"],
      { name: "html", label: "The body is HTML", type: "check" },
      { name: "plaintext", label: "Use no TLS, for a relay close by", type: "check" },
    ),
    ...of(["nats"], {
      name: "credentials",
      label: "Credentials",
      type: "credentials",
      secret: true,
      hint: `The text of a .creds file. ${VARIABLE}`,
    }),
    ...of(
      ["query"],
      { name: "args", label: "Fixed parameters", type: "json", hint: 'Such as {"units": 100}.' },
      {
        name: "at_least_sum",
        label: "Sum that is enough",
        type: "json",
        hint: 'Such as {"units": 100}.',
      },
      { name: "limit", label: "Most rows", type: "number", placeholder: "1000" },
      { name: "profile", label: "Profile", suggests: "/v1/profiles" },
      { name: "context", label: "Context" },
      { name: "use_tah", label: "TAHs", type: "lines", hint: "One a line." },
      ...CONTROLS,
    ),
    ...of(
      Object.keys(URLS),
      {
        name: "digest.window",
        label: "Digest window",
        placeholder: "5 minutes",
        hint: "The firings of that time go as one. Empty sends each by itself.",
      },
      {
        name: "digest.by",
        label: "A digest for each",
        choices: ["rule", "key", "all"],
        when: hasDigest,
      },
      {
        name: "digest.max",
        label: "Firings that it lists",
        type: "number",
        placeholder: "100",
        when: hasDigest,
      },
    ),
    { name: "retry.attempts", label: "Attempts", type: "number", placeholder: "84" },
    {
      name: "retry.first_delay",
      label: "First delay",
      placeholder: "1 second",
      hint: "It doubles after each failure.",
    },
    { name: "timeout", label: "Timeout", placeholder: "15 seconds" },
    { name: "concurrency", label: "Attempts at once", type: "number", placeholder: "16" },
    { name: "rate_limit", label: "Rate limit", hint: "Such as 10 per second." },
    { name: "ordered", label: "Keep each key's deliveries in order", type: "check" },
  ),
];
