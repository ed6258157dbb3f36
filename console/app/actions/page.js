// Actions: making, testing, pausing and resuming them.

import { deliveryList, discarding } from "../deliveries.js";
import { call, path, tagged } from "../lib/api.js";
import { fill, h, href, link } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { parse } from "../lib/json.js";
import { ask } from "../ui/dialog.js";
import { pages } from "../ui/pages.js";
import {
  badge,
  button,
  card,
  empty,
  field,
  heading,
  muted,
  notice,
  stack,
  table,
} from "../ui/parts.js";
import { askForAction, KINDS } from "./form.js";

/** @import { Action, Delivery, View } from "../lib/types.js" */

const PUT = "PUT /v1/actions/{name}";

/** @param {View} view */
export async function actionsPage({ signal, every }) {
  const make = async () => {
    const name = await askForAction();
    if (name) location.hash = href("actions", name);
  };
  /** @param {Action} action */
  const row = (action) => [
    link("actions", action.name),
    KINDS[action.kind]?.[0] ?? action.kind,
    state(action),
    action.digest ? `${action.digest.window}, by ${action.digest.by}` : muted("–"),
    pausing(action, list.refresh),
  ];
  /** @type {ReturnType<typeof pages>} */
  const list = pages("/v1/actions", { signal }, (items) =>
    items.length
      ? table(["Name", "Kind", "State", "Digest", "#"], items.map(row))
      : empty("No actions yet", "Make one, and name it in a rule's DO."),
  );
  every(3000, list.refresh);
  return stack(
    heading(
      "Actions",
      "What rules can do.",
      button("New action", make, { needs: PUT, class: "primary" }),
    ),
    h("section", { class: "card" }, list.element),
  );
}

/** @param {View} view */
export async function actionPage(view) {
  const { name, signal, every } = view;
  const route = path`/v1/actions/${name}`;
  const [top, tested] = [stack(), h("div")];
  const deliveries = deliveryList(
    view,
    { action: name },
    empty("No deliveries yet", "Test it, or name it in a rule's DO."),
  );
  const edit = async () => (await askForAction(await tagged("GET", route))) && refresh();
  const remove = () => {
    const body = h("p", {}, "Its pending deliveries become dead.");
    return ask({ title: `Delete ${name}?`, body, verb: "Delete", danger: true }, async () => {
      await call("DELETE", route);
      location.hash = href("actions");
    });
  };
  const showSecret = async () => {
    const { secret } = await call("GET", `${route}/secret`);
    fill(
      tested,
      notice(
        "info",
        h("code", {}, secret.env ?? secret),
        "The receiver checks signatures with this.",
      ),
    );
  };
  let drawn = "";
  const refresh = async () => {
    /** @type {Action} */
    const action = await call("GET", route, { signal });
    const now = `${action.updated_at} ${action.held}`;
    if (now === drawn) return;
    drawn = now;
    const test = () => testing(action, tested).then(deliveries.refresh);
    fill(
      top,
      heading(
        [name, " ", state(action)],
        KINDS[action.kind]?.[0] ?? action.kind,
        button("Delete", remove, { needs: "DELETE /v1/actions/{name}" }),
        action.signed && button("Secret", showSecret, { needs: "GET /v1/actions/{name}/secret" }),
        button("Edit", edit, { needs: PUT }),
        pausing(action, refresh),
        button("Test", test, { needs: "POST /v1/actions/{name}/invoke", class: "primary" }),
      ),
      action.held != null && notice("warn", `Its deliveries wait, as ${action.held}.`),
    );
  };
  await refresh();
  every(3000, refresh);
  return stack(
    top,
    tested,
    card("Deliveries", deliveries.element, discarding({ action: name }, deliveries.refresh)),
  );
}

/** @param {Action} action */
function state({ paused, held }) {
  return paused ? badge("paused") : held ? badge("held", "warn") : badge("active");
}

/** @param {Action} action @param {() => Promise<unknown>} refresh */
function pausing({ name, held }, refresh) {
  const verb = held ? "resume" : "pause";
  const work = () => call("POST", path`/v1/actions/${name}/${verb}`).finally(refresh);
  return button(held ? "Resume" : "Pause", work, {
    needs: `POST /v1/actions/{name}/${verb}`,
    "data-key": name,
  });
}

/** Runs it by hand, and says in `place` what came of that. @param {Action} action @param {HTMLElement} place */
function testing({ name, kind }, place) {
  const args = h("input", {
    value: ["sql", "query"].includes(kind) ? "[]" : '["A test from Watchword"]',
  });
  const effect =
    kind === "pagerduty"
      ? "This opens a real incident, and pages whoever is on call."
      : "This really runs the action.";
  const body = stack(
    h("p", {}, effect),
    field("Arguments", args, "A JSON list, as a rule would give them."),
  );
  return ask({ title: `Test ${name}`, body, verb: "Send" }, async () => {
    /** @type {Delivery} */
    const {
      state: end,
      error,
      history,
    } = await call("POST", path`/v1/actions/${name}/invoke`, { body: { args: parse(args.value) } });
    const reply = history.at(-1)?.reply;
    fill(
      place,
      end === "delivered"
        ? notice("good", "The test was delivered.", reply)
        : notice(
            history.length ? "bad" : "info",
            sentence(error ?? "the test is under way"),
            reply,
          ),
    );
  });
}
