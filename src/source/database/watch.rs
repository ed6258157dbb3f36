//! Installs, repairs and removes triggers, without making the application wait.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::error::SqlState;

use super::describe::require;
use super::stamp::Stamp;
use super::survey::{self, Survey};
use super::{Database, Details, Edits, Error, Op, TableName, function, gaps, install, triggers};
use crate::postgres::{Lease, Params};
use crate::task::boxed;

/// Writers queue behind us while we wait for a table, so we wait briefly and try again.
pub(super) const LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '50ms'";
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(200);
const RECONCILE_PATIENCE: Duration = Duration::from_millis(300);

const EMPTY_BODY: &str = "BEGIN RETURN NULL; END";

/// Makes every writer plan again, and so find a new layout's key. Until then it also takes a column
/// whose type has changed to be lacking.
const REPLAN: &str = "ALTER FUNCTION watchword.capture_layout IMMUTABLE;
    DO $$DECLARE function regproc; BEGIN
        FOR function IN SELECT f FROM watchword.watched, to_regproc('watchword.capture_' || id || '_lacks') f WHERE f IS NOT NULL LOOP
            EXECUTE format('ALTER FUNCTION %s IMMUTABLE', function);
        END LOOP;
    END$$";

/// What to capture from one table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watch {
    /// The table, with its partitions and children.
    pub table: TableName,
    /// The kinds of change to log.
    pub ops: BTreeSet<Op>,
    /// The kinds for which the end of each statement is logged too. A truncate is its own end.
    pub statement_ends: BTreeSet<Op>,
    /// Which updates to log, and what entries say besides their rows.
    pub details: Details,
}

/// Something about a table that its rules' owners should be told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// Capture is whole again, but changes before now may have been missed. It is also stored.
    Gap(TableName, String),
    /// Capture is not as it was asked to be. Reported for as long as it lasts.
    Problem(TableName, String),
}

impl Watch {
    pub(super) fn captured(&self) -> BTreeSet<Op> {
        &self.ops | &self.statement_ends
    }

    fn add(&mut self, other: &Watch) {
        let [own, others] = [&*self, other].map(|it| it.captured().contains(&Op::Update));
        self.details.updated = match (self.details.updated.take(), &other.details.updated) {
            (columns, _) if !others => columns,
            (_, more) if !own => more.clone(),
            (columns, more) => columns.zip(more.as_ref()).map(|(columns, more)| &columns | more),
        };
        self.ops.extend(&other.ops);
        self.statement_ends.extend(&other.statement_ends);
        self.details.add(&other.details);
    }
}

impl Database {
    /// How long a busy table is waited for before a rule is refused.
    pub const PATIENCE: Duration = Duration::from_secs(5);

    /// Adds `watches` to what is captured: all of them or none. Once it returns, every statement
    /// that starts is captured. It gives up on busy tables after `patience`. Whatever was broken
    /// on these tables is repaired on the way, and the gaps are given. It counts among the [`Edits`].
    #[boxed]
    pub async fn watch(
        &self,
        watches: &[Watch],
        patience: Duration,
    ) -> Result<Vec<Finding>, Error> {
        let (mut watches, edits) = (merge(watches), self.count_edit().await?);
        let lease = self.0.quick.get().await?;
        let tables: Vec<_> = watches.iter().map(|watch| &watch.table).collect();
        for table in require(&lease, &tables).await? {
            table.map_err(Error::Refused)?;
        }
        let surveys = take_surveys(&lease, &tables).await?;
        drop(lease);
        for (watch, survey) in watches.iter_mut().zip(&surveys) {
            if let Some((why, hint)) = survey.obstacle(watch) {
                return Err(Error::Refused(format!("{why}; {hint}")));
            }
            watch.add(&survey.watch(&watch.table));
        }
        let mut findings = Vec::new();
        if !watches.iter().zip(&surveys).all(|(watch, survey)| in_place(watch, survey)) {
            findings = self.change(Work::Install(&watches), Some(edits), patience).await?;
        }
        self.register_layouts(&surveys).await?;
        Ok(findings)
    }

