//! The syntax tree of conditions and other expressions.

use std::sync::OnceLock;

use super::name::Name;
use crate::diagnostic::Span;
use crate::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ExprKind {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    /// A conceptual term in double quotes.
    Term(String),
    Param(String),
    Column(Vec<Name>),
    /// `session_user`, `current_user` or a setting, of the session that wrote a step's row.
    Writer {
        step: Vec<Name>,
        fact: String,
    },
    Cast(Box<Expr>, String),
    Prefix(String, Box<Expr>),
    Binary(Box<Expr>, String, Box<Expr>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    /// `subject [NOT] …` or `subject IS [NOT] …`.
    Test {
        subject: Box<Expr>,
        negated: bool,
        test: Box<Test>,
    },
    Case {
        subject: Option<Box<Expr>>,
        arms: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    Function(Box<Function>),
    Extract(String, Box<Expr>),
    Row(Vec<Expr>),
    Cooperative(Box<Cooperative>),
    /// A string of a `DO` with `:(…)` in it. Text stands in `Fragment::Text`.
    Template(Vec<Fragment>),
    /// A form that only PostgreSQL evaluates, kept as it was written.
    Sql(Level, Vec<Fragment>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Test {
    Null,
    /// `IS TRUE`, `IS FALSE`, or `IS UNKNOWN` for `None`.
    Truth(Option<bool>),
    DistinctFrom(Expr),
    Between {
        symmetric: bool,
        low: Expr,
        high: Expr,
    },
    In(Vec<Expr>),
    Like(Expr),
    Unusual(Unusual),
    InGroup(GroupTerm),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unusual {
    Either,
    High,
    Low,
}

impl Unusual {
    pub fn words(self) -> &'static str {
        match self {
            Unusual::Either => "UNUSUAL",
            Unusual::High => "UNUSUALLY HIGH",
            Unusual::Low => "UNUSUALLY LOW",
        }
    }
}

/// `"term" FOR ITS key IN TAH "name" VERSION n [LEVEL n]`, which is what such a term is relaxed to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupTerm {
    pub qualifier: Qualifier,
    pub term: String,
    pub per: Vec<Expr>,
    pub tah: String,
    pub version: i32,
    pub level: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Function {
    pub name: Vec<Name>,
    pub distinct: bool,
    /// `count(*)`.
    pub star: bool,
    pub args: Vec<Expr>,
    pub filter: Option<Expr>,
    pub over: Option<Duration>,
}

impl Function {
    /// The name, if it has no schema.
    pub fn plain_name(&self) -> Option<&str> {
        match self.name.as_slice() {
            [name] => Some(&name.text),
            _ => None,
        }
    }
}

/// A condition in words, which relaxation replaces with an exact one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cooperative {
    pub subject: Expr,
    pub operator: Operator,
    /// Filled in when the rule is compiled.
    pub exact: OnceLock<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operator {
    /// `IS [NOT] [AT LEAST | AT MOST] "term" [FOR ITS key]`; the term may still be a parameter.
    Is { negated: bool, qualifier: Qualifier, term: Expr, per: Vec<Expr> },
    /// `APPROXIMATELY target [+- tolerance]`.
    Approximately { target: Expr, tolerance: Option<Expr> },
    /// `NEAR-TO target [+- distance unit]`.
    NearTo { target: Expr, within: Option<(Expr, Unit)> },
    /// `SIMILAR-TO target [THRESHOLD t]`. If any part of the subject has a weight, each has an entry.
    SimilarTo { weights: Vec<Option<Expr>>, target: Expr, threshold: Option<Expr> },
}

/// A unit of distance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Unit {
    pub name: &'static str,
    pub km: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Qualifier {
    Exactly,
    AtLeast,
    AtMost,
}

impl From<Qualifier> for watchword_tah::Qualifier {
    fn from(qualifier: Qualifier) -> Self {
        match qualifier {
            Qualifier::Exactly => Self::Exactly,
            Qualifier::AtLeast => Self::AtLeast,
            Qualifier::AtMost => Self::AtMost,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fragment {
    Text(String),
    /// Dotted words in a subquery, with their spelling. They may or may not name an event's column.
    Words(Vec<Name>, String),
    Expr(Expr),
}

/// How tightly a form binds, loosest first, as in PostgreSQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Lowest,
    Or,
    And,
    Not,
    Is,
    Compare,
    Range,
    Other,
    Add,
    Multiply,
    Power,
    Zone,
    Collate,
    Sign,
    Cast,
    Atom,
}

impl Level {
    pub fn of_operator(symbol: &str) -> Level {
        match symbol {
            "=" | "<>" | "<" | "<=" | ">" | ">=" => Level::Compare,
            "+" | "-" => Level::Add,
            "*" | "/" | "%" => Level::Multiply,
            "^" => Level::Power,
            _ => Level::Other,
        }
    }
}

/// Lists an expression's children; one body serves `&` and `&mut`.
macro_rules! children {
    ($kind:expr, $iter:ident, $($borrow:tt)+) => {
        match $kind {
            ExprKind::Null
            | ExprKind::Bool(_)
            | ExprKind::Number(_)
            | ExprKind::Text(_)
            | ExprKind::Term(_)
            | ExprKind::Param(_)
            | ExprKind::Writer { .. }
            | ExprKind::Column(_) => Vec::new(),
            ExprKind::Cast(inner, _)
            | ExprKind::Prefix(_, inner)
            | ExprKind::Not(inner)
            | ExprKind::Extract(_, inner) => vec![$($borrow)+ **inner],
            ExprKind::Binary(left, _, right) => vec![$($borrow)+ **left, $($borrow)+ **right],
            ExprKind::And(parts) | ExprKind::Or(parts) | ExprKind::Row(parts) => {
                parts.$iter().collect()
            }
            ExprKind::Test { subject, test, .. } => {
                let mut all = vec![$($borrow)+ **subject];
                match $($borrow)+ **test {
                    Test::Null | Test::Truth(_) | Test::Unusual(_) => {}
                    Test::DistinctFrom(other) | Test::Like(other) => all.push(other),
                    Test::Between { low, high, .. } => all.extend([low, high]),
                    Test::In(list) | Test::InGroup(GroupTerm { per: list, .. }) => all.extend(list),
                }
                all
            }
            ExprKind::Case { subject, arms, otherwise } => {
                let arms = arms.$iter().flat_map(|(when, then)| [when, then]);
                let subject = subject.$iter().map(|boxed| $($borrow)+ **boxed);
                subject.chain(arms).chain(otherwise.$iter().map(|boxed| $($borrow)+ **boxed)).collect()
            }
            ExprKind::Function(function) => {
                let Function { args, filter, .. } = $($borrow)+ **function;
                args.$iter().chain(filter).collect()
            }
            ExprKind::Cooperative(cooperative) => {
                let Cooperative { subject, operator, .. } = $($borrow)+ **cooperative;
                match operator {
                    Operator::Is { term, per, .. } => [subject, term].into_iter().chain(per).collect(),
                    Operator::Approximately { target, tolerance } => {
                        [subject, target].into_iter().chain(tolerance).collect()
                    }
                    Operator::NearTo { target, within } => {
                        let distance = within.$iter().map(|(distance, _)| distance);
                        [subject, target].into_iter().chain(distance).collect()
                    }
                    Operator::SimilarTo { weights, target, threshold } => {
                        let numbers = weights.$iter().flatten().chain(threshold);
                        [subject, target].into_iter().chain(numbers).collect()
                    }
                }
            }
            ExprKind::Template(fragments) | ExprKind::Sql(_, fragments) => fragments
                .$iter()
                .filter_map(|fragment| if let Fragment::Expr(expr) = fragment { Some(expr) } else { None })
                .collect(),
        }
    };
}

impl Expr {
    pub fn new(kind: ExprKind, span: Span) -> Expr {
        Expr { kind, span }
    }

    /// The parts of a row, or any other expression alone.
    pub fn parts(&self) -> &[Expr] {
        if let ExprKind::Row(parts) = &self.kind { parts } else { std::slice::from_ref(self) }
    }

    pub fn binary(left: Expr, symbol: &str, right: Expr) -> Expr {
        let span = left.span.to(right.span);
        Expr::new(ExprKind::Binary(Box::new(left), symbol.into(), Box::new(right)), span)
    }

    /// `subject IS [NOT] [AT LEAST | AT MOST] term`.
    pub fn is_term(subject: Expr, negated: bool, qualifier: Qualifier, term: Expr) -> Expr {
        let span = subject.span.to(term.span);
        let operator = Operator::Is { negated, qualifier, term, per: Vec::new() };
        let cooperative = Cooperative { subject, operator, exact: OnceLock::new() };
        Expr::new(ExprKind::Cooperative(Box::new(cooperative)), span)
    }

    pub fn children(&self) -> Vec<&Expr> {
        children!(&self.kind, iter, &)
    }

    pub fn children_mut(&mut self) -> Vec<&mut Expr> {
        children!(&mut self.kind, iter_mut, &mut)
    }

    /// The parts of a chain of `AND`s, however it is bracketed.
    pub fn conjuncts(&self) -> Vec<&Expr> {
        match &self.kind {
            ExprKind::And(parts) => parts.iter().flat_map(Expr::conjuncts).collect(),
            _ => vec![self],
        }
    }

    pub fn size(&self) -> usize {
        1 + self.children().into_iter().map(Expr::size).sum::<usize>()
    }

    /// Its size once each subject is repeated for every value that it is compared with.
    pub fn unfolded_size(&self) -> usize {
        let (subject, others) = match &self.kind {
            ExprKind::Test { test, .. } => match &**test {
                Test::Between { symmetric: true, .. } => (4, 2),
                Test::Between { .. } | Test::Unusual(_) => (2, 1),
                Test::In(list) => (list.len(), 1),
                _ => (1, 1),
            },
            ExprKind::Case { subject: Some(_), arms, .. } => (arms.len(), 1),
            ExprKind::Cooperative(_) => (2, 1),
            _ => (1, 1),
        };
        let copies = std::iter::once(subject).chain(std::iter::repeat(others));
        let parts = self.children().into_iter().zip(copies);
        parts.fold(1, |all, (part, copies)| {
            all.saturating_add(part.unfolded_size().saturating_mul(copies))
        })
    }

    pub fn height(&self) -> usize {
        1 + self.children().into_iter().map(Expr::height).max().unwrap_or(0)
    }

    pub fn level(&self) -> Level {
        match &self.kind {
            ExprKind::Or(_) => Level::Or,
            ExprKind::And(_) => Level::And,
            ExprKind::Not(_) => Level::Not,
            ExprKind::Cooperative(_) => Level::Is,
            ExprKind::Test { test, .. } => match **test {
                Test::Null | Test::Truth(_) | Test::DistinctFrom(_) => Level::Is,
                Test::Unusual(_) | Test::InGroup(_) => Level::Is,
                Test::Between { .. } | Test::In(_) | Test::Like(_) => Level::Range,
            },
            ExprKind::Binary(_, symbol, _) => Level::of_operator(symbol),
            ExprKind::Prefix(symbol, _) if symbol == "-" || symbol == "+" => Level::Sign,
            ExprKind::Prefix(..) => Level::Other,
            ExprKind::Cast(..) => Level::Cast,
            ExprKind::Sql(level, _) => *level,
            _ => Level::Atom,
        }
    }
}
