//! Keeps the source's triggers and log in step with the rules.

use std::collections::BTreeMap;

use sqlx::PgPool;
use watchword_engine::Plan;
use watchword_engine::detect::NoticeKind;

use super::{Error, Registry};
use crate::notification::{Finding, TableName, Watch};
use crate::store::progress::{self, NewNotice};
use crate::store::rules::{self, Watched};
use crate::store::shards;

/// What a plan needs captured.
pub fn needs(plan: &Plan) -> Vec<Watched> {
    let tables = plan.tables().iter().map(|watched| Watched {
        schema: watched.table.schema.clone(),
        table: watched.table.name.clone(),
        ops: watched.ops.clone(),
        statements: watched.statements.clone(),
    });
    tables.collect()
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
        let watches: Vec<_> =
            rules::watches(&mut *edit.tx).await?.iter().map(|watched| watch(watched)).collect();
        let findings = self.source.reconcile(&watches).await?;
        report_gaps(self).await?;
        report_problems(&self.pool, &findings).await?;
        let positions = shards::positions(&mut *edit.tx).await?;
        let cursors: Vec<_> = positions.into_iter().map(|(_, cursor, _)| cursor.0).collect();
        self.source.prune(&cursors).await?;
        edit.end().await
    }
}

// Reports are written one rule at a time and outside the edit, so that they hold no lock that a
// shard's commit could be waiting for while they wait for one of its.

pub(super) async fn report_gaps(Registry { pool, source, .. }: &Registry) -> Result<(), Error> {
    for gap in source.unreported_gaps().await? {
        tracing::warn!("{gap}");
        let affected = match &gap.table {
            Some(table) => rules::watching(pool, &table.schema, &table.name).await?,
            None => rules::watching_any(pool).await?,
        };
        for rule in affected {
            let (kind, message) = (NoticeKind::Error, gap.to_string());
            let notice = NewNotice { rule, kind, step: None, message, event: None };
            progress::add_notices(&mut *pool.acquire().await?, &[notice]).await?;
            progress::count_error(pool, rule).await?;
        }
        source.mark_reported(&gap).await?;
    }
    Ok(())
}

async fn report_problems(pool: &PgPool, findings: &[Finding]) -> sqlx::Result<()> {
    let mut problems = BTreeMap::new();
    for finding in findings {
        let Finding::Problem(table, why) = finding else { continue };
        let watching = rules::watching(pool, &table.schema, &table.name).await?;
        problems.extend(watching.into_iter().map(|rule| (rule, why.as_str())));
    }
    let known: BTreeMap<_, _> = progress::capture_problems(pool).await?.into_iter().collect();
    for rule in known.keys().chain(problems.keys()) {
        let problem = problems.get(rule).copied();
        if known.get(rule).map(String::as_str) != problem {
            progress::set_capture_problem(pool, *rule, problem).await?;
        }
    }
    Ok(())
}
