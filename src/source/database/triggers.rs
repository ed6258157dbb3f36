//! The triggers that a table and its family need. `docs/capture.md` has the list.

use serde::Deserialize;

use super::{Op, Watch, quote};

/// The bits of `pg_trigger.tgtype`.
pub(super) const ROW: i16 = 1;
const BEFORE: i16 = 2;
pub(super) const EVENTS: [(Op, i16, &str); 4] = [
    (Op::Insert, 4, "INSERT"),
    (Op::Delete, 8, "DELETE"),
    (Op::Update, 16, "UPDATE"),
    (Op::Truncate, 32, "TRUNCATE"),
];

/// A `WHEN` runs as its row is written, and a function only once the statement has ended. So these
/// leave word for the function in settings that last for the transaction. They run with the writer's
/// rights. No `WHEN` has a `CASE`, as a dump prints that on several lines, which `grep` cannot remove.
const MARKS_STATEMENT: &str = "set_config(
    (ARRAY['watchword.statement', 'watchword.nested'])[least(pg_trigger_depth(), 1) + 1],
    set_config('watchword.statement_{id}_' || pg_trigger_depth()::text, clock_timestamp()::text || '|' || current_user::text, true),
    true) IS NULL";
const MARKS_UPDATE: &str = "set_config('watchword.updating_' || pg_trigger_depth()::text,
    OLD.tableoid::text || OLD.ctid::text, true) IS NULL";
const IS_MOVE: &str = "(set_config('watchword.deleted_{id}', 'on', true) = 'on'
    AND current_setting('watchword.updating_' || pg_trigger_depth()::text, true)
        IS NOT DISTINCT FROM OLD.tableoid::text || OLD.ctid::text)";
const FOLLOWS_DELETE: &str = "current_setting('watchword.deleted_{id}', true) = 'on'";

/// `sql/updated.sql` explains this one.
const IS_NEEDED_UPDATE: &str = "watchword.capture_{id}_lacks(watchword.capture_null(NEW, NULL)) OR watchword.capture_{id}_changed(OLD, NEW)";

/// The client's statement is a `COPY` into a table, or an `INSERT` of a query or of several rows. Neither
/// can hold another statement that writes. `sql/whole.sql` explains this and the next two.
pub(super) const INSERTS_MANY: &str = r#"left(current_query(), 1000) COLLATE "C"
    ~* $re$^\s*(?:copy\s+[\w"]|(?:(?:--[^\r\n]*[\r\n]|/\*[^*]*[^*/]\*/)\s*)*insert.*(?:select|\)\s*,\s*\())$re$"#;
const IS_BY_ROW: &str = "NOT watchword.log_is_open({id}, false)";
/// The null spares the call in a session that has never opened a statement.
const IS_WHOLE: &str =
    "watchword.log_is_open({id}, current_setting('watchword.opened', true) >= '')";

/// A watched table, or one above or below it.
#[derive(Deserialize)]
pub(super) struct Relation {
    pub oid: u32,
    pub sql: String,
    pub schema_sql: String,
    pub kind: char,
    pub partition: bool,
    pub ancestor: bool,
    pub owned: bool,
    pub may_trigger: bool,
    pub may_name: bool,
    pub subscribed: bool,
    /// Our role may not read a sequence that fills one of its columns.
    pub hides_sequence: bool,
    /// It has a generated column.
    pub generates: bool,
    /// It is partitioned and has a unique index, so no foreign table can become its partition.
    pub bars_foreign_parts: bool,
    pub columnar: bool,
    pub distributed: bool,
    /// It has `AFTER` row triggers of the application's, which run before any statement trigger.
    pub other_triggers: bool,
}

/// A trigger that should exist.
pub(super) struct Needed<'a> {
    pub on: &'a Relation,
    pub name: String,
    pub kind: i16,
    pub job: Job,
    /// It fires only if this holds.
    pub when: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Job {
    /// Logs a statement's rows at once.
    Chunks,
    /// Opens an insert into a partitioned table, if its rows can be logged at once.
    Opens,
    /// Logs those.
    Closes,
    /// Logs each row, the end of a statement, or a truncation.
    Plain,
    /// Logs each row that is deleted from a family of tables, or else each that an update moves.
    Departures { are_moves: bool },
    /// Notes `lastval()` just before rows are logged.
    KeepsLastval,
    /// Never fires, and is there for its `WHEN`.
    Marks,
}

/// How a table is to be captured.
#[derive(Clone, Copy)]
pub(super) struct Style {
    pub by_row: bool,
    /// Whether an insert that names the partitioned table may be logged by a statement trigger.
    pub takes_whole: bool,
    /// Whether writers may run our `WHEN`s.
    pub may_mark: bool,
}

pub(super) fn bits(ops: impl IntoIterator<Item = Op>) -> i16 {
    let bit = |op| EVENTS.iter().find(|event| event.0 == op).map_or(0, |event| event.1);
    ops.into_iter().fold(0, |bits, op| bits | bit(op))
}

/// Whether a row can move from one of the table's partitions or children to another.
pub(super) fn has_parts(family: &[Relation]) -> bool {
    let mut members = family.iter().filter(|relation| !relation.ancestor);
    members.next().is_some_and(|root| root.kind == 'p') || members.next().is_some()
}

/// Triggers fire in the order of their names: ours first, and a statement's end after its rows.
pub(super) fn needed<'a>(
    id: i32,
    watch: &Watch,
    family: &'a [Relation],
    Style { by_row, takes_whole, may_mark }: Style,
) -> Vec<Needed<'a>> {
    let (captured, ends) = (bits(watch.captured()), bits(watch.statement_ends.iter().copied()));
    let [insert, delete, update, truncate] = EVENTS.map(|event| event.1);
    let rows = captured & !truncate;
    let tracks_moves = may_mark && rows != 0 && has_parts(family);
    let takes_whole = takes_whole && tracks_moves && rows & insert != 0;
    let mut needed = Vec::new();
    for (place, on) in family.iter().enumerate() {
        let mut add = |suffix: &str, kind: i16, job, when: Option<&str>| {
            let kind = if on.kind == 'f' { kind & !truncate } else { kind };
            if kind & !(ROW | BEFORE) != 0 {
                let when = when.map(|when| when.replace("{id}", &id.to_string()));
                needed.push(Needed {
                    on,
                    name: format!("!watchword_{id}_{suffix}"),
                    kind,
                    job,
                    when,
                });
            }
        };
        if may_mark && watch.details.is_any() {
            // With a BEFORE UPDATE statement trigger on a table that has children, PostgreSQL's MERGE
            // stores NULL in the generated columns of the rows that it inserts.
            let is_at_risk = on.kind == 'r' && (on.generates || family.len() > 1);
            let timing = if is_at_risk && captured & update != 0 { 0 } else { BEFORE };
            add("begin", timing | captured, Job::Marks, Some(MARKS_STATEMENT));
        }
        add("statement", ends & !truncate, Job::Plain, None);
        if on.ancestor {
            continue;
        }
        add("truncating", BEFORE | captured & truncate, Job::Plain, None);
        add("truncate", captured & truncate, Job::Plain, None);
        if on.hides_sequence && (place == 0 || !on.partition) {
            // Like the others, it then depends on the table's function and goes with that.
            let and = |when| format!("'watchword.capture_{id}'::regproc IS NOT NULL AND {when}");
            let (level, when) =
                (if by_row { ROW } else { 0 }, if takes_whole { IS_BY_ROW } else { "true" });
            add("id", level | captured & insert, Job::KeepsLastval, Some(&and(when)));
            if takes_whole {
                add("id_whole", insert, Job::KeepsLastval, Some(&and(IS_WHOLE)));
            }
        }
        if !by_row {
            // Transition tables can't pair an update's old and new rows.
            let when = watch.details.updated.as_ref().map(|_| IS_NEEDED_UPDATE);
            add("row", ROW | captured & update, Job::Plain, when);
            add("insert", captured & insert, Job::Chunks, None);
            add("delete", captured & delete, Job::Chunks, None);
        } else if place > 0 && on.partition {
            // PostgreSQL copies the row triggers of its parent.
        } else if tracks_moves {
            if takes_whole {
                add("opens", BEFORE | insert, Job::Opens, Some(INSERTS_MANY));
                add("row", ROW | insert, Job::Plain, Some(IS_BY_ROW));
                add("row_updated", ROW | rows & update, Job::Plain, None);
                add("rows", insert, Job::Closes, Some(IS_WHOLE));
            } else {
                add("row", ROW | rows & !delete, Job::Plain, None);
            }
            // Inserts that no rule watches, while they may be rows that have moved.
            add("row_arrives", ROW | insert & !rows, Job::Plain, Some(FOLLOWS_DELETE));
            if rows != update {
                let (job, stays) = (Job::Departures { are_moves: false }, format!("NOT {IS_MOVE}"));
                add("row_deleted", ROW | delete, job, Some(&stays));
            }
            if on.kind == 'p' {
                add("row_updating", BEFORE | ROW | update, Job::Marks, Some(MARKS_UPDATE));
                add("row_moves", ROW | delete, Job::Departures { are_moves: true }, Some(IS_MOVE));
            }
        } else {
            add("row", ROW | rows, Job::Plain, None);
        }
    }
    needed
}

