//! A shard's one commit: its position, its rules' state and counts, firings and deliveries.

use std::sync::Arc;

use sqlx::PgPool;
use watchword_engine::{Change, Time};

use super::shard::Error;
use super::{LEASE, SILENCE};
use crate::failpoint::failpoint;
use crate::source::database::Cursor;
use crate::store::firings::{self, NewFiring};
use crate::store::merges::{self, Feed, Position, Reach};
use crate::store::progress::{self, NewNotice, Update};
use crate::store::shards::{self, Lease};
use crate::store::{rules, within};

/// How many blobs go in one statement. A blob is at most a few megabytes, and most are tiny.
const BLOB_BYTES: usize = 16 << 20;
const FIRINGS: usize = 5000;
const FIRING_BYTES: usize = 4 << 20;

/// Planning would be most of a small commit's time. Its kept plans are held to the indexes, as our
/// tables go from empty to large in a moment. A big one joins too many rows for those plans.
const BEGIN_SMALL: &str = "BEGIN; SET LOCAL plan_cache_mode = force_generic_plan; \
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off";

#[derive(Default)]
pub(super) struct Commit {
    pub updates: Vec<Update>,
    /// The rules whose blobs are a new checkpoint.
    pub replaced: Vec<i64>,
    pub blobs: Vec<(i64, Vec<u8>)>,
    pub notices: Vec<NewNotice>,
    /// Each with its rule's clock and id.
    pub firings: Vec<(Time, i64, NewFiring)>,
    /// For a part that is not a whole rule: the changes behind its firings, which take their place.
    pub passed: Option<Passed>,
}

pub(super) struct Passed {
    /// Whether each firing is one change, a match, and not its rows.
    pub are_matches: bool,
    pub changes: Vec<Arc<Change>>,
}

/// How far a shard has read.
pub(super) enum Progress<'a> {
    Home(&'a Cursor),
    /// With a dispatch for the parent, whose pieces are numbered on from `sent`.
    Merged {
        reach: &'a Reach,
        moved: &'a [(Feed, Position)],
        sent: i64,
        pieces: &'a [&'a [u8]],
    },
}

impl Commit {
    /// A rule with anything to commit has an update.
    pub fn is_empty(&self) -> bool {
        self.updates.is_empty()
    }

    /// Whether it should be written before it holds much more memory.
    pub fn is_large(&self) -> bool {
        let bodies = self.firings.iter().map(|(_, _, firing)| firing.body.len());
        self.notices.len() >= FIRINGS || bodies.sum::<usize>() >= FIRING_BYTES
    }

    /// `changes` is the shard's count of changes as the caller knows it.
    pub async fn write(
        mut self,
        pool: &PgPool,
        lease: Lease,
        changes: Option<i64>,
        progress: Progress<'_>,
    ) -> Result<(), Error> {
        // Rules are run one after another, and their firings stored in the order of time.
        self.firings.sort_by(|a, b| (a.0, &a.2.rule).cmp(&(b.0, &b.2.rule)));
        let is_small = self.updates.len() <= progress::FEW && self.notices.is_empty();
        let mut tx =
            within(SILENCE, pool.begin_with(if is_small { BEGIN_SMALL } else { "BEGIN" })).await?;
        let now = match progress {
            Progress::Home(cursor) => {
                within(SILENCE, shards::advance(&mut tx, lease, LEASE, cursor)).await?
            }
            Progress::Merged { reach, moved, .. } => {
                within(SILENCE, merges::advance(&mut tx, lease, LEASE, (reach, moved))).await?
            }
        };
        let now = now.ok_or(Error::LeaseLost)?;
        let mut has_results = !self.firings.is_empty();
        if let Progress::Merged { sent, pieces: pieces @ [_, ..], .. } = progress {
            has_results = true;
            within(SILENCE, merges::add_dispatch(&mut tx, lease.id, sent, pieces)).await?;
        }
        if Some(now) != changes {
            self.keep_only(
                &within(SILENCE, rules::ids_in(&mut *tx, lease.id)).await?.into_iter().collect(),
            );
        }
        if !self.updates.is_empty() {
            within(SILENCE, progress::update(&mut tx, &self.updates)).await?;
        }
        if !self.replaced.is_empty() {
            within(SILENCE, crate::store::state::clear(&mut tx, &self.replaced)).await?;
        }
        let largest = self.blobs.iter().map(|(_, blob)| blob.len()).max().unwrap_or(1);
        for blobs in self.blobs.chunks(BLOB_BYTES.div_ceil(largest)) {
            within(SILENCE, crate::store::state::append(&mut tx, blobs, &self.replaced)).await?;
        }
        if !self.notices.is_empty() {
            within(SILENCE, progress::add_notices(&mut tx, &self.notices)).await?;
        }
        let firings: Vec<_> = self.firings.into_iter().map(|(_, _, firing)| firing).collect();
        for firings in firings.chunks(FIRINGS) {
            within(SILENCE, firings::append(&mut tx, firings)).await?;
        }
        failpoint!("shard.before_commit" if has_results);
        within(SILENCE, tx.commit()).await?;
        failpoint!("shard.after_commit" if has_results);
        Ok(())
    }

    /// A rule that was deleted meanwhile leaves nothing more behind.
    fn keep_only(&mut self, rules: &std::collections::HashSet<i64>) {
        self.blobs.retain(|(rule, _)| rules.contains(rule));
        self.notices.retain(|notice| rules.contains(&notice.rule));
        self.firings.retain(|(_, rule, _)| rules.contains(rule));
    }
}
