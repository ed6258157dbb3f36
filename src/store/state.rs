//! Each rule's partial matches and timers, as the blobs that its detector wrote.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{PgConnection, PgExecutor};
use tokio::task::block_in_place;
use watchword_engine::detect::{Ledger, Obsolete, Restorer, Save, Saved, StateError};
use watchword_engine::{Detector, Plan};

use super::{shelf, within};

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

/// Whether a rule's state is [small](SMALL_BYTES). It costs no more for a large one.
pub async fn is_small(db: impl PgExecutor<'_>, rule: i64) -> sqlx::Result<bool> {
    // No blob is shorter than 32 bytes.
    let sql = "SELECT coalesce(sum(octet_length(blob)), 0) <= $2
               FROM (SELECT blob FROM watchword.rule_state WHERE rule = $1 ORDER BY n LIMIT $2 / 32) first";
    query_scalar!(sql, rule, SMALL_BYTES).fetch_one(db).await
}

/// A rule's blobs in order, however many they are.
pub async fn blobs(db: impl PgExecutor<'_>, rule: i64) -> sqlx::Result<Saved> {
    let sql = "SELECT blob FROM watchword.rule_state WHERE rule = $1 ORDER BY n";
    query_scalar!(sql, rule).fetch_all(db).await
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
    let sql = "SELECT is_whole, CASE WHEN is_whole THEN blob ELSE substring(blob FOR $2) END
               FROM watchword.rule_state, (VALUES (false), (true)) pass (is_whole) WHERE rule = $1 ORDER BY is_whole, n";
    let mut rows =
        sqlx::query_as::<_, (bool, Vec<u8>)>(sql).bind(rule).bind(Restorer::HEAD as i32).fetch(db);
    let (mut fetched, mut bytes) = (Saved::new(), 0);
    let feed = |restorer: &mut Restorer, blobs: Saved| {
        block_in_place(|| blobs.iter().try_for_each(|blob| restorer.feed(blob)))
    };
    while let Some((is_whole, blob)) = within(limit, rows.try_next()).await? {
        if !is_whole {
            restorer.announce(&blob);
            continue;
        }
        bytes += blob.len();
        fetched.push(blob);
        if bytes >= READ_BYTES {
            bytes = 0;
            crate::memory::note_load();
            if let Err(error) = feed(&mut restorer, std::mem::take(&mut fetched)) {
                return Ok(Err(error));
            }
        }
    }
    drop(rows);
    Ok(feed(&mut restorer, fetched).and_then(|()| block_in_place(|| restorer.finish())))
}

/// A new blob, or how many of a rule's oldest go.
#[derive(sqlx::Encode)]
pub(super) struct ChangeRow<'a> {
    rule: i64,
    removes: Option<i64>,
    blob: Option<&'a [u8]>,
    is_checkpoint: bool,
}

composite!(ChangeRow<'_>, "watchword.state_change");

/// The removals come first.
pub(super) fn rows(saves: &[(i64, Save)]) -> Vec<ChangeRow<'_>> {
    let (mut removals, mut blobs) = (Vec::new(), Vec::new());
    for (rule, save) in saves {
        let row =
            |removes, blob, is_checkpoint| ChangeRow { rule: *rule, removes, blob, is_checkpoint };
        match save.obsolete {
            Obsolete::None => {}
            Obsolete::Oldest(count) => removals.push(row(Some(count as i64), None, false)),
            Obsolete::All => removals.push(row(Some(i64::MAX), None, false)),
        }
        blobs.extend(save.changes.iter().map(|blob| row(None, Some(blob.as_slice()), false)));
        blobs.extend(save.checkpoint.iter().map(|blob| row(None, Some(blob.as_slice()), true)));
    }
    removals.append(&mut blobs);
    removals
}

fn size(row: &ChangeRow<'_>) -> usize {
    row.blob.map_or(0, <[u8]>::len)
}

pub fn fits_one_statement(saves: &[(i64, Save)]) -> bool {
    saves.iter().all(|(_, save)| save.freed.is_empty())
        && rows(saves).iter().map(size).sum::<usize>() <= WRITE_BYTES
}

/// Stores at most one save for each rule, and waits `limit` for each statement.
pub async fn write(
    tx: &mut PgConnection,
    saves: &[(i64, Save)],
    limit: Duration,
) -> sqlx::Result<()> {
    for (rule, save) in saves {
        shelf::free(tx, *rule, &save.freed, limit).await?;
    }
    let rows = rows(saves);
    let largest = rows.iter().map(size).fold(1, usize::max);
    for rows in rows.chunks(WRITE_BYTES.div_ceil(largest)) {
        within(limit, query!("SELECT watchword.save_state($1)", rows).execute(&mut *tx)).await?;
    }
    Ok(())
}
