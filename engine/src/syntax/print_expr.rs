//! Prints expressions with the fewest brackets that keep their meaning, here and in PostgreSQL.

use std::fmt::{self, Display, Formatter};

use super::expr::{
    Cooperative, Expr, ExprKind, Fragment, Function, GroupTerm, Level, Operator, Qualifier, Test,
};
use super::name::double_quoted;
use super::writer::print_fact;

/// A string literal that reads the same whatever `standard_conforming_strings` is.
pub fn quote_text(text: &str) -> String {
    let doubled = text.replace('\'', "''");
    match text.contains(['\\', '\r']) {
        true => format!("E'{}'", doubled.replace('\\', "\\\\").replace('\r', "\\r")),
        false => format!("'{doubled}'"),
    }
}

pub(crate) fn join<T: Display>(items: impl IntoIterator<Item = T>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}

/// An argument of a `DO`, where `:(` in a string has a meaning.
pub(crate) fn argument(expr: &Expr) -> String {
    Printer { in_argument: true }.print(expr)
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&PLAIN.print(self))
    }
}

#[derive(Clone, Copy)]
struct Printer {
    in_argument: bool,
}

const PLAIN: Printer = Printer { in_argument: false };

impl Printer {
    /// Brackets `expr` unless it binds more tightly than `floor`.
    fn above(self, floor: Level, expr: &Expr) -> String {
        if expr.level() > floor { self.print(expr) } else { format!("({})", self.print(expr)) }
    }

    fn list(self, exprs: &[Expr]) -> String {
        join(exprs.iter().map(|expr| self.print(expr)), ", ")
    }

    fn print(self, expr: &Expr) -> String {
        let level = expr.level();
        let operands = |parts: &[Expr], between| {
            join(parts.iter().map(|part| self.above(level, part)), between)
        };
        match &expr.kind {
            ExprKind::Null => "NULL".into(),
            ExprKind::Bool(value) => if *value { "TRUE" } else { "FALSE" }.into(),
            ExprKind::Number(digits) => digits.clone(),
            ExprKind::Text(text) if self.in_argument => quote_text(&text.replace(":(", "::(")),
            ExprKind::Text(text) => quote_text(text),
            ExprKind::Term(term) => double_quoted(term),
            ExprKind::Param(name) => format!("${name}$"),
            ExprKind::Column(names) => join(names, "."),
            ExprKind::Writer { step, fact } => {
                join(step.iter().map(ToString::to_string).chain([print_fact(fact)]), ".")
            }
            ExprKind::Cast(inner, name) => self.cast(inner, name),
            ExprKind::Prefix(symbol, inner) => {
                let operand = self.above(Level::Sign, inner);
                format!("{symbol}{}{operand}", if level == Level::Sign { "" } else { " " })
            }
            ExprKind::Binary(left, symbol, right) => {
                let chains = level != Level::Compare
                    && left.level() == level
                    && matches!(left.kind, ExprKind::Binary(..));
                let left = if chains { self.print(left) } else { self.above(level, left) };
                format!("{left} {symbol} {}", self.above(level, right))
            }
            ExprKind::Not(inner) => format!("NOT {}", self.above(Level::Cast, inner)),
            ExprKind::And(parts) => operands(parts, " AND "),
            ExprKind::Or(parts) => operands(parts, " OR "),
            ExprKind::Test { subject, negated, test } => {
                format!("{} {}", self.above(level, subject), self.test(*negated, test))
            }
            ExprKind::Case { subject, arms, otherwise } => {
                let subject = subject.iter().map(|subject| self.print(subject));
                let arms = arms.iter().map(|(when, then)| {
                    format!("WHEN {} THEN {}", self.print(when), self.print(then))
                });
                let otherwise = otherwise.iter().map(|last| format!("ELSE {}", self.print(last)));
                format!("CASE {} END", join(subject.chain(arms).chain(otherwise), " "))
            }
            ExprKind::Function(function) => self.function(function),
            ExprKind::Extract(field, from) => format!("extract({field} FROM {})", self.print(from)),
            ExprKind::Row(parts) => format!("({})", self.list(parts)),
            ExprKind::Cooperative(cooperative) => self.cooperative(cooperative),
            ExprKind::Template(fragments) => template(fragments),
            ExprKind::Sql(_, fragments) => sql(level, fragments),
        }
    }

    fn cast(self, inner: &Expr, name: &str) -> String {
        let reads_better_first = matches!(name, "interval" | "date" | "timestamp" | "timestamptz");
        match inner.kind {
            ExprKind::Text(_) if reads_better_first => format!("{name} {}", self.print(inner)),
            _ => format!("{}::{name}", self.above(Level::Sign, inner)),
        }
    }

