//! The order in which rules take the rows that one statement wrote to several tables: that in
//! which each rule names the tables. `sql/arranged.sql` does the sorting.

use std::collections::BTreeSet;

/// Whom a copy of an entry is for, where rules name its statement's tables in different orders.
#[derive(Debug)]
pub struct Audience<T> {
    pub orders: Vec<Vec<T>>,
    /// The place of this copy's order.
    pub place: usize,
}

impl<T: PartialEq> Audience<T> {
    /// Whether it is for a rule that names these tables. Each rule is in one audience.
    pub fn includes(&self, named: &[T]) -> bool {
        self.orders.iter().position(|order| agrees(order, named)).unwrap_or(0) == self.place
    }
}

/// Whether the tables that both have are in the same order.
fn agrees<T: PartialEq>(order: &[T], named: &[T]) -> bool {
    named.iter().filter_map(|table| order.iter().position(|other| other == table)).is_sorted()
}

/// A few orders of all `tables`, such that each rule agrees with one. Nearly always, one will do.
pub(super) fn orders<T: Clone + Ord>(tables: &[T], rules: &BTreeSet<Vec<T>>) -> Vec<Vec<T>> {
    let mut orders = vec![Vec::new()];
    for named in rules {
        let named = Vec::from_iter(named.iter().filter(|table| tables.contains(table)).cloned());
        match orders.iter_mut().find(|order| agrees(order, &named)) {
            Some(order) if named.len() > 1 => merge(order, &named),
            Some(_) => {}
            None => orders.push(named),
        }
    }
    for order in &mut orders {
        let missing = Vec::from_iter(tables.iter().filter(|table| !order.contains(table)).cloned());
        order.extend(missing);
    }
    orders.retain(|order| !order.is_empty());
    orders
}

/// Puts each table that `order` lacks just before the next one that it has.
fn merge<T: Clone + PartialEq>(order: &mut Vec<T>, named: &[T]) {
    let mut next = order.len();
    for table in named.iter().rev() {
        match order.iter().position(|other| other == table) {
            Some(place) => next = place,
            None => order.insert(next, table.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn each_rule_is_in_one_audience_and_agrees_with_its_order() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let (mut all, tables) = ([0, 1, 2, 3, 4, 5], [0, 1, 2, 3]);
            let count = random.gen_range(0..5);
            let rules = BTreeSet::from_iter((0..count).map(|_| {
                let length = random.gen_range(1..5);
                all.partial_shuffle(&mut random, length).0.to_vec()
            }));
            let orders = orders(&tables, &rules);
            assert!(orders.len() <= count.max(1) && orders.iter().all(|order| order.len() == 4));
            for named in &rules {
                let audience = |place: &usize| Audience { orders: orders.clone(), place: *place };
                let own =
                    Vec::from_iter((0..orders.len()).filter(|at| audience(at).includes(named)));
                assert!(matches!(own[..], [at] if agrees(&orders[at], named)), "{rules:?}");
            }
        }
    }
}
