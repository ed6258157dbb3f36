//! Stored actions. Their definitions are JSON that only `crate::definitions::action` reads.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{PgConnection, PgExecutor};

use super::{deliveries, locks};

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
}

/// Creates the action or gives it a new version. Commit at once, as appends and claims wait.
pub async fn put(
    tx: &mut PgConnection,
    name: &str,
    (definition, needs): (&str, &[String]),
    Limits { concurrency, ordered, spacing }: Limits,
) -> sqlx::Result<StoredAction> {
    locks::append(tx).await?;
    query!("SELECT pg_advisory_xact_lock($1)", locks::CLAIM).execute(&mut *tx).await?;
    // What waited only because of the old limits goes on.
    let sql = "WITH old AS (SELECT ordered, spacing FROM watchword.actions WHERE name = $1),
               unpaused AS (
                   DELETE FROM watchword.pauses
                   WHERE action = $1 AND (SELECT spacing FROM old) IS DISTINCT FROM make_interval(secs => $5)),
               unparked AS (
                   UPDATE watchword.deliveries d
                   SET lane = NULL, due_at = CASE WHEN due_at = 'infinity' THEN created_at ELSE due_at END
                   WHERE NOT $4 AND action = $1 AND state = 'pending' AND lane IS NOT NULL
                     AND (SELECT alert FROM watchword.firings WHERE seq = d.firing) IS NULL)
               INSERT INTO watchword.actions AS a (name, definition, concurrency, ordered, spacing, needs)
               VALUES ($1, $2, $3, $4, make_interval(secs => $5), $7)
               ON CONFLICT (name) DO UPDATE
               SET definition = $2, concurrency = $3, ordered = $4, spacing = excluded.spacing,
                   needs = $7, version = a.version + 1, updated_at = now()
               RETURNING *, pg_notify($6, '')";
    let spacing = spacing.map(|spacing| spacing.as_secs_f64());
    query_as!(sql, name, definition, concurrency, ordered, spacing, deliveries::CHANNEL, needs)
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
                   due_at = NULL, lease = NULL, leased_at = NULL, lane = NULL
               WHERE action = $1 AND state = 'pending'";
    query!(sql, name).execute(tx).await.map(drop)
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
