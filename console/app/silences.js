// Silences: making, listing and ending them.

import { call, create, path } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { key, plural, sentence } from "./lib/format.js";
import { parse, stringify } from "./lib/json.js";
import { ask } from "./ui/dialog.js";
import { pages } from "./ui/pages.js";
import {
  badge,
  button,
  empty,
  field,
  heading,
  muted,
  notice,
  stack,
  table,
  toast,
  when,
} from "./ui/parts.js";

/** @import { Silence, View } from "./lib/types.js" */

/** @param {View} view */
export async function silencesPage({ signal, every }) {
  /** @param {Silence} silence */
  const row = ({ name, state, rule, key: parts, from, until, by, comment }) => [
    badge(state),
    name,
    [rule ?? muted("any rule"), " · ", parts ? key(parts) : muted("any key")],
    [when(from), " to ", when(until)],
    [comment, muted(` ${by}`)],
    button(
      state === "ended" ? "Delete" : "End",
      () => call("DELETE", path`/v1/silences/${name}`).finally(list.refresh),
      {
        needs: "DELETE /v1/silences/{name}",
        "data-key": name,
      },
    ),
  ];
  /** @type {ReturnType<typeof pages>} */
  const list = pages("/v1/silences", { signal }, (items) =>
    items.length
      ? table(["State", "Name", "Covers", "Time", "Comment", "#"], items.map(row))
      : empty("No silences", "Make one before planned work, so that it pages nobody."),
  );
  every(3000, list.refresh);
  return stack(
    heading(
      "Silences",
      "The firings that one covers are withheld.",
      silencing("New silence", {}, list.refresh),
    ),
    h("section", { class: "card" }, list.element),
  );
}

/**
 * A button that asks for a silence.
 * @param {string} text @param {{rule?: string, key?: unknown[]}} of @param {() => unknown} refresh
 */
export function silencing(text, of, refresh) {
  const work = () => {
    const name = h("input", { required: true, value: `silence-${Date.now().toString(36)}` });
    const rule = h("input", { value: of.rule });
    const parts = h("input", { value: of.key && stringify(of.key) });
    const from = h("input", { type: "datetime-local" });
    const length = h("input", { required: true, value: "2 hours" });
    const comment = h("input");
    const form = stack(
      field("Name", name),
      field("Rule", rule, "A * stands for any text. Leave it empty for every rule."),
      field(
        "Key",
        parts,
        'A value, or a list such as ["db-1", "*"]. Leave it empty for every key.',
      ),
      h(
        "div",
        { class: "fields" },
        field("From", from, "In UTC. Empty is now."),
        field("For", length),
      ),
      field("Comment", comment),
    );
    return ask({ title: "New silence", body: form, verb: "Silence" }, async () => {
      const written = parts.value.trim();
      const { alerts, warnings = [] } = await create(path`/v1/silences/${name.value}`, {
        rule: rule.value.trim() || null,
        key: written.startsWith("[") ? parse(written) : written ? [written] : null,
        from: from.value ? `${from.value}:00Z` : null,
        for: length.value,
        comment: comment.value || null,
      });
      toast(
        warnings.length
          ? notice("bad", sentence(warnings[0]))
          : notice("good", `It covers ${plural(alerts, "open alert")}.`),
      );
      await refresh();
    });
  };
  return button(text, work, { needs: "PUT /v1/silences/{name}", "data-key": text });
}
