//! Keeps account of a rule's stored blobs, and decides what to write next and what may go.

use std::collections::VecDeque;

use super::format::Role;
use super::range::{BUCKETS, Coverage, KeyRange};
use super::{Saved, write};
use crate::detect::Detector;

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
    /// Whether it leaves the stored blobs as they are.
    pub fn is_empty(&self) -> bool {
        self.obsolete == Obsolete::None && self.changes.is_empty() && self.checkpoint.is_empty()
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
    /// What has changed since the last save, and the checkpoint of one range if one is due.
    pub fn save(&mut self, detector: &mut Detector) -> Save {
        let entries = detector.entries();
        if let Some(range) = self.due(entries) {
            return self.checkpoint(detector, range);
        }
        let changes = self.changes(detector);
        self.note_entries(entries);
        Save { changes, ..Save::default() }
    }

    /// What has changed since the last save, and the checkpoint of `range`. With every key, that
    /// does not depend on what was stored before.
    pub fn checkpoint(&mut self, detector: &mut Detector, range: KeyRange) -> Save {
        let mut save = Save::default();
        // With nothing stored, the other keys have nothing to be read from.
        let range = if self.segments.is_empty() { KeyRange::ALL } else { range };
        if range == KeyRange::ALL {
            self.segments.clear();
            save.obsolete = Obsolete::All;
        } else {
            save.changes = self.changes(detector);
        }
        save.checkpoint = write::save(detector, Some(range));
        for (at, blob) in save.checkpoint.iter().enumerate() {
            self.note(Role::of_slice(Some(range), at), blob.len());
        }
        self.note_entries(detector.entries());
        let mut count = 0;
        while !self.segments.is_empty() && self.oldest_bucket().is_none() {
            count += self.segments.pop_front().map_or(0, |segment| segment.blobs);
            save.obsolete = Obsolete::Oldest(count);
        }
        save
    }

    fn changes(&mut self, detector: &mut Detector) -> Saved {
        let changes = detector.take_changes();
        changes.iter().for_each(|blob| self.note(Role::Changes, blob.len()));
        changes
    }

    /// The range whose checkpoint is oldest, once changes outweigh the checkpoints or most of the state is gone.
    fn due(&self, entries: usize) -> Option<KeyRange> {
        let (mut checkpoints, mut changes, mut peak) = (0, 0, 0);
        for segment in &self.segments {
            checkpoints += segment.checkpoint_bytes;
            changes += segment.change_bytes;
            peak = peak.max(segment.peak);
        }
        let (stored, least) = (checkpoints + changes, self.sizes.least_changes);
        let has_shrunk = entries < peak / 4 && stored > least;
        if !has_shrunk && changes <= checkpoints.max(least) {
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

    pub(super) fn note_entries(&mut self, entries: usize) {
        if let Some(last) = self.segments.back_mut() {
            last.peak = last.peak.max(entries);
        }
    }
}
