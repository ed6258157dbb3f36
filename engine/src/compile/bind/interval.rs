//! Compiles what intervals say: their keys, their conditions and the ends of their spans.

use crate::compile::draft::{Branch, Inherited, IntervalDraft, Role, TrackDraft, Tree};
use crate::compile::typing::Operand as Value;
use crate::compile::{Compiler, follow_on};
use crate::diagnostic::{Fallible, Fault};
use crate::plan::{self, Order, Origin, Side, StepId, Steps, Typed};
use crate::row::Type;
use crate::syntax::ast::{Interval, Name};
use crate::syntax::expr::{Expr, ExprKind};

impl<'a> Compiler<'a> {
    pub(super) fn bind_operands(&mut self, step: StepId, operands: &mut IntervalDraft<'a>) {
        for draft in &mut operands.tracks {
            let bound = self.bind_track(draft, operands.same);
            self.record(bound);
        }
        let span = self.steps[step].span;
        let parts = operands.inputs().iter().map(|step| Tree::new(Branch::Step(step), span));
        let paired = self.pair_keys(&Tree::new(Branch::And(parts.collect()), span));
        self.record(paired);
        let keys = operands.inputs().iter().map(|input| &self.steps[input].step.key);
        self.steps[step].step.key = keys.max_by_key(|key| key.len()).cloned().unwrap_or_default();
    }

    fn bind_track(&mut self, draft: &mut TrackDraft<'a>, same: Option<&Name>) -> Fallible<()> {
        let TrackDraft { track, subject, interval, inherited, .. } = draft;
        // In its own clauses, `x.duration` is a column like any other.
        let role = std::mem::replace(&mut self.steps[*subject].role, Role::None);
        let bound = self.bind_origin(&mut track.origin, interval, inherited);
        self.steps[*subject].role = role;
        track.is_keyed = track.inputs().iter().any(|step| !self.steps[step].step.key.is_empty());
        if let Some(name) = same.filter(|_| !track.is_negated) {
            track.same = Some(self.column_of(*subject, Side::Latest, name, name.span)?.typed());
        }
        bound
    }

    fn bind_origin(
        &mut self,
        origin: &mut Origin,
        interval: &'a Interval,
        inherited: &Inherited<'a>,
    ) -> Fallible<()> {
        match (origin, interval) {
            (Origin::Between { opens, closes }, _) => {
                self.bind_step(*opens, Steps::NONE);
                self.bind_step(*closes, self.steps[*opens].covers);
                let [from, to] = [*opens, *closes].map(|step| &self.steps[step]);
                if from.step.key.is_empty() && !to.step.key.is_empty() {
                    let message = "this interval ends for one key, but what opens it has none";
                    return Err(Fault::new("key_mismatch", from.span, message)
                        .hint("give both steps a PER, or neither"));
                }
            }
            (Origin::While { rows, holds, .. }, Interval::While(table, condition, until)) => {
                self.bind_step(*rows, Steps::NONE);
                let written = (table, condition, until.as_ref());
                *holds = self.bind_holds(*rows, written, &inherited.vocabulary);
            }
            (Origin::Spans { rows, start, end }, Interval::Spans(_, first, last)) => {
                let ends = match last {
                    Some(last) => self
                        .moment(first, *rows, "SPANS")
                        .and_then(|start| Ok([start, self.moment(last, *rows, "SPANS")?])),
                    None => self.range(first, *rows),
                };
                let written = self.steps[*rows].occurs_at.take();
                self.bind_step(*rows, Steps::NONE);
                self.steps[*rows].occurs_at = written;
                [*start, *end] = ends?;
                self.steps[*rows].step.occurs_at =
                    (self.options.order == Order::Occurrence).then(|| end.clone());
            }
            _ => return Err(follow_on()),
        }
        Ok(())
    }

    fn range(&mut self, expr: &Expr, step: StepId) -> Fallible<[plan::Expr; 2]> {
        let fault = || {
            Fault::new("type", expr.span, format!("{expr} is no column of a range of times")).hint(
                "give a tstzrange, tsrange or daterange column, or write SPANS began TO ended",
            )
        };
        let ExprKind::Column(names) = &expr.kind else { return Err(fault()) };
        let column = self.resolve(names, self.scope_of(step, Steps::NONE))?;
        let kind = match column.column().sql_type.rsplit('.').next() {
            Some("tstzrange") => Type::Timestamptz,
            Some("tsrange") => Type::Timestamp,
            Some("daterange") => Type::Date,
            _ => return Err(fault()),
        };
        let bound = |is_upper| {
            let range = Box::new(column.typed().expr);
            let expr = plan::Expr::Bound { range, is_upper, kind: kind.clone() };
            let typed = Value::Typed(Typed { expr, kind: kind.clone() });
            typed.cast(&Type::Timestamptz, self).map_err(|_| fault())
        };
        let ends = [bound(false)?, bound(true)?];
        self.claim_zone(expr.span, expr, Steps::of(step));
        Ok(ends)
    }
}
