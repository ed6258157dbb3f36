//! Going over what has been stored, to hide values in it.

use chrono::{DateTime, Utc};
use sqlx::PgConnection;

use super::key;
use super::text::storable;

/// A sweep that has yet to end.
#[derive(sqlx::FromRow)]
pub struct Sweep {
    pub asked_at: DateTime<Utc>,
    /// The numbers of the firings that are left.
    after: i64,
    through: i64,
}

/// Begins a sweep of all that is stored now, in place of any that is under way.
pub async fn ask(tx: &mut PgConnection) -> sqlx::Result<()> {
    let sql = "INSERT INTO watchword.sweep (through) SELECT coalesce(max(seq), 0) FROM watchword.firings
               ON CONFLICT (single) DO UPDATE SET (asked_at, after, through) = (DEFAULT, DEFAULT, excluded.through)";
    sqlx::query(sql).execute(tx).await.map(drop)
}

/// The sweep, if there is one. Others wait for their turn until the transaction ends.
pub async fn take(tx: &mut PgConnection) -> sqlx::Result<Option<Sweep>> {
    sqlx::query_as("SELECT * FROM watchword.sweep FOR UPDATE").fetch_optional(tx).await
}

/// The numbers and bodies of its next firings, which it has passed once the transaction commits.
pub async fn next_firings(
    tx: &mut PgConnection,
    sweep: &Sweep,
) -> sqlx::Result<Vec<(i64, String)>> {
    let sql = "WITH next AS (SELECT seq, body FROM watchword.firings WHERE seq > $1 AND seq <= $2 ORDER BY seq LIMIT 500),
               passed AS (UPDATE watchword.sweep SET after = coalesce((SELECT max(seq) FROM next), through))
               SELECT * FROM next";
    query_as!(sql, sweep.after, sweep.through).fetch_all(tx).await
}

/// Hides what the deliveries of these firings sent and got back, as it may quote their rows.
pub async fn forget_exchanges(tx: &mut PgConnection, firings: &[i64]) -> sqlx::Result<()> {
    let sql = "WITH hidden AS (
                   UPDATE watchword.deliveries
                   SET sent = CASE WHEN sent = '' THEN sent END, args = CASE WHEN state = 'delivered' THEN '[]' ELSE args END,
                       signature = left(signature, -1) || CASE WHEN signature = '{}' THEN '' ELSE ',' END || '\"hides_all\":true}'
                   WHERE seq = ANY (ARRAY(
                       SELECT seq FROM watchword.deliveries WHERE firing = ANY ($1)
                       UNION ALL SELECT delivery FROM watchword.digested WHERE firing = ANY ($1)))
                     AND coalesce(strpos(signature, '\"hides_all\":true}'), 0) = 0
                   RETURNING seq)
               UPDATE watchword.attempts SET reply = NULL WHERE delivery = ANY (ARRAY(TABLE hidden))";
    query!(sql, firings).execute(tx).await.map(drop)
}

/// Gives firings new bodies. Each comes with its number, and its key as JSON.
pub async fn set_firings(tx: &mut PgConnection, all: &[(i64, String, String)]) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.firings f SET body = new.body, key_hash = new.key_hash
               FROM unnest($1::int8[], $2::text[], $3::bytea[]) new (seq, body, key_hash)
               WHERE f.seq = new.seq AND f.seq = ANY ($1)";
    query!(
        sql,
        Vec::from_iter(all.iter().map(|(seq, ..)| *seq)),
        Vec::from_iter(all.iter().map(|(_, body, _)| storable(body))),
        Vec::from_iter(all.iter().map(|(.., key)| key::hash(key)))
    )
    .execute(tx)
    .await
    .map(drop)
}

/// Each different error of the deliveries of these firings, with its firing.
pub async fn errors(tx: &mut PgConnection, firings: &[i64]) -> sqlx::Result<Vec<(i64, String)>> {
    let sql = "SELECT DISTINCT d.firing, a.error FROM watchword.deliveries d JOIN watchword.attempts a ON a.delivery = d.seq
               WHERE d.firing = ANY ($1) AND a.error IS NOT NULL";
    query_as!(sql, firings).fetch_all(tx).await
}

