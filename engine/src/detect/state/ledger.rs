//! Keeps account of a rule's stored blobs, and decides what to write next and what may go.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::format::Role;
use super::range::{BUCKETS, Coverage, KeyRange};
use super::{Restorer, Saved, StateError, write};
use crate::detect::Detector;
use crate::plan::Plan;

/// A guess at the size of an entry that has not been stored yet.
const NEW_ENTRY_BYTES: usize = 128;

/// What to do to a rule's stored blobs, all or nothing and in the order of these fields.
#[derive(Default)]
pub struct Save {
    /// The blobs to remove.
    pub obsolete: Obsolete,
    /// Blobs to append: what has changed, for all keys.
    pub changes: Saved,
    /// Blobs to append: the checkpoint of one range.
    pub checkpoint: Saved,
    /// The numbers of the rows to remove from its [shelf](crate::detect::Shelf). Some may have none.
    pub freed: Vec<Range<u64>>,
}

/// The stored blobs that a save makes needless.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Obsolete {
    /// All are still needed.
    #[default]
    None,
    /// So many of the oldest.
    Oldest(usize),
    /// Whatever is stored.
    All,
}

impl Save {
    /// Whether it leaves what is stored as it is.
    pub fn is_empty(&self) -> bool {
        self.obsolete == Obsolete::None
            && self.changes.is_empty()
            && self.checkpoint.is_empty()
            && self.freed.is_empty()
    }

    /// Does it to blobs that are kept in memory.
    pub fn apply_to(self, stored: &mut Saved) {
        match self.obsolete {
            Obsolete::None => {}
            Obsolete::Oldest(count) => drop(stored.drain(..count)),
            Obsolete::All => stored.clear(),
        }
        stored.extend(self.changes.into_iter().chain(self.checkpoint));
    }
}

/// The sizes, in bytes, that decide when a checkpoint is written and of how many keys.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// Changes are appended until they outweigh the checkpoints, and at least until they weigh this much.
    pub least_changes: usize,
    /// About the most that one checkpoint weighs. It goes by what is stored, so most weigh less.
    pub range: usize,
}

impl Default for Sizes {
    fn default() -> Sizes {
        Sizes { least_changes: 64 << 10, range: 8 << 20 }
    }
}

/// What is stored for one detector. The default is for one that has stored nothing.
#[derive(Default)]
pub struct Ledger {
    /// When it writes a checkpoint.
    pub sizes: Sizes,
    /// Oldest first.
    segments: VecDeque<Segment>,
    /// So many of the oldest may hold what an edit has left behind, and are replaced without delay.
    outdated: usize,
    /// Whether what is stored is of no more use, so that the next save replaces it all.
    is_void: bool,
    /// Whether the blobs to [resume](Self::resume) from are not the stored ones.
    is_aside: bool,
    /// The changes that have been entered here, and go with the next save.
    unsaved: Save,
}

/// A checkpoint, and the changes up to the next one.
struct Segment {
    range: KeyRange,
    blobs: usize,
    checkpoint_bytes: usize,
    change_bytes: usize,
    /// The most entries that the detector had meanwhile.
    peak: usize,
}

impl Ledger {
    /// For a rule that starts afresh, whatever it has stored.
    pub fn void() -> Ledger {
        Ledger { is_void: true, is_aside: true, ..Ledger::default() }
    }

    /// The whole state, to [resume](Self::resume) from under another plan. It need not be stored,
    /// as any plan of the same shape can go on from the blobs that are.
    pub fn set_aside(&mut self, detector: &mut Detector) -> Saved {
        // A new schedule must not reach back before the edit.
        detector.clock_is_dirty |= !detector.plan.is_stateless();
        self.take_changes(detector);
        self.is_aside = true;
        detector.checkpoint()
    }

    /// The detector of blobs that were set aside, or else are all that is stored. `None` if there are none.
    pub fn resume(
        &mut self,
        plan: &Arc<Plan>,
        blobs: &Saved,
    ) -> Result<Option<Detector>, StateError> {
        let (detector, read) = Restorer::of(Arc::clone(plan), blobs)?.finish()?.unzip();
        if !std::mem::take(&mut self.is_aside) {
            *self = read.unwrap_or_default();
        } else if read.is_some_and(|read| read.outdated > 0) {
            // Or else a restore could bring back what the edit before this one took out.
            self.is_void |= self.outdated > 0;
            self.note_outdated();
        }
        Ok(detector)
    }

    /// What to store while there is no detector, but only these blobs to [resume](Self::resume) from.
    pub fn save_aside(&mut self, blobs: &Saved) -> Save {
        let unsaved = std::mem::take(&mut self.unsaved);
        if !self.is_void {
            return unsaved;
        }
        *self = Ledger::default();
        Save {
            obsolete: Obsolete::All,
            changes: Saved::new(),
            checkpoint: blobs.clone(),
            ..unsaved
        }
    }

    /// The size of the blobs that are stored.
    pub fn bytes(&self) -> usize {
        self.segments.iter().map(|segment| segment.checkpoint_bytes + segment.change_bytes).sum()
    }

