//! Compiles expressions. The engine evaluates the listed set; the largest part around anything
//! else that reads one event goes to the source.

mod coerce;
mod function;
mod json;
mod native;
mod operator;
mod sql;
mod subquery;
mod words;

pub(super) use coerce::{Listed, Operand, Stop, common};

use super::Compiler;
use super::scope::Scope;
use super::writer::Whose;
use crate::diagnostic::{Fallible, Fault};
use crate::plan::{self, Fold, Steps};
use crate::row::Type;
use crate::syntax::expr::{Expr, ExprKind, Function, Test};

/// What an expression depends on.
#[derive(Clone, Copy, Default)]
pub(super) struct Reads {
    pub steps: Steps,
    pub now: bool,
    /// `PREV`, `OVER`, `UNUSUAL` or an aggregate of a step, which only the engine can evaluate.
    pub history: bool,
}

/// How the parts of an expression are compiled.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub scope: Scope,
    /// Whether a part may go to the source by itself.
    pub may_split: bool,
    /// Whether the source stands behind the result, which may then be [unsure](crate::value::UNSURE).
    pub may_be_unsure: bool,
}

impl Context {
    /// For an expression that is listed as a whole or not at all.
    pub fn whole(scope: Scope) -> Context {
        Context { scope, may_split: false, may_be_unsure: false }
    }
}

impl Compiler<'_> {
    /// Compiles an expression that has no terms left in it.
    pub(super) fn operand(&mut self, expr: &Expr, scope: Scope) -> Fallible<Operand> {
        let reads = self.reads(expr, scope)?;
        let timed = scope.step.filter(|_| reads.now).map_or(Steps::NONE, Steps::of);
        let steps = reads.steps | timed;
        let one_event = (steps.is_empty() || steps.only().is_some())
            && !reads.history
            && (!reads.now || scope.step.is_some());
        match self.listed(expr, Context { may_split: !one_event, ..Context::whole(scope) }) {
            Ok(operand) => Ok(operand),
            Err(Stop::Fault(fault)) => Err(fault),
            Err(Stop::Unlisted) if one_event => {
                self.computed(expr, steps.only(), scope).map(Operand::Typed)
            }
            Err(Stop::Unlisted) => Err(self.not_for_one_event(expr, scope)),
        }
    }

    pub(super) fn part(&mut self, expr: &Expr, context: Context) -> Listed<Operand> {
        if context.may_split {
            Ok(self.operand(expr, context.scope)?)
        } else {
            self.listed(expr, context)
        }
    }

    /// An expression that has to be of one of some types.
    pub(super) fn typed_as(
        &mut self,
        expr: &Expr,
        scope: Scope,
        kind: &Type,
        accepts: impl Fn(&Type) -> bool,
        hint: &str,
    ) -> Fallible<plan::Expr> {
        let operand = self.operand(expr, scope)?;
        let found = operand.kind().map_or("text", describe);
        let fits = operand.kind().is_none_or(accepts);
        let cast = operand.cast(kind, self);
        self.claim_zone_for(expr, scope);
        cast.ok().filter(|_| fits).ok_or_else(|| {
            Fault::new("type", expr.span, format!("{expr} is {found}, not {}", describe(kind)))
                .hint(hint)
        })
    }

    pub(super) fn reads(&self, expr: &Expr, scope: Scope) -> Fallible<Reads> {
        let mut reads = Reads::default();
        match &expr.kind {
            ExprKind::Column(names) => reads.steps = Steps::of(self.resolve(names, scope)?.step),
            ExprKind::Writer { step, .. } => {
                if let Whose::Writer(step) = self.whose(expr, step, scope)? {
                    reads.steps = Steps::of(step);
                }
            }
            ExprKind::Function(function) if is_stateful(function) => {
                reads.history = true;
                reads.steps = Steps::of(self.step_of_history(function, expr.span, scope)?);
                return Ok(reads);
            }
            ExprKind::Test { test, .. } if matches!(**test, Test::Unusual(_)) => {
                reads.history = true
            }
            ExprKind::Function(function) => reads.now = function.plain_name() == Some("now"),
            ExprKind::Sql(_, fragments) => {
                let found = self.references(fragments, scope)?;
                reads.steps = found.into_iter().map(|(_, column)| column.step).collect();
            }
            _ => {}
        }
        for child in expr.children() {
            let Reads { steps, now, history } = self.reads(child, scope)?;
            reads = Reads {
                steps: reads.steps | steps,
                now: reads.now || now,
                history: reads.history || history,
            };
        }
        // Such as a subquery that counts a table, which is then judged with each row.
        if reads.history && reads.steps.is_empty() {
            reads.steps = scope.subject.map_or(Steps::NONE, Steps::of);
        }
        Ok(reads)
    }

    fn not_for_one_event(&mut self, expr: &Expr, scope: Scope) -> Fault {
        let operands: Vec<_> =
            expr.children().into_iter().map(|child| self.operand(child, scope)).collect();
        let kinds = operands.iter().flatten().filter_map(Operand::kind).map(describe);
        let kinds = kinds.collect::<Vec<_>>().join(" and ");
        let on = if kinds.is_empty() { kinds } else { format!(", on {kinds},") };
        let message =
            format!("{expr}{on} is outside the listed set, so it may read one event only");
        Fault::new("several_events", expr.span, message).hint(
            "let each function or subquery read one step and no PREV or OVER, and compare the \
             results with a listed operator on matching types: lower(a.name) = lower(b.name)",
        )
    }
}

pub(super) fn describe(kind: &Type) -> &'static str {
    kind.name().unwrap_or(match kind {
        Type::Json => "JSON",
        Type::Enum(_) => "an enum",
        Type::Array(_) => "an array",
        _ => "an unlisted type",
    })
}

pub(super) fn is_stateful(function: &Function) -> bool {
    fold_of(function).is_some() || function.over.is_some() || function.plain_name() == Some("prev")
}

fn fold_of(function: &Function) -> Option<Fold> {
    Some(match function.plain_name()? {
        "count" => Fold::Count,
        "sum" => Fold::Sum,
        "avg" => Fold::Avg,
        "min" => Fold::Min,
        "max" => Fold::Max,
        "first" => Fold::First,
        "last" => Fold::Last,
        _ => return None,
    })
}
