//! The cooperative operators: `APPROXIMATELY`, `NEAR-TO` and `SIMILAR-TO`; and a term's `FOR ITS`.

use std::str::FromStr;
use std::sync::OnceLock;

use super::expr::{Cooperative, Expr, ExprKind, GroupTerm, Level, Operator, Qualifier, Test, Unit};
use super::lexer::Kind;
use super::operator::test;
use super::parser::Parser;
use crate::diagnostic::Fallible;
use crate::time::Duration;

const UNITS: [(&[&str], f64); 4] = [
    (&["km", "kilometres", "kilometers"], 1.0),
    (&["m", "metres", "meters"], 0.001),
    (&["miles", "mile", "mi"], 1.609_344),
    (&["nmi"], 1.852),
];

impl Parser<'_> {
    /// What follows the subject, from the operator's own word on.
    pub(super) fn cooperative(&mut self, subject: Expr) -> Fallible<ExprKind> {
        let operator = if self.eat("APPROXIMATELY") {
            let target = self.tighter_than(Level::Is)?;
            Operator::Approximately { target, tolerance: self.after("+-", Self::tolerance)? }
        } else if self.eat("NEAR-TO") {
            let target = self.tighter_than(Level::Is)?;
            Operator::NearTo { target, within: self.after("+-", Self::distance)? }
        } else {
            self.similar_to(Vec::new())?
        };
        Ok(in_words(subject, operator))
    }

    /// What follows `subject IS "term" FOR ITS`.
    pub(super) fn for_its(
        &mut self,
        subject: Expr,
        (negated, qualifier): (bool, Qualifier),
        term: Expr,
    ) -> Fallible<ExprKind> {
        let per = self.tighter_than(Level::Range)?.parts().to_vec();
        let (ExprKind::Term(word), true) = (&term.kind, self.is("IN TAH")) else {
            return Ok(in_words(subject, Operator::Is { negated, qualifier, term, per }));
        };
        self.eat("IN TAH");
        let Kind::Text(tah) = self.peek(0).clone() else {
            return Err(self.expected("a TAH's name in single quotes"));
        };
        self.advance();
        self.expect("VERSION")?;
        let version = self.whole_number()?;
        let level = self.after("LEVEL", Self::whole_number)?.unwrap_or(0);
        let term = GroupTerm { qualifier, term: word.clone(), per, tah, version, level };
        Ok(test(subject, negated, Test::InGroup(term)))
    }

    fn whole_number<N: FromStr>(&mut self) -> Fallible<N> {
        let number =
            if let Kind::Number(digits) = self.peek(0) { digits.parse().ok() } else { None };
        let number = number.ok_or_else(|| self.expected("a whole number"))?;
        self.advance();
        Ok(number)
    }

    /// `(a)` or `(a, b)`. With a weight in it, it can only be the subject of `SIMILAR-TO`.
    pub(super) fn bracketed(&mut self) -> Fallible<ExprKind> {
        let start = self.span();
        self.expect("(")?;
        let parts =
            self.list(|parser| Ok((parser.expr()?, parser.after("WEIGHT", Self::expr)?)))?;
        self.expect(")")?;
        let (mut parts, weights): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        if weights.iter().any(Option::is_some) {
            let subject = Expr::new(ExprKind::Row(parts), self.since(start));
            return Ok(in_words(subject, self.similar_to(weights)?));
        }
        Ok(if parts.len() == 1 { parts.remove(0).kind } else { ExprKind::Row(parts) })
    }

    fn similar_to(&mut self, weights: Vec<Option<Expr>>) -> Fallible<Operator> {
        self.expect("SIMILAR-TO")?;
        let target = self.tighter_than(Level::Is)?;
        let threshold = self.after("THRESHOLD", |parser| parser.tighter_than(Level::Is))?;
        Ok(Operator::SimilarTo { weights, target, threshold })
    }

    fn after<T>(
        &mut self,
        keyword: &str,
        parse: impl FnOnce(&mut Self) -> Fallible<T>,
    ) -> Fallible<Option<T>> {
        self.eat(keyword).then(|| parse(self)).transpose()
    }

    /// A value, or a duration such as `2 days`.
    fn tolerance(&mut self) -> Fallible<Expr> {
        let start = self.span();
        let has_unit = matches!(self.peek(1), Kind::Word(word) if Duration::unit(word).is_some());
        if !has_unit || !matches!(self.peek(0), Kind::Number(_)) {
            return self.tighter_than(Level::Is);
        }
        let text = Expr::new(ExprKind::Text(self.duration()?.to_string()), self.since(start));
        Ok(Expr::new(ExprKind::Cast(Box::new(text), "interval".into()), self.since(start)))
    }

    fn distance(&mut self) -> Fallible<(Expr, Unit)> {
        let amount = self.tighter_than(Level::Is)?;
        match UNITS.iter().find(|(names, _)| names.iter().any(|name| self.eat(name))) {
            Some((names, km)) => Ok((amount, Unit { name: names[0], km: *km })),
            None => Err(self.expected("a unit of distance").hint("write km, m, miles or nmi")),
        }
    }
}

fn in_words(subject: Expr, operator: Operator) -> ExprKind {
    ExprKind::Cooperative(Box::new(Cooperative { subject, operator, exact: OnceLock::new() }))
}
