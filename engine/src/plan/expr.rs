//! Expressions with their names resolved and their types settled.

use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::{GroupTest, StepId, Steps};
use crate::row::Type;
use crate::value::casing::Casing;
use crate::value::like::Like;
use crate::value::number::Unary;
use crate::value::temporal::{Field, Unit};
use crate::value::{Arithmetic, Value, json};

#[derive(Clone, Debug)]
pub(crate) enum Expr {
    Const(Value<'static>),
    /// `index` is where the column stands today; rows of another layout are searched by name.
    Column {
        step: StepId,
        side: Side,
        name: String,
        index: usize,
        kind: Type,
    },
    /// A fact about the session that wrote the step's change.
    Writer {
        step: StepId,
        fact: String,
    },
    /// `UPDATE OF`: true for other operations, and for updates that changed one of the columns.
    Changed {
        step: StepId,
        columns: Vec<(String, Type)>,
    },
    /// A value worked out when the step's event occurred.
    Note {
        step: StepId,
        index: usize,
    },
    /// The `INSERTED` or `DELETED` table of a statement, as JSON.
    Transition {
        step: StepId,
        side: Side,
        columns: Vec<String>,
    },
    /// Of the interval that is this step's event.
    Edge(StepId, Edge),
    /// A bound of a range of times, which is NULL if the range is empty or has none.
    Bound {
        range: Box<Expr>,
        is_upper: bool,
        kind: Type,
    },
    Now,
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    IsNull(Box<Expr>),
    Compare(Comparison, Box<[Expr; 2]>),
    Distinct(Box<[Expr; 2]>),
    NullIf(Box<[Expr; 2]>),
    Number(Arithmetic, Type, Box<[Expr; 2]>),
    Temporal(Arithmetic, Type, Box<[Expr; 2]>),
    Unary(Unary, Box<Typed>),
    Round(Box<Expr>, u8),
    Cast(Box<Typed>, Type),
    Extract(Field, Box<Typed>),
    /// `date_trunc`.
    Truncate(Unit, Box<Typed>),
    Json(Box<Expr>, Box<json::Operator>),
    /// A cast from text or JSON. It stands only in a [`Native`].
    Input(Box<Typed>, Type),
    /// `lower` or `upper`. Likewise.
    Recase(Box<Expr>, Arc<Casing>),
    Like(Box<Expr>, Like),
    Length(Box<Expr>),
    /// Joins texts. NULL makes the result NULL, or with `skip_nulls` adds nothing.
    Concat {
        parts: Vec<Expr>,
        skip_nulls: bool,
    },
    Case(Vec<(Expr, Expr)>, Box<Expr>),
    Coalesce(Vec<Expr>),
    /// `greatest` or `least`.
    Extreme(Ordering, Vec<Expr>),
    InGroup(Box<GroupTest>),
    /// An aggregate over the events of a repeated step.
    Aggregate(StepId, Box<Aggregate>),
    /// The value that goes with whichever of these steps occurred last.
    OfLatest(Vec<(StepId, Expr)>),
}

impl Expr {
    /// The steps whose events its value depends on.
    pub fn reads(&self) -> Steps {
        match self {
            Expr::Column { step, .. }
            | Expr::Writer { step, .. }
            | Expr::Changed { step, .. }
            | Expr::Note { step, .. }
            | Expr::Transition { step, .. }
            | Expr::Edge(step, _)
            | Expr::Aggregate(step, _) => Steps::of(*step),
            Expr::OfLatest(choices) => choices.iter().map(|(step, _)| *step).collect(),
            other => other.parts().into_iter().map(Expr::reads).collect(),
        }
    }

    /// Whether it, or any expression inside it, passes a test.
    pub fn has(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        test(self) || self.parts().into_iter().any(|part| part.has(test))
    }

