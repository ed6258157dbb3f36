//! Compares the triggers that a table has with those it needs, and gives the DDL between them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use watchword_engine::qualified_name;

use super::function::{
    Details, Function, define_function, define_updated, drop_function, drop_updated,
};
use super::triggers::{self, EVENTS, Job, Needed, ROW, Relation, Style};
use super::{Error, Op, TableName, Watch, quote};
use crate::maps::IntoMap;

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
    pub details: Details,
    /// TimescaleDB is installed. It copies row triggers to each chunk, and refuses transition tables.
    has_hypertables: bool,
    may_mark: bool,
    /// `PUBLIC` has lost its right to a function that a `WHEN` calls.
    bars_writers: bool,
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
    has_condition: bool,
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
        plan.ddl.extend(self.definition(id, &watch.details, rebuild));
        let owned = self.family.iter().all(|relation| relation.owned || relation.ancestor);
        let promote = owned && !self.always && self.members().any(|member| member.subscribed);
        let (role, table, mut refusals) = (&self.role, &watch.table, BTreeSet::new());
        // Making a trigger again also waits for the transactions that its earlier `WHEN` has kept rows from.
        let has_other_conditions = self.details.updated != watch.details.updated
            || needed.iter().any(|n| {
                let mut installed = self.triggers.iter().filter(|t| t.name == n.name);
                installed.any(|t| t.has_condition != n.when.is_some())
            });
        let is_all = rebuild || promote || has_other_conditions;
        for trigger in needed.iter().filter(|n| is_all || !self.has(&n.name, n.on, |k| k == n.kind))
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
        if self.bars_writers {
            plan.ddl.push("GRANT EXECUTE ON FUNCTION watchword.log_is_open TO PUBLIC".into());
        }
        if let Some(columns) = watch.details.updated.as_ref().filter(|_| !plan.ddl.is_empty()) {
            plan.ddl.insert(rebuild.into(), define_updated(id, columns));
        } else if self.bars_writers || self.details.updated != watch.details.updated {
            plan.ddl.push(drop_updated(id));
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
        self.definition(id, &self.details, false)
    }

    fn definition(&self, id: i32, details: &Details, is_dropped: bool) -> Option<String> {
        let excluded = Some(self.excluded.clone()).filter(|literal| literal != "NULL");
        let skips_unchanged = details.updated.is_some() && self.style().by_row;
        let function = Function { id, excluded, details: details.clone(), skips_unchanged };
        let is_outdated = is_dropped || self.digest != Some(function.digest());
        is_outdated.then(|| define_function(id, &function.body()))
    }

    /// What is meant to be captured from `table`.
    pub fn watch(&self, table: &TableName) -> Watch {
        let (ops, statement_ends) = (ops(&self.ops), ops(&self.statement_ends));
        Watch { table: table.clone(), ops, statement_ends, details: self.details.clone() }
    }

    /// The children that were made since the last repair, and whose inserts no trigger has logged.
    pub fn new_children(&self) -> impl Iterator<Item = &Relation> {
        let is_same_table = self.recorded.first() == self.family.first().map(|root| &root.oid);
        self.members().filter(move |child| {
            is_same_table
                && self.ops.contains('I')
                && !child.partition
                && child.kind == 'r'
                && !self.recorded.contains(&child.oid)
                && !self.triggers.iter().any(|t| t.relation == child.oid && t.kind & ROW != 0)
        })
    }

    pub fn current_stamps(&self) -> BTreeMap<String, String> {
        self.triggers.iter().map(|t| (t.oid.clone(), t.stamp.clone())).into_map()
    }

    /// Why changes that should have been captured until now may not have been, and the one kind of
    /// change that this is true of, if it spares the others.
    pub fn gap(&self, watch: &Watch) -> Option<(String, Option<Op>)> {
        let id = self.id.filter(|_| !self.ops.is_empty())?;
        let before = Watch {
            table: watch.table.clone(),
            ops: &ops(&self.ops) & &watch.captured(),
            statement_ends: &ops(&self.statement_ends) & &watch.statement_ends,
            details: Details::default(),
        };
        if self.recorded.first() != self.family.first().map(|root| &root.oid) {
            return Some(("the table was replaced by another of the same name".into(), None));
        }
        if !self.logs {
            return Some(("its trigger function was dropped or emptied".into(), None));
        }
        // Changing to or from row triggers for the sake of order alone loses nothing.
        let either_level = !self.needs_row_triggers();
        let watched = triggers::bits(before.captured());
        let covered = |needed: &Needed| {
            let captures = |event: i16| {
                self.triggers.iter().any(|t| {
                    let is_chunks = t.name.ends_with("_insert") || t.name.ends_with("_delete");
                    let is_row = t.name.ends_with("_row") || t.name.ends_with("_row_updated");
                    (is_row || is_chunks && either_level)
                        && self.has(&t.name, needed.on, |kind| kind & event != 0)
                })
            };
            let of_rows = needed.kind & ROW != 0 || needed.job == Job::Chunks;
            let mut events = EVENTS.iter().filter(|event| needed.kind & watched & event.1 != 0);
            // Where no statement is opened, the row triggers log every row.
            let opens = || self.triggers.iter().any(|t| t.name.ends_with("_opens"));
            matches!(needed.job, Job::Marks | Job::KeepsLastval | Job::Opens)
                || needed.job == Job::Closes && !opens()
                || self.has(&needed.name, needed.on, |kind| kind & needed.kind == needed.kind)
                || of_rows && events.all(|event| captures(event.1))
        };
        let needed = self.needed(id, &before);
        let (mut uncovered, meddled) = (needed.iter().filter(|it| !covered(it)), self.meddling());
        let Some(missed) = uncovered.clone().next() else { return Some((meddled?, None)) };
        // As with a new partition, whose rows PostgreSQL's copies of our triggers have logged.
        let spares_rows = meddled.is_none()
            && uncovered.all(|needed| needed.kind & triggers::bits([Op::Truncate]) != 0);
        let disabled = self.triggers.iter().any(|t| {
            t.name == missed.name && t.enabled != 'A' && (self.always || t.enabled != 'O')
        });
        let state = if disabled { "had been disabled" } else { "was missing" };
        let why = format!("trigger {} on {} {state}", quote(&missed.name), missed.on.sql);
        Some((why, spares_rows.then_some(Op::Truncate)))
    }

    /// Says so if a trigger is not the very one that we left.
    fn meddling(&self) -> Option<String> {
        self.triggers.iter().find_map(|trigger| {
            let was_ours = !trigger.cloned && self.recorded.contains(&trigger.relation);
            let what = match self.stamps.get(&trigger.oid) {
                Some(stamp) if *stamp != trigger.stamp => "altered, and may have been disabled",
                None if was_ours && !self.stamps.is_empty() => "made again, and was missing",
                _ => return None,
            };
            Some(format!("trigger {} was {what} for a time", quote(&trigger.name)))
        })
    }

    /// Why `watch` can't be captured whole whatever is installed, and what to do instead.
    pub fn obstacle(&self, watch: &Watch) -> Option<(String, String)> {
        let TableName { schema, name } = &watch.table;
        if let Some(why) = self.members().find_map(Relation::obstacle) {
            let key = serde_json::Value::from(qualified_name(schema, name));
            let poll = format!(r#"{{"poll": {{{key}: {{"column": "id"}}}}}}"#);
            let hint = format!("poll it instead, by putting its source with {poll}");
            return Some((format!("{} cannot be captured whole: {why}", watch.table), hint));
        }
        let has_statements = watch.statement_ends.iter().any(|op| *op != Op::Truncate);
        if let Some(table) = self.members().find(|member| member.subscribed && has_statements) {
            let why = format!(
                "logical replication writes to {} row by row, and ends no statement",
                table.sql
            );
            return Some((why, "leave FOR EACH STATEMENT out, or watch the publisher".into()));
        }
        let needs_marks = watch.details.is_any() || triggers::has_parts(&self.family);
        (needs_marks && !self.may_mark).then(|| {(
            format!("the triggers of {} need every writer to be able to call set_config", watch.table),
            "as a superuser, run: GRANT EXECUTE ON FUNCTION set_config(text, text, boolean) TO PUBLIC".into(),
        )})
    }

    /// A lasting blind spot that the role can't mend, and what can be done about it.
    pub fn blind_spot(&self, watch: &Watch) -> Option<(String, String)> {
        if let Some(obstacle) = self.obstacle(watch) {
            return Some(obstacle);
        }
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

    fn has(&self, name: &str, on: &Relation, kind: impl Fn(i16) -> bool) -> bool {
        let named = || self.triggers.iter().filter(|trigger| trigger.name == name);
        named().any(|t| t.relation == on.oid && kind(t.kind) && self.fires(t, on))
            && named().all(|t| !t.cloned || self.fires(t, on))
    }

    fn style(&self) -> Style {
        let is_only_by_row =
            self.has_hypertables || self.members().any(|it| it.other_triggers || it.subscribed);
        // With a transition table, PostgreSQL would refuse to write to a foreign partition.
        let takes_whole = self.family.first().is_some_and(|root| root.bars_foreign_parts)
            && !is_only_by_row
            && !self.members().any(|table| table.generates);
        let by_row = is_only_by_row || self.needs_row_triggers();
        Style { by_row, takes_whole, may_mark: self.may_mark }
    }

    fn needed(&self, id: i32, watch: &Watch) -> Vec<Needed<'_>> {
        triggers::needed(id, watch, &self.family, self.style())
    }
}
