//! Compares the triggers that a table has with those it needs, and gives the DDL between them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::function::{body, define_function, digest, drop_function};
use super::{Error, Op, Watch, quote};

/// A watched name as `survey.sql` finds it.
#[derive(Deserialize)]
pub(super) struct Survey {
    pub id: Option<i32>,
    pub ops: String,
    pub statement_ends: String,
    /// The `relations` that were stored with the triggers.
    pub recorded: Vec<u32>,
    /// Whether the triggers were left as `ENABLE ALWAYS`.
    pub always: bool,
    /// The `stamps` that were stored with the triggers.
    pub stamps: BTreeMap<String, String>,
    /// Of the function's body.
    digest: Option<String>,
    /// Whether the function is there, and has not been emptied.
    logs: bool,
    role: String,
    /// The columns to leave out, as an SQL literal of an array; `NULL` if there are none.
    excluded: String,
    triggers: Vec<Installed>,
    /// The table itself, then all that it inherits from or that inherits from it.
    pub family: Vec<Relation>,
}

#[derive(Deserialize)]
struct Installed {
    oid: String,
    /// Changes whenever the trigger is altered.
    stamp: String,
    relation: u32,
    name: String,
    kind: i16,
    enabled: char,
    /// Copied by PostgreSQL from a partitioned table.
    cloned: bool,
}

#[derive(Deserialize)]
pub(super) struct Relation {
    pub oid: u32,
    sql: String,
    schema_sql: String,
    kind: char,
    partition: bool,
    ancestor: bool,
    owned: bool,
    may_trigger: bool,
    may_name: bool,
    subscribed: bool,
    /// It has `AFTER` row triggers of the application's, which run before any statement trigger.
    other_triggers: bool,
}

/// The bits of `pg_trigger.tgtype`.
const ROW: i16 = 1;
const BEFORE: i16 = 2;
const EVENTS: [(Op, i16, &str); 4] = [
    (Op::Insert, 4, "INSERT"),
    (Op::Delete, 8, "DELETE"),
    (Op::Update, 16, "UPDATE"),
    (Op::Truncate, 32, "TRUNCATE"),
];

fn bits(ops: impl IntoIterator<Item = Op>) -> i16 {
    let bit = |op| EVENTS.iter().find(|event| event.0 == op).map_or(0, |event| event.1);
    ops.into_iter().fold(0, |bits, op| bits | bit(op))
}

/// A trigger that should exist.
struct Needed<'a> {
    on: &'a Relation,
    name: String,
    kind: i16,
    referencing: &'static str,
    argument: &'static str,
}

/// What must be done for one table.
pub(super) struct Plan {
    pub ddl: Vec<String>,
    /// To run after `ddl`, if we own the tables.
    pub enable_always: Vec<String>,
    /// The tables that may call the function, besides the partitions of the first.
    pub relations: Vec<u32>,
}

pub(super) fn letters(ops: &BTreeSet<Op>) -> String {
    ops.iter().copied().map(super::entry::op_letter).collect()
}

pub(super) fn ops(letters: &str) -> BTreeSet<Op> {
    letters.chars().filter_map(super::entry::letter_op).collect()
}

