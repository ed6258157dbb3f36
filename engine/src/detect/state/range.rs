//! Ranges of keys. Each record of a state falls into one of 256 buckets by a hash of its key.

use serde::{Deserialize, Serialize};

use crate::value::key::Key;

pub(super) const BUCKETS: usize = 256;

/// The keys whose buckets lie from `first` to `last`. It is stored, so its form is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    first: u8,
    last: u8,
}

impl KeyRange {
    /// Every key.
    pub const ALL: KeyRange = KeyRange { first: 0, last: u8::MAX };

    /// The buckets between two, both included.
    pub fn new(one: u8, other: u8) -> KeyRange {
        KeyRange { first: one.min(other), last: one.max(other) }
    }

    pub(super) fn has(self, of: &impl Bucketed) -> bool {
        self == KeyRange::ALL || self.buckets().contains(&of.bucket())
    }

    fn buckets(self) -> std::ops::RangeInclusive<u8> {
        self.first..=self.last
    }
}

/// A union of ranges.
pub(super) struct Coverage([bool; BUCKETS]);

impl Coverage {
    pub fn of(ranges: impl IntoIterator<Item = KeyRange>) -> Coverage {
        let mut coverage = Coverage([false; BUCKETS]);
        ranges.into_iter().for_each(|range| coverage.add(range));
        coverage
    }

    pub fn add(&mut self, range: KeyRange) {
        range.buckets().for_each(|bucket| self.0[usize::from(bucket)] = true);
    }

    pub fn has(&self, of: &impl Bucketed) -> bool {
        self.0[usize::from(of.bucket())]
    }

    /// The first bucket that it lacks.
    pub fn first_gap(&self) -> Option<u8> {
        KeyRange::ALL.buckets().find(|bucket| !self.0[usize::from(*bucket)])
    }
}

/// What records are found by. Stored ranges rest on these buckets, so they are fixed.
pub(super) trait Bucketed {
    fn bucket(&self) -> u8;
}

impl Bucketed for Key {
    fn bucket(&self) -> u8 {
        let (words, rest) = self.bytes().as_chunks();
        let hash = words.iter().fold(0, |hash, word| mix(hash, u64::from_le_bytes(*word)));
        rest.iter().fold(hash, |hash, byte| mix(hash, u64::from(*byte))).bucket()
    }
}

/// An event that waits has no key yet, and goes by its number.
impl Bucketed for u64 {
    fn bucket(&self) -> u8 {
        mix(0, *self).to_le_bytes()[3]
    }
}

/// Fibonacci hashing, turned so that the best bits of one round feed the next.
fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::row::Type;
    use crate::value::Value;

    fn key(value: Value<'_>) -> Key {
        let mut key = Key::default();
        key.push(&value, &Type::Text);
        key
    }

    #[test]
    fn buckets_never_change() {
        let keys = [Key::default(), key(Value::Int(7)), key(Value::Text("order 1234".into()))];
        assert_eq!((keys.map(|key| key.bucket()), 7.bucket()), ([0, 251, 123], 83));
    }

    #[test]
    fn serial_keys_spread_evenly() {
        let kinds: [fn(i64) -> u8; 4] = [
            |n| (n as u64).bucket(),
            |n| key(Value::Int(n)).bucket(),
            |n| key(Value::Int(n << 16)).bucket(),
            |n| key(Value::Text(format!("order {n}").into())).bucket(),
        ];
        for bucket in kinds {
            let mut counts = [0; BUCKETS];
            (0..200 * BUCKETS as i64).for_each(|n| counts[usize::from(bucket(n))] += 1);
            assert!(counts.iter().all(|count| (140..260).contains(count)), "{counts:?}");
        }
    }
}
