//! Saving and restoring a detector. Its state is a list of blobs, of two kinds.
//!
//! *Changes* hold what one save found changed, for all keys. A *checkpoint* holds the whole state of
//! one range of keys, and replaces what earlier blobs say of them. So a large state is written a
//! range at a time between its changes, and a small one has a single range. The oldest blobs go once
//! every key has a later checkpoint.

mod format;
mod ledger;
mod parts;
mod range;
mod read;
mod write;

use std::sync::Arc;

pub use ledger::{Ledger, Obsolete, Save, Sizes};
pub use range::KeyRange;
pub use read::Restorer;

use super::Detector;
use crate::plan::Plan;

/// Blobs to store, in order.
pub type Saved = Vec<Vec<u8>>;

/// Why stored state cannot be restored.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StateError {
    /// A later Watchword wrote it.
    #[error("its state has format {0}, and this version of Watchword reads only {known}; upgrade it", known = format::VERSION)]
    Newer(u8),
    /// It belongs to a rule with other steps, keys or operators.
    #[error("its state was stored for a pattern of another shape")]
    OtherShape,
    /// It is not what was written.
    #[error("its stored state is damaged")]
    Damaged,
}

impl Detector {
    /// What has changed since the last save, to store after it. Empty if nothing has.
    pub fn take_changes(&mut self) -> Saved {
        write::save(self, None)
    }

    /// The whole state, to store in place of all that was stored before.
    pub fn checkpoint(&mut self) -> Saved {
        write::save(self, Some(KeyRange::ALL))
    }

    /// The detector that stored these blobs, or `None` if there are none. `plan` may differ from
    /// the one that it ran, as long as it has the same [shape](Plan::shape).
    pub fn restore<B: AsRef<[u8]>>(
        plan: Arc<Plan>,
        blobs: impl IntoIterator<Item = B>,
    ) -> Result<Option<Detector>, StateError> {
        let restorer = Restorer::of(plan, &Vec::from_iter(blobs))?;
        Ok(restorer.finish()?.map(|(detector, _)| detector))
    }

    /// About how many records a checkpoint of every key would have.
    fn entries(&self) -> usize {
        let partitions = self.matchers.iter().map(|matcher| matcher.keys());
        // Eight rows of a window weigh about as much as a record.
        let histories = self.windows.all.iter().map(|it| it.by_key.len() + it.rows / 8);
        let baselines = self.windows.baselines.iter().map(|baselines| baselines.by_key.len());
        partitions.chain(histories).chain(baselines).sum::<usize>()
            + self.partial_matches()
            + self.waiting_events()
            + self.remembered_keys()
            + self.timers.all.len()
            + self.throttled.since.len()
            + self.nearby.rows.len()
            + self.intervals.groups.len()
            + self.intervals.readings.by_key.len()
            + self.intervals.alerts.lives.len()
            + self.results.rows.len()
    }
}
