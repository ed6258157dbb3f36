//! What can go wrong, in words fit to show to the person who asked.

/// The result of everything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal. Its text names the cause and says what to do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No node carries the term.
    #[error("unknown term \"{term}\"; {}", known_terms(known))]
    UnknownTerm {
        /// The term asked for.
        term: String,
        /// Every term of the tree, in tree order.
        known: Vec<String>,
    },
    /// Going up so far would cover every value.
    #[error(
        "relaxation level {level} takes \"{term}\" up to the root, which covers every value; \
         the highest level for this term is {highest}"
    )]
    LevelTooHigh {
        /// The term asked for.
        term: String,
        /// The level asked for.
        level: usize,
        /// The highest level that stays below the root.
        highest: usize,
    },
    /// The tree does not hold the category or the place.
    #[error("'{value}' is not in this hierarchy; check its spelling, or add it to the hierarchy")]
    UnknownValue {
        /// The category or place asked for.
        value: String,
        /// The categories or places that the tree holds.
        known: Vec<String>,
    },
    /// A tree, or an edit of one, breaks a rule.
    #[error("{node}: {problem}")]
    Tree {
        /// The node, by its term or by its path from the nearest term.
        node: String,
        /// What is wrong and how to mend it.
        problem: String,
    },
    /// There is nothing to cluster.
    #[error("{}; load some rows first, or write the tree by hand", no_rows(*left_out))]
    NoRows {
        /// How many rows were left out.
        left_out: u64,
    },
    /// There are more terms than values to tell apart.
    #[error("{}", too_few(*distinct, *terms))]
    TooFewValues {
        /// How many distinct values there are.
        distinct: usize,
        /// How many classes were asked for.
        terms: usize,
    },
    /// A value or an option is unfit, or the question does not suit this kind of tree.
    #[error("{0}")]
    Invalid(String),
}

fn known_terms(known: &[String]) -> String {
    if known.is_empty() {
        return "this hierarchy has no terms yet, so name one of its nodes".into();
    }
    format!("the known terms are \"{}\"", known.join("\", \""))
}

fn no_rows(left_out: u64) -> String {
    match left_out {
        0 => "there are no rows to generate from: the table is empty".into(),
        n => format!(
            "there are no rows to generate from: all {n} are NULL, NaN, infinite or excluded"
        ),
    }
}

fn too_few(distinct: usize, terms: usize) -> String {
    match distinct {
        1 => format!(
            "the data is constant: 1 distinct value can't fill {terms} terms; \
             load more varied rows, or write the tree by hand"
        ),
        n => format!(
            "only {n} distinct values for {terms} terms; \
             give at most {n} terms, load more varied rows, or write the tree by hand"
        ),
    }
}