impl Survey {
    /// The DDL that makes the triggers capture exactly `watch`; none if they do.
    pub fn plan(&self, id: i32, watch: &Watch) -> Result<Plan, Error> {
        let needed = self.needed(id, watch);
        let rebuild = self.triggers.iter().any(|trigger| {
            let same = |n: &Needed| n.on.oid == trigger.relation && n.name == trigger.name;
            !trigger.cloned && !needed.iter().any(same)
        });
        let mut plan = Plan { ddl: Vec::new(), enable_always: Vec::new(), relations: Vec::new() };
        if rebuild {
            plan.ddl.push(drop_function(id));
        }
        if rebuild || self.is_outdated(id) {
            plan.ddl.push(define_function(id, &body(id, self.excluded())));
        }
        let owned = self.family.iter().all(|relation| relation.owned || relation.ancestor);
        let promote = owned && !self.always && self.members().any(|member| member.subscribed);
        let (role, table, mut refusals) = (&self.role, &watch.table, BTreeSet::new());
        for trigger in needed.iter().filter(|n| rebuild || promote || !self.has(n, |k| k == n.kind))
        {
            let clones = trigger.on.kind == 'p' && trigger.kind & ROW != 0;
            for on in self.members().filter(|_| clones).chain([trigger.on]) {
                if !on.may_name && on.oid == trigger.on.oid {
                    refusals.insert(format!("GRANT USAGE ON SCHEMA {} TO {role}", on.schema_sql));
                }
                if !on.may_trigger {
                    refusals.insert(format!("GRANT TRIGGER ON {} TO {role}", on.sql));
                }
            }
            plan.ddl.push(trigger.create(id));
        }
        if !refusals.is_empty() {
            let grants = Vec::from_iter(refusals).join("; ");
            let why = format!("role {role} may not watch {table}; run: {grants}");
            return Err(Error::Refused(why));
        }
        if owned && !plan.ddl.is_empty() {
            let ours = needed.iter().filter(|n| !n.on.ancestor);
            plan.enable_always = ours.map(|n| n.on.enable_always(&n.name)).collect();
        }
        let listed = |(place, r): &(usize, &Relation)| *place == 0 || r.ancestor || !r.partition;
        plan.relations =
            self.family.iter().enumerate().filter(listed).map(|(_, r)| r.oid).collect();
        Ok(plan)
    }

    /// The DDL that brings a working function up to date with the columns to leave out.
    pub fn redefinition(&self) -> Option<String> {
        let id = self.id.filter(|_| self.logs && !self.family.is_empty())?;
        self.is_outdated(id).then(|| define_function(id, &body(id, self.excluded())))
    }

    fn excluded(&self) -> Option<&str> {
        Some(self.excluded.as_str()).filter(|literal| *literal != "NULL")
    }

    fn is_outdated(&self, id: i32) -> bool {
        self.digest != Some(digest(id, self.excluded()))
    }

    pub fn current_stamps(&self) -> BTreeMap<String, String> {
        self.triggers.iter().map(|t| (t.oid.clone(), t.stamp.clone())).collect()
    }

    /// Why changes that should have been captured until now may not have been.
    pub fn gap(&self, watch: &Watch) -> Option<String> {
        let id = self.id.filter(|_| !self.ops.is_empty())?;
        let before = Watch {
            table: watch.table.clone(),
            ops: &ops(&self.ops) & &watch.captured(),
            statement_ends: &ops(&self.statement_ends) & &watch.statement_ends,
        };
        if self.recorded.first() != self.family.first().map(|root| &root.oid) {
            return Some("the table was replaced by another of the same name".into());
        }
        if !self.logs {
            return Some("its trigger function was dropped or emptied".into());
        }
        // Changing to or from row triggers for the sake of order alone loses nothing.
        let either_level = !self.needs_row_triggers();
        let covered = |needed: &Needed| {
            let captures = |event: i16| {
                let suffixes = ["_row", "_insert", "_delete"];
                self.triggers.iter().any(|t| {
                    suffixes.iter().any(|suffix| t.name.ends_with(suffix))
                        && t.kind & event != 0
                        && self.fires(t, needed.on)
                })
            };
            let of_rows = needed.kind & ROW != 0 || !needed.referencing.is_empty();
            self.has(needed, |kind| kind & needed.kind == needed.kind)
                || either_level
                    && of_rows
                    && EVENTS.iter().all(|e| needed.kind & e.1 == 0 || captures(e.1))
        };
        let needed = self.needed(id, &before);
        let Some(missed) = needed.iter().find(|needed| !covered(needed)) else {
            let altered = |t: &&Installed| self.stamps.get(&t.oid).is_some_and(|s| *s != t.stamp);
            let name = quote(&self.triggers.iter().find(altered)?.name);
            return Some(format!(
                "trigger {name} was altered, and may have been disabled for a time"
            ));
        };
        let disabled = self.triggers.iter().any(|t| {
            t.name == missed.name && t.enabled != 'A' && (self.always || t.enabled != 'O')
        });
        let state = if disabled { "had been disabled" } else { "was missing" };
        Some(format!("trigger {} on {} {state}", quote(&missed.name), missed.on.sql))
    }

