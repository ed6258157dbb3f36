//! What one matcher holds for one key: its gates, its counts and its attempts.

use super::Run;
use super::attempts::Attempts;
use super::walk::Offer;
use crate::detect::few::Few;
use crate::plan::{StepId, Steps};
use crate::value::key::Key;

#[derive(Default)]
pub(in crate::detect) struct Partition {
    pub key: Key,
    /// That of its key, for [`Slots`](super::slots::Slots).
    pub(super) hash: u32,
    /// The open gates, as bits.
    pub open: u64,
    counts: Option<Box<Few<(StepId, u32)>>>,
    pub attempts: Attempts,
    pub is_stored: bool,
    pub is_dirty: bool,
}

impl Partition {
    /// Counts occurrences and works the gates. Takes from the offer what does not reach the
    /// pattern, and gives whether a gate closed on the partial matches.
    pub(super) fn admit(&mut self, offer: &mut Offer<'_>, run: &mut Run<'_>) -> bool {
        let matcher = run.matcher;
        let mut has_closed = false;
        if !matcher.gates.is_empty() {
            self.count(offer, matcher.bounds, run);
            let gates = |bound: fn(&crate::plan::Gate) -> Option<StepId>| -> u64 {
                let hit = |gate| bound(gate).is_some_and(|step| offer.steps.has(step));
                (0..).zip(&matcher.gates).map(|(bit, gate)| u64::from(hit(gate)) << bit).sum()
            };
            let (opened, closed) = (gates(|gate| gate.opens), gates(|gate| gate.closes));
            let open = (self.open & !closed) | opened;
            // Where one interval ends as another begins, their union has no hole.
            has_closed = open & !(closed & self.open) == 0;
            self.is_dirty |= open != self.open;
            self.open = open;
            offer.steps = if open == 0 { Steps::NONE } else { offer.steps - matcher.bounds };
        }
        self.count(offer, matcher.inputs, run);
        has_closed
    }

    fn count(&mut self, offer: &mut Offer<'_>, among: Steps, run: &mut Run<'_>) {
        for step in (offer.steps & among).iter() {
            let wanted = &run.plan.steps[step].occurrences;
            if wanted.is_empty() {
                continue;
            }
            let count = run.remembered.count(run.plan, step, &self.key, run.output);
            let count = &count.unwrap_or_else(|| self.count_here(step));
            if !wanted
                .iter()
                .any(|(first, last)| (*first..=last.unwrap_or(u32::MAX)).contains(count))
            {
                offer.steps = offer.steps - Steps::of(step);
            }
        }
    }

    /// For a step whose events may have no key, and then reach every partition.
    fn count_here(&mut self, step: StepId) -> u32 {
        let counts = self.counts.get_or_insert_default();
        let at = counts.binary_search_by_key(&step, |(step, _)| *step).unwrap_or_else(|at| {
            counts.push((step, 0));
            counts[at..].rotate_right(1);
            at
        });
        let count = &mut counts[at].1;
        (*count, self.is_dirty) = (count.saturating_add(1), true);
        *count
    }

    /// How often each step with `{…}` has occurred, in the order of the steps.
    #[inline]
    pub fn counts(&self) -> &[(StepId, u32)] {
        self.counts.as_ref().map_or(&[], |counts| counts)
    }

    #[inline]
    pub fn set_counts(&mut self, counts: &[(StepId, u32)]) {
        self.counts = (!counts.is_empty()).then(|| Box::new(counts.iter().copied().collect()));
    }
}
