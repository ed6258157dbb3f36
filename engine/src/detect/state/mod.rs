//! Saving and restoring a detector. Its state is a checkpoint followed by blobs of changes.

mod format;
mod read;
mod write;

use std::sync::Arc;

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
        write::save(self, false)
    }

    /// The whole state, to store in place of all that was stored before.
    pub fn checkpoint(&mut self) -> Saved {
        write::save(self, true)
    }

    /// The detector that stored these blobs, or `None` if there are none. `plan` may differ from
    /// the one that it ran, as long as it has the same [shape](Plan::shape).
    pub fn restore<B: AsRef<[u8]>>(
        plan: Arc<Plan>,
        blobs: impl IntoIterator<Item = B>,
    ) -> Result<Option<Detector>, StateError> {
        read::restore(plan, blobs)
    }
}
