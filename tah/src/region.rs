//! What a term relaxes to: plain data that a caller can print as an exact condition.

use std::fmt;

use crate::{Bound, Node, Space};

/// A set of values or rows. Columns are numbered as in the root's `axes`; for places, latitude
/// is 0 and longitude 1.
#[derive(Debug, Clone, PartialEq)]
pub enum Region {
    /// `min <= x < max`.
    Range(Range),
    /// `min <= x <= max`, both ends included.
    Between {
        /// The least value that belongs.
        min: Bound,
        /// The greatest value that belongs.
        max: Bound,
    },
    /// `x` is one of these. There is at least one.
    Values(Vec<String>),
    /// The row is in any of these boxes: it meets all sides of one. No sides means every row.
    Boxes(Vec<Vec<Side>>),
    /// The row is in any of these cells: it passes all tests of one. No tests means every row.
    Cells {
        /// How the tests measure distance.
        space: Space,
        /// The tests of each cell, from the top of the tree down.
        cells: Vec<Vec<Test>>,
    },
}

/// `[min, max)`, where `None` is no bound.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Range {
    /// The least value that belongs.
    pub min: Option<Bound>,
    /// The least value above those that belong.
    pub max: Option<Bound>,
}

/// The range of one column of a box. It has at least one bound.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Side {
    /// The column's number.
    pub column: usize,
    /// The values that belong.
    pub range: Range,
}

/// A comparison of distances, where `d(c)` is [`Space::distance`] from the row to `c`.
#[derive(Debug, Clone, PartialEq)]
pub enum Test {
    /// `d(to) < d(than)`, or `<=` when `or_equal`: a tie goes to the earlier node.
    Nearer {
        /// The node's own centre.
        to: Vec<f64>,
        /// A rival's centre.
        than: Vec<f64>,
        /// Whether a tie passes.
        or_equal: bool,
    },
    /// `d(centre) <= radius`.
    Within {
        /// The middle of the circle.
        centre: Vec<f64>,
        /// Its radius.
        radius: f64,
    },
    /// `d(centre) > radius`.
    Beyond {
        /// The middle of the circle.
        centre: Vec<f64>,
        /// Its radius.
        radius: f64,
    },
}

impl Region {
    /// Whether a row belongs, given as one value for each column. Categories go by their text.
    pub fn contains(&self, row: &[Bound]) -> bool {
        match self {
            Region::Range(range) => row.first().is_some_and(|x| range.contains(x)),
            Region::Between { min, max } => row.first().is_some_and(|x| min <= x && x <= max),
            Region::Values(all) => row.first().is_some_and(|x| all.iter().any(|v| v == x.as_str())),
            Region::Boxes(boxes) => boxes.iter().any(|sides| {
                sides.iter().all(|s| row.get(s.column).is_some_and(|x| s.range.contains(x)))
            }),
            Region::Cells { space, cells } => {
                let point: Vec<f64> = row.iter().map(Bound::to_f64).collect();
                cells.iter().any(|tests| tests.iter().all(|test| test.passes(space, &point)))
            }
        }
    }
}

impl Range {
    /// Whether the value belongs.
    pub fn contains(&self, x: &Bound) -> bool {
        self.min.as_ref().is_none_or(|min| min <= x) && self.max.as_ref().is_none_or(|max| x < max)
    }
}

impl Test {
    /// Whether the point passes.
    pub fn passes(&self, space: &Space, point: &[f64]) -> bool {
        let d = |centre| space.distance(point, centre);
        match self {
            Test::Nearer { to, than, or_equal: true } => d(to) <= d(than),
            Test::Nearer { to, than, or_equal: false } => d(to) < d(than),
            Test::Within { centre, radius } => d(centre) <= *radius,
            Test::Beyond { centre, radius } => d(centre) > *radius,
        }
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.min, &self.max) {
            (Some(min), Some(max)) => write!(f, "[{min}, {max})"),
            (Some(min), None) => write!(f, ">= {min}"),
            (None, Some(max)) => write!(f, "< {max}"),
            (None, None) => f.write_str("any"),
        }
    }
}

impl Node {
    /// Its own bounds.
    pub fn range(&self) -> Range {
        Range { min: self.min.clone(), max: self.max.clone() }
    }
}
