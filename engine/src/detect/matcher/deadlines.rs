//! Ends the waits and windows whose time has come.

use super::partition::Partition;
use super::wakes::NEVER;
use super::walk::{Offer, Walk};
use super::{Run, RunningMatcher, SLACK};
use crate::detect::fact::Became;
use crate::plan::Steps;

impl RunningMatcher {
    /// Passes the deadlines at `run.now`, key by key, the key with the oldest attempt first.
    pub fn elapse(&mut self, run: &mut Run<'_>) {
        let mut due = std::mem::take(&mut self.due);
        // Stale entries go whatever their time, so that none of those that follow costs a turn.
        while let Some(&wake) = self.wakes.first() {
            let attempts = &mut self.partitions[wake.slot as usize].attempts;
            if let Some(at) = attempts.woken_by(wake) {
                if wake.time > run.now {
                    break;
                }
                attempts[at].wake = NEVER;
                due.push((wake.slot as usize, attempts[at].id, at));
            }
            self.wakes.remove_first();
        }
        if let [_] = due[..] {
            self.elapse_in(&due, run);
        } else {
            due.sort_unstable();
            let mut groups: Vec<_> = due.chunk_by(|a, b| a.0 == b.0).collect();
            groups.sort_by_key(|group| (group[0].1, &self.partitions[group[0].0].key));
            groups.into_iter().for_each(|group| self.elapse_in(group, run));
        }
        due.clear();
        due.shrink_to(SLACK);
        self.due = due;
        self.sweep();
    }

    /// Passes the deadlines of one key.
    fn elapse_in(&mut self, due: &[(usize, u64, usize)], run: &mut Run<'_>) {
        let slot = due[0].0;
        let Partition { key, attempts, .. } = &mut self.partitions[slot];
        let mut walk = Walk { run, key, offer: Offer::empty(&[]), forks: &mut self.forks };
        for (_, _, at) in due {
            let attempt = &mut attempts[*at];
            let is_traced = walk.run.is_traced();
            let before = is_traced.then(|| (attempt.subject(), attempt.outlook(walk.run.matcher)));
            let became = attempt.elapse(&mut walk, &mut self.complete);
            if let Some((subject, outlook)) = before {
                walk.run.note(key, became, Steps::NONE, |matcher| match became {
                    Became::Moved | Became::Narrowed => (subject, attempt.outlook(matcher)),
                    _ => (subject, outlook),
                });
            }
            self.touched.push(*at);
        }
        self.conclude(slot, run);
        self.release(slot);
    }
}