pub async fn replace_error(
    tx: &mut PgConnection,
    firing: i64,
    (old, new): (&str, &str),
) -> sqlx::Result<()> {
    let sql = "WITH last AS (UPDATE watchword.deliveries SET error = $3 WHERE firing = $1 AND error = $2)
               UPDATE watchword.attempts SET error = $3
               WHERE error = $2 AND delivery IN (SELECT seq FROM watchword.deliveries WHERE firing = $1)";
    query!(sql, firing, old, new).execute(tx).await.map(drop)
}

/// A notice that is about a row.
#[derive(Default, sqlx::FromRow)]
pub struct Notice {
    rule: i64,
    kind: String,
    n: i64,
    pub message: String,
    pub event: String,
}

/// The next few of every rule's.
pub async fn notices(tx: &mut PgConnection, after: &Notice) -> sqlx::Result<Vec<Notice>> {
    let sql = "SELECT * FROM watchword.rule_notices WHERE (rule, kind, n) > ($1, $2, $3) AND event IS NOT NULL
               ORDER BY rule, kind, n LIMIT 500";
    query_as!(sql, after.rule, &after.kind, after.n).fetch_all(tx).await
}

pub async fn set_notice(tx: &mut PgConnection, notice: &Notice) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.rule_notices SET message = $4, event = $5 WHERE (rule, kind, n) = ($1, $2, $3)";
    let Notice { rule, kind, n, message, event } = notice;
    query!(sql, rule, kind, n, storable(message), storable(event)).execute(tx).await.map(drop)
}

/// The ids and bodies of the next few alerts.
pub async fn alerts(tx: &mut PgConnection, after: &str) -> sqlx::Result<Vec<(String, String)>> {
    let sql = "SELECT id, body FROM watchword.alerts WHERE id > $1 ORDER BY id LIMIT 500";
    query_as!(sql, after).fetch_all(tx).await
}

/// Gives an alert a new body, with its key as JSON, unless it has got another meanwhile.
pub async fn set_alert(
    db: &mut PgConnection,
    id: &str,
    (old, new): (&str, &str),
    key: &str,
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.alerts SET body = $3, key_hash = $4 WHERE id = $1 AND body = $2";
    query!(sql, id, old, storable(new), key::hash(key)).execute(db).await.map(drop)
}

/// The ids of all backtests.
pub async fn backtests(tx: &mut PgConnection) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT id FROM watchword.backtests").fetch_all(tx).await
}

/// Gives a backtest's firings, by their numbers, new bodies.
pub async fn set_backtest_firings(
    tx: &mut PgConnection,
    backtest: &str,
    all: &[(i64, String)],
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.backtest_firings f SET body = new.body FROM unnest($2::int8[], $3::text[]) new (number, body)
               WHERE f.backtest = $1 AND f.number = new.number";
    let (numbers, bodies): (Vec<_>, Vec<_>) =
        all.iter().map(|(n, body)| (*n, storable(body))).unzip();
    query!(sql, backtest, numbers, bodies).execute(tx).await.map(drop)
}

/// Empties the busiest keys, the alerts and the notices of a backtest, which may quote its rows.
pub async fn forget_summary(tx: &mut PgConnection, backtest: &str) -> sqlx::Result<()> {
    let summary: Option<String> =
        query_scalar!("SELECT summary FROM watchword.backtests WHERE id = $1", backtest)
            .fetch_optional(&mut *tx)
            .await?;
    let summary =
        summary.and_then(|text| serde_json::from_str::<serde_json::Map<_, _>>(&text).ok());
    let Some(mut summary) = summary else { return Ok(()) };
    summary.retain(|name, _| !["keys", "alerts", "notices"].contains(&name.as_str()));
    let sql = "UPDATE watchword.backtests SET summary = $2 WHERE id = $1";
    query!(sql, backtest, serde_json::Value::from(summary).to_string()).execute(tx).await.map(drop)
}

pub async fn end(tx: &mut PgConnection) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM watchword.sweep").execute(tx).await.map(drop)
}
