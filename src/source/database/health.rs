//! How capture is doing in a source. Looking changes nothing.

use chrono::{DateTime, Utc};
use tokio_postgres::Client;

use super::describe::require;
use super::gaps::{self, Gap};
use super::watch::take_surveys;
use super::{Database, Error, TableName, cap};
use crate::postgres::Lease;

pub(super) const SWITCH_OFF: &str = "SELECT watchword.switch_off()";

const STATE: &str = "SELECT coalesce(pg_sequence_last_value('watchword.capture_switch') = 1, false),
        watchword.log_size(), checked_at, (SELECT bytes FROM watchword.capture_cap), watchword.capture_capped_at() IS NOT NULL
    FROM watchword.capture_state";

const WATCHED: &str =
    "SELECT schema_name, table_name FROM watchword.watched WHERE ops <> '' ORDER BY 1, 2";

const GONE_COLUMNS: &str = "SELECT e.schema_name, e.table_name,
        format('%I.%I.%I', e.schema_name, e.table_name, e.column_name)
    FROM watchword.capture_excluded e
    WHERE NOT e.is_former AND watchword.capture_renamed(e.relation) = '{}' AND NOT EXISTS (
        SELECT FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid JOIN pg_attribute a ON a.attrelid = c.oid
        WHERE n.nspname = e.schema_name::name AND c.relname = e.table_name::name AND a.attname = e.column_name::name)
    ORDER BY 1, 2, 3";

/// How capture is doing in one source.
#[derive(Clone, Debug)]
pub struct SourceHealth {
    /// False while capture is switched off.
    pub capturing: bool,
    /// The size of the log on disk.
    pub log_bytes: i64,
    /// The size at which it stops growing if nobody reads it.
    pub max_log: i64,
    /// How many tables are watched.
    pub tables: usize,
    /// When a trigger agent last checked the triggers.
    pub checked_at: DateTime<Utc>,
    /// Up to 100 gaps of the last seven days, newest first.
    pub gaps: Vec<Gap>,
    /// What is wrong now.
    pub problems: Vec<CaptureProblem>,
}

/// Something that is wrong with capture.
#[derive(Clone, Debug)]
pub struct CaptureProblem {
    /// `None` if it concerns no one table.
    pub table: Option<TableName>,
    /// What is wrong.
    pub message: String,
    /// How to mend it.
    pub hint: String,
}

impl CaptureProblem {
    fn publication(name: &str, acknowledge: &str) -> Self {
        Self {
            table: None,
            message: format!(
                "publication {name} is FOR ALL TABLES, which takes in Watchword's tables and \
                 halts every subscriber that lacks them"
            ),
            hint: format!(
                "publish a list of tables instead, or give the subscribers those tables as \
                 docs/operations.md says and run: {acknowledge}"
            ),
        }
    }
}

impl Database {
    /// Looks at the switch, the log and every watched table's triggers as they are now.
    pub async fn health(&self) -> Result<SourceHealth, Error> {
        let lease = self.0.quick.get().await?;
        let state = lease.query_one(STATE, &[]).await?;
        let capturing: bool = state.get(0);
        let mut problems = Vec::new();
        if !capturing {
            let (message, hint) = match state.get(4) {
                true => (cap::CAPPED, cap::RESUME),
                false => (gaps::SWITCHED_OFF, gaps::SWITCH_ON),
            };
            problems.push(CaptureProblem {
                table: None,
                message: message.into(),
                hint: hint.into(),
            });
        }
        let tables = watched(&lease).await?;
        problems.extend(trigger_problems(&lease, &Vec::from_iter(&tables)).await?);
        problems.extend(lease.query(GONE_COLUMNS, &[]).await?.iter().map(|row| {
            CaptureProblem {
                table: Some(TableName { schema: row.get(0), name: row.get(1) }),
                message: format!("the excluded column {} does not exist", row.get::<_, &str>(2)),
                hint:
                    "take it out of exclude_columns, and list any column that has taken its place"
                        .into(),
            }
        }));
        problems.extend(publications(lease.client()).await?);
        Ok(SourceHealth {
            capturing,
            log_bytes: state.get(1),
            max_log: state.get::<_, Option<_>>(3).unwrap_or(cap::MAX_LOG),
            tables: tables.len(),
            checked_at: state.get(2),
            gaps: gaps::recent(&lease).await?,
            problems,
        })
    }
}

/// Those of all tables that nobody has acknowledged.
pub(super) async fn publications(client: &Client) -> Result<Vec<CaptureProblem>, Error> {
    let rows = client.query(include_str!("sql/publications.sql"), &[]).await?;
    Ok(rows.iter().map(|row| CaptureProblem::publication(row.get(0), row.get(1))).collect())
}

/// The tables that are meant to be captured.
pub(super) async fn watched(lease: &Lease) -> Result<Vec<TableName>, Error> {
    let rows = lease.query(WATCHED, &[]).await?;
    Ok(rows.iter().map(|row| TableName { schema: row.get(0), name: row.get(1) }).collect())
}

async fn trigger_problems(
    lease: &Lease,
    tables: &[&TableName],
) -> Result<Vec<CaptureProblem>, Error> {
    let (required, surveys) = (require(lease, tables).await?, take_surveys(lease, tables).await?);
    let problems =
        tables.iter().zip(surveys).zip(required).filter_map(|((name, survey), table)| {
            let watch = &survey.watch(name);
            let (message, hint) = match (table, survey.gap(watch)) {
                (Err(why), _) => {
                    (why, "bring the table back, or change the rules that watch it".into())
                }
                (_, Some((why, _))) => match survey.plan(survey.id?, watch) {
                    Ok(_) => (
                        format!("{}: {why}", watch.table),
                        "a trigger agent repairs this as soon as the table is free".into(),
                    ),
                    Err(refusal) => (format!("{}: {why}", watch.table), refusal.to_string()),
                },
                (_, None) => survey.blind_spot(watch)?,
            };
            Some(CaptureProblem { table: Some(watch.table.clone()), message, hint })
        });
    Ok(problems.collect())
}
