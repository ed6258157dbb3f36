//! Finds a key's partition. The key is kept only there, so the table has four bytes for each.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::partition::Partition;
use crate::value::key::Key;

#[derive(Default)]
pub(super) struct Slots {
    table: HashTable<u32>,
    hasher: RandomState,
}

/// The table goes by both ends of a hash.
#[inline]
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Slots {
    /// Of all partitions but the first, which has no key.
    pub fn of(partitions: &mut [Partition]) -> Slots {
        let table = HashTable::with_capacity(partitions.len() - 1);
        let mut slots = Slots { table, ..Slots::default() };
        for slot in 1..partitions.len() {
            partitions[slot].hash = slots.hash(&partitions[slot].key);
            slots.insert(slot, partitions);
        }
        slots
    }

    #[inline]
    pub fn hash(&self, key: &Key) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key.bytes());
        hasher.finish() as u32
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.table.iter().map(|slot| *slot as usize)
    }

    pub fn get(&self, key: &Key, partitions: &[Partition]) -> Option<usize> {
        self.find(key, self.hash(key), partitions)
    }

    #[inline]
    pub fn find(&self, key: &Key, hash: u32, partitions: &[Partition]) -> Option<usize> {
        let found = self.table.find(widened(hash), |slot| partitions[*slot as usize].key == *key);
        found.map(|slot| *slot as usize)
    }

    /// Enters a partition by its `hash`. Memory runs out long before there are 2³² of them.
    #[inline]
    pub fn insert(&mut self, slot: usize, partitions: &[Partition]) {
        let hash = |slot: &u32| widened(partitions[*slot as usize].hash);
        self.table.insert_unique(hash(&(slot as u32)), slot as u32, hash);
    }

    #[inline]
    pub fn remove(&mut self, slot: usize, hash: u32) {
        if let Ok(entry) = self.table.find_entry(widened(hash), |it| *it as usize == slot) {
            entry.remove();
        }
    }
}
