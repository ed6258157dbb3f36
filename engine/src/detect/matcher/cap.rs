//! Finds and drops the oldest attempts, once a rule has reached `max_partial`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::partition::Partition;
use super::{KEYLESS, Run, RunningMatcher};
use crate::detect::fact::{Became, Outlook};
use crate::plan::Steps;

impl RunningMatcher {
    /// The id of the oldest attempt.
    pub fn oldest(&mut self) -> Option<u64> {
        let RunningMatcher { ages, partitions, slots, .. } = self;
        let ages = ages.get_or_insert_with(|| {
            let of = |p: &Partition| {
                p.attempts.iter().map(|a| Reverse((a.id, p.key.clone()))).collect::<Vec<_>>()
            };
            partitions.iter().flat_map(of).collect()
        });
        loop {
            let Reverse((id, key)) = ages.peek()?;
            let slot = if key.is_empty() { Some(KEYLESS) } else { slots.get(key, partitions) };
            if slot.is_some_and(|slot| partitions[slot].attempts.search(*id).is_ok()) {
                return Some(*id);
            }
            ages.pop();
        }
    }

    /// Drops the attempt that `oldest` named, and gives how many partial matches it had.
    pub fn drop_oldest(&mut self, run: &mut Run<'_>) -> u64 {
        let Some(Reverse((_, key))) = self.ages.as_mut().and_then(BinaryHeap::pop) else {
            return 0;
        };
        let slot = self.slots.get(&key, &self.partitions).unwrap_or(KEYLESS);
        let oldest = &mut self.partitions[slot].attempts[0];
        let described = |_: &_| (oldest.subject(), Outlook::default());
        run.note(&key, Became::Dropped, Steps::NONE, described);
        let count = std::mem::take(&mut oldest.threads).len();
        self.touched.push(0);
        self.account(slot, run.matcher);
        self.release(slot);
        count as u64
    }
}
