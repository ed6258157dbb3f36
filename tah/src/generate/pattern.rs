//! Categories, merged from the bottom up by how alike they look in other columns.

use std::collections::HashMap;

use super::{Options, warn_of_basis};
use crate::{Category, Error, Node, Result, Tah, Tally};

/// Every pair is compared, so memory grows with the square of this.
const MAX_CATEGORIES: usize = 2_000;

/// How many levels of merges are kept below a class.
const FINER_LEVELS: usize = 3;

/// Describes each category by its distribution in each of the other columns, and merges the two
/// most alike by cosine until one group is left for each term.
///
/// Classes are ordered by their rows, most first. Without terms they are unnamed, and their number
/// is the square root of the number of categories.
pub fn pattern(data: &Tally, options: &Options) -> Result<Tah> {
    let n = data.rows.len();
    let k = options.unnamed_classes(n.isqrt(), n, data.basis)?;
    if data.columns.is_empty() {
        let problem = "`pattern` needs at least one other column to describe the categories by";
        return Err(Error::Invalid(problem.into()));
    }
    if n > MAX_CATEGORIES {
        return Err(Error::Invalid(format!(
            "{n} categories are more than the {MAX_CATEGORIES} that `pattern` compares; \
             exclude the rare ones, or write the tree by hand"
        )));
    }
    let leaf = |(category, rows): (&String, &u64)| {
        let values = Some(vec![Category::from(category.as_str())]);
        Some(Node { values, rows: Some(*rows), ..Node::default() })
    };
    let mut groups = Groups { nodes: data.rows.iter().map(leaf).collect(), dots: dots(data) };
    groups.merge_down_to(k);

    let mut children: Vec<Node> = groups.nodes.into_iter().flatten().collect();
    children.sort_by_key(|class| std::cmp::Reverse(class.rows));
    for (class, term) in children.iter_mut().zip(options.terms.iter().flatten()) {
        class.term = Some(term.clone());
    }
    let mut tah = Tah::new(Node { children, ..Node::default() })?.recount(data)?;
    warn_of_basis(&mut tah);
    Ok(tah)
}

/// The dot product of each two categories' distributions, laid end to end.
fn dots(data: &Tally) -> Vec<Vec<f64>> {
    let n = data.rows.len();
    let index: HashMap<&String, usize> = data.rows.keys().zip(0..).collect();
    let mut dots = vec![vec![0.0; n]; n];
    for column in &data.columns {
        let known = |(category, rows): (&String, &u64)| Some((*index.get(category)?, *rows as f64));
        let mut totals = vec![0.0; n];
        column.values().flatten().filter_map(known).for_each(|(i, rows)| totals[i] += rows);
        for counts in column.values() {
            let shares: Vec<_> =
                counts.iter().filter_map(known).map(|(i, rows)| (i, rows / totals[i])).collect();
            for &(i, a) in &shares {
                shares.iter().for_each(|&(j, b)| dots[i][j] += a * b);
            }
        }
    }
    dots
}

/// A merged group takes the place of its first member, and leaves `None` for the second.
struct Groups {
    nodes: Vec<Option<Node>>,
    dots: Vec<Vec<f64>>,
}

impl Groups {
    fn merge_down_to(&mut self, k: usize) {
        let n = self.nodes.len();
        // The best partner among the later groups, as of when it was last looked for.
        let mut best: Vec<Option<(usize, f64)>> = (0..n).map(|i| self.partner(i)).collect();
        let mut left = n;
        while left > k {
            let pairs =
                best.iter().enumerate().filter_map(|(i, best)| best.map(|(j, c)| ((i, j), c)));
            let Some(((i, j), cosine)) = first_best(pairs) else { return };
            if self.nodes[j].is_none() || self.cosine(i, j) < cosine {
                best[i] = self.partner(i);
                continue;
            }
            self.merge(i, j);
            left -= 1;
            (best[i], best[j]) = (self.partner(i), None);
            for (earlier, best) in best[..i].iter_mut().enumerate() {
                let cosine = self.cosine(earlier, i);
                if best.is_some_and(|(_, known)| cosine > known) {
                    *best = Some((i, cosine));
                }
            }
        }
    }

    fn partner(&self, i: usize) -> Option<(usize, f64)> {
        let later = (i + 1..self.nodes.len()).filter(|&j| self.nodes[j].is_some());
        first_best(later.map(|j| (j, self.cosine(i, j))))
    }

    fn cosine(&self, i: usize, j: usize) -> f64 {
        let norms = (self.dots[i][i] * self.dots[j][j]).sqrt();
        if norms > 0.0 { self.dots[i][j] / norms } else { 0.0 }
    }

    /// The group's distribution is the mean of the two, weighted by rows.
    fn merge(&mut self, i: usize, j: usize) {
        let mut children: Vec<Node> =
            [i, j].iter().filter_map(|&at| self.nodes[at].take()).collect();
        let [a, b] = [0, 1].map(|at| children[at].rows.unwrap_or(0));
        let (p, q) = (a as f64 / (a as f64 + b as f64), b as f64 / (a as f64 + b as f64));
        let dots = &mut self.dots;
        let squared = p * p * dots[i][i] + 2.0 * p * q * dots[i][j] + q * q * dots[j][j];
        let mixed: Vec<f64> = dots[i].iter().zip(&dots[j]).map(|(x, y)| p * x + q * y).collect();
        dots.iter_mut().zip(&mixed).for_each(|(row, dot)| row[i] = *dot);
        dots[i] = mixed;
        dots[i][i] = squared;

        let values =
            children.iter().flat_map(|child| child.values.iter().flatten().cloned()).collect();
        children.iter_mut().for_each(|child| trim(child, FINER_LEVELS - 1));
        let rows = Some(a.saturating_add(b));
        self.nodes[i] = Some(Node { values: Some(values), rows, children, ..Node::default() });
    }
}

fn first_best<T>(candidates: impl Iterator<Item = (T, f64)>) -> Option<(T, f64)> {
    candidates.reduce(|best, next| if next.1 > best.1 { next } else { best })
}

fn trim(node: &mut Node, levels: usize) {
    match levels {
        0 => node.children.clear(),
        _ => node.children.iter_mut().for_each(|child| trim(child, levels - 1)),
    }
}