    fn test(self, negated: bool, test: &Test) -> String {
        let not = if negated { "NOT " } else { "" };
        let operand = |expr| self.above(Level::Range, expr);
        match test {
            Test::Null => format!("IS {not}NULL"),
            Test::Truth(Some(true)) => format!("IS {not}TRUE"),
            Test::Truth(Some(false)) => format!("IS {not}FALSE"),
            Test::Truth(None) => format!("IS {not}UNKNOWN"),
            Test::DistinctFrom(other) => format!("IS {not}DISTINCT FROM {}", operand(other)),
            Test::Between { symmetric, low, high } => {
                let symmetric = if *symmetric { "SYMMETRIC " } else { "" };
                format!("{not}BETWEEN {symmetric}{} AND {}", operand(low), operand(high))
            }
            Test::In(list) => format!("{not}IN ({})", self.list(list)),
            Test::Like(pattern) => format!("{not}LIKE {}", operand(pattern)),
            Test::Unusual(side) => format!("IS {not}{}", side.words()),
            Test::InGroup(GroupTerm { qualifier, term, per, tah, version, level }) => {
                let term = self.term(negated, *qualifier, double_quoted(term), per);
                let level = if *level > 0 { format!(" LEVEL {level}") } else { String::new() };
                format!("{term} IN TAH {} VERSION {version}{level}", quote_text(tah))
            }
        }
    }

    fn term(self, negated: bool, qualifier: Qualifier, term: impl Display, per: &[Expr]) -> String {
        let qualifier = match qualifier {
            Qualifier::Exactly => "",
            Qualifier::AtLeast => "AT LEAST ",
            Qualifier::AtMost => "AT MOST ",
        };
        let per = match per {
            [] => String::new(),
            [only] => format!(" FOR ITS {}", self.above(Level::Range, only)),
            _ => format!(" FOR ITS ({})", self.list(per)),
        };
        format!("IS {}{qualifier}{term}{per}", if negated { "NOT " } else { "" })
    }

    fn function(self, function: &Function) -> String {
        let Function { name, distinct, star, args, filter, over } = function;
        let args = if *star { "*".into() } else { self.list(args) };
        let distinct = if *distinct { "DISTINCT " } else { "" };
        let mut text = format!("{}({distinct}{args})", join(name, "."));
        if let Some(filter) = filter {
            text += &format!(" FILTER (WHERE {})", self.print(filter));
        }
        if let Some(over) = over {
            text += &format!(" OVER {over}");
        }
        text
    }

    fn cooperative(self, cooperative: &Cooperative) -> String {
        let operand = |expr| self.above(Level::Is, expr);
        let after = |word: &str, expr: &Option<Expr>| {
            expr.as_ref()
                .map_or(String::new(), |expr| format!(" {word} {}", self.above(Level::Is, expr)))
        };
        let subject = operand(&cooperative.subject);
        match &cooperative.operator {
            Operator::Approximately { target, tolerance } => {
                format!("{subject} APPROXIMATELY {}{}", operand(target), after("+-", tolerance))
            }
            Operator::NearTo { target, within } => {
                let within =
                    within.iter().map(|(far, unit)| format!(" +- {} {}", operand(far), unit.name));
                format!("{subject} NEAR-TO {}{}", operand(target), join(within, ""))
            }
            Operator::SimilarTo { weights, target, threshold } => {
                let parts = cooperative.subject.children().into_iter().zip(weights);
                let parts = parts.map(|(part, weight)| self.print(part) + &after("WEIGHT", weight));
                let subject =
                    if weights.is_empty() { subject } else { format!("({})", join(parts, ", ")) };
                format!("{subject} SIMILAR-TO {}{}", operand(target), after("THRESHOLD", threshold))
            }
            Operator::Is { negated, qualifier, term, per } => {
                format!("{subject} {}", self.term(*negated, *qualifier, term, per))
            }
        }
    }
}

fn template(fragments: &[Fragment]) -> String {
    let mut text = String::new();
    for fragment in fragments {
        match fragment {
            Fragment::Text(plain) | Fragment::Words(_, plain) => {
                text += &plain.replace(":(", "::(")
            }
            Fragment::Expr(expr) => {
                // A parameter's value may end in a colon, which would escape what follows.
                let colons = text.split_off(text.trim_end_matches(':').len());
                if !colons.is_empty() {
                    text += &format!(":('{colons}')");
                }
                text += &format!(":({expr})");
            }
        }
    }
    quote_text(&text)
}

fn sql(level: Level, fragments: &[Fragment]) -> String {
    let mut text = String::new();
    for (index, fragment) in fragments.iter().enumerate() {
        let is = |other: Option<usize>, mark: &str| matches!(other.and_then(|at| fragments.get(at)), Some(Fragment::Text(text)) if text == mark);
        let bracketed = is(index.checked_sub(1), "(") && is(Some(index + 1), ")");
        match fragment {
            Fragment::Text(plain) | Fragment::Words(_, plain) => text += plain,
            Fragment::Expr(expr) => {
                let floor = if bracketed { Level::Lowest } else { level.min(Level::Cast) };
                text += &PLAIN.above(floor, expr);
            }
        }
    }
    text
}
