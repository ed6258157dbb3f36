// Actions: making, testing, pausing and resuming them.

import { deliveryList, discarding } from "../deliveries/list.js";
import { call, path } from "../lib/api.js";
import { fill, h, link } from "../lib/dom.js";
import { change } from "../lib/follow.js";
import { sentence } from "../lib/format.js";
import { ask } from "../ui/dialog.js";
import { badge, button, card, empty, muted, notice, toast } from "../ui/parts.js";
import { reveal } from "../ui/secret.js";
import { FIELDS, KINDS } from "./fields.js";

/** @import { Action, Delivery, Diagnostic } from "../lib/types.js" */

/** Stands in the form for a secret that a reply leaves out. Left as it is, it keeps that secret. */
const MASK = "********";
const SECRETS = ["secret", "previous_secret", "password", "routing_key", "credentials"];

/** @type {import("../definitions/kind.js").Kind} */
export const actions = {
  word: "action",
  title: "Actions",
  about: "What rules can do.",
  first: "Make one, and name it in a rule's DO.",
  columns: ["Kind", "Digest", "#"],
  state: ({ paused, held }) => (paused ? badge("paused") : held && badge("held", "warn")),
  /** @param {Action} action */
  row: (action) => [
    KINDS[action.kind] ?? action.kind,
    action.digest ? `${action.digest.window}, by ${action.digest.by}` : muted("–"),
    pausing(action),
  ],
  naming: "A rule calls it with DO name.",
  editor: () => ({ fields: FIELDS }),
  /** @param {Action} action */
  toForm(action) {
    const masked = SECRETS.filter((name) => action.hidden.includes(name));
    return { ...action, ...Object.fromEntries(masked.map((name) => [name, MASK])) };
  },
  toBody: (value) =>
    Object.fromEntries(
      Object.entries(value).filter(([name, own]) => own !== MASK || !SECRETS.includes(name)),
    ),
  /** @param {{warnings: Diagnostic[]}} reply */
  saved: ({ warnings: [first] }) =>
    first &&
    toast(notice("bad", `Saved, but ${first.message}.`, first.hint && sentence(first.hint))),
  parts({ name, signal }) {
    const tested = h("div");
    const showSecret = async () => {
      const { secret } = await call("GET", path`/v1/actions/${name}/secret`);
      const hint = "The receiver checks signatures with this.";
      return reveal("Signing secret", secret.env ? `$${secret.env}` : secret, hint);
    };
    const none = empty("No deliveries yet", "Test it, or name it in a rule's DO.");
    return {
      controls: (action) => [
        action.signed && button("Secret", showSecret, { needs: "GET /v1/actions/{name}/secret" }),
        pausing(action),
        button("Test", () => testing(action, tested), { needs: "POST /v1/actions/{name}/invoke" }),
      ],
      status: ({ held }) => held != null && notice("warn", `Its deliveries wait, as ${held}.`),
      above: tested,
      below: card(
        "Deliveries",
        deliveryList({ signal, query: { action: name }, none }),
        discarding({ action: name }),
      ),
    };
  },
  removal: { effect: "Its pending deliveries become dead. One that a rule uses is refused." },
};

/** @param {Action} action */
function pausing({ name, held }) {
  const verb = held ? "resume" : "pause";
  return button(
    held ? "Resume" : "Pause",
    () => change("POST", path`/v1/actions/${name}/${verb}`),
    {
      needs: `POST /v1/actions/{name}/${verb}`,
      "data-key": `pause ${name}`,
    },
  );
}

/** Runs it by hand, and says in `place` what came of that. @param {Action} action @param {HTMLElement} place */
function testing({ name, kind }, place) {
  const effect =
    kind === "pagerduty"
      ? "This opens a real incident, and pages whoever is on call."
      : "This really runs the action, as it is saved.";
  /** @type {import("../ui/fields.js").Field[]} */
  const fields = [
    {
      name: "args",
      label: "Arguments",
      type: "json",
      hint: "A JSON list, as a rule would give them.",
    },
    {
      name: "params",
      label: "Named arguments",
      type: "json",
      more: true,
      hint: 'Such as {"total": 5}.',
    },
  ];
  const values = { args: ["sql", "query"].includes(kind) ? [] : ["A test from Watchword"] };
  const spec = { title: `Test ${name}`, body: h("p", {}, effect), fields, values, verb: "Send" };
  return ask(spec, async (body) => {
    /** @type {Delivery} */
    const { id, state, error, history } = await change("POST", path`/v1/actions/${name}/invoke`, {
      body,
    });
    const reply = history.at(-1)?.reply;
    const [tone, text] =
      state === "delivered"
        ? ["good", "the test was delivered"]
        : [history.length ? "bad" : "info", error ?? "the test is under way"];
    const said = reply && h("code", {}, reply);
    fill(place, notice(tone, sentence(text), said, link("deliveries", id, "See what was sent")));
  });
}
