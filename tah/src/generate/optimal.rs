//! The classes of least squared error, found exactly by dynamic programming.

use std::ops::Range;

use super::squares::{Sums, best_starts};
use super::{Options, clamped_rows, ranges};
use crate::histogram::{Bin, holding};
use crate::{Histogram, Result, Tah, line::Line};

/// Splits one numeric or time column into the classes of least squared error, in O(k m log m) for
/// m distinct values. Ties take the lower cut. Each cut is a value of the column, and the outer
/// classes are unbounded.
///
/// Unless [`Options::clamp`] is off, the outer half percent of rows on each side count as the
/// nearest value inside, so that one faulty reading does not get a class to itself.
pub fn optimal(data: &Histogram, options: &Options) -> Result<Tah> {
    let bins = &data.bins;
    let k = options.classes(bins.len(), data.basis)?;
    let rows = Vec::from_iter(bins.iter().map(|bin| bin.rows));
    let cuts = starts(&rows, k, options.clamp, |kept| Line::new(&bins[kept]));
    let mut tah = ranges::tree(data, &cuts, options)?;
    let fills = |bin: &&Bin| u128::from(bin.rows) * 10 > u128::from(data.rows()) * 9;
    if let Some(common) = bins.iter().max_by_key(|bin| bin.rows).filter(fills) {
        let advice = if options.clamp {
            "the clamp may hide the tail; exclude it with `where`, or set `clamp` to false"
        } else {
            "the other classes rest on few rows; consider excluding it with `where`"
        };
        tah.warnings
            .push(format!("the value {} fills over 90% of the rows, so {advice}", common.min));
    }
    Ok(tah)
}

/// Where each of `k` classes but the first starts, among values with so many `rows` each.
pub(super) fn starts(
    rows: &[u64],
    k: usize,
    clamps: bool,
    line_of: impl FnOnce(Range<usize>) -> Line,
) -> Vec<usize> {
    let kept = if clamps { clamp(rows, k) } else { 0..rows.len() };
    let (mut line, m) = (line_of(kept.clone()), kept.len());
    line.weight[0] += rows[..kept.start].iter().sum::<u64>() as f64;
    line.weight[m - 1] += rows[kept.end..].iter().sum::<u64>() as f64;

    let sums = Sums::new(&line);
    let mut costs = Vec::from_iter((0..=m).map(|end| sums.error(0, end)));
    let mut layers = Vec::new();
    for class in 1..k {
        let cost = |start: usize, end| costs[start] + sums.error(start, end);
        let choices = best_starts(class + 1..=m, |end| class..=end - 1, cost);
        costs = choices.iter().map(|choice| choice.cost).collect();
        layers.push(Vec::from_iter(choices.iter().map(|choice| choice.start as u32)));
    }
    let back = layers.iter().rev().scan(m, |end, layer| {
        *end = layer[*end] as usize;
        Some(kept.start + *end)
    });
    let mut cuts = Vec::from_iter(back);
    cuts.reverse();
    cuts
}

/// The values that the clamp keeps, of which there are at least `k`.
fn clamp(rows: &[u64], k: usize) -> Range<usize> {
    let n = rows.iter().sum();
    let (mut tail, at) = (clamped_rows(n), |rank| holding(rows.iter().copied(), rank));
    loop {
        let kept = at(tail)..at(n - 1 - tail) + 1;
        if kept.len() >= k {
            return kept;
        }
        tail /= 2;
    }
}
