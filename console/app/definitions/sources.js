// Sources: the home database, other databases and sites.

import { call, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes, sentence } from "../lib/format.js";
import { typeOf } from "../ui/fields.js";
import { badge, button, card, muted, notice, stack } from "../ui/parts.js";

/** @import { Field, Texts } from "../ui/fields.js" */

const HOME = "default";
/** @type {Record<string, string>} */
const TONES = { ok: "good", warning: "warn", error: "bad" };

/** A variable may hold either kind of URL. @param {Texts} texts */
const mayBeSite = ({ url = "" }) => /^\s*(nats:|tls:|\$)/.test(url);

/** @type {Field} */
const URL = {
  name: "url",
  label: "URL",
  type: "url",
  required: true,
  secret: true,
  placeholder: "postgres://USER:PASSWORD@HOST:5432/DATABASE",
  hint: "A database, a site's broker as nats://HOST:4222, or $WATCHWORD_SECRET_NAME for a variable that holds one.",
};

/** @type {Field[]} */
const OF_OTHERS = [
  URL,
  { name: "read_only", label: "Install nothing in it, and only poll its tables", type: "check" },
  {
    name: "site",
    label: "Site",
    when: mayBeSite,
    hint: "Its --site, if that is not the name here.",
  },
  {
    name: "credentials",
    label: "Credentials",
    type: "credentials",
    secret: true,
    when: mayBeSite,
    hint: "The text of a NATS .creds file. Empty keeps the stored one.",
  },
];

/** @type {Field[]} */
const OF_ALL = [
  {
    name: "zone",
    label: "Time zone",
    hint: "Of its timestamp and date values, such as Europe/Berlin.",
  },
  ...[
    ["exclude_columns", "Excluded columns", "They never reach the log."],
    ["hide_columns", "Hidden columns", "Their values are shown as [hidden]."],
    ["reveal_columns", "Revealed columns", "They are shown although they look like credentials."],
  ].map(([name, label, effect]) => ({
    name,
    label,
    type: /** @type {const} */ ("lines"),
    more: true,
    hint: `One table.column a line. ${effect}`,
  })),
  {
    name: "poll",
    label: "Polled tables",
    type: "json",
    more: true,
    hint: 'Those that get no triggers, as in {"orders": {"column": "id", "overlap": 1000}}.',
  },
];

/** @type {import("./kind.js").Kind} */
export const sources = {
  word: "source",
  title: "Sources",
  about: "The databases and sites whose tables rules can watch.",
  first: "Add a database or a site.",
  columns: ["Address", "Zone", "#Log"],
  state: ({ standing }) =>
    standing.problem ? badge("unreachable", "bad") : standing.switched_off && badge("off", "warn"),
  row: ({ url, zone, standing }) => [
    url ? h("code", {}, typeOf(URL).write?.(url)) : muted("the home database"),
    zone ?? muted("–"),
    standing.log_bytes == null ? muted("–") : bytes(standing.log_bytes),
  ],
  naming: "A rule writes its tables as name:table.",
  editor: ({ name }) => ({ fields: name === HOME ? OF_ALL : [...OF_OTHERS, ...OF_ALL] }),
  parts({ name, signal }) {
    const findings = h("div");
    const examine = async () => {
      /** @type {{checks: {level: string, subject: string, message: string, hint: string | null}[]}} */
      const { checks } = await call("GET", path`/v1/sources/${name}/doctor`, { signal });
      const said = checks.map(({ level, subject, message, hint }) =>
        notice(TONES[level], sentence(`${subject}: ${message}`), hint && sentence(hint)),
      );
      fill(
        findings,
        card(
          "Set-up",
          stack(said),
          button("Close", () => fill(findings)),
        ),
      );
    };
    return {
      controls: ({ installation }) => !installation && button("Check its set-up", examine),
      status: ({ standing }) => standing.problem && notice("bad", sentence(standing.problem)),
      above: findings,
    };
  },
  removal: {
    verb: ({ name }) => (name === HOME ? null : "Delete"),
    effect: "Its triggers are removed. One that a rule or an action uses is refused.",
  },
};
