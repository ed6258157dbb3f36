//! The listed functions, and those that read more than one event: `PREV`, `OVER` and aggregates.

use std::cmp::Ordering;

use super::coerce::{Listed, Operand, Stop, common, is_ordered, listed_if, typed};
use super::{Context, describe, fold_of, is_stateful};
use crate::compile::Compiler;
use crate::compile::scope::Scope;
use crate::diagnostic::{Fallible, Fault, Span};
use crate::limits;
use crate::plan::{
    Aggregate, Expr as Plan, Fold, Note, NoteKind, Source, StepId, Steps, Typed, Window,
};
use crate::row::Type;
use crate::syntax::expr::{Expr, ExprKind, Function};
use crate::value::Value;
use crate::value::number::Unary;
use crate::value::temporal::Unit;

impl Compiler<'_> {
    pub(super) fn function(
        &mut self,
        function: &Function,
        span: Span,
        context: Context,
    ) -> Listed<Operand> {
        if is_stateful(function) {
            return Ok(Operand::Typed(self.history(function, span, context.scope)?));
        }
        listed_if(!function.star && !function.distinct && function.filter.is_none())?;
        let name = function.plain_name().ok_or(Stop::Unlisted)?;
        let args = self.operands(&function.args, context)?;
        self.call((name, function), args, context)
    }

    /// Its arguments are compiled before it, so that its large frame is on the stack only once.
    fn call(
        &self,
        (name, function): (&str, &Function),
        mut args: Vec<Operand>,
        context: Context,
    ) -> Listed<Operand> {
        let all = |args: Vec<Operand>, kind: &Type| -> Listed<Vec<Plan>> {
            args.into_iter().map(|arg| arg.cast(kind, self)).collect()
        };
        Ok(match (name, args.len()) {
            ("now", 0) => typed(Plan::Now, Type::Timestamptz),
            ("coalesce", 1..) => {
                let kind = common(&args)?;
                typed(Plan::Coalesce(all(args, &kind)?), kind)
            }
            ("greatest" | "least", 1..) => {
                let kind = common(&args)?;
                listed_if(is_ordered(&kind))?;
                let wanted = if name == "least" { Ordering::Less } else { Ordering::Greater };
                typed(Plan::Extreme(wanted, all(args, &kind)?), kind)
            }
            ("nullif", 2) => {
                // The result has the first argument's type only where comparing does not convert it.
                let (kind, first_kind) =
                    (common(&args)?, args[0].kind().ok_or(Stop::Unlisted)?.clone());
                let both_real = args[1].kind().is_none_or(|other| *other == Type::Float4);
                listed_if(kind == first_kind && (kind != Type::Float4 || both_real))?;
                let other = args.remove(1);
                typed(Plan::NullIf(self.pair(args.remove(0), &kind, other, &kind)?), kind)
            }
            ("length" | "char_length", 1) => typed(
                Plan::Length(Box::new(args.remove(0).exactly(&Type::Text, self)?)),
                Type::Int4,
            ),
            ("lower" | "upper", 1) => {
                let subject = (&function.args[0], args.remove(0));
                typed(self.recase(subject, name == "upper", None, context)?, Type::Text)
            }
            ("date_trunc", 2) => {
                let ExprKind::Text(unit) = &function.args[0].kind else {
                    return Err(Stop::Unlisted);
                };
                let (unit, from) = (Unit::of(unit).ok_or(Stop::Unlisted)?, args.remove(1).settle());
                let kind = from.kind.clone();
                listed_if(matches!(kind, Type::Timestamp | Type::Timestamptz))?;
                typed(Plan::Truncate(unit, Box::new(from)), kind)
            }
            ("round", 2) => {
                let ExprKind::Number(places) = &function.args[1].kind else {
                    return Err(Stop::Unlisted);
                };
                let value = args.remove(0).exactly(&Type::Numeric, self)?;
                let places = places.parse().map_err(|_| Stop::Unlisted)?;
                typed(Plan::Round(Box::new(value), places), Type::Numeric)
            }
            (_, 1) => self.of_number(name, args.remove(0))?,
            _ => return Err(Stop::Unlisted),
        })
    }

    fn of_number(&self, name: &str, arg: Operand) -> Listed<Operand> {
        let op = match name {
            "abs" => Unary::Abs,
            "round" => Unary::Round,
            "floor" => Unary::Floor,
            "ceil" | "ceiling" => Unary::Ceil,
            _ => return Err(Stop::Unlisted),
        };
        let kind = arg.kind().filter(|kind| kind.is_number()).ok_or(Stop::Unlisted)?;
        let kind =
            if op == Unary::Abs || *kind == Type::Numeric { kind.clone() } else { Type::Float8 };
        let arg = Typed { expr: arg.cast(&kind, self)?, kind: kind.clone() };
        Ok(typed(Plan::Unary(op, Box::new(arg)), kind))
    }

    /// The one step whose events `PREV`, `OVER` or an aggregate ranges over.
    pub(super) fn step_of_history(
        &self,
        function: &Function,
        span: Span,
        scope: Scope,
    ) -> Fallible<StepId> {
        let mut steps = Steps::NONE;
        for part in function.args.iter().chain(&function.filter) {
            let reads = self.reads(part, scope)?;
            if reads.history {
                return Err(misuse(part.span, "PREV, OVER and aggregates cannot be nested")
                    .hint("use each of them by itself, and combine the results"));
            }
            steps |= reads.steps;
        }
        let found =
            if steps.is_empty() { scope.subject.or(scope.visible.only()) } else { steps.only() };
        found.ok_or_else(|| {
            misuse(span, "this has to range over exactly one step")
                .hint("name that step's columns in it and no other's, as in count(step.id)")
        })
    }

    fn history(&mut self, function: &Function, span: Span, scope: Scope) -> Fallible<Typed> {
        let step = self.step_of_history(function, span, scope)?;
        // In there `now()` is each event's own time.
        let inner = Scope { step: Some(step), ..scope };
        let text = |over| {
            Expr::new(ExprKind::Function(Box::new(Function { over, ..function.clone() })), span)
        };
        let (window, kind) = match (fold_of(function), function.over) {
            (Some(fold), None) if scope.step == Some(step) => {
                let name = format!("{fold:?}").to_lowercase();
                let hint = match self.rule.alert {
                    Some(_) => {
                        "add OVER 10 minutes for recent rows; for all of a table, write DEFINE QUERY total AS \
                                (SELECT count(*) AS n FROM …) EVERY 1 minute PER (); ALERT total WHILE n > 1000"
                    }
                    None => "add OVER 10 minutes, or name a repeated step: count(step.id)",
                };
                return Err(
                    misuse(span, format!("{name} has no events to range over here")).hint(hint)
                );
            }
            (Some(fold), None) => {
                let (aggregate, kind) = self.aggregate(fold, function, span, inner)?;
                self.folded |= Steps::of(step);
                return Ok(Typed { expr: Plan::Aggregate(step, Box::new(aggregate)), kind });
            }
            (Some(fold), Some(over)) if over.0 > 0 && !matches!(fold, Fold::First | Fold::Last) => {
                let (aggregate, kind) = self.aggregate(fold, function, span, inner)?;
                (Window::Over(aggregate, over.0), kind)
            }
            (None, None) => self.previous(function, span, inner)?,
            _ => {
                return Err(misuse(
                    span,
                    "OVER goes with count, sum, avg, min or max, and a length of time",
                )
                .hint("write avg(price) OVER 10 minutes"));
            }
        };
        self.may_have_history(step, span, "PREV and OVER need")?;
        // The id leaves the duration out, so that an edit to it keeps the history.
        let id = text(None).to_string();
        let how = NoteKind::Window(window);
        let index = self.note(step, Note { id, kind: kind.clone(), how });
        self.steps[step].step.needed_notes = self.steps[step].step.notes.len();
        Ok(Typed { expr: Plan::Note { step, index }, kind })
    }

    /// `needs` names what asks, with its verb.
    pub(super) fn may_have_history(&self, step: StepId, span: Span, needs: &str) -> Fallible<()> {
        let draft = &self.steps[step];
        if !matches!(draft.step.source, Source::Rows { .. }) {
            return Err(misuse(span, format!("{needs} inserts, updates or deletes"))
                .hint("use a step such as INSERT ON readings"));
        }
        draft.per.map(drop).ok_or_else(|| {
            Fault::new("needs_key", span, format!("{needs} a key"))
                .hint("add PER column to keep a history for each value, or PER () for one history")
        })
    }

    /// Adds a note to a step, unless it has the same one.
    pub(super) fn note(&mut self, step: StepId, mut note: Note) -> usize {
        let length = |note: &Note| match note.how {
            NoteKind::Window(Window::Over(_, length)) => Some(length),
            _ => None,
        };
        let notes = &mut self.steps[step].step.notes;
        while let Some(index) = notes.iter().position(|known| known.id == note.id) {
            if length(&notes[index]) == length(&note) {
                return index;
            }
            note.id.push('\'');
        }
        notes.push(note);
        notes.len() - 1
    }

    fn previous(
        &mut self,
        function: &Function,
        span: Span,
        scope: Scope,
    ) -> Fallible<(Window, Type)> {
        let back = match function.args.as_slice() {
            [_] => Some(1),
            [_, Expr { kind: ExprKind::Number(digits), .. }] => digits.parse().ok(),
            _ => None,
        };
        let is_plain = !function.distinct && function.filter.is_none();
        let back = back.filter(|back| is_plain && (1..=limits::TIMES).contains(back)).ok_or_else(
            || {
                let message =
                    format!("PREV takes a value, and a count from 1 to {}", limits::TIMES);
                misuse(span, message).hint("write PREV(price) or PREV(price, 2)")
            },
        )?;
        let input = self.operand(&function.args[0], scope)?.settle();
        let kind = input.kind.clone();
        Ok((Window::Previous(input, back as usize), kind))
    }

    fn aggregate(
        &mut self,
        fold: Fold,
        function: &Function,
        span: Span,
        scope: Scope,
    ) -> Fallible<(Aggregate, Type)> {
        let input = match function.args.as_slice() {
            [] if function.star && fold == Fold::Count => {
                typed(Plan::Const(Value::Bool(true)), Type::Bool)
            }
            [arg] => Operand::Typed(self.operand(arg, scope)?.settle()),
            _ => {
                return Err(misuse(span, "an aggregate takes one value")
                    .hint("write count(*) or sum(amount)"));
            }
        };
        let given = input.kind().cloned().unwrap_or(Type::Text);
        let kind = match (fold, &given) {
            (Fold::Count, _) => Some(Type::Int8),
            (Fold::First | Fold::Last, _) if function.filter.is_none() => Some(given.clone()),
            (Fold::Min | Fold::Max, _) if is_ordered(&given) => Some(given.clone()),
            (Fold::Sum, Type::Int2 | Type::Int4) => Some(Type::Int8),
            (Fold::Sum, Type::Float4) => Some(Type::Float4),
            (Fold::Sum | Fold::Avg, Type::Float4 | Type::Float8) => Some(Type::Float8),
            (Fold::Sum | Fold::Avg, Type::Interval) => Some(Type::Interval),
            (Fold::Sum | Fold::Avg, _) if given.is_number() => Some(Type::Numeric),
            _ => None,
        };
        let fault = || {
            Fault::new("type", span, format!("this aggregate does not take {}", describe(&given)))
                .hint("sum and avg take numbers, min and max also times; first and last take no FILTER")
        };
        let kind = kind.ok_or_else(fault)?;
        let input_kind = if fold == Fold::Count { given.clone() } else { kind.clone() };
        let mut expr = input.cast(&input_kind, self).map_err(|_| fault())?;
        if let Some(filter) = &function.filter {
            let kept = self.condition(filter, scope)?;
            expr = Plan::Case(vec![(kept, expr)], Box::new(Plan::Const(Value::Null)));
        }
        Ok((
            Aggregate {
                fold,
                distinct: function.distinct,
                input: Typed { expr, kind: input_kind },
            },
            kind,
        ))
    }
}

fn misuse(span: Span, message: impl Into<String>) -> Fault {
    Fault::new("bad_aggregate", span, message)
}
