//! Digests: deliveries that carry many firings.
//!
//! A firing joins its digest in the commit that stores it, under a lock on the digest's row. The first
//! claim closes the digest under the same lock. So each firing is in one digest, whose body never changes.

use std::collections::HashMap;

use sqlx::{PgConnection, PgExecutor};
use ulid::Ulid;

use super::{Item, NewDelivery};
use crate::store::text::storable;

/// A body lists no more firings once it has so many bytes.
const MOST_BYTES: i64 = 8 << 20;

/// The firings of one commit that go into one digest.
struct Batch<'a> {
    action: &'a str,
    first_firing: i64,
    group: &'a [u8],
    size: i64,
    /// `None` if they are of several.
    rule: Option<&'a str>,
    has_alerts: bool,
}

/// Puts each into the open digest of its group, or a new one, and gives that digest's id. Each comes
/// with the number of its firing, and what its action groups by.
pub(in crate::store) async fn add(
    tx: &mut PgConnection,
    members: &[(&NewDelivery<'_>, i64, &str)],
) -> sqlx::Result<Vec<String>> {
    if members.is_empty() {
        return Ok(Vec::new());
    }
    let (mut batches, mut known, mut places) = (Vec::new(), HashMap::new(), Vec::new());
    for (new, firing, by) in members {
        let group = match *by {
            "rule" => new.rule.unwrap_or_default().as_bytes(),
            "key" => new.key.as_deref().unwrap_or_default(),
            _ => &[],
        };
        let at = *known.entry((new.action, group)).or_insert_with(|| {
            let (action, first_firing, rule) = (new.action, *firing, new.rule);
            batches.push(Batch { action, first_firing, group, size: 0, rule, has_alerts: false });
            batches.len() - 1
        });
        let batch = &mut batches[at];
        batch.rule = batch.rule.filter(|rule| new.rule == Some(rule));
        (batch.size, batch.has_alerts) = (batch.size + 1, batch.has_alerts || new.is_of_alert);
        places.push((at, batch.size));
    }
    let digests = open(tx, &batches).await?;
    let listed = |at: usize| {
        let (batch, number) = places[at];
        Some(members[at].0).filter(|_| digests[batch].size_before + number <= digests[batch].most)
    };
    let items = Vec::from_iter((0..members.len()).map(listed));
    let sql = "INSERT INTO watchword.digested
               SELECT * FROM unnest($1::int8[], $2::int8[], $3::int8[], $4::text[], $5::text[], $6::text[])";
    query!(
        sql,
        Vec::from_iter(places.iter().map(|(batch, _)| digests[*batch].seq)),
        Vec::from_iter(places.iter().map(|(batch, number)| digests[*batch].size_before + number)),
        Vec::from_iter(members.iter().map(|(_, firing, _)| *firing)),
        Vec::from_iter(items.iter().map(|item| item.map(|it| it.args.as_str()))),
        Vec::from_iter(items.iter().map(|item| item.and_then(|it| it.queries.as_deref()))),
        Vec::from_iter(items.iter().map(|item| item.map(|it| it.signature.as_str())))
    )
    .execute(tx)
    .await?;
    Ok(places.into_iter().map(|(batch, _)| digests[batch].id.clone()).collect())
}

#[derive(sqlx::FromRow)]
struct Digest {
    seq: i64,
    id: String,
    size_before: i64,
    most: i64,
}

/// Makes room for each batch. A digest that is locked is being claimed, so it is not waited for.
/// Nor does one that a pause holds take more, as that would let it go.
async fn open(tx: &mut PgConnection, batches: &[Batch<'_>]) -> sqlx::Result<Vec<Digest>> {
    let sql =
        "WITH batch AS MATERIALIZED (
             SELECT b.*, a.digest_window, a.digest_max::int8 AS most,
                    CASE WHEN a.ordered OR b.has_alerts THEN '\\x00'::bytea || b.open_for END AS lane,
                    (SELECT d.seq FROM watchword.deliveries d
                     WHERE d.seq = (SELECT max(seq) FROM watchword.deliveries WHERE action = b.action AND open_for = b.open_for)
                       AND d.open_for IS NOT NULL AND d.state = 'pending' AND watchword.holder(d.firing, d.asked_at) IS NULL
                       AND (a.digest_window = '0' OR d.created_at + a.digest_window > statement_timestamp())
                     FOR NO KEY UPDATE SKIP LOCKED) AS digest
             FROM unnest($1::text[], $2::text[], $3::bytea[], $4::int8[], $5::int8[], $6::text[], $7::bool[])
                  WITH ORDINALITY AS b (id, action, open_for, size, firing, rule, has_alerts, n)
             JOIN watchword.actions a ON a.name = b.action),
         joined AS (
             UPDATE watchword.deliveries d
             SET digest_size = d.digest_size + b.size, lane = coalesce(d.lane, b.lane),
                 firing = (SELECT seq FROM watchword.firings WHERE seq = d.firing AND rule = b.rule),
                 held_by = NULL
             FROM batch b WHERE d.seq = b.digest
             RETURNING b.n, d.seq, d.id, d.digest_size - b.size AS size_before, b.most),
         opened AS (
             INSERT INTO watchword.deliveries (id, firing, action, args, signature, lane, digest_size, open_for, created_at, due_at)
             SELECT id, CASE WHEN rule IS NOT NULL THEN firing END, action, '[]', '{}', lane, size, open_for,
                    statement_timestamp(), statement_timestamp() + digest_window
             FROM batch WHERE digest IS NULL ORDER BY n
             RETURNING seq, id)
         SELECT * FROM joined UNION ALL SELECT b.n, o.seq, o.id, 0, b.most FROM opened o JOIN batch b ON b.id = o.id
         ORDER BY n";
    query_as!(
        sql,
        Vec::from_iter(batches.iter().map(|_| Ulid::generate().to_string())),
        Vec::from_iter(batches.iter().map(|it| it.action)),
        Vec::from_iter(batches.iter().map(|it| it.group)),
        Vec::from_iter(batches.iter().map(|it| it.size)),
        Vec::from_iter(batches.iter().map(|it| it.first_firing)),
        Vec::from_iter(batches.iter().map(|it| it.rule)),
        Vec::from_iter(batches.iter().map(|it| it.has_alerts))
    )
    .fetch_all(tx)
    .await
}

#[derive(sqlx::FromRow)]
pub struct Listed {
    pub number: i64,
    #[sqlx(flatten)]
    pub item: Item,
}

/// The firings that a closed digest's body lists.
pub async fn listed(db: impl PgExecutor<'_>, digest: i64) -> sqlx::Result<Vec<Listed>> {
    let sql = "SELECT number, body AS firing, args, queries, signature FROM (
                   SELECT m.*, f.body, sum(octet_length(f.body)) OVER (ORDER BY m.number) - octet_length(f.body) AS before
                   FROM watchword.digested m JOIN watchword.firings f ON f.seq = m.firing
                   WHERE m.delivery = $1 AND m.args IS NOT NULL) members
               WHERE before < $2 ORDER BY number";
    query_as!(sql, digest, MOST_BYTES).fetch_all(db).await
}

/// Keeps a member's computed arguments for later attempts. False if another agent was first.
pub async fn keep_args(
    db: impl PgExecutor<'_>,
    (digest, number): (i64, i64),
    args: &str,
) -> sqlx::Result<bool> {
    let sql = "UPDATE watchword.digested SET args = $3, queries = NULL
               WHERE delivery = $1 AND number = $2 AND queries IS NOT NULL";
    Ok(query!(sql, digest, number, storable(args)).execute(db).await?.rows_affected() == 1)
}
