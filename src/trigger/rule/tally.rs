//! Counts the rows that guards turn away once for all their rules, so that a commit need not store each rule.
//!
//! What a rule has seen is its stored count, and what its tally has gained since that was stored. Each
//! save checks this sum, and stores the rule if it is wrong.

use std::collections::HashMap;

use super::Rule;
use crate::store::progress::Tallied;

/// A shard's open tallies, by [what their guards look at](watchword_engine::detect::Guard::subject).
#[derive(Default)]
pub(in crate::trigger) struct Tallies(HashMap<u64, Tally>);

struct Tally {
    now: Tallied,
    /// Whether it has gained since a rule was last stored with it.
    is_ahead: bool,
}

/// A rule's place in a tally.
#[derive(Clone, Copy)]
pub(super) struct Share {
    subject: u64,
    tally: i64,
    /// What the rule has seen, less the tally's rows.
    lead: i64,
}

impl Tallies {
    /// Called when rules leave the shard, as nobody would check their sums any more.
    pub fn close(&mut self) {
        self.0.clear();
    }

    fn of(&mut self, share: Option<Share>) -> Option<(&mut Tally, i64)> {
        let Share { subject, tally, lead } = share?;
        self.0.get_mut(&subject).filter(|open| open.now.id == tally).zip(Some(lead))
    }
}

impl Rule {
    fn seen(&self) -> Option<i64> {
        self.update.steps.first().map(|(seen, _)| seen.cast_signed())
    }

    /// Has its tally keep up with what it has counted.
    pub(super) fn raise_tally(&self, tallies: &mut Tallies) {
        if let Some(((tally, lead), seen)) = tallies.of(self.share).zip(self.seen())
            && seen - lead > tally.now.rows
        {
            (tally.now.rows, tally.is_ahead) = (seen - lead, true);
        }
    }

    /// Whether it has to be stored for its counts, or for those of its tally.
    pub(super) fn is_untallied(&mut self, tallies: &mut Tallies) -> bool {
        let has_counted = std::mem::take(&mut self.has_counted);
        tallies.of(self.share).map_or(has_counted, |(tally, lead)| {
            tally.is_ahead || self.seen() != Some(tally.now.rows + lead)
        })
    }

    /// Gives the tally that it is now stored with.
    pub(super) fn join_tally(&mut self, tallies: &mut Tallies) -> Option<Tallied> {
        self.share = None;
        let (subject, seen) = (self.outlook.guard.as_ref()?.subject(), self.seen()?);
        let new = || Tally { now: Tallied { id: rand::random(), rows: 0 }, is_ahead: false };
        let tally = tallies.0.entry(subject).or_insert_with(new);
        tally.is_ahead = false;
        self.share = Some(Share { subject, tally: tally.now.id, lead: seen - tally.now.rows });
        Some(tally.now)
    }
}
