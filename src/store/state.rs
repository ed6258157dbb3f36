//! Each rule's partial matches and timers, as the blobs that its detector wrote.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{PgConnection, PgExecutor};
use tokio::task::block_in_place;
use watchword_engine::detect::{Ledger, Obsolete, Restorer, Save, Saved, StateError};
use watchword_engine::{Detector, Plan};

use super::within;

/// A state up to this size is fetched whole, in one statement with those of other rules.
const SMALL_BYTES: i64 = 256 << 10;
/// How much of a state is fetched before it is handed to the detector.
const READ_BYTES: usize = 1 << 20;
/// How many blobs go in one statement. A blob is at most a few megabytes, and most are tiny.
const WRITE_BYTES: usize = 16 << 20;

/// What [`load`] found of a rule's state.
pub enum Loaded {
    /// Every blob, in order.
    Whole(Saved),
    /// It is left for [`restore`].
    Large,
}

impl Default for Loaded {
    fn default() -> Loaded {
        Loaded::Whole(Saved::new())
    }
}

/// The states of those of these rules that have one.
pub async fn load(db: impl PgExecutor<'_>, rules: &[i64]) -> sqlx::Result<BTreeMap<i64, Loaded>> {
    let rows: Vec<(i64, Option<Vec<u8>>)> = query_as!(
        "SELECT t.rule, s.blob
         FROM (SELECT rule, sum(octet_length(blob)) <= $2 AS is_small
               FROM watchword.rule_state WHERE rule = ANY ($1) GROUP BY rule) t
         LEFT JOIN LATERAL (SELECT n, blob FROM watchword.rule_state
                            WHERE t.is_small AND rule = t.rule ORDER BY n) s ON true
         ORDER BY t.rule, s.n",
        rules,
        SMALL_BYTES
    )
    .fetch_all(db)
    .await?;
    let mut states = BTreeMap::new();
    for (rule, blob) in rows {
        match (states.entry(rule).or_default(), blob) {
            (Loaded::Whole(blobs), Some(blob)) => blobs.push(blob),
            (state, _) => *state = Loaded::Large,
        }
    }
    Ok(states)
}

const BLOBS: &str = "SELECT blob FROM watchword.rule_state WHERE rule = $1 ORDER BY n";

/// A rule's blobs in order, however many they are.
pub async fn blobs(db: impl PgExecutor<'_>, rule: i64) -> sqlx::Result<Saved> {
    query_scalar!(BLOBS, rule).fetch_all(db).await
}

/// A rule's detector, from its blobs as they arrive, each within `limit`. One statement reads them,
/// so they are as one commit left them.
pub async fn restore(
    db: impl PgExecutor<'_>,
    rule: i64,
    plan: Arc<Plan>,
    limit: Duration,
) -> sqlx::Result<Result<Option<(Detector, Ledger)>, StateError>> {
    let mut restorer = Restorer::new(plan);
    let mut rows = sqlx::query_scalar::<_, Vec<u8>>(BLOBS).bind(rule).fetch(db);
    let (mut fetched, mut bytes) = (Saved::new(), 0);
    let mut feed =
        |blobs: Saved| block_in_place(|| blobs.iter().try_for_each(|blob| restorer.feed(blob)));
    while let Some(blob) = within(limit, rows.try_next()).await? {
        bytes += blob.len();
        fetched.push(blob);
        if bytes >= READ_BYTES {
            bytes = 0;
            if let Err(error) = feed(std::mem::take(&mut fetched)) {
                return Ok(Err(error));
            }
        }
    }
    drop(rows);
    Ok(feed(fetched).and_then(|()| block_in_place(|| restorer.finish())))
}

/// Stores at most one save for each rule, and waits `limit` for each statement.
pub async fn write(
    tx: &mut PgConnection,
    saves: &[(i64, Save)],
    limit: Duration,
) -> sqlx::Result<()> {
    let obsolete = saves.iter().filter_map(|(rule, save)| match save.obsolete {
        Obsolete::None => None,
        Obsolete::Oldest(count) => Some((*rule, Some(count as i64))),
        Obsolete::All => Some((*rule, None)),
    });
    let (rules, counts): (Vec<_>, Vec<_>) = obsolete.unzip();
    if !rules.is_empty() {
        within(limit, remove_oldest(tx, &rules, &counts)).await?;
    }
    let mut rows = Vec::new();
    for (rule, save) in saves {
        rows.extend(save.changes.iter().map(|blob| (*rule, blob.as_slice(), false)));
        rows.extend(save.checkpoint.iter().map(|blob| (*rule, blob.as_slice(), true)));
    }
    let largest = rows.iter().map(|(_, blob, _)| blob.len()).max().unwrap_or(1);
    for rows in rows.chunks(WRITE_BYTES.div_ceil(largest)) {
        within(limit, append(tx, rows)).await?;
    }
    Ok(())
}

/// No count means all of a rule's blobs.
async fn remove_oldest(
    tx: &mut PgConnection,
    rules: &[i64],
    counts: &[Option<i64>],
) -> sqlx::Result<()> {
    let sql = "DELETE FROM watchword.rule_state
         WHERE ctid = ANY (ARRAY(
             SELECT oldest.ctid FROM unnest($1::int8[], $2::int8[]) AS t (rule, count),
                  LATERAL (SELECT ctid FROM watchword.rule_state
                           WHERE rule = t.rule ORDER BY n LIMIT t.count) oldest))";
    query!(sql, rules, counts).execute(tx).await.map(drop)
}

/// Each row is a rule, a blob, and whether that is of a checkpoint.
async fn append(tx: &mut PgConnection, rows: &[(i64, &[u8], bool)]) -> sqlx::Result<()> {
    let (rules, blobs, are_checkpoints): (Vec<_>, Vec<_>, Vec<_>) = rows.iter().copied().collect();
    let sql = "INSERT INTO watchword.rule_state (rule, blob, is_checkpoint)
         SELECT rule, blob, is_checkpoint
         FROM unnest($1::int8[], $2::bytea[], $3::bool[]) WITH ORDINALITY AS t (rule, blob, is_checkpoint, n)
         ORDER BY n";
    query!(sql, rules, blobs, are_checkpoints).execute(tx).await.map(drop)
}
