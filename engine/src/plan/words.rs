//! Words whose meaning depends on the row: a term `FOR ITS` group, and `UNUSUAL`.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Plan, Typed};
use crate::value::key::Key;

/// Whether a number lies in a term's range for its row's group.
#[derive(Clone, Debug)]
pub(crate) struct GroupTest {
    pub value: Typed,
    pub key: Vec<Typed>,
    /// `None` in a plan that was compiled only to be looked at.
    pub ranges: Option<Arc<Ranges>>,
}

/// Each is the least value that belongs, and the least above those.
#[derive(Debug)]
pub(crate) struct Ranges {
    pub own: HashMap<Key, [f64; 2]>,
    /// For the groups that have no tree.
    pub others: [f64; 2],
    /// The part of the counted rows that they cover.
    pub share: Option<f64>,
    /// By a key's hash, a range around those of all keys with that hash. Unlike `own`, it stays in
    /// the processor's cache, and most rows lie outside it.
    hulls: Vec<[f32; 2]>,
}

impl Ranges {
    pub fn new(own: HashMap<Key, [f64; 2]>, others: [f64; 2], share: Option<f64>) -> Ranges {
        let around = |[min, max]: [f64; 2]| [(min as f32).next_down(), (max as f32).next_up()];
        let hulls = vec![around(others); own.len().next_power_of_two()];
        let mut ranges = Ranges { own, others, share, hulls };
        for (key, range) in &ranges.own {
            let ([min, max], at) = (around(*range), ranges.hull_of(key));
            ranges.hulls[at] = [ranges.hulls[at][0].min(min), ranges.hulls[at][1].max(max)];
        }
        ranges
    }

    /// NaN is above every number, as in PostgreSQL.
    pub fn contains(&self, key: &Key, value: f64) -> bool {
        let holds = |[min, max]: [f64; 2]| {
            (value >= min || value.is_nan()) && (value < max || max == f64::INFINITY)
        };
        holds(self.hulls[self.hull_of(key)].map(f64::from))
            && holds(*self.own.get(key).unwrap_or(&self.others))
    }

    fn hull_of(&self, key: &Key) -> usize {
        self.own.hasher().hash_one(key) as usize & (self.hulls.len() - 1)
    }
}

/// Such words in a step's conditions, kept so that a firing can say what they came to.
#[derive(Clone, Debug)]
pub(crate) struct Said {
    /// As the exact rule has them.
    pub text: String,
    /// What they are said of.
    pub subject: String,
    pub is_negated: bool,
    pub words: Words,
}

#[derive(Clone, Debug)]
pub(crate) enum Words {
    InGroup(GroupTest),
    /// With the first of the two notes that hold what was expected.
    Unusual {
        term: &'static str,
        value: Typed,
        note: usize,
    },
}

impl Plan {
    fn group_tests(&self) -> impl Iterator<Item = &GroupTest> {
        self.steps.iter().flat_map(|step| &step.said).filter_map(|said| match &said.words {
            Words::InGroup(test) => Some(test),
            Words::Unusual { .. } => None,
        })
    }

    /// Whether it has a `FOR ITS`. It can then run only if its catalog had [groups](crate::compile::Catalog::groups).
    pub fn has_groups(&self) -> bool {
        self.group_tests().next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_group_has_exactly_its_own_range_whatever_shares_its_hull() {
        let key = |n: i32| {
            let mut key = Key::default();
            key.push_integer(n.into());
            key
        };
        let range = |n: i32| [f64::from(n) / 10.0 - 30.0, f64::from(n) / 7.0];
        let own = (1..1000).map(|n| (key(n), range(n))).collect();
        let ranges = Ranges::new(own, range(0), None);
        for n in 0..1000 {
            let [min, max] = range(n);
            let values = [min.next_down(), min, max.next_down(), max, f64::NAN];
            assert_eq!(
                values.map(|it| ranges.contains(&key(n), it)),
                [false, true, true, false, false]
            );
        }
    }
}
