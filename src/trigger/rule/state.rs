//! What of a rule's state a commit stores.

use watchword_engine::detect::Saved;

use super::{Body, Rule};
use crate::store::progress::Update;
use crate::trigger::commit::Commit;

/// Changes are appended until they outweigh the checkpoint, and at least until they weigh this much.
const LEAST_LOG: usize = 64 << 10;

/// What the stored state amounts to, which decides when to write a checkpoint.
#[derive(Default)]
pub(super) struct Stored {
    checkpoint_bytes: usize,
    log_bytes: usize,
    /// The most partial matches and waiting events since the checkpoint.
    peak: usize,
    /// The changes since the last save are not known.
    pub is_outdated: bool,
}

impl Stored {
    pub fn of(blobs: &Saved, checkpoint_bytes: usize) -> Stored {
        let log_bytes = blobs.iter().map(Vec::len).sum::<usize>().saturating_sub(checkpoint_bytes);
        Stored { checkpoint_bytes, log_bytes, ..Stored::default() }
    }
}

impl Rule {
    /// Adds to the commit what has changed since the last one.
    pub fn save(&mut self, commit: &mut Commit) {
        if !std::mem::take(&mut self.has_run) && !self.is_dirty && !self.stored.is_outdated {
            return;
        }
        let (id, stored) = (self.update.rule, &mut self.stored);
        let mut counts = self.held_at_site.unzip();
        let (blobs, replaces) = match &mut self.body {
            Body::Running(detector) => {
                let partial_matches = detector.partial_matches() + self.held_for_events;
                counts = (Some(partial_matches), Some(detector.waiting_events()));
                let live = detector.partial_matches() + detector.waiting_events();
                stored.peak = stored.peak.max(live);
                let has_shrunk = live < stored.peak / 4
                    && stored.checkpoint_bytes + stored.log_bytes > LEAST_LOG;
                match stored.is_outdated
                    || has_shrunk
                    || stored.log_bytes > stored.checkpoint_bytes.max(LEAST_LOG)
                {
                    true => (detector.checkpoint(), true),
                    false => (detector.take_changes(), false),
                }
            }
            Body::Resting(blobs) if stored.is_outdated => (blobs.clone(), true),
            Body::Resting(_) | Body::Halted => (Saved::new(), false),
        };
        let bytes: usize = blobs.iter().map(Vec::len).sum();
        if replaces {
            *stored = Stored { checkpoint_bytes: bytes, ..Stored::default() };
            commit.replaced.push(id);
        } else {
            stored.log_bytes += bytes;
        }
        if std::mem::take(&mut self.is_dirty) || replaces || bytes > 0 {
            let Update { rule, revision, steps, problem, .. } = &self.update;
            let standing = Update {
                rule: *rule,
                revision: *revision,
                steps: steps.clone(),
                problem: problem.clone(),
                ..Update::default()
            };
            let counted = std::mem::replace(&mut self.update, standing);
            commit.updates.push(Update {
                partial_matches: counts.0,
                waiting_events: counts.1,
                ..counted
            });
        }
        commit.blobs.extend(blobs.into_iter().map(|blob| (id, blob)));
    }
}
