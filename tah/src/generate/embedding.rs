//! Rows as points of a flat space, where the clustering library works, and the way back.

use ndarray::Array2;
use rand::{SeedableRng, seq::index};
use rand_xoshiro::Xoshiro256Plus;

use crate::{EARTH_RADIUS_KM, Node, Points, Space};

const KM_PER_DEGREE: f64 = EARTH_RADIUS_KM * std::f64::consts::PI / 180.0;

/// Scaled columns about their medians, or unit vectors for places, whose straight distances are
/// in the same order as their great-circle ones.
pub(super) struct Embedding<'a> {
    pub data: &'a Points,
    pub space: Space,
    medians: Vec<f64>,
}

impl<'a> Embedding<'a> {
    /// `data` must have rows.
    pub fn new(data: &'a Points) -> Embedding<'a> {
        let median = |column: usize| {
            let mut values: Vec<f64> = data.floats.iter().map(|row| row[column]).collect();
            *values.select_nth_unstable_by(data.floats.len() / 2, f64::total_cmp).1
        };
        Embedding { data, space: data.space(), medians: (0..data.width).map(median).collect() }
    }

    pub fn matrix(&self, rows: &[usize]) -> Array2<f64> {
        let flat: Vec<Vec<f64>> =
            rows.iter().map(|&row| self.flat(&self.data.floats[row])).collect();
        Array2::from_shape_fn((flat.len(), flat.first().map_or(0, Vec::len)), |(i, j)| flat[i][j])
    }

    pub fn flat(&self, point: &[f64]) -> Vec<f64> {
        match &self.space {
            Space::Sphere => {
                let (lat, lon) = (point[0].to_radians(), point[1].to_radians());
                vec![lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()]
            }
            Space::Scaled(units) => {
                (0..point.len()).map(|i| (point[i] - self.medians[i]) / units[i]).collect()
            }
        }
    }

    /// The point in the columns' own units.
    pub fn back(&self, flat: &[f64]) -> Vec<f64> {
        match &self.space {
            Space::Sphere => {
                let lat = flat[2].atan2(flat[0].hypot(flat[1]));
                vec![lat.to_degrees(), flat[1].atan2(flat[0]).to_degrees()]
            }
            Space::Scaled(units) => {
                (0..flat.len()).map(|i| flat[i] * units[i] + self.medians[i]).collect()
            }
        }
    }

    /// The straight distance that stands for a distance of the space.
    pub fn flat_distance(&self, distance: f64) -> f64 {
        match self.space {
            Space::Sphere => {
                2.0 * ((distance / EARTH_RADIUS_KM).min(std::f64::consts::PI) / 2.0).sin()
            }
            Space::Scaled(_) => distance,
        }
    }

    /// Drops the digits that are under a thousandth of `distance`, so that a person can read it.
    pub fn rounded(&self, point: &[f64], distance: f64) -> Vec<f64> {
        let unit = |i: usize| match &self.space {
            Space::Sphere => 1.0 / KM_PER_DEGREE,
            Space::Scaled(units) => units[i],
        };
        // Whole degrees at the coarsest, so that rounding can't leave the earth.
        (0..point.len())
            .map(|i| round(point[i], (distance * unit(i)).min(1e3), f64::round))
            .collect()
    }

    /// The distance from a centre to the farthest of the rows, rounded up.
    pub fn radius(&self, centre: &[f64], rows: &[usize]) -> f64 {
        let distances = rows.iter().map(|&row| self.space.distance(&self.data.floats[row], centre));
        // The margin keeps the farthest row inside when another system does the arithmetic.
        let reach = distances.fold(0.0, f64::max) * 1.000_001;
        round(reach, reach, f64::ceil)
    }

    /// A node at the mean of the rows that reaches all of them.
    pub fn circle(&self, rows: &[usize]) -> Node {
        let mut centre = self.data.floats[rows[0]].clone();
        if self.data.distinct(rows) > 1 {
            let matrix = self.matrix(rows);
            let mean = |column: ndarray::ArrayView1<f64>| column.sum() / rows.len() as f64;
            let exact = self.back(&matrix.columns().into_iter().map(mean).collect::<Vec<_>>());
            centre = self.rounded(&exact, self.radius(&exact, rows));
        }
        Node { radius: Some(self.radius(&centre, rows)), centre: Some(centre), ..Node::default() }
    }

    pub fn root(&self, children: Vec<Node>) -> Node {
        let Points { axes, sphere, places, .. } = self.data;
        let whole = self.circle(&self.data.all());
        Node { axes: axes.clone(), sphere: *sphere, places: places.clone(), children, ..whole }
    }
}

/// At most `most` of the rows, still in order.
pub(super) fn sample(rows: &[usize], most: usize, seed: u64) -> Vec<usize> {
    let mut random = Xoshiro256Plus::seed_from_u64(seed);
    let mut picked = index::sample(&mut random, rows.len(), most.min(rows.len())).into_vec();
    picked.sort_unstable();
    picked.into_iter().map(|i| rows[i]).collect()
}

/// Rounds to the power of ten at or below a thousandth of `size`.
fn round(x: f64, size: f64, how: fn(f64) -> f64) -> f64 {
    let places = 3.0 - size.log10().floor();
    let power = 10_f64.powf(places.abs());
    let rounded = if places < 0.0 { how(x / power) * power } else { how(x * power) / power };
    // Adding zero turns -0 into 0.
    if rounded.is_finite() { rounded + 0.0 } else { x }
}