impl Needed<'_> {
    pub fn create(&self, id: i32) -> String {
        let side = if self.kind == EVENTS[0].1 { "NEW" } else { "OLD" };
        let referencing = match self.job {
            Job::Chunks | Job::Closes => format!("REFERENCING {side} TABLE AS changed"),
            _ => String::new(),
        };
        let argument = match self.job {
            Job::Chunks => "'rows'",
            Job::Opens => "'opens'",
            Job::Closes => "'rows', 'closes'",
            Job::Departures { are_moves: true } => "'m'",
            Job::Departures { are_moves: false } => "'d'",
            Job::Plain | Job::KeepsLastval | Job::Marks => "",
        };
        let function = match self.job {
            Job::KeepsLastval => "log_keep_lastval".into(),
            _ => format!("capture_{id}"),
        };
        let events = EVENTS.iter().filter(|event| self.kind & event.1 != 0).map(|event| event.2);
        format!(
            "CREATE OR REPLACE TRIGGER {} {} {} ON {} {referencing} FOR EACH {} {}
             EXECUTE FUNCTION watchword.{function}({argument})",
            quote(&self.name),
            if self.kind & BEFORE != 0 { "BEFORE" } else { "AFTER" },
            Vec::from_iter(events).join(" OR "),
            self.on.sql,
            if self.kind & ROW != 0 { "ROW" } else { "STATEMENT" },
            self.when.as_ref().map_or(String::new(), |when| format!("WHEN ({when})")),
        )
    }
}

impl Relation {
    pub fn enable_always(&self, trigger: &str) -> String {
        format!("ALTER TABLE {} ENABLE ALWAYS TRIGGER {}", self.sql, quote(trigger))
    }

    /// Why no trigger can see all that is written to it.
    pub fn obstacle(&self) -> Option<String> {
        let why = match self {
            Relation { kind: 'f', .. } => "is a foreign table, whose rows change on another server",
            Relation { distributed: true, .. } => {
                "is managed by Citus, which writes its rows to shards"
            }
            Relation { columnar: true, .. } => "is stored by columns, and cannot have row triggers",
            _ => return None,
        };
        Some(format!("{} {why}", self.sql))
    }
}
