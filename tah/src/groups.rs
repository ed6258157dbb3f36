//! The trees of a column's groups. There may be so many that each is kept as its cuts alone.

use std::collections::HashMap;

use crate::generate::{self, Options};
use crate::{Bound, Error, Node, Qualifier, Range, Region, Result, Tah};

/// The generated tree of one group.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// What the maker tells it from the others by.
    pub key: String,
    /// Lowest first. The default terms have six under [`generate::centred`].
    pub cuts: Vec<f64>,
    /// The rows that were counted below, between and above those.
    pub rows: Vec<u64>,
    /// The least and the greatest value seen.
    pub observed: [f64; 2],
}

/// The trees of all groups that have one.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    /// The terms that they were generated with, unless those are the default ones.
    pub terms: Option<Vec<String>>,
    /// Those that were generated.
    pub generated: Vec<Group>,
    /// Those that were edited, by key. Each stands in place of the generated one.
    pub edited: Vec<(String, Tah)>,
}

/// What a term comes to in each group.
pub struct Relaxation<'g> {
    /// By key: the least value that belongs, and the least above those. Edited groups come last.
    pub ranges: Vec<(&'g str, [f64; 2])>,
    /// How many of the groups' counted rows belong, and how many there are.
    pub rows: (u64, u64),
}

impl Group {
    /// Its tree, under the terms that it was generated with.
    pub fn tree(&self, terms: Option<&[String]>) -> Result<Tah> {
        let bounds =
            |all: &[f64]| all.iter().map(|it| Bound::try_from(*it)).collect::<Result<Vec<_>>>();
        let mut root = shape(&bounds(&self.cuts)?, terms);
        root.observed = bounds(&self.observed)?.try_into().ok();
        let mut root = Tah::new(root)?.into_root();
        self.count(&mut root);
        Tah::new(root)
    }

    fn count(&self, node: &mut Node) {
        node.rows = Some(self.rows_within(node.range().to_floats()));
        node.children.iter_mut().for_each(|child| self.count(child));
    }

    fn rows_within(&self, [min, max]: [f64; 2]) -> u64 {
        let class = |bound: f64| self.cuts.partition_point(|cut| *cut <= bound);
        let end = if max.is_finite() { class(max) } else { self.rows.len() };
        self.rows[class(min)..end].iter().sum()
    }
}

fn shape(cuts: &[Bound], terms: Option<&[String]>) -> Node {
    if terms.is_none() && cuts.len() == 6 {
        return generate::centred_tree(cuts, |_| Vec::new());
    }
    let class = |at: usize| {
        let min = at.checked_sub(1).map(|before| cuts[before].clone());
        Node { min, max: cuts.get(at).cloned(), ..Node::default() }
    };
    let options = Options { terms: terms.map(Vec::from), ..Options::default() };
    Node { children: options.name((0..=cuts.len()).map(class).collect()), ..Node::default() }
}

impl Groups {
    /// The most groups that get a tree.
    pub const MOST: usize = 100_000;

    /// See [`Tah::relax`].
    pub fn relax(&self, term: &str, qualifier: Qualifier, level: usize) -> Result<Relaxation<'_>> {
        let counts = |tree: &Tah| {
            let all = tree.root().rows?;
            Some(((tree.share(term, qualifier, level)? * all as f64).round() as u64, all))
        };
        let mut counted: HashMap<_, _> =
            self.edited.iter().filter_map(|(key, tree)| Some((key, counts(tree)?))).collect();
        let mut ranges = Vec::new();
        if let Some(first) = self.generated.first() {
            // In a tree whose cuts are 0, 1, 2 and so on, a term's bounds are the places of its cuts.
            let places = Vec::from_iter((0..first.cuts.len() as i64).map(Bound::from));
            let tree = Tah::new(shape(&places, self.terms.as_deref()))?;
            let places = tree.range_of(term, qualifier, level)?.to_floats();
            for group in &self.generated {
                let ends =
                    places.map(|at| if at.is_finite() { group.cuts[at as usize] } else { at });
                counted
                    .entry(&group.key)
                    .or_insert((group.rows_within(ends), group.rows.iter().sum()));
                ranges.push((group.key.as_str(), ends));
            }
        }
        for (key, tree) in &self.edited {
            let range = tree.range_of(term, qualifier, level);
            let range =
                range.map_err(|why| Error::Invalid(format!("in the group {key}: {why}")))?;
            ranges.push((key, range.to_floats()));
        }
        let rows = counted.values().fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
        Ok(Relaxation { ranges, rows })
    }
}

impl Tah {
    /// Whether it is a tree that a group can have.
    pub fn is_of_numbers(&self) -> bool {
        self.shape() == crate::Shape::Ranges
            && self.any_bound().is_none_or(|bound| bound.kind() == crate::BoundKind::Number)
    }

    /// The same as [`Tah::relax`], in a tree of ranges.
    pub fn range_of(&self, term: &str, qualifier: Qualifier, level: usize) -> Result<Range> {
        match self.relax(term, qualifier, level)? {
            Region::Range(range) => Ok(range),
            _ => Err(Error::Invalid("groups need a tree of ranges".into())),
        }
    }
}

impl Range {
    /// Its two bounds, where one that it lacks is infinite.
    pub fn to_floats(&self) -> [f64; 2] {
        // By way of the text, which gives the float that a row with that value has.
        let float = |bound: &Bound| bound.as_str().parse().unwrap_or_else(|_| bound.to_f64());
        let [min, max] = [&self.min, &self.max].map(|bound| bound.as_ref().map(float));
        [min.unwrap_or(f64::NEG_INFINITY), max.unwrap_or(f64::INFINITY)]
    }
}
