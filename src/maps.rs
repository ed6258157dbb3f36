//! Makes ordered maps. `collect` sorts first, so each place that calls it has a sort compiled for it.

use std::collections::BTreeMap;

pub trait IntoMap<K: Ord, V>: Iterator<Item = (K, V)> + Sized {
    /// Of two entries with one key, the later stays.
    fn into_map(self) -> BTreeMap<K, V> {
        let mut map = BTreeMap::new();
        map.extend(self);
        map
    }
}

impl<K: Ord, V, I: Iterator<Item = (K, V)>> IntoMap<K, V> for I {}
