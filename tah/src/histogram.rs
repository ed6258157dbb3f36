//! The values of one numeric or time column, with how many rows have each.

use std::borrow::Cow;

use bigdecimal::BigDecimal;

use crate::{Basis, Bound, Error, Range, Result};

/// Weighted values of one column, in order. Memory follows the number of distinct values and not
/// of rows; past [`Histogram::COMFORTABLE`] of them, give bins or a sample.
#[derive(Debug, Clone, Default)]
pub struct Histogram {
    pub(crate) bins: Vec<Bin>,
    pub(crate) basis: Basis,
}

/// One value, or a run of neighbouring values.
#[derive(Debug, Clone)]
pub(crate) struct Bin {
    pub min: Bound,
    max: Option<Box<Bound>>,
    pub rows: u64,
}

impl Histogram {
    /// How many pairs or bins generation takes in its stride.
    pub const COMFORTABLE: usize = 200_000;

    /// From (value, rows) pairs. They may repeat and come in any order; sorted is fastest.
    pub fn new(pairs: impl IntoIterator<Item = (Bound, u64)>) -> Result<Histogram> {
        Histogram::of(pairs.into_iter().map(|(min, rows)| Bin { min, max: None, rows }).collect())
    }

    /// From pairs whose values are text. `None`, NaN and infinities are counted as left out.
    pub fn from_text<S: AsRef<str>>(
        pairs: impl IntoIterator<Item = (Option<S>, u64)>,
    ) -> Result<Histogram> {
        let (mut bins, mut left_out) = (Vec::new(), 0_u64);
        for (text, rows) in pairs {
            match text.map(|text| Bound::finite(text.as_ref())).transpose()?.flatten() {
                Some(min) => bins.push(Bin { min, max: None, rows }),
                None => left_out = left_out.saturating_add(rows),
            }
        }
        Ok(Histogram::of(bins)?.leaving_out(left_out))
    }

    /// From (least value, greatest value, rows) of bins that don't overlap. A bin is never split,
    /// so every cut is the least value of a bin.
    pub fn from_bins(bins: impl IntoIterator<Item = (Bound, Bound, u64)>) -> Result<Histogram> {
        let bin = |(min, max, rows): (Bound, Bound, u64)| Bin {
            max: (max != min).then(|| Box::new(max)),
            min,
            rows,
        };
        let mut histogram = Histogram::of(bins.into_iter().map(bin).collect())?;
        let bins = &histogram.bins;
        if bins.iter().any(|bin| bin.min > *bin.max())
            || bins.windows(2).any(|pair| *pair[0].max() >= pair[1].min)
        {
            return Err(Error::Invalid("each bin must run upwards and end before the next".into()));
        }
        histogram.basis.bins = bins.iter().any(|bin| bin.max.is_some()).then_some(bins.len());
        Ok(histogram)
    }

    /// Adds to the count of rows that were left out.
    pub fn leaving_out(mut self, rows: u64) -> Histogram {
        self.basis.left_out = self.basis.left_out.saturating_add(rows);
        self
    }

    /// Says that these rows are a sample of so many.
    pub fn sampled_from(mut self, rows: u64) -> Histogram {
        self.basis.sampled_from = Some(rows);
        self
    }

    /// How many rows there are, less those left out.
    pub fn rows(&self) -> u64 {
        rows(&self.bins)
    }

    fn of(mut bins: Vec<Bin>) -> Result<Histogram> {
        bins.retain(|bin| bin.rows > 0);
        if bins.iter().try_fold(0_u64, |sum, bin| sum.checked_add(bin.rows)).is_none() {
            return Err(Error::Invalid(
                "the counts add up to more rows than can be counted".into(),
            ));
        }
        let bounds = || bins.iter().flat_map(|bin| [&bin.min, bin.max()]);
        if let Some(first) = bounds().next()
            && let Some(odd) = bounds().find(|bound| !bound.is_like(first))
        {
            let (a, b) = (first.family(), odd.family());
            return Err(Error::Invalid(format!("one value is {a} and another {b}; use one kind")));
        }
        bins.sort_unstable_by(|a, b| a.min.cmp(&b.min));
        bins.dedup_by(|next, kept| {
            let same = next.min == kept.min && next.max == kept.max;
            kept.rows += if same { next.rows } else { 0 };
            same
        });
        Ok(Histogram { bins, basis: Basis::default() })
    }

    pub(crate) fn observed(&self) -> Option<[Bound; 2]> {
        Some([self.bins.first()?.min.clone(), self.bins.last()?.max().clone()])
    }

    pub(crate) fn within(&self, range: &Range) -> &[Bin] {
        let below = |bound: &Bound| self.bins.partition_point(|bin| bin.min < *bound);
        let end = range.max.as_ref().map_or(self.bins.len(), below);
        &self.bins[range.min.as_ref().map_or(0, below)..end]
    }
}

impl Bin {
    pub fn max(&self) -> &Bound {
        self.max.as_deref().unwrap_or(&self.min)
    }

    /// The value that stands for the bin's rows.
    pub fn middle(&self) -> Cow<'_, BigDecimal> {
        match &self.max {
            Some(max) => Cow::Owned((self.min.value() + max.value()).half()),
            None => Cow::Borrowed(self.min.value()),
        }
    }
}

pub(crate) fn rows(bins: &[Bin]) -> u64 {
    bins.iter().map(|bin| bin.rows).sum()
}

/// Of values with so many `rows` each, the one that holds the row of this rank, counted from 0.
pub(crate) fn holding(rows: impl Iterator<Item = u64>, rank: u64) -> usize {
    let mut passed = 0;
    let before = rows.take_while(|rows| {
        passed += rows;
        passed <= rank
    });
    before.count()
}
