//! The tree as it is written and served, before any check.

use serde::{Deserialize, Deserializer, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::{Bound, Category, Method};

/// A node and everything below it. Any field may be left out; [`Tah::new`](crate::Tah::new)
/// checks the tree and fills in what follows from the rest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a node, such as {\"term\", \"min\", \"max\"}")]
pub struct Node {
    /// The conceptual term, if the node has one.
    pub term: Option<String>,
    /// In a tree of boxes, the column on which `min` and `max` narrow the parent's box.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    /// The least value that belongs; `None` for no bound.
    pub min: Option<Bound>,
    /// The least value above those that belong; `None` for no bound.
    pub max: Option<Bound>,
    /// In a tree of categories, those that belong.
    pub values: Option<Vec<Category>>,
    /// In a tree of clusters, a point in the columns' own units. A row belongs to the nearest
    /// centre. A node without one is a group: its children compete with its siblings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub centre: Option<Vec<f64>>,
    /// How far from `centre` the node's rows reach, in kilometres for places.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub radius: Option<f64>,
    /// Marks the node for all that lies outside its siblings. Beside one, a row belongs to the
    /// first sibling within whose `radius` it lies.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rest: bool,
    /// How many rows belonged when they were last counted.
    pub rows: Option<u64>,
    /// Relaxation error: the mean distance between two of those rows, in seconds for times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub re: Option<f64>,
    /// On the root of a tree of ranges, the least and the greatest value seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<[Bound; 2]>,
    /// On the root of a tree over several columns, those columns in order.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "list")]
    pub axes: Vec<Axis>,
    /// On the root, says that centres are latitude and longitude in degrees.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sphere: bool,
    /// On the root, what the rows were counted from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    /// On the root, says that [`centred`](crate::generate::centred) made the tree, and is to make the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<Method>,
    /// The finer nodes, lowest first. They tile this one.
    #[serde(deserialize_with = "list")]
    pub children: Vec<Node>,
    /// On the root of a tree of places, those known by name.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "list")]
    pub places: Vec<Place>,
}

/// One column of a tree over several.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Axis {
    /// The column's name.
    pub column: String,
    /// The least value seen.
    pub min: Bound,
    /// The greatest value seen.
    pub max: Bound,
    /// How much the column's squared, range-scaled difference counts.
    #[serde(default = "one")]
    pub weight: f64,
}

/// A point on the earth with a name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    /// What rules call it.
    pub name: String,
    /// Latitude and longitude in degrees.
    pub at: [f64; 2],
}

/// What a tree's rows were counted from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Basis {
    /// Rows that were NULL, NaN, infinite or excluded.
    pub left_out: u64,
    /// The number of bins, if neighbouring values were binned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bins: Option<usize>,
    /// The number of rows in the whole, if the counts are those of a sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled_from: Option<u64>,
}

impl Node {
    /// This node and all below it, parents first.
    pub fn walk(&self) -> impl Iterator<Item = &Node> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let node = stack.pop()?;
            stack.extend(node.children.iter().rev());
            Some(node)
        })
    }

    pub(crate) fn at_mut(&mut self, path: &[usize]) -> &mut Node {
        path.iter().fold(self, |node, &i| &mut node.children[i])
    }

    pub(crate) fn categories(&self) -> impl Iterator<Item = &str> {
        self.values.iter().flatten().map(Category::as_str)
    }

    /// Whether this node or one below it has a term.
    pub(crate) fn has_terms(&self) -> bool {
        self.walk().any(|node| node.term.is_some())
    }

    /// Whether it is one of the two outermost default terms, which give way when their class is edited.
    pub(crate) fn is_extreme(&self) -> bool {
        matches!(self.term.as_deref(), Some("extremely low" | "extremely high"))
    }

    /// Whether a node below it has any other term.
    pub(crate) fn is_divided(&self) -> bool {
        self.walk().skip(1).any(|node| node.term.is_some() && !node.is_extreme())
    }

    /// For a node that no longer covers the rows that were counted.
    pub(crate) fn forget_counts(&mut self) {
        (self.rows, self.re) = (None, None);
    }

    /// What an error calls the child of a node that it calls `parent`.
    pub(crate) fn label(&self, parent: &str, index: usize) -> String {
        match &self.term {
            Some(term) => format!("\"{term}\""),
            None => format!("child {} of {parent}", index + 1),
        }
    }
}

/// The form in which terms are compared. Case and spacing don't count, nor whether an accent is
/// stored apart from its letter.
pub fn fold(term: &str) -> String {
    term.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase().nfc().collect()
}

fn one() -> f64 {
    1.0
}

fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// What the nodes of a tree are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Ranges of one numeric or time column.
    Ranges,
    /// Sets of categories.
    Categories,
    /// Boxes over several columns.
    Boxes,
    /// Clusters over several scaled columns.
    Clusters,
    /// Clusters of latitudes and longitudes.
    Places,
}
