//! Making a tree from data. Every method is deterministic.

mod boxes;
mod centred;
mod cut;
mod dbscan;
mod disc;
mod embedding;
mod groups;
mod kmeans;
mod optimal;
mod pattern;
mod ranges;
mod squares;

use serde::{Deserialize, Serialize};

pub use boxes::disc_boxes;
pub use centred::centred;
pub use centred::tree as centred_tree;
pub use dbscan::{Density, dbscan};
pub use disc::disc;
pub use groups::Grouper;
pub use kmeans::kmeans;
pub use optimal::optimal;
pub use pattern::pattern;

use crate::{Basis, Error, Node, Result, Tah, node::fold};

/// The terms of the default tree, parents first. Only [`centred`] makes the two "extremely" ones.
pub const DEFAULT_TERMS: [&str; 9] = [
    "low",
    "very low",
    "extremely low",
    "fairly low",
    "medium",
    "high",
    "fairly high",
    "very high",
    "extremely high",
];

const DEFAULT_CLASSES: [&str; 5] = ["very low", "fairly low", "medium", "fairly high", "very high"];

const MAX_TERMS: usize = 100;

/// How many levels of unnamed nodes are made below a class.
const FINER_LEVELS: usize = 2;

/// Whether a word is one of [`DEFAULT_TERMS`], whatever its case.
pub fn is_default_term(word: &str) -> bool {
    DEFAULT_TERMS.contains(&fold(word).as_str())
}

/// The names of the methods, for a caller that reads them from JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Least squared error within limits on each default term's share, for one numeric or time column.
    Centred,
    /// Least squared error, for one numeric or time column.
    Optimal,
    /// Least relaxation error, cut by cut, for one column or several.
    Disc,
    /// Nearest centres, for several columns or places.
    Kmeans,
    /// Dense clusters and the empty land between them.
    Dbscan,
    /// Categories that look alike in other columns.
    Pattern,
}

/// What to generate.
#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    /// One term for each class, lowest first. `None` gives the default tree.
    pub terms: Option<Vec<String>>,
    /// Whether [`centred`] and [`optimal`] keep the outer half percent on each side from pulling the cuts.
    pub clamp: bool,
    /// The seed of k-means, and of any sample that a method takes.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Options {
        Options { terms: None, clamp: true, seed: 0 }
    }
}

impl Options {
    /// The default options, with these terms.
    pub fn with_terms<S: Into<String>>(terms: impl IntoIterator<Item = S>) -> Options {
        Options { terms: Some(terms.into_iter().map(Into::into).collect()), ..Options::default() }
    }

    /// How many classes to make of so many distinct values.
    fn classes(&self, distinct: usize, basis: Basis) -> Result<usize> {
        let terms = self.terms.as_ref().map_or(DEFAULT_CLASSES.len(), Vec::len);
        if !(2..=MAX_TERMS).contains(&terms) {
            return Err(Error::Invalid(format!(
                "give from 2 to {MAX_TERMS} terms, lowest first, not {terms}; \
                 or leave `terms` out for the default ones"
            )));
        }
        match distinct {
            0 => Err(Error::NoRows { left_out: basis.left_out }),
            _ if distinct < terms => Err(Error::TooFewValues { distinct, terms }),
            _ => Ok(terms),
        }
    }

    /// The same for a method with no default terms, which makes about `usual` classes without.
    fn unnamed_classes(&self, usual: usize, distinct: usize, basis: Basis) -> Result<usize> {
        match distinct {
            _ if self.terms.is_some() => self.classes(distinct, basis),
            0 => Err(Error::NoRows { left_out: basis.left_out }),
            1 => Err(Error::TooFewValues { distinct, terms: 2 }),
            _ => Ok(usual.clamp(2, distinct)),
        }
    }

    fn class_terms(&self) -> Vec<String> {
        self.terms.clone().unwrap_or_else(|| DEFAULT_CLASSES.map(String::from).into())
    }

    /// Names the classes, and under the default terms groups them into "low" and "high".
    pub(crate) fn name(&self, mut classes: Vec<Node>) -> Vec<Node> {
        for (class, term) in classes.iter_mut().zip(self.class_terms()) {
            class.term = Some(term);
        }
        if self.terms.is_some() {
            return classes;
        }
        let group =
            |term: &str, children| Node { term: Some(term.into()), children, ..Node::default() };
        let high = group("high", classes.split_off(3));
        let medium = classes.split_off(2);
        [group("low", classes)].into_iter().chain(medium).chain([high]).collect()
    }
}

/// How many rows on each side the clamp moves in.
fn clamped_rows(rows: u64) -> u64 {
    if rows < 20 { 0 } else { rows.div_ceil(200) }
}

/// Tells the maker of a tree what its data lacked.
fn warn_of_basis(tah: &mut Tah) {
    let (basis, rows) = (tah.basis().unwrap_or_default(), tah.root().rows.unwrap_or(0));
    if let Some(bins) = basis.bins {
        tah.warnings.push(format!("the values were binned into {bins} bins, and cut between bins"));
    }
    if let Some(whole) = basis.sampled_from {
        tah.warnings.push(format!("made from a sample of {rows} of {whole} rows"));
    }
}
