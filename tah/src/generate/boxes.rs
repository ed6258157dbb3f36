//! DISC over several columns: the best column and cut at each step.

use super::{FINER_LEVELS, Options, cut::greatest, warn_of_basis};
use crate::{Node, Points, Result, Space, Tah, tree::Path};

/// Splits several columns into boxes, each time taking the box, column and cut that most lower the
/// relaxation error summed over the scaled columns. The classes take their terms in tree order,
/// lower side first; by default those are the five finest default terms.
pub fn disc_boxes(data: &Points, options: &Options) -> Result<Tah> {
    let k = options.classes(data.distinct(&data.all()), data.basis)?;
    let grid = Grid::new(data);
    let mut root = Node { axes: data.axes.clone(), ..Node::default() };
    let mut leaves = vec![grid.leaf(Path::new(), data.all())];
    while leaves.len() < k {
        let gains = leaves.iter().enumerate().filter_map(|(i, leaf)| Some((i, leaf.cut?.gain)));
        let Some(i) = greatest(gains) else { break };
        let halves = grid.split(&mut root, &leaves[i]);
        leaves.splice(i..=i, halves);
    }
    for (leaf, term) in leaves.iter().zip(options.class_terms()) {
        root.at_mut(&leaf.path).term = Some(term);
    }
    for _ in 0..FINER_LEVELS {
        leaves = leaves.iter().flat_map(|leaf| grid.split(&mut root, leaf)).collect();
    }
    let mut tah = Tah::new(root)?.recount(data)?;
    warn_of_basis(&mut tah);
    Ok(tah)
}

struct Leaf {
    path: Path,
    rows: Vec<usize>,
    cut: Option<Cut>,
}

#[derive(Clone, Copy)]
struct Cut {
    column: usize,
    /// A row with the least value of the upper half.
    row: usize,
    gain: f64,
}

/// For each column and row, the rank of the exact value, and the scaled value.
struct Grid<'a> {
    data: &'a Points,
    ranks: Vec<Vec<usize>>,
    scaled: Vec<Vec<f64>>,
}

impl<'a> Grid<'a> {
    fn new(data: &'a Points) -> Grid<'a> {
        let (mut ranks, mut scaled) = (Vec::new(), Vec::new());
        for (column, unit) in Space::units(&data.axes).into_iter().enumerate() {
            let value = |row: &usize| &data.exact[*row][column];
            let mut order = data.all();
            order.sort_by_key(value);
            let mut rank = vec![0; order.len()];
            for (i, same) in order.chunk_by(|a, b| value(a) == value(b)).enumerate() {
                same.iter().for_each(|&row| rank[row] = i);
            }
            let median = data.floats[order[order.len() / 2]][column];
            scaled.push(data.floats.iter().map(|row| (row[column] - median) / unit).collect());
            ranks.push(rank);
        }
        Grid { data, ranks, scaled }
    }

    fn leaf(&self, path: Path, rows: Vec<usize>) -> Leaf {
        let cuts = (0..self.ranks.len()).filter_map(|column| self.best_cut(column, rows.clone()));
        Leaf { cut: greatest(cuts.map(|cut| (cut, cut.gain))), path, rows }
    }

    /// Gives the leaf's node its two halves, if it can be cut.
    fn split(&self, root: &mut Node, leaf: &Leaf) -> Vec<Leaf> {
        let Some(Cut { column, row, .. }) = leaf.cut else { return Vec::new() };
        let at = Some(self.data.exact[row][column].clone());
        let half = Node { column: Some(self.data.axes[column].column.clone()), ..Node::default() };
        root.at_mut(&leaf.path).children =
            vec![Node { max: at.clone(), ..half.clone() }, Node { min: at, ..half }];
        let rank = &self.ranks[column];
        let (below, above) = leaf.rows.iter().partition(|&&other| rank[other] < rank[row]);
        let child = |i, rows| self.leaf([&leaf.path[..], &[i]].concat(), rows);
        vec![child(0, below), child(1, above)]
    }

    fn best_cut(&self, column: usize, mut rows: Vec<usize>) -> Option<Cut> {
        let rank = &self.ranks[column];
        rows.sort_by_key(|&row| rank[row]);
        let below = self.costs(&rows);
        let above = self.costs(&rows.iter().rev().copied().collect::<Vec<_>>());
        let (n, whole) = (rows.len(), *below.last()?);
        greatest((1..n).filter(|&i| rank[rows[i - 1]] < rank[rows[i]]).map(|i| {
            let cost = below[i - 1] + above[n - 1 - i];
            (Cut { column, row: rows[i], gain: whole - cost }, -cost)
        }))
    }

    /// Rows times relaxation error of the first one, two, three… rows.
    fn costs(&self, rows: &[usize]) -> Vec<f64> {
        let mut costs = vec![0.0; rows.len()];
        for (rank, scaled) in self.ranks.iter().zip(&self.scaled) {
            // A Fenwick tree of (count, sum) by rank gives each row's distance to all before it.
            let mut tree = vec![(0.0, 0.0); rank.len() + 1];
            let (mut total, mut pairs) = (0.0, 0.0);
            for (seen, &row) in rows.iter().enumerate() {
                let (x, mut count, mut sum, mut i) = (scaled[row], 0.0, 0.0, rank[row]);
                while i > 0 {
                    (count, sum) = (count + tree[i].0, sum + tree[i].1);
                    i &= i - 1;
                }
                pairs += (x * count - sum) + (total - sum - x * (seen as f64 - count));
                costs[seen] += 2.0 * pairs / (seen + 1) as f64;
                total += x;
                i = rank[row] + 1;
                while let Some(cell) = tree.get_mut(i) {
                    *cell = (cell.0 + 1.0, cell.1 + x);
                    i += i & i.wrapping_neg();
                }
            }
        }
        costs
    }
}
