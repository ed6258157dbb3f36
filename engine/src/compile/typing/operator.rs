//! The listed operators, and the types that the engine applies them to.

use super::coerce::{Listed, Operand, Stop, common, is_ordered, listed_if, shared, typed};
use super::{Context, json};
use crate::compile::writer::Whose;
use crate::compile::{Compiler, is_in, zone};
use crate::diagnostic::Fault;
use crate::plan::{Comparison, Expr as Plan, Typed};
use crate::row::Type;
use crate::syntax::expr::{Expr, ExprKind, Fragment, Test};
use crate::value::like::Like;
use crate::value::number::Unary;
use crate::value::temporal::Field;
use crate::value::{Arithmetic, Value, input};

impl Compiler<'_> {
    pub(in crate::compile) fn listed(&mut self, expr: &Expr, context: Context) -> Listed<Operand> {
        // What an operator has converted so far is not its next operand's doing.
        let outer = self.stake.take();
        let listed = self.listed_node(expr, context);
        if let Ok(Operand::Typed(typed)) = &listed {
            self.zone_for(zone::of_operation(&typed.expr));
            self.claim_zone_for(expr, context.scope);
        }
        self.stake.set(outer);
        listed
    }

    fn listed_node(&mut self, expr: &Expr, context: Context) -> Listed<Operand> {
        Ok(match &expr.kind {
            ExprKind::Null => Operand::Literal(None),
            ExprKind::Text(text) => Operand::Literal(Some(text.clone())),
            ExprKind::Bool(value) => boolean(Plan::Const(Value::Bool(*value))),
            ExprKind::Number(digits) => self.number(digits)?,
            ExprKind::Column(names) => Operand::Typed(self.resolve(names, context.scope)?.typed()),
            ExprKind::Writer { step, fact } => match self.whose(expr, step, context.scope)? {
                Whose::Writer(step) => Operand::Typed(self.of_writer(step, fact)),
                Whose::Ours(_) => return Err(Stop::Unlisted),
            },
            ExprKind::Cast(inner, name) => self.cast_to(inner, name, context)?,
            ExprKind::Binary(left, symbol, right) if is_in(json::OPERATORS, symbol) => {
                self.json((left, symbol, right), context)?
            }
            ExprKind::Sql(_, fragments) => boolean(self.ilike(fragments, context)?),
            ExprKind::Prefix(symbol, inner) if symbol == "-" => self.negative(inner, context)?,
            ExprKind::Binary(left, symbol, right) => {
                let (left, right) = (self.part(left, context)?, self.part(right, context)?);
                self.binary(left, symbol, right)?
            }
            ExprKind::Not(inner) => boolean(not(self.truth(inner, context)?)),
            ExprKind::And(parts) => boolean(Plan::And(self.truths(parts, context)?)),
            ExprKind::Or(parts) => boolean(Plan::Or(self.truths(parts, context)?)),
            ExprKind::Test { subject, negated, test } => {
                let tested = if super::words::is_in_words(test) {
                    self.in_words(expr, context.scope)?
                } else {
                    let subject = self.part(subject, context)?;
                    self.test(subject, test, context)?
                };
                boolean(if *negated { not(tested) } else { tested })
            }
            ExprKind::Case { subject, arms, otherwise } => {
                self.case(subject.as_deref(), arms, otherwise.as_deref(), context)?
            }
            ExprKind::Function(function) => self.function(function, expr.span, context)?,
            ExprKind::Extract(field, from) => {
                let from = self.part(from, context)?.settle();
                let field = Field::of(field, &from.kind).ok_or(Stop::Unlisted)?;
                typed(Plan::Extract(field, Box::new(from)), Type::Numeric)
            }
            ExprKind::Template(fragments) => self.template(fragments, context)?,
            ExprKind::Term(term) => {
                let message = format!("the term \"{term}\" stands where a value is needed");
                let hint = "a term goes after IS or =; pass text in single quotes";
                return Err(Fault::new("type", expr.span, message).hint(hint).into());
            }
            _ => return Err(Stop::Unlisted),
        })
    }

    fn cast_to(&mut self, inner: &Expr, name: &str, context: Context) -> Listed<Operand> {
        let kind = Type::named(name).ok_or(Stop::Unlisted)?;
        let cast = match self.part(inner, context)? {
            Operand::Typed(from) if context.may_be_unsure && input::reads(&from.kind, &kind) => {
                Plan::Input(Box::new(from), kind.clone())
            }
            inner => inner.cast(&kind, self)?,
        };
        Ok(typed(cast, kind))
    }

    /// A literal has the narrowest of `integer`, `bigint` and `numeric` that holds it.
    fn number(&self, digits: &str) -> Listed<Operand> {
        let found = [Type::Int4, Type::Int8, Type::Numeric].into_iter().find_map(|kind| {
            Some(typed(Plan::Const(Value::literal(&kind, digits, self.options.zone)?), kind))
        });
        found.ok_or(Stop::Unlisted)
    }

    fn negative(&mut self, inner: &Expr, context: Context) -> Listed<Operand> {
        if let ExprKind::Number(digits) = &inner.kind {
            return self.number(&format!("-{digits}"));
        }
        let inner = self.part(inner, context)?.settle();
        let kind = inner.kind.clone();
        listed_if(kind.is_number() || kind == Type::Interval)?;
        Ok(typed(Plan::Unary(Unary::Negate, Box::new(inner)), kind))
    }

    pub(super) fn truth(&mut self, expr: &Expr, context: Context) -> Listed<Plan> {
        self.part(expr, context)?.exactly(&Type::Bool, self)
    }

    fn truths(&mut self, parts: &[Expr], context: Context) -> Listed<Vec<Plan>> {
        parts.iter().map(|part| self.truth(part, context)).collect()
    }

    fn binary(&self, left: Operand, symbol: &str, right: Operand) -> Listed<Operand> {
        let compare =
            |comparison| self.compare(left.clone(), comparison, right.clone()).map(boolean);
        let op = match symbol {
            "=" => return compare(Comparison::Equal),
            "<>" => return compare(Comparison::NotEqual),
            "<" => return compare(Comparison::Less),
            "<=" => return compare(Comparison::AtMost),
            ">" => return compare(Comparison::Greater),
            ">=" => return compare(Comparison::AtLeast),
            "||" => return self.concatenate(left, right),
            "+" => Arithmetic::Add,
            "-" => Arithmetic::Subtract,
            "*" => Arithmetic::Multiply,
            "/" => Arithmetic::Divide,
            "%" => Arithmetic::Modulo,
            _ => return Err(Stop::Unlisted),
        };
        match shared(&left, &right) {
            Ok(kind) if kind.is_number() => {
                listed_if(
                    op != Arithmetic::Modulo || !matches!(kind, Type::Float4 | Type::Float8),
                )?;
                Ok(typed(
                    Plan::Number(op, kind.clone(), self.pair(left, &kind, right, &kind)?),
                    kind,
                ))
            }
            _ => self.temporal(left, op, right),
        }
    }

    pub(super) fn pair(
        &self,
        left: Operand,
        a: &Type,
        right: Operand,
        b: &Type,
    ) -> Listed<Box<[Plan; 2]>> {
        Ok(Box::new([left.cast(a, self)?, right.cast(b, self)?]))
    }

    fn compare(&self, left: Operand, comparison: Comparison, right: Operand) -> Listed<Plan> {
        let kind = shared(&left, &right)?;
        listed_if(
            is_ordered(&kind) || matches!(comparison, Comparison::Equal | Comparison::NotEqual),
        )?;
        Ok(Plan::Compare(comparison, self.pair(left, &kind, right, &kind)?))
    }

    fn concatenate(&self, left: Operand, right: Operand) -> Listed<Operand> {
        let is_text = |operand: &Operand| operand.kind().is_none_or(|kind| *kind == Type::Text);
        listed_if(is_text(&left) || is_text(&right))?;
        let parts = (*self.pair(left, &Type::Text, right, &Type::Text)?).into();
        Ok(typed(Plan::Concat { parts, skip_nulls: false }, Type::Text))
    }

    fn temporal(&self, left: Operand, op: Arithmetic, right: Operand) -> Listed<Operand> {
        use Arithmetic::{Add, Divide, Multiply, Subtract};
        use Type::{Date, Float8, Int2, Int4, Interval, Timestamp, Timestamptz};
        let a = left.kind().ok_or(Stop::Unlisted)?.clone();
        let b = match right.kind() {
            None if op == Add && matches!(a, Timestamp | Timestamptz) => Interval,
            kind => kind.ok_or(Stop::Unlisted)?.clone(),
        };
        let (a, b, result) = match (&a, op, &b) {
            (Date, Add | Subtract, Int2 | Int4) => (Date, Int4, Date),
            (Date, Subtract, Date) => (Date, Date, Int4),
            (Date | Timestamp, Add | Subtract, Interval) => (Timestamp, Interval, Timestamp),
            (Timestamptz | Interval, Add | Subtract, Interval) => (a.clone(), Interval, a),
            (_, Subtract, _) if a.is_time() && b.is_time() => {
                let kind = common([&left, &right])?;
                (kind.clone(), kind, Interval)
            }
            (Interval, Multiply | Divide, _) if b.is_number() => (Interval, Float8, Interval),
            (_, Multiply, Interval) if a.is_number() => return self.temporal(right, op, left),
            (Interval | Int2 | Int4, Add, _) if b.is_time() => {
                return self.temporal(right, op, left);
            }
            _ => return Err(Stop::Unlisted),
        };
        Ok(typed(Plan::Temporal(op, result.clone(), self.pair(left, &a, right, &b)?), result))
    }

    fn test(&mut self, subject: Operand, test: &Test, context: Context) -> Listed<Plan> {
        Ok(match test {
            Test::Null => {
                // A composite is NULL when all its fields are, which its text does not show.
                listed_if(!matches!(subject.kind(), Some(Type::Composite(_))))?;
                Plan::IsNull(Box::new(subject.settle().expr))
            }
            Test::Truth(truth) => {
                let wanted = Plan::Const(truth.map_or(Value::Null, Value::Bool));
                not(Plan::Distinct(Box::new([subject.exactly(&Type::Bool, self)?, wanted])))
            }
            Test::DistinctFrom(other) => {
                let other = self.part(other, context)?;
                let kind = shared(&subject, &other)?;
                Plan::Distinct(self.pair(subject, &kind, other, &kind)?)
            }
            Test::Between { symmetric, low, high } => {
                let (low, high) = (self.part(low, context)?, self.part(high, context)?);
                let between = |low: &Operand, high: &Operand| -> Listed<Plan> {
                    Ok(Plan::And(vec![
                        self.compare(subject.clone(), Comparison::AtLeast, low.clone())?,
                        self.compare(subject.clone(), Comparison::AtMost, high.clone())?,
                    ]))
                };
                match symmetric {
                    true => Plan::Or(vec![between(&low, &high)?, between(&high, &low)?]),
                    false => between(&low, &high)?,
                }
            }
            Test::In(list) => {
                let list = self.operands(list, context)?;
                // PostgreSQL gives the constants of a list one type, which can change how the rest are read.
                let kind = common(list.iter().chain([&subject]))?;
                let is_float = matches!(kind, Type::Float4 | Type::Float8);
                listed_if(!kind.is_time() || subject.kind() == Some(&kind))?;
                listed_if(subject.kind().is_some_and(|found| !is_float || *found == Type::Float8))?;
                let tests = list
                    .into_iter()
                    .map(|item| self.compare(subject.clone(), Comparison::Equal, item));
                Plan::Or(tests.collect::<Listed<_>>()?)
            }
            Test::Like(pattern) => {
                let ExprKind::Text(pattern) = &pattern.kind else { return Err(Stop::Unlisted) };
                let pattern = Like::new(pattern).ok_or(Stop::Unlisted)?;
                Plan::Like(Box::new(subject.exactly(&Type::Text, self)?), pattern)
            }
            Test::Unusual(_) | Test::InGroup(_) => return Err(Stop::Unlisted),
        })
    }

    pub(super) fn operands(&mut self, exprs: &[Expr], context: Context) -> Listed<Vec<Operand>> {
        exprs.iter().map(|expr| self.part(expr, context)).collect()
    }

    fn case(
        &mut self,
        subject: Option<&Expr>,
        arms: &[(Expr, Expr)],
        otherwise: Option<&Expr>,
        context: Context,
    ) -> Listed<Operand> {
        let subject = subject.map(|subject| self.part(subject, context)).transpose()?;
        let otherwise =
            otherwise.map_or(Ok(Operand::Literal(None)), |last| self.part(last, context))?;
        let mut tests = Vec::new();
        let mut results = Vec::new();
        for (when, then) in arms {
            let when = self.part(when, context)?;
            tests.push(match subject.clone().map(Operand::settle) {
                Some(subject) => self.compare(Operand::Typed(subject), Comparison::Equal, when)?,
                None => when.exactly(&Type::Bool, self)?,
            });
            results.push(self.part(then, context)?);
        }
        let kind = common(results.iter().chain([&otherwise]))?;
        let results: Listed<Vec<_>> =
            results.into_iter().map(|result| result.cast(&kind, self)).collect();
        let otherwise = Box::new(otherwise.cast(&kind, self)?);
        Ok(typed(Plan::Case(tests.into_iter().zip(results?).collect(), otherwise), kind))
    }

    fn template(&mut self, fragments: &[Fragment], context: Context) -> Listed<Operand> {
        let parts = fragments.iter().map(|fragment| match fragment {
            Fragment::Expr(expr) => match self.part(expr, context)? {
                // Such a value is its text already.
                Operand::Typed(Typed { expr, kind: Type::Json | Type::Array(_) | Type::Other }) => {
                    Ok(expr)
                }
                other => other.cast(&Type::Text, self),
            },
            Fragment::Text(text) | Fragment::Words(_, text) => {
                Ok(Plan::Const(Value::Text(text.clone().into())))
            }
        });
        Ok(typed(
            Plan::Concat { parts: parts.collect::<Listed<_>>()?, skip_nulls: true },
            Type::Text,
        ))
    }
}

fn boolean(expr: Plan) -> Operand {
    typed(expr, Type::Bool)
}

fn not(expr: Plan) -> Plan {
    Plan::Not(Box::new(expr))
}
