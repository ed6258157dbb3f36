//! The one cut of a run of bins that lowers relaxation error most.

use std::ops::Range;

use crate::line::{Line, clearly_less};

/// Where the upper part starts, and how much the cut gains. One value can't be cut.
pub(super) fn best_cut(line: &Line, span: Range<usize>) -> Option<(usize, f64)> {
    let mut above: Vec<f64> = line.costs(span.clone().rev()).collect();
    let whole = above.pop()?;
    let parts = line.costs(span.clone()).zip(above.iter().rev());
    let costs = (span.start + 1..).zip(parts.map(|(below, above)| below + above));
    greatest(costs.map(|(at, cost)| ((at, whole - cost), -cost)))
}

/// The first of the candidates with the greatest gain.
pub(super) fn greatest<T>(candidates: impl Iterator<Item = (T, f64)>) -> Option<T> {
    let better =
        |best: (T, f64), next: (T, f64)| if clearly_less(best.1, next.1) { next } else { best };
    candidates.reduce(better).map(|(candidate, _)| candidate)
}
