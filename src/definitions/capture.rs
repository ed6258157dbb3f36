//! Keeps the source's triggers and log in step with the rules.

use std::collections::BTreeMap;

use sqlx::{PgConnection, PgPool};
use watchword_engine::detect::NoticeKind;
use watchword_engine::row::Table;
use watchword_engine::sources::HOME;
use watchword_engine::{Op, Plan};

use super::{Error, Registry};
use crate::source::database::{Database, Finding, TableName, Watch, op_letter};
use crate::store::filters::{self, Need};
use crate::store::merges::{self, Position};
use crate::store::progress::{self, NewNotice};
use crate::store::rules::{self, Watched};
use crate::store::shards;

const IN_SOURCE: &str = "in the source ";

/// What a plan needs captured.
pub fn needs(plan: &Plan) -> Vec<Watched> {
    let tables = plan.tables().iter().map(|watched| Watched {
        source: watched.table.source.clone().unwrap_or(HOME.into()),
        is_polled: watched.table.polled.is_some(),
        schema: watched.table.schema.clone(),
        table: watched.table.name.clone(),
        ops: watched.ops.clone(),
        statements: watched.statements.clone(),
    });
    tables.collect()
}

/// Which rows of big statements a plan needs from the home database. Only a shard that reads that
/// log alone keeps in step with filters, so a part or a rule over several feeds needs them all.
pub(super) fn filters(plan: &Plan, is_part: bool) -> Vec<Need> {
    let is_home = |table: &Table| table.source.is_none() && table.polled.is_none();
    let may_filter = !is_part && plan.tables().iter().all(|own| is_home(&own.table));
    let mut needs = Vec::new();
    for (place, own) in plan.tables().iter().enumerate().filter(|(_, own)| is_home(&own.table)) {
        let is_captured = |op: &Op| own.ops.contains(op) || own.statements.contains(op);
        for op in [Op::Insert, Op::Delete].into_iter().filter(is_captured) {
            let filter = plan.filter(place, op).filter(|_| may_filter);
            let (test, columns) = filter.map(|own| (own.test, own.columns)).unzip();
            needs.push(Need {
                schema_name: own.table.schema.clone(),
                table_name: own.table.name.clone(),
                op: op_letter(op),
                test,
                columns: columns.unwrap_or_default(),
            });
        }
    }
    needs
}

pub fn watch(watched: &Watched) -> Watch {
    Watch {
        table: TableName { schema: watched.schema.clone(), name: watched.table.clone() },
        ops: watched.ops.iter().copied().collect(),
        statement_ends: watched.statements.iter().copied().collect(),
    }
}

impl Registry {
    /// Repairs triggers, removes those that no rule needs, prunes the log, and tells each rule what
    /// is wrong with its tables.
    pub async fn tend_capture(&self) -> Result<(), Error> {
        let mut edit = self.begin().await?;
        // Left by an edit that failed.
        filters::release(&mut edit.tx).await?;
        self.tend_log(&mut edit.tx, HOME, &self.source).await?;
        edit.end().await
    }

    /// The same for any database. The caller keeps edits that use it waiting.
    pub(super) async fn tend_log(
        &self,
        tx: &mut PgConnection,
        name: &str,
        source: &Database,
    ) -> Result<(), Error> {
        let watches: Vec<_> =
            rules::watches(&mut *tx, name).await?.iter().map(|watched| watch(watched)).collect();
        let findings = source.reconcile(&watches).await?;
        report_gaps(&self.pool, name, source).await?;
        report_problems(&self.pool, name, &findings).await?;
        let (mut readers, mut cursors) = (Vec::new(), Vec::new());
        if name == HOME {
            cursors.extend(
                shards::positions(&mut *tx).await?.into_iter().map(|(_, cursor, _)| cursor.0),
            );
        }
        for (_, _, position) in merges::feeds_in(tx, name).await? {
            if let Position::Log { reader, cursor, .. } = position.0 {
                readers.push(reader);
                cursors.push(cursor);
            }
        }
        source.keep_readers(&readers).await?;
        Ok(source.prune(&cursors).await?)
    }
}

// Reports are written one rule at a time and outside the edit, so that they hold no lock that a
// shard's commit could be waiting for while they wait for one of its.

pub(super) async fn report_gaps(pool: &PgPool, name: &str, source: &Database) -> Result<(), Error> {
    for gap in source.unreported_gaps().await? {
        tracing::warn!("{gap}");
        let table = gap.table.as_ref().map(|table| (table.schema.as_str(), table.name.as_str()));
        for rule in rules::watching(pool, name, table).await? {
            let (kind, message) = (NoticeKind::Error, gap.to_string());
            let notice = NewNotice { rule, kind, step: None, message, event: None };
            progress::add_notices(&mut *pool.acquire().await?, &[notice]).await?;
            progress::count_error(pool, rule).await?;
        }
        source.mark_reported(&gap).await?;
    }
    Ok(())
}

async fn report_problems(pool: &PgPool, name: &str, findings: &[Finding]) -> sqlx::Result<()> {
    let mut problems = BTreeMap::new();
    for finding in findings {
        let Finding::Problem(table, why) = finding else { continue };
        let watching = rules::watching(pool, name, Some((&table.schema, &table.name))).await?;
        let why = if name == HOME { why.clone() } else { format!("{IN_SOURCE}{name}: {why}") };
        problems.extend(watching.into_iter().map(|rule| (rule, why.clone())));
    }
    let mut known: BTreeMap<_, _> = progress::capture_problems(pool).await?.into_iter().collect();
    // A rule shows one problem, and only the source that has it takes it back.
    let source = |why: &str| Some(why.strip_prefix(IN_SOURCE)?.split_once(':')?.0.to_owned());
    let others = known.extract_if(.., |_, why| source(why).as_deref().unwrap_or(HOME) != name);
    others.for_each(|(rule, _)| drop(problems.remove(&rule)));
    for rule in known.keys().chain(problems.keys()) {
        let problem = problems.get(rule).map(String::as_str);
        if known.get(rule).map(String::as_str) != problem {
            progress::set_capture_problem(pool, *rule, problem).await?;
        }
    }
    Ok(())
}
