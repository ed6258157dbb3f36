//! The times in which a rule may not have heard of changes. They are times of writing, and stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::change::Op;
use crate::time::Time;
use crate::value::key::Key;

/// Beyond so many, the oldest two become one that covers both.
const MOST: usize = 500;
/// Like gaps that are no further apart become one, so that a run of bad rows takes one place.
const NEAR: i64 = 1_000_000;

/// A time in which changes may have been missed, or could not be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// `None` for every table.
    pub table: Option<Arc<str>>,
    /// `None` for every kind of change.
    pub op: Option<Op>,
    /// Its first moment.
    pub from: Time,
    /// Its last. One that goes on is told again, with a later end.
    pub to: Time,
}

/// What one rule knows of them. To be told of a gap again changes nothing, and a clone is cheap.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Gaps(Arc<Known>);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Known {
    doubts: Vec<Doubt>,
    /// When `DUE` or `WHILE` last read each table.
    read_at: BTreeMap<Arc<str>, Time>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Doubt {
    pub gap: Gap,
    /// The row came, and its own values made an evaluation fail. Reading it again would not help.
    pub is_failure: bool,
    /// The key of that row, if it is known.
    pub key: Option<Key>,
}

impl Gap {
    /// For any change to any table.
    pub fn of_all(from: Time, to: Time) -> Gap {
        Gap { table: None, op: None, from, to }
    }

    /// Whether it takes in this table.
    pub fn is_on(&self, table: &str) -> bool {
        self.table.as_deref().is_none_or(|own| own == table)
    }

    pub(super) fn overlaps(&self, from: Time, to: Time) -> bool {
        self.from <= to && from <= self.to
    }
}

impl Doubt {
    fn scope(&self) -> (&Option<Arc<str>>, Option<Op>, bool, &Option<Key>) {
        (&self.gap.table, self.gap.op, self.is_failure, &self.key)
    }

    fn covers(&self, other: &Doubt) -> bool {
        fn takes_in<T: PartialEq>(wide: &Option<T>, narrow: &Option<T>) -> bool {
            wide.is_none() || wide == narrow
        }
        (self.gap.from <= other.gap.from && other.gap.to <= self.gap.to)
            && (other.is_failure || !self.is_failure)
            && takes_in(&self.gap.table, &other.gap.table)
            && takes_in(&self.gap.op, &other.gap.op)
            && takes_in(&self.key, &other.key)
    }

    fn take_in(&mut self, other: &Doubt) {
        self.gap.table.take_if(|table| Some(&*table) != other.gap.table.as_ref());
        self.gap.op.take_if(|op| Some(*op) != other.gap.op);
        self.key.take_if(|key| Some(&*key) != other.key.as_ref());
        self.is_failure &= other.is_failure;
        self.gap.from = self.gap.from.min(other.gap.from);
        self.gap.to = self.gap.to.max(other.gap.to);
    }
}

impl Gaps {
    /// Gives whether that was news.
    pub fn add(&mut self, gap: Gap) -> bool {
        self.doubt(Doubt { gap, is_failure: false, key: None })
    }

    /// Adds all of another's, and gives whether any was news.
    pub fn add_all(&mut self, other: &Gaps) -> bool {
        other.doubts().iter().fold(false, |is_any, doubt| self.doubt(doubt.clone()) | is_any)
    }

    /// Those in which changes were missed, and not merely failed for their values.
    pub fn missed(&self) -> impl Iterator<Item = &Gap> {
        self.doubts().iter().filter(|doubt| !doubt.is_failure).map(|doubt| &doubt.gap)
    }

    /// Says that a table is being read at `now`, which shows what all gaps so far have hidden.
    pub fn note_read(&mut self, table: &Arc<str>, now: Time) {
        // The end of a gap at another source is rounded up by the error of its clock.
        let at = self.missed().map(|gap| gap.to).fold(now, Time::max);
        Arc::make_mut(&mut self.0).read_at.insert(table.clone(), at);
    }

    /// Those on a table that went on after it was last read.
    pub(super) fn since_reading<'g>(&'g self, table: &'g str) -> impl Iterator<Item = &'g Gap> {
        self.missed().filter(move |gap| gap.is_on(table) && !self.is_read(table, gap))
    }

    pub(super) fn is_read(&self, table: &str, gap: &Gap) -> bool {
        self.0.read_at.get(table).is_some_and(|at| gap.to <= *at)
    }

    pub(super) fn doubts(&self) -> &[Doubt] {
        &self.0.doubts
    }

    pub(super) fn doubt(&mut self, mut new: Doubt) -> bool {
        if self.doubts().iter().rev().any(|known| known.covers(&new)) {
            return false;
        }
        let doubts = &mut Arc::make_mut(&mut self.0).doubts;
        doubts.retain(|known| {
            let near = (new.gap.from.saturating_sub(NEAR), new.gap.to.saturating_add(NEAR));
            let is_joined = known.gap.overlaps(near.0, near.1) && known.scope() == new.scope();
            if is_joined {
                new.take_in(known);
            }
            !is_joined
        });
        doubts.insert(doubts.partition_point(|known| known.gap.to <= new.gap.to), new);
        if doubts.len() > MOST {
            let oldest = doubts.remove(0);
            doubts[0].take_in(&oldest);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_stays_short_and_forgets_no_gap() {
        let gap = |n: i64| {
            let table = Some(format!("t{}", n % 3).into());
            Gap { table, ..Gap::of_all(n * 10 * NEAR, n * 10 * NEAR + 5) }
        };
        let mut gaps = Gaps::default();
        assert!((0..2000).all(|n| gaps.add(gap(n))));
        assert_eq!(gaps.missed().count(), MOST);
        assert!((0..2000).all(|n| !gaps.add(gap(n))));
        assert!(gaps.missed().skip(1).cloned().eq((1501..2000).map(gap)));
    }

    #[test]
    fn a_gap_that_goes_on_takes_one_place() {
        let mut gaps = Gaps::default();
        assert!((1..100).all(|n| gaps.add(Gap::of_all(0, n * 10 * NEAR))));
        assert!(gaps.missed().eq([&Gap::of_all(0, 990 * NEAR)]));
    }
}