    /// Makes what is captured exactly `watches`, table by table, and repairs what is broken. The
    /// triggers of a table that is wanted but was renamed stay, so renaming it back loses nothing.
    /// It fails rather than change anything after more than these `edits`.
    #[boxed]
    pub async fn reconcile(&self, watches: &[Watch], edits: Edits) -> Result<Vec<Finding>, Error> {
        let (watches, edits) = (merge(watches), Some(edits));
        let lease = self.0.quick.get().await?;
        let tables: Vec<_> = watches.iter().map(|watch| &watch.table).collect();
        let check = gaps::begin_check(&lease).await?;
        let names = Vec::from_iter(tables.iter().map(|it| (Some(&*it.schema), &*it.name)));
        let stamp = Stamp::of(&lease, &names).await?;
        if check.is_on && self.0.reconciled.get(&watches, stamp.as_ref()).is_some() {
            return gaps::end_check(&lease, &check, &[]).await.map(|()| Vec::new());
        }
        let required = require(&lease, &tables).await?;
        let surveys = take_surveys(&lease, &tables).await?;
        let sql = "SELECT id, schema_name, table_name, ops <> '' FROM watchword.watched
            WHERE ops <> '' OR to_regproc('watchword.capture_' || id) IS NOT NULL";
        let installed = lease.query(sql, &[]).await?;
        drop(lease);

        let mut findings = Vec::new();
        let mut note = |table: &TableName, outcome| {
            match outcome {
                Ok(found) => findings.extend::<Vec<_>>(found),
                Err(error @ Error::Connection(_)) => return Err(error),
                Err(error) => findings.push(Finding::Problem(table.clone(), error.to_string())),
            }
            Ok(())
        };
        for ((watch, survey), table) in watches.iter().zip(&surveys).zip(required) {
            if let Err(why) = table {
                note(&watch.table, Err(Error::Refused(why)))?;
            } else if !in_place(watch, survey) {
                let work = Work::Install(std::slice::from_ref(watch));
                note(&watch.table, self.change(work, edits, RECONCILE_PATIENCE).await)?;
            } else if let Some((why, hint)) = survey.blind_spot(watch) {
                note(&watch.table, Err(Error::Refused(format!("{why}; {hint}"))))?;
            }
        }
        for row in installed {
            let (id, table) = (row.get(0), TableName { schema: row.get(1), name: row.get(2) });
            if !tables.contains(&&table) {
                // Emptying the function needs no lock on the table, so it works when dropping can't.
                if row.get(3) {
                    note(&table, self.change(Work::Empty(id), edits, RECONCILE_PATIENCE).await)?;
                }
                note(&table, self.change(Work::Drop(id, &table), edits, Duration::ZERO).await)?;
            }
        }
        self.register_layouts(&surveys).await?;
        let is_broken = |watch: &Watch| {
            findings
                .iter()
                .any(|f| matches!(f, Finding::Problem(table, _) if *table == watch.table))
        };
        let broken = watches.iter().zip(&surveys).filter(|(watch, _)| is_broken(watch));
        let broken: Vec<_> = broken.filter_map(|(_, survey)| survey.id).collect();
        gaps::end_check(&self.0.quick.get().await?, &check, &broken).await?;
        if !check.is_on {
            let why = format!("{}; {}", gaps::SWITCHED_OFF, gaps::SWITCH_ON);
            findings.extend(tables.iter().map(|t| Finding::Problem((*t).clone(), why.clone())));
        }
        if let Some(stamp) = stamp.filter(|_| findings.is_empty()) {
            self.0.reconciled.keep(watches, stamp, ());
        }
        Ok(findings)
    }

