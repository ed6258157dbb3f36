//! Bursts of firings. All appends take turns, so a burst is committed here first, and is then appended
//! in pieces that others can come between.

use sqlx::{FromRow, PgConnection, PgExecutor, Row};

use super::deliveries::{self, NewDelivery};
use super::firings::{self, NewFiring};
use super::locks;

#[derive(FromRow)]
pub struct Piece {
    rule: i64,
    n: i64,
    settled: Vec<String>,
}

/// Adds a piece after the rule's others. Once it is appended, the withheld firings of the `settled`
/// alerts are dismissed.
pub async fn add(
    tx: &mut PgConnection,
    rule: i64,
    firings: &[NewFiring<'_>],
    settled: &[&str],
) -> sqlx::Result<()> {
    let (firings, deliveries) = firings::rows(firings)?;
    let sql =
        "INSERT INTO watchword.staged (rule, firings, deliveries, settled) VALUES ($1, $2, $3, $4)";
    query!(sql, rule, firings, deliveries, settled).execute(tx).await.map(drop)
}

/// The next piece of any of a shard's rules.
pub async fn first(db: impl PgExecutor<'_>, shard: i32) -> sqlx::Result<Option<Piece>> {
    let sql = "SELECT rule, n, settled FROM watchword.staged s
               WHERE (SELECT shard FROM watchword.rules WHERE id = s.rule) = $1 ORDER BY rule, n LIMIT 1";
    query_as!(sql, shard).fetch_optional(db).await
}

/// Appends a piece, unless someone else has. Other appends wait for the end of the transaction.
pub async fn append(tx: &mut PgConnection, Piece { rule, n, settled }: Piece) -> sqlx::Result<()> {
    // An inner join would not call the function for a piece that has no deliveries.
    let sql = "WITH piece AS (DELETE FROM watchword.staged WHERE rule = $1 AND n = $2 RETURNING *)
               SELECT digested.* FROM piece p, LATERAL (
                   SELECT a.firing AS number, a.digest_by, d.*
                   FROM watchword.append(p.firings, p.deliveries, $3, true, NULL, NULL, NULL) a
                   LEFT JOIN unnest(p.deliveries) WITH ORDINALITY d ON d.ordinality = a.place
                   ORDER BY a.place) digested";
    let rows = query!(sql, rule, n, locks::APPEND).fetch_all(&mut *tx).await?;
    let new = rows.iter().map(NewDelivery::from_row).collect::<sqlx::Result<Vec<_>>>()?;
    let mut members = Vec::new();
    for (new, row) in new.iter().zip(&rows) {
        members.push((new, row.try_get("number")?, row.try_get("digest_by")?));
    }
    deliveries::add_to_digests(tx, &members).await?;
    firings::dismiss_of_alerts(tx, &Vec::from_iter(settled.iter().map(String::as_str))).await
}
