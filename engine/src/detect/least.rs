//! The first few of many things, in one pass and with room for only those.

/// The `count` items with the least keys, in order.
pub(super) fn least<T, K: Ord>(
    items: impl Iterator<Item = T>,
    count: usize,
    key: impl Fn(&T) -> K,
) -> Vec<T> {
    let (mut kept, mut bound) = (Vec::new(), None);
    for item in items {
        if bound.as_ref().is_none_or(|bound| key(&item) < *bound) {
            kept.push(item);
        }
        if kept.len() > 2 * count {
            bound = Some(key(kept.select_nth_unstable_by_key(count, &key).1));
            kept.truncate(count);
        }
    }
    kept.sort_unstable_by_key(key);
    kept.truncate(count);
    kept
}
