//! From the cuts of one column to its tree.

use super::{FINER_LEVELS, Options, cut::best_cut, warn_of_basis};
use crate::{Histogram, Node, Result, Tah, histogram::Bin, line::Line};

/// `cuts` are the bins at which each class but the first starts.
pub(super) fn tree(data: &Histogram, cuts: &[usize], options: &Options) -> Result<Tah> {
    let edges = [&[0], cuts, &[data.bins.len()]].concat();
    let classes = edges.windows(2).map(|ends| node(&data.bins, ends[0], ends[1], FINER_LEVELS));
    counted(Node { children: options.name(classes.collect()), ..Node::default() }, data)
}

/// The unnamed nodes below a class that has these bins. The check fits their outer bounds to it.
pub(super) fn finer(bins: &[Bin]) -> Vec<Node> {
    if bins.is_empty() { Vec::new() } else { node(bins, 0, bins.len(), FINER_LEVELS).children }
}

pub(super) fn counted(root: Node, data: &Histogram) -> Result<Tah> {
    let mut tah = Tah::new(root)?.recount(data)?;
    warn_of_basis(&mut tah);
    Ok(tah)
}

fn node(bins: &[Bin], start: usize, end: usize, levels: usize) -> Node {
    let cut = |at: usize| bins.get(at).filter(|_| at > 0).map(|bin| bin.min.clone());
    let mut children = Vec::new();
    if levels > 0
        && let Some((at, _)) = best_cut(&Line::new(&bins[start..end]), 0..end - start)
    {
        let at = start + at;
        children = vec![node(bins, start, at, levels - 1), node(bins, at, end, levels - 1)];
    }
    Node { min: cut(start), max: cut(end), children, ..Node::default() }
}
