//! Maps that remember which keys have changed since they were last saved.

use std::collections::{BTreeMap, BTreeSet};

use crate::time::Time;
use crate::value::key::Key;

pub(super) struct Tracked<K, V> {
    map: BTreeMap<K, V>,
    /// Each changed key, with whether the stored state has it.
    changed: BTreeMap<K, bool>,
}

impl<K, V> Default for Tracked<K, V> {
    fn default() -> Self {
        Tracked { map: BTreeMap::new(), changed: BTreeMap::new() }
    }
}

impl<K, V> std::ops::Deref for Tracked<K, V> {
    type Target = BTreeMap<K, V>;
    fn deref(&self) -> &BTreeMap<K, V> {
        &self.map
    }
}

impl<K: Ord + Clone, V> Tracked<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        let was_there = self.map.insert(key.clone(), value).is_some();
        self.changed.entry(key).or_insert(was_there);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let value = self.map.remove(key)?;
        if !*self.changed.entry(key.clone()).or_insert(true) {
            self.changed.remove(key);
        }
        Some(value)
    }

    /// The entries to store, `None` for one that is gone: those that changed, or for a checkpoint
    /// all that meet its test.
    pub fn take_changes(
        &mut self,
        checkpoint: Option<impl Fn(&K) -> bool>,
    ) -> Vec<(K, Option<&V>)> {
        let changed = std::mem::take(&mut self.changed);
        match checkpoint {
            Some(test) => {
                let entries = self.map.iter().filter(|(key, _)| test(key));
                entries.map(|(key, value)| (key.clone(), Some(value))).collect()
            }
            None => {
                let entry = |key| match self.map.get_key_value(&key) {
                    Some((key, value)) => (key.clone(), Some(value)),
                    None => (key, None),
                };
                changed.into_keys().map(entry).collect()
            }
        }
    }

    /// Fills the nodes of its tree.
    pub fn compact(&mut self) {
        self.map = std::mem::take(&mut self.map).into_iter().collect();
    }

    /// Applies a stored entry, which is no change.
    pub fn restore(&mut self, key: K, value: Option<V>) {
        match value {
            Some(value) => self.map.insert(key, value),
            None => self.map.remove(&key),
        };
    }
}

/// Keys with the time at which each was entered.
#[derive(Default)]
pub(super) struct Expiring {
    pub since: Tracked<Key, Time>,
    order: BTreeSet<(Time, Key)>,
}

impl Expiring {
    /// Enters a key, unless it is there. Gives whether it did.
    pub fn start(&mut self, key: Key, now: Time) -> bool {
        let is_new = !self.since.contains_key(&key);
        if is_new {
            self.order.insert((now, key.clone()));
            self.since.insert(key, now);
        }
        is_new
    }

    /// Removes the keys that were entered at or before `time`.
    pub fn expire(&mut self, time: Time) {
        while self.order.first().is_some_and(|(since, _)| *since <= time) {
            self.order.pop_first().and_then(|(_, key)| self.since.remove(&key));
        }
    }

    pub fn reindex(&mut self) {
        self.order = self.since.iter().map(|(key, since)| (*since, key.clone())).collect();
    }
}
