//! Words whose meaning depends on the row: a term `FOR ITS` group, and `UNUSUAL`.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Plan, Typed};
use crate::value::key::Key;

/// Whether a number lies in a term's range for its row's group.
#[derive(Clone, Debug)]
pub(crate) struct GroupTest {
    pub value: Typed,
    pub key: Vec<Typed>,
    /// `None` in a plan that was compiled only to be looked at.
    pub ranges: Option<Arc<Ranges>>,
}

/// Each is the least value that belongs, and the least above those.
#[derive(Debug)]
pub(crate) struct Ranges {
    pub own: HashMap<Key, [f64; 2]>,
    /// For the groups that have no tree.
    pub others: [f64; 2],
    /// The part of the counted rows that they cover.
    pub share: Option<f64>,
}

/// Such words in a step's conditions, kept so that a firing can say what they came to.
#[derive(Clone, Debug)]
pub(crate) struct Said {
    /// As the exact rule has them.
    pub text: String,
    /// What they are said of.
    pub subject: String,
    pub is_negated: bool,
    pub words: Words,
}

#[derive(Clone, Debug)]
pub(crate) enum Words {
    InGroup(GroupTest),
    /// With the first of the two notes that hold what was expected.
    Unusual {
        term: &'static str,
        value: Typed,
        note: usize,
    },
}

impl Plan {
    fn group_tests(&self) -> impl Iterator<Item = &GroupTest> {
        self.steps.iter().flat_map(|step| &step.said).filter_map(|said| match &said.words {
            Words::InGroup(test) => Some(test),
            Words::Unusual { .. } => None,
        })
    }

    /// Whether it has a `FOR ITS`. It can then run only if its catalog had [groups](crate::compile::Catalog::groups).
    pub fn has_groups(&self) -> bool {
        self.group_tests().next().is_some()
    }
}