    /// A lasting blind spot that the role can't mend, and what its owner can do.
    pub fn blind_spot(&self) -> Option<(String, String)> {
        let asleep = |member: &Relation| {
            let idle =
                self.triggers.iter().filter(|t| t.relation == member.oid && t.enabled != 'A');
            Vec::from_iter(idle.map(|trigger| member.enable_always(&trigger.name)))
        };
        let blind = || self.members().filter(|m| m.subscribed && !asleep(m).is_empty());
        let table = &blind().next()?.sql;
        let statements = Vec::from_iter(blind().flat_map(asleep)).join("; ");
        Some((
            format!("rows that logical replication writes to {table} are not captured"),
            format!("as the table's owner, run: {statements}"),
        ))
    }

    fn members(&self) -> impl Iterator<Item = &Relation> {
        self.family.iter().filter(|relation| !relation.ancestor)
    }

    /// A statement trigger fires only on the table that a statement names.
    fn needs_row_triggers(&self) -> bool {
        self.family.len() > 1
            || self.family.iter().any(|table| table.kind == 'p' || table.subscribed)
    }

    /// `ENABLE TRIGGER ALL` leaves `O` where we left `A`, which betrays a `DISABLE` before it.
    fn fires(&self, trigger: &Installed, on: &Relation) -> bool {
        let lenient = !self.always || on.ancestor || trigger.cloned;
        trigger.enabled == 'A' || trigger.enabled == 'O' && lenient
    }

    fn has(&self, needed: &Needed, kind: impl Fn(i16) -> bool) -> bool {
        let named = || self.triggers.iter().filter(|trigger| trigger.name == needed.name);
        named().any(|t| t.relation == needed.on.oid && kind(t.kind) && self.fires(t, needed.on))
            && named().all(|t| !t.cloned || self.fires(t, needed.on))
    }

    /// Triggers fire in the order of their names: ours first, and a statement's end after its rows.
    fn needed(&self, id: i32, watch: &Watch) -> Vec<Needed<'_>> {
        let (captured, ends) = (bits(watch.captured()), bits(watch.statement_ends.iter().copied()));
        let [insert, delete, update, truncate] = EVENTS.map(|event| event.1);
        let by_row = self.needs_row_triggers() || self.members().any(|table| table.other_triggers);
        let mut needed = Vec::new();
        for (place, on) in self.family.iter().enumerate() {
            let mut add = |suffix: &str, kind: i16, referencing, argument| {
                if kind & !(ROW | BEFORE) != 0 {
                    let name = format!("!watchword_{id}_{suffix}");
                    needed.push(Needed { on, name, kind, referencing, argument });
                }
            };
            add("statement", ends & !truncate, "", "");
            // An update that moves a row between partitions is a delete and an insert.
            if on.kind == 'p' && ends & insert != 0 {
                add("statement_moved_in", update, "", "'I'");
            }
            if on.kind == 'p' && ends & delete != 0 {
                add("statement_moved_out", update, "", "'D'");
            }
            if on.ancestor {
                continue;
            }
            if !by_row {
                // Transition tables can't pair an update's old and new rows.
                add("row", ROW | captured & update, "", "");
                add("insert", captured & insert, "REFERENCING NEW TABLE AS changed", "'rows'");
                add("delete", captured & delete, "REFERENCING OLD TABLE AS changed", "'rows'");
            } else if place == 0 || !on.partition {
                add("row", ROW | captured & !truncate, "", "");
            }
            if on.kind != 'f' {
                add("truncating", BEFORE | captured & truncate, "", "");
                add("truncate", captured & truncate, "", "");
            }
        }
        needed
    }
}

impl Needed<'_> {
    fn create(&self, id: i32) -> String {
        let events = EVENTS.iter().filter(|event| self.kind & event.1 != 0).map(|event| event.2);
        format!(
            "CREATE OR REPLACE TRIGGER {} {} {} ON {} {} FOR EACH {} \
             EXECUTE FUNCTION watchword.capture_{id}({})",
            quote(&self.name),
            if self.kind & BEFORE != 0 { "BEFORE" } else { "AFTER" },
            Vec::from_iter(events).join(" OR "),
            self.on.sql,
            self.referencing,
            if self.kind & ROW != 0 { "ROW" } else { "STATEMENT" },
            self.argument,
        )
    }
}

impl Relation {
    fn enable_always(&self, trigger: &str) -> String {
        format!("ALTER TABLE {} ENABLE ALWAYS TRIGGER {}", self.sql, quote(trigger))
    }
}
