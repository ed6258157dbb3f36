//! Binary cuts that minimise relaxation error, after the DISC method.

use std::ops::Range;

use super::{Options, ranges};
use crate::{
    Histogram, Result, Tah,
    line::{Line, clearly_less},
};

/// Splits one numeric or time column cut by cut, each time where the relaxation error of the
/// whole falls most. Ties take the lower cut. Nothing is clamped.
pub fn disc(data: &Histogram, options: &Options) -> Result<Tah> {
    let k = options.classes(data.bins.len(), data.basis)?;
    let line = Line::new(&data.bins);
    let leaf = |span: Range<usize>| (span.clone(), best_cut(&line, span));
    let mut leaves = vec![leaf(0..data.bins.len())];
    while leaves.len() < k
        && let Some((i, cut)) = greatest(
            leaves
                .iter()
                .enumerate()
                .filter_map(|(i, (_, cut))| cut.map(|(at, gain)| ((i, at), gain))),
        )
    {
        let span = leaves[i].0.clone();
        leaves.splice(i..=i, [leaf(span.start..cut), leaf(cut..span.end)]);
    }
    let cuts: Vec<usize> = leaves[1..].iter().map(|(span, _)| span.start).collect();
    ranges::tree(data, &cuts, options)
}

/// The first of the candidates with the greatest gain.
pub(super) fn greatest<T>(candidates: impl Iterator<Item = (T, f64)>) -> Option<T> {
    let better =
        |best: (T, f64), next: (T, f64)| if clearly_less(best.1, next.1) { next } else { best };
    candidates.reduce(better).map(|(candidate, _)| candidate)
}

/// Where the upper part starts, and how much the cut gains. One value can't be cut.
pub(super) fn best_cut(line: &Line, span: Range<usize>) -> Option<(usize, f64)> {
    let mut above: Vec<f64> = line.costs(span.clone().rev()).collect();
    let whole = above.pop()?;
    let parts = line.costs(span.clone()).zip(above.iter().rev());
    let costs = (span.start + 1..).zip(parts.map(|(below, above)| below + above));
    greatest(costs.map(|(at, cost)| ((at, whole - cost), -cost)))
}
