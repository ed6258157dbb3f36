// Why a firing's actions did not run, and what can be done about many such firings.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { change } from "../lib/follow.js";
import { plural, sentence } from "../lib/format.js";
import { ask } from "../ui/dialog.js";
import { button, notice, toast } from "../ui/parts.js";

/** @type {Record<string, string>} */
export const REASONS = {
  gap: "What it waited for may have been missed. Look in your tables, and replay it if it is true.",
  paused: "The rule was paused.",
  throttled: "The key was throttled.",
  loop: "The rule was stopped at its max_depth or max_rate.",
  silenced: "A silence covered it.",
  acknowledged: "Somebody had acknowledged it.",
};

/**
 * Buttons for all of a filter's firings that were neither replayed nor dismissed.
 * @param {Record<string, string>} filter
 */
export function inBulk(filter) {
  const choices = [
    ["Dismiss", "They stay on record, and their actions do not run."],
    ["Replay", "Their actions run now, as the rule calls them today."],
  ];
  return choices.map(([verb, effect]) => {
    const route = `/v1/firings/${verb.toLowerCase()}`;
    const work = async () => {
      const { count, failed, error } = await change("POST", route, { query: filter });
      const done = `${plural(count, "firing")} ${verb.toLowerCase()}ed.`;
      toast(
        failed ? notice("bad", `${done} ${failed} failed.`, sentence(error)) : notice("good", done),
      );
    };
    const confirm = async () => {
      const { count } = await call("POST", route, { query: { ...filter, dry_run: true } });
      await ask(
        { title: `${verb} ${plural(count, "firing")}?`, body: h("p", {}, effect), verb },
        work,
      );
    };
    return button(`${verb} all`, confirm, { needs: `POST ${route}` });
  });
}
