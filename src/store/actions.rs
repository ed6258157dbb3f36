//! Stored actions. Their definitions are JSON that only `crate::definitions::action` reads.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{PgConnection, PgExecutor};

use super::{deliveries, holds, locks};

#[derive(sqlx::FromRow)]
pub struct StoredAction {
    pub name: String,
    pub version: i64,
    pub definition: String,
    pub needs: Vec<String>,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

named!(StoredAction, "action", "SELECT * FROM watchword.actions");

/// What the queue enforces for an action.
pub struct Limits {
    pub concurrency: i32,
    pub ordered: bool,
    /// The time from the start of one attempt to the next.
    pub spacing: Option<Duration>,
    /// The window of its digests, what they are grouped by, and how many firings one lists.
    pub digest: Option<(Duration, &'static str, i32)>,
}

/// Creates the action or gives it a new version. Commit at once, as appends and claims wait.
pub async fn put(
    tx: &mut PgConnection,
    name: &str,
    (definition, needs): (&str, &[String]),
    Limits { concurrency, ordered, spacing, digest }: Limits,
) -> sqlx::Result<StoredAction> {
    locks::append(tx).await?;
    locks::claim(tx).await?;
    // It may have another receiver now.
    holds::lift(tx, &[name.into()], false).await?;
    // What waited only because of the old limits goes on.
    let sql = "WITH old AS (SELECT ordered, spacing FROM watchword.actions WHERE name = $1),
               unpaused AS (
                   DELETE FROM watchword.pauses
                   WHERE action = $1 AND (SELECT spacing FROM old) IS DISTINCT FROM make_interval(secs => $5)),
               unparked AS (
                   UPDATE watchword.deliveries d
                   SET lane = NULL, due_at = CASE WHEN due_at = 'infinity' THEN created_at ELSE due_at END
                   WHERE NOT $4 AND action = $1 AND state = 'pending' AND lane IS NOT NULL AND digest_size IS NULL
                     AND (SELECT alert FROM watchword.firings WHERE seq = d.firing) IS NULL)
               INSERT INTO watchword.actions AS a (name, definition, concurrency, ordered, spacing, needs, digest_window, digest_by, digest_max)
               VALUES ($1, $2, $3, $4, make_interval(secs => $5), $7, make_interval(secs => $8), $9, $10)
               ON CONFLICT (name) DO UPDATE
               SET definition = $2, concurrency = $3, ordered = $4, spacing = excluded.spacing,
                   digest_window = excluded.digest_window, digest_by = $9, digest_max = $10,
                   needs = $7, version = a.version + 1, updated_at = now()
               RETURNING *, pg_notify($6, '')";
    let spacing = spacing.map(|spacing| spacing.as_secs_f64());
    let window = digest.map(|(window, ..)| window.as_secs_f64());
    let ((by, most), channel) =
        (digest.map(|(_, by, most)| (by, most)).unzip(), deliveries::CHANNEL);
    query_as!(
        sql,
        name,
        definition,
        concurrency,
        ordered,
        spacing,
        channel,
        needs,
        window,
        by,
        most
    )
    .fetch_one(tx)
    .await
}

/// Deletes the action. Its pending deliveries become dead, to be retried if it comes back.
pub async fn delete(tx: &mut PgConnection, name: &str) -> sqlx::Result<()> {
    // An append either commits before this and is seen here, or finds the action gone.
    locks::append(tx).await?;
    // The same goes for a retry, which locks the action's row.
    query!("DELETE FROM watchword.actions WHERE name = $1", name).execute(&mut *tx).await?;
    let sql = "UPDATE watchword.deliveries
               SET state = 'dead', error = 'the action was deleted', finished_at = now(),
                   due_at = NULL, lease = NULL, leased_at = NULL, lane = NULL, held_by = NULL, open_for = NULL
               WHERE action = $1 AND state = 'pending'";
    query!(sql, name).execute(tx).await.map(drop)
}

/// Those that hear of an alert's end whether or not `ON RESOLVE` names them.
pub async fn following_alerts(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT name FROM watchword.actions WHERE kind IN ('pagerduty', 'alertmanager')";
    sqlx::query_scalar(sql).fetch_all(db).await
}

/// The rules that watch an operation on a table, each with each of its actions.
pub async fn set_off_by(
    db: impl PgExecutor<'_>,
    schema: &str,
    table: &str,
    op: &str,
) -> sqlx::Result<Vec<(String, String)>> {
    let sql =
        "SELECT r.name, u.name FROM watchword.rules r
         JOIN watchword.uses u ON (u.user_kind, u.user_name, u.kind) = ('rule', r.name COLLATE \"default\", 'action')
         WHERE r.watches @> ANY (
             SELECT jsonb_build_array(jsonb_build_object('source', 'default', 'schema', $1::text, 'table', $2::text, list, ARRAY[initcap($3)]))
             FROM unnest(ARRAY['ops', 'statements']) list)
         ORDER BY 1, 2";
    query_as!(sql, schema, table, op).fetch_all(db).await
}
