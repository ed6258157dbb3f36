//! Binary cuts that minimise relaxation error, after the DISC method.

use std::ops::Range;

use super::{
    Options,
    cut::{best_cut, greatest},
    ranges,
};
use crate::{Histogram, Result, Tah, line::Line};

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