    /// Repairs now the tables that have new children, and so logs their rows. What can't be done
    /// promptly is left to the next check.
    #[boxed]
    pub async fn adopt_children(&self) -> Result<(), Error> {
        for row in self.query(include_str!("sql/new_children.sql"), &[]).await? {
            let table = TableName { schema: row.get(0), name: row.get(1) };
            if let Err(error @ Error::Connection(_)) =
                self.change(Work::Repair(&table), None, RECONCILE_PATIENCE).await
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Does `work` in one transaction, trying again while a table is busy.
    async fn change(
        &self,
        work: Work<'_>,
        edits: Option<Edits>,
        patience: Duration,
    ) -> Result<Vec<Finding>, Error> {
        let deadline = Instant::now() + patience;
        loop {
            let mut lease = self.0.quick.get().await?;
            lease.begin(&format!("BEGIN; {}; {LOCK_TIMEOUT}", install::LOCK)).await?;
            let outcome = work.run(&lease, edits).await;
            lease.end(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
            drop(lease);
            match outcome {
                Err(Error::Busy(_)) if Instant::now() < deadline => sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    /// Until a layout has a key, each log row carries all of it.
    async fn register_layouts(&self, surveys: &[Survey]) -> Result<(), Error> {
        let relations: Vec<u32> = surveys.iter().flat_map(|s| &s.family).map(|r| r.oid).collect();
        let mut lease = self.0.quick.get().await?;
        lease.begin("BEGIN").await?;
        let register = lease.prepared(include_str!("sql/register_layouts.sql")).await?;
        if lease.client().execute(&register, &[&relations]).await? > 0 {
            lease.client().batch_execute(&format!("{}; {REPLAN}", install::LOCK)).await?;
        }
        lease.end("COMMIT").await
    }
}

enum Work<'a> {
    Install(&'a [Watch]),
    /// Installs what was last asked for.
    Repair(&'a TableName),
    Empty(i32),
    Drop(i32, &'a TableName),
}

impl Work<'_> {
    async fn run(&self, lease: &Lease, edits: Option<Edits>) -> Result<Vec<Finding>, Error> {
        if let Some(edits) = edits {
            edits.hold(lease).await?;
        }
        let mut findings = Vec::new();
        match *self {
            Work::Install(watches) => {
                let tables = Vec::from_iter(watches.iter().map(|watch| &watch.table));
                for (watch, survey) in watches.iter().zip(take_surveys(lease, &tables).await?) {
                    findings.extend(install(lease, watch, &survey).await?);
                }
            }
            Work::Repair(table) => {
                for survey in
                    take_surveys(lease, &[table]).await?.iter().filter(|it| !it.ops.is_empty())
                {
                    findings.extend(install(lease, &survey.watch(table), survey).await?);
                }
            }
            Work::Empty(id) => {
                lease.client().batch_execute(&function::define_function(id, EMPTY_BODY)).await?;
                let sql =
                    "UPDATE watchword.watched SET ops = '', statement_ends = '', relations = '{}'
                    WHERE id = $1";
                lease.query(sql, &[&id]).await?;
            }
            Work::Drop(id, table) => {
                let dropped = lease.client().batch_execute(&function::drop_function(id)).await;
                dropped.map_err(|error| busy(error.into(), "drop the idle triggers of", table))?;
            }
        }
        Ok(findings)
    }
}

/// Gives the gap that this ends, if there was one.
async fn install(lease: &Lease, watch: &Watch, survey: &Survey) -> Result<Option<Finding>, Error> {
    let installed = install_triggers(lease, watch, survey).await;
    installed.map_err(|error| busy(error, "install triggers on", &watch.table))?;
    let Some((mut why, op)) = survey.gap(watch) else { return Ok(None) };
    for child in survey.new_children() {
        let sql = "SELECT watchword.capture_catch_up($1, $2::oid, $3::oid)";
        let params: Params = &[&survey.id, &survey.family[0].oid, &child.oid];
        if lease.query_one(sql, params).await?.get(0) {
            why += &format!(" (the rows that {} then held were taken as inserts)", child.sql);
        }
    }
    gaps::record(lease, &watch.table, &why, op).await?;
    Ok(Some(Finding::Gap(watch.table.clone(), why)))
}

async fn install_triggers(lease: &Lease, watch: &Watch, survey: &Survey) -> Result<(), Error> {
    let TableName { schema, name } = &watch.table;
    if survey.family.is_empty() {
        return Err(Error::Refused(format!("table {} does not exist", watch.table)));
    }
    let sql =
        "INSERT INTO watchword.watched (schema_name, table_name) VALUES ($1, $2) RETURNING id";
    let id = match survey.id {
        Some(id) => id,
        None => lease.query_one(sql, &[schema, name]).await?.get(0),
    };
    let plan = survey.plan(id, watch)?;
    let (client, mut always) = (lease.client(), survey.always);
    if !plan.ddl.is_empty() {
        client.batch_execute(&plan.ddl.join(";")).await?;
        always = !plan.enable_always.is_empty();
        let enable = format!("SAVEPOINT always; {}", plan.enable_always.join(";"));
        match client.batch_execute(&enable).await.map_err(Error::from) {
            // PostgreSQL 14 keeps the triggers of partitions from all but superusers, and TimescaleDB
            // may keep those of a hypertable from everyone.
            Err(error)
                if error.is(&SqlState::INSUFFICIENT_PRIVILEGE)
                    || error.is(&SqlState::FEATURE_NOT_SUPPORTED) =>
            {
                client.batch_execute("ROLLBACK TO always").await?;
                always = false;
            }
            other => other?,
        }
    }
    // What is there now, for the stamps of the triggers that were just made.
    let after = take_surveys(lease, &[&watch.table]).await?.pop();
    let stamps = serde_json::json!(after.map(|after| after.current_stamps()).unwrap_or_default());
    let sql = "UPDATE watchword.watched
        SET ops = $2, statement_ends = $3, relations = $4::oid[]::regclass[], always = $5, stamps = $6
        WHERE id = $1";
    let (ops, ends) = (survey::letters(&watch.captured()), survey::letters(&watch.statement_ends));
    let params: Params = &[&id, &ops, &ends, &plan.relations, &always, &stamps];
    lease.query(sql, params).await?;
    // Readers look for entries to arrange only where there is such a row, so it is never deleted.
    let sql = "INSERT INTO watchword.capture_details
        SELECT $1, $2, $3 WHERE $4 OR EXISTS (SELECT FROM watchword.capture_details WHERE watched = $1)
        ON CONFLICT (watched) DO UPDATE SET is_ordered = $2, writer = $3";
    let Details { is_ordered, writer, updated } = &watch.details;
    let is_needed = watch.details.is_any() || triggers::has_parts(&survey.family);
    lease.query(sql, &[&id, is_ordered, &Vec::from_iter(writer), &is_needed]).await?;
    let sql = "INSERT INTO watchword.capture_updated VALUES ($1, $2)
        ON CONFLICT (watched) DO UPDATE SET columns = $2";
    lease.query(sql, &[&id, &updated.as_ref().map(Vec::from_iter)]).await?;
    Ok(())
}

fn in_place(watch: &Watch, survey: &Survey) -> bool {
    let plan = survey.id.and_then(|id| survey.plan(id, watch).ok());
    plan.is_some_and(|plan| plan.ddl.is_empty() && plan.relations == survey.recorded)
        && survey.details == watch.details
        && survey.stamps == survey.current_stamps()
        && survey.ops == survey::letters(&watch.captured())
        && survey.statement_ends == survey::letters(&watch.statement_ends)
}

pub(super) async fn take_surveys(
    lease: &Lease,
    tables: &[&TableName],
) -> Result<Vec<Survey>, Error> {
    let (schemas, names) = TableName::unzip(tables.iter().copied());
    let rows = lease.query(include_str!("sql/survey.sql"), &[&schemas, &names]).await?;
    let parse = |json| serde_json::from_str(json).map_err(|e| Error::unreadable("a survey", e));
    rows.iter().map(|row| parse(row.get(0))).collect()
}

/// One watch for each table, in a fixed order, less those that ask for nothing.
fn merge(watches: &[Watch]) -> Vec<Watch> {
    let mut merged = BTreeMap::new();
    for watch in watches.iter().filter(|watch| !watch.captured().is_empty()) {
        merged.entry(&watch.table).or_insert_with(|| watch.clone()).add(watch);
    }
    merged.into_values().collect()
}

fn busy(error: Error, doing: &str, table: &TableName) -> Error {
    match error {
        Error::Busy(_) => Error::Busy(format!(
            "could not lock the table in time to {doing} {table}: a long transaction, a dump or \
             a vacuum is using it"
        )),
        other => other,
    }
}
