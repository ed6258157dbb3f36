//! The values of a categorical column, and how each goes with other columns.

use std::collections::BTreeMap;

use crate::Basis;

/// How many rows have each category, and with which values of other columns.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    pub(crate) rows: BTreeMap<String, u64>,
    /// For each other column: its value, then the category, then rows.
    pub(crate) columns: Vec<BTreeMap<String, BTreeMap<String, u64>>>,
    pub(crate) basis: Basis,
}

impl Tally {
    /// From (category, rows) pairs, which may repeat. `None` is counted as left out.
    pub fn new<S: Into<String>>(pairs: impl IntoIterator<Item = (Option<S>, u64)>) -> Tally {
        let mut tally = Tally::default();
        for (category, rows) in pairs.into_iter().filter(|(_, rows)| *rows > 0) {
            let count = match category {
                Some(category) => tally.rows.entry(category.into()).or_default(),
                None => &mut tally.basis.left_out,
            };
            *count = count.saturating_add(rows);
        }
        tally
    }

    /// Describes the categories by one more column, from (category, that column's value, rows).
    /// Values are only compared for equality, so give a measurement as its class or bin.
    pub fn described_by<S: Into<String>>(
        mut self,
        triples: impl IntoIterator<Item = (S, S, u64)>,
    ) -> Tally {
        let mut column = BTreeMap::<String, BTreeMap<String, u64>>::new();
        for (category, value, rows) in triples.into_iter().filter(|(.., rows)| *rows > 0) {
            let count = column.entry(value.into()).or_default().entry(category.into()).or_default();
            *count = count.saturating_add(rows);
        }
        self.columns.push(column);
        self
    }

    /// Adds to the count of rows that were left out.
    pub fn leaving_out(mut self, rows: u64) -> Tally {
        self.basis.left_out = self.basis.left_out.saturating_add(rows);
        self
    }

    /// Says that these rows are a sample of so many.
    pub fn sampled_from(mut self, rows: u64) -> Tally {
        self.basis.sampled_from = Some(rows);
        self
    }

    /// How many rows there are, less those left out.
    pub fn rows(&self) -> u64 {
        self.rows.values().copied().fold(0, u64::saturating_add)
    }
}
