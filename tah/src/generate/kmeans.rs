//! Recursive k-means on scaled columns or on the sphere.

use linfa::{DatasetBase, traits::Fit};
use linfa_clustering::KMeans;
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256Plus;

use super::{
    FINER_LEVELS, Options,
    embedding::{Embedding, sample},
    warn_of_basis,
};
use crate::{Error, Node, Points, Result, Tah, count::share_out, points::in_order};

/// Centres are fitted to at most so many of a node's rows. All rows are then shared out.
const FITTED_ROWS: usize = 5_000;

/// A node with no more distinct rows than this is not split.
const SMALL: usize = 8;

/// Clusters several columns, or places. A row belongs to the nearest centre at each level, and each
/// node's radius reaches its farthest row.
///
/// Classes are ordered by the sum of their scaled centres, and places from west to east. Places
/// get no default terms, and go deeper, so that a leaf is a neighbourhood.
pub fn kmeans(data: &Points, options: &Options) -> Result<Tah> {
    let distinct = data.distinct(&data.all());
    let unnamed = data.sphere && options.terms.is_none();
    let k = match unnamed {
        true => options.unnamed_classes(5, distinct, data.basis)?,
        false => options.classes(distinct, data.basis)?,
    };
    let (fan, levels) = if data.sphere { (4, 3) } else { (2, FINER_LEVELS) };
    let clustering = Clustering { embedding: Embedding::new(data), fan, seed: options.seed };
    let classes = clustering.split(&data.all(), k, levels)?;
    if classes.len() < k && !unnamed {
        let found = classes.len();
        return Err(Error::Invalid(format!(
            "k-means told only {found} clusters apart for {k} terms; \
             give fewer terms, or exclude extreme values"
        )));
    }
    let children = if unnamed { classes } else { options.name(classes) };
    let mut tah = Tah::new(clustering.embedding.root(children))?.recount(data)?;
    warn_of_basis(&mut tah);
    Ok(tah)
}

struct Clustering<'a> {
    embedding: Embedding<'a>,
    fan: usize,
    seed: u64,
}

impl Clustering<'_> {
    /// Up to `k` clusters of the rows, with `levels` of finer ones below.
    fn split(&self, rows: &[usize], k: usize, levels: usize) -> Result<Vec<Node>> {
        let Embedding { data, space, .. } = &self.embedding;
        let at = |centre| Node { centre: Some(centre), ..Node::default() };
        let share =
            |nodes: &[Node]| share_out(&nodes.iter().collect::<Vec<_>>(), space, data, rows);
        let fitted: Vec<Node> = self.centres(rows, k)?.into_iter().map(at).collect();
        // A cluster of one spot sits exactly on it, so that its radius is 0 and not rounding.
        let settle = |(node, rows): (&Node, Vec<usize>)| match data.distinct(&rows) {
            0 => None,
            1 => Some(at(data.floats[rows[0]].clone())),
            _ => Some(node.clone()),
        };
        let settled: Vec<Node> = fitted.iter().zip(share(&fitted)).filter_map(settle).collect();

        let (shares, mut nodes) = (share(&settled), Vec::new());
        for (mut node, rows) in settled.into_iter().zip(shares).filter(|(_, rows)| !rows.is_empty())
        {
            node.radius = node.centre.as_ref().map(|centre| self.embedding.radius(centre, &rows));
            if levels > 0 && data.distinct(&rows) > SMALL {
                let finer = self.split(&rows, self.fan, levels - 1)?;
                node.children = if finer.len() > 1 { finer } else { Vec::new() };
            }
            nodes.push(node);
        }
        Ok(nodes)
    }

    fn centres(&self, rows: &[usize], k: usize) -> Result<Vec<Vec<f64>>> {
        let Embedding { data, space, .. } = &self.embedding;
        let mut fitted = sample(rows, FITTED_ROWS, self.seed);
        if data.distinct(&fitted) < k {
            fitted = rows.to_vec();
        }
        let matrix = self.embedding.matrix(&fitted);
        let spread = matrix.std_axis(ndarray::Axis(0), 0.0).sum();
        let model = KMeans::params_with_rng(k, Xoshiro256Plus::seed_from_u64(self.seed))
            .n_runs(4)
            .max_n_iterations(100)
            .tolerance((spread * 1e-3).max(f64::MIN_POSITIVE))
            .fit(&DatasetBase::from(matrix))
            .map_err(|error| Error::Invalid(format!("k-means failed: {error}")))?;

        let mut centres: Vec<Vec<f64>> = model
            .centroids()
            .rows()
            .into_iter()
            .map(|row| self.embedding.back(&row.to_vec()))
            .collect();
        let rank = |c: &[f64]| if data.sphere { c[1] } else { self.embedding.flat(c).iter().sum() };
        centres.sort_by(|a, b| rank(a).total_cmp(&rank(b)).then(in_order(a, b)));
        let gaps = centres.iter().flat_map(|a| centres.iter().map(|b| space.distance(a, b)));
        let closest = gaps.filter(|gap| *gap > 0.0).fold(f64::INFINITY, f64::min);
        Ok(centres.iter().map(|centre| self.embedding.rounded(centre, closest)).collect())
    }
}