    /// Whether a save has work to do even if the detector has been given nothing.
    pub fn is_behind(&self) -> bool {
        self.is_void || !self.unsaved.is_empty()
    }

    /// What has changed since the last save, and the checkpoint of one range if one is due.
    pub fn save(&mut self, detector: &mut Detector) -> Save {
        let entries = detector.entries();
        // Thousands of rules that keep nothing are asked at each commit.
        if entries == 0
            && self.segments.is_empty()
            && !self.is_behind()
            && !detector.clock_is_dirty
            && detector.plan.is_stateless()
        {
            return Save::default();
        }
        if let Some(range) = self.due(entries) {
            return self.checkpoint(detector, range);
        }
        self.take_changes(detector);
        self.note_entries(entries);
        std::mem::take(&mut self.unsaved)
    }

    /// What has changed since the last save, and the checkpoint of `range`. With every key, that
    /// does not depend on what was stored before.
    pub fn checkpoint(&mut self, detector: &mut Detector, range: KeyRange) -> Save {
        // With nothing stored, the other keys have nothing to be read from.
        let range = if self.segments.is_empty() || self.is_void { KeyRange::ALL } else { range };
        if range == KeyRange::ALL {
            self.segments.clear();
            (self.outdated, self.is_void) = (0, false);
            (self.unsaved.obsolete, self.unsaved.changes) = (Obsolete::All, Saved::new());
            self.unsaved.freed.extend(detector.timers.take_freed());
        } else {
            self.take_changes(detector);
        }
        let mut save = std::mem::take(&mut self.unsaved);
        save.checkpoint = write::save(detector, Some(range));
        for (at, blob) in save.checkpoint.iter().enumerate() {
            self.note(Role::of_slice(Some(range), at), blob.len());
        }
        self.note_entries(detector.entries());
        let mut count = 0;
        while !self.segments.is_empty() && self.oldest_bucket().is_none() {
            count += self.segments.pop_front().map_or(0, |segment| segment.blobs);
            save.obsolete = Obsolete::Oldest(count);
            self.outdated = self.outdated.saturating_sub(1);
        }
        save
    }

    fn take_changes(&mut self, detector: &mut Detector) {
        let changes = detector.take_changes();
        changes.iter().for_each(|blob| self.note(Role::Changes, blob.len()));
        self.unsaved.changes.extend(changes);
        self.unsaved.freed.extend(detector.timers.take_freed());
    }

    /// The range whose checkpoint is oldest, once that is outdated, changes outweigh the checkpoints,
    /// or most of the state is gone.
    fn due(&self, entries: usize) -> Option<KeyRange> {
        if self.is_void {
            return Some(KeyRange::ALL);
        }
        let (mut checkpoints, mut changes, mut peak) = (0, 0, 0);
        for segment in &self.segments {
            checkpoints += segment.checkpoint_bytes;
            changes += segment.change_bytes;
            peak = peak.max(segment.peak);
        }
        let (stored, least) = (checkpoints + changes, self.sizes.least_changes);
        let has_shrunk = entries < peak / 4 && stored > least;
        if self.outdated == 0 && !has_shrunk && changes <= checkpoints.max(least) {
            return None;
        }
        let estimate = match entries.checked_sub(peak) {
            Some(added) => stored + added * NEW_ENTRY_BYTES,
            None => (stored / peak + 1) * entries,
        };
        let ranges = estimate.div_ceil(self.sizes.range.max(1)).clamp(1, BUCKETS);
        if ranges == 1 {
            return Some(KeyRange::ALL);
        }
        let (first, width) = (self.oldest_bucket()?, BUCKETS / ranges.next_power_of_two());
        Some(KeyRange::new(first, first | (width - 1) as u8))
    }

    /// A bucket that still needs the oldest segment, as no later one has its checkpoint.
    fn oldest_bucket(&self) -> Option<u8> {
        Coverage::of(self.segments.iter().skip(1).map(|segment| segment.range)).first_gap()
    }

    /// Enters a blob that is stored. Changes that come first follow the empty state of every key.
    pub(super) fn note(&mut self, role: Role, bytes: usize) {
        let begins = match role {
            Role::Checkpoint(range) => Some(range),
            Role::Changes | Role::Continuation => self.segments.is_empty().then_some(KeyRange::ALL),
        };
        let empty =
            |range| Segment { range, blobs: 0, checkpoint_bytes: 0, change_bytes: 0, peak: 0 };
        self.segments.extend(begins.map(empty));
        if let Some(last) = self.segments.back_mut() {
            last.blobs += 1;
            match role {
                Role::Changes => last.change_bytes += bytes,
                Role::Checkpoint(_) | Role::Continuation => last.checkpoint_bytes += bytes,
            }
        }
    }

    /// Says that the blobs so far were written under a plan with another [retention](Plan::retention).
    pub(super) fn note_outdated(&mut self) {
        self.outdated = self.segments.len();
    }

    pub(super) fn note_entries(&mut self, entries: usize) {
        if let Some(last) = self.segments.back_mut() {
            last.peak = last.peak.max(entries);
        }
    }
}
