// First rules to try, on a table that the user picks. Only those that the server accepts are offered.

import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { turns } from "../lib/tasks.js";
import { button, muted, select, toolbar } from "../ui/parts.js";

/** @import { Table } from "../lib/types.js" */
/** @import { Catalog } from "./complete.js" */

/** Numbers that name something, so that none is higher than another. */
const LABEL = /(^|_)(id|key|no|nr|num|number|code|zip|year|month|day|version)$|[a-z]Id$|^id_/;
/** A time at which the row came about, unlike a birthday or a due date. */
const OCCURRED =
  /^(at|ts|time|timestamp|time_hour)$|^(creat|occurr|record|measur|observ|logg|insert|plac|receiv)ed(_at|At)?$/;
/** Each that is tried has to be clustered. */
const MOST_TRIED = 3;

/** @param {Table} table */
function measures({ columns }) {
  return columns.filter(
    ({ name, type }) =>
      /^(numeric|double|real|integer|bigint|smallint)[^[]*$/.test(type) && !LABEL.test(name),
  );
}

/** @param {Table} table */
function clock({ columns }) {
  return columns.find(
    ({ name, type }) => /^timestamp\S* with time zone$/.test(type) && OCCURRED.test(name),
  );
}

/** @param {Catalog} catalog @param {(text: string) => void} write @param {AbortSignal} signal */
export function starters({ tables, tahs }, write, signal) {
  if (!tables.length) return null;
  const fitness = (/** @type {Table} */ it) =>
    2 * Math.sign(measures(it).length) + Number(clock(it) != null);
  const best = tables.reduce((a, b) => (fitness(b) > fitness(a) ? b : a));
  const which = select(
    tables.map(({ name }) => name),
    best.name,
    { "aria-label": "Table to start from" },
  );
  const [offers, turn] = [h("span", { class: "toolbar" }), turns(signal)];
  const offer = async () => {
    const [own, table] = [turn(), tables[which.selectedIndex]];
    const time = clock(table);
    const row = `INSERT ON ${table.name}${time ? ` OCCURS AT ${time.written}` : ""}`;
    /** @param {string} title @param {string} source */
    const tryOut = async (title, source) => {
      const checked = await call("POST", "/v1/check", { body: { source }, signal: own }).catch(
        () => null,
      );
      if (checked && !own.aborted) offers.append(button(title, () => write(source)));
      return checked != null;
    };
    fill(offers);
    offers.ariaBusy = "true";
    await tryOut("Every new row", `ON INSERT ON ${table.name}`);
    await tryOut(
      "A day with none",
      `DEFINE EVENT seen AS ${row};\nON seen FOLLOWED-BY NOT seen FOR 1 day`,
    );
    for (const { written } of measures(table).slice(0, MOST_TRIED)) {
      const tah = tahs.find(
        (it) =>
          it.column === written && it.table?.replace(/^public\./, "") === table.name && !it.profile,
      );
      const top = tah?.root?.children.at(-1)?.term ?? "very high";
      const condition = `IF ${written} IS "${top.replaceAll('"', '""')}"`;
      if (!(await tryOut("An unusual value", `ON ${row}\n${condition}`))) continue;
      const high = `DEFINE EVENT high AS ${row}\n  ${condition};\n`;
      await tryOut("A run of them", `${high}ON 3 TIMES high WITHIN 6 hours`);
      break;
    }
    if (own.aborted) return;
    offers.ariaBusy = null;
    if (!offers.hasChildNodes()) fill(offers, muted("No rule can watch this table as it is."));
  };
  which.addEventListener("change", offer);
  offer();
  return toolbar(muted("Start from"), which, offers);
}
