//! Dense clusters, such as towns, and the empty land between them.

use std::collections::BTreeMap;

use linfa::traits::Transformer;
use linfa_clustering::Dbscan;

use super::{
    MAX_TERMS, Options,
    embedding::{Embedding, sample},
    warn_of_basis,
};
use crate::{Error, Node, Points, Result, Tah};

/// The search can take quadratic time, so it reads at most so many rows.
const SEARCHED_ROWS: usize = 10_000;

/// How dense a cluster must be: `min_rows` rows within `radius` of one of them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Density {
    /// In kilometres for places, else in scaled columns. `None` takes twice the distance within
    /// which the median row has `min_rows`.
    pub radius: Option<f64>,
    /// The row itself counts.
    pub min_rows: usize,
}

impl Default for Density {
    fn default() -> Density {
        Density { radius: None, min_rows: 5 }
    }
}

/// Finds dense clusters with DBSCAN. So that membership is a condition that a person can read, each
/// becomes the circle about its mean that holds it. Where circles overlap the smaller wins, and a
/// last `rest` node takes all that is outside them.
///
/// Terms go to the clusters with the most rows, in that order. There are no default ones.
pub fn dbscan(data: &Points, density: Density, options: &Options) -> Result<Tah> {
    options.unnamed_classes(2, data.distinct(&data.all()), data.basis)?;
    if density.min_rows < 2 || density.radius.is_some_and(|r| !(r > 0.0 && r.is_finite())) {
        return Err(Error::Invalid("give a radius above 0, and `min_rows` of 2 or more".into()));
    }
    let embedding = Embedding::new(data);
    // Copies past `min_rows` make nothing denser that was not dense already.
    let all = data.all();
    let spots = all.chunk_by(|&a, &b| data.floats[a] == data.floats[b]);
    let useful: Vec<usize> =
        spots.flat_map(|same| same.iter().take(density.min_rows)).copied().collect();
    let searched = sample(&useful, SEARCHED_ROWS, options.seed);
    let min_rows = density.min_rows.saturating_mul(searched.len()).div_ceil(useful.len());
    let min_rows = min_rows.max(density.min_rows.min(4));
    let radius = density.radius.unwrap_or_else(|| usual_radius(&embedding, &searched, min_rows));

    let labels = Dbscan::params(min_rows)
        .tolerance(embedding.flat_distance(radius))
        .transform(&embedding.matrix(&searched))
        .map_err(|error| Error::Invalid(format!("DBSCAN failed: {error}")))?;
    let mut members = BTreeMap::<usize, Vec<usize>>::new();
    for (label, &row) in labels.iter().zip(&searched).filter_map(|(l, row)| Some(((*l)?, row))) {
        members.entry(label).or_default().push(row);
    }
    let mut members: Vec<Vec<usize>> = members.into_values().collect();
    members.sort_by_key(|rows| std::cmp::Reverse(rows.len()));
    let (found, terms) = (members.len(), options.terms.as_deref().unwrap_or_default());
    if found < terms.len().max(1) {
        return Err(Error::Invalid(format!(
            "DBSCAN found {found} clusters of {min_rows} rows within {radius:.4}, too few; \
             change the radius or `min_rows`, give fewer terms, or use k-means"
        )));
    }

    let town = |(i, rows): (usize, &Vec<usize>)| Node {
        term: terms.get(i).cloned(),
        ..embedding.circle(rows)
    };
    let mut towns: Vec<Node> = members.iter().take(MAX_TERMS).enumerate().map(town).collect();
    towns.sort_by(|a, b| a.radius.unwrap_or(0.0).total_cmp(&b.radius.unwrap_or(0.0)));
    towns.push(Node { rest: true, ..Node::default() });
    let mut tah = Tah::new(embedding.root(towns))?.recount(data)?;
    warn_of_basis(&mut tah);
    if searched.len() < useful.len() {
        tah.warnings.push(format!("clusters were sought among a sample of {SEARCHED_ROWS} rows"));
    }
    if found > MAX_TERMS {
        tah.warnings.push(format!("only the {MAX_TERMS} largest of {found} clusters were kept"));
    }
    Ok(tah)
}

fn usual_radius(embedding: &Embedding, rows: &[usize], min_rows: usize) -> f64 {
    let points = &embedding.data.floats;
    let reach = |&probe: &usize| {
        let to = |&row: &usize| embedding.space.distance(&points[probe], &points[row]);
        let mut distances: Vec<f64> = rows.iter().map(to).collect();
        distances.sort_by(f64::total_cmp);
        distances[min_rows.min(rows.len()) - 1]
    };
    let mut reaches: Vec<f64> = sample(rows, 101, 0).iter().map(reach).collect();
    reaches.sort_by(f64::total_cmp);
    // Where most rows repeat exactly, each such spot is a cluster.
    (2.0 * reaches[reaches.len() / 2]).max(1e-9)
}