    /// The expressions directly inside it.
    pub fn parts(&self) -> Vec<&Expr> {
        match self {
            Expr::Const(_)
            | Expr::Now
            | Expr::Column { .. }
            | Expr::Writer { .. }
            | Expr::Changed { .. }
            | Expr::Note { .. }
            | Expr::Transition { .. }
            | Expr::Edge(..) => Vec::new(),
            Expr::Not(inner)
            | Expr::IsNull(inner)
            | Expr::Round(inner, _)
            | Expr::Like(inner, _)
            | Expr::Json(inner, _)
            | Expr::Recase(inner, _)
            | Expr::Bound { range: inner, .. }
            | Expr::Length(inner) => vec![inner],
            Expr::Unary(_, inner)
            | Expr::Cast(inner, _)
            | Expr::Extract(_, inner)
            | Expr::Truncate(_, inner)
            | Expr::Input(inner, _) => {
                vec![&inner.expr]
            }
            Expr::Aggregate(_, aggregate) => vec![&aggregate.input.expr],
            Expr::InGroup(test) => {
                test.key.iter().chain([&test.value]).map(|it| &it.expr).collect()
            }
            Expr::Compare(_, pair)
            | Expr::Distinct(pair)
            | Expr::NullIf(pair)
            | Expr::Number(_, _, pair)
            | Expr::Temporal(_, _, pair) => pair.iter().collect(),
            Expr::And(parts)
            | Expr::Or(parts)
            | Expr::Concat { parts, .. }
            | Expr::Coalesce(parts)
            | Expr::Extreme(_, parts) => parts.iter().collect(),
            Expr::Case(arms, otherwise) => {
                arms.iter().flat_map(|(when, then)| [when, then]).chain([&**otherwise]).collect()
            }
            Expr::OfLatest(choices) => choices.iter().map(|(_, value)| value).collect(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Typed {
    pub expr: Expr,
    pub kind: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edge {
    Start,
    End,
    Duration,
    /// Of an alert.
    Id,
}

/// Which row of a change a column is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    New,
    Old,
    /// The row after, or before for a delete.
    Latest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    pub fn negated(self) -> Comparison {
        match self {
            Comparison::Equal => Comparison::NotEqual,
            Comparison::NotEqual => Comparison::Equal,
            Comparison::Less => Comparison::AtLeast,
            Comparison::AtMost => Comparison::Greater,
            Comparison::Greater => Comparison::AtMost,
            Comparison::AtLeast => Comparison::Less,
        }
    }

    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Comparison::Equal => order.is_eq(),
            Comparison::NotEqual => order.is_ne(),
            Comparison::Less => order.is_lt(),
            Comparison::AtMost => order.is_le(),
            Comparison::Greater => order.is_gt(),
            Comparison::AtLeast => order.is_ge(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Aggregate {
    pub fold: Fold,
    pub distinct: bool,
    /// NULL for an event that `FILTER` leaves out. It has the result's type, except under `count`.
    pub input: Typed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fold {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    First,
    Last,
}

/// One part of a chain of `AND`s.
#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub expr: Expr,
    /// As the exact rule prints it.
    pub text: String,
    /// Whether it reads `now()`.
    pub is_timed: bool,
    /// The values that it compares, with their text, to explain its result.
    pub operands: Vec<(String, Typed)>,
}

/// SQL for the source. `$1` is a JSON array with one array of `inputs` an event, and the result
/// has one row of text for each.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub sql: String,
    pub inputs: Vec<Typed>,
    pub native: Option<Native>,
    /// Once it has failed, the source is asked to [keep its events apart](crate::sources::apart).
    pub has_failed: Arc<AtomicBool>,
}

/// A query as an expression, which settles most events. The source is asked only about those that
/// it is [unsure](crate::value::UNSURE) of.
#[derive(Clone, Debug)]
pub(crate) struct Native {
    pub expr: Expr,
    /// Those in it, which first have to learn from the source.
    pub casings: Vec<Arc<Casing>>,
}
