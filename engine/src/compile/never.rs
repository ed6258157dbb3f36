//! Objects to a rule whose text shows that it can never fire.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use super::Compiler;
use super::draft::{Branch, Tree};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::plan::{
    Comparison, Condition, Expr, Form, Gate, Holds, Order, Origin, Schedule, Source, StepId, Track,
};
use crate::time::{DAY, Duration, Time, rfc3339};
use crate::value::Value;

fn never<T>(span: Span, why: String, hint: &str) -> Fallible<T> {
    Err(Fault::new("never_fires", span, format!("this can never fire: {why}")).hint(hint))
}

impl<'a> Compiler<'a> {
    /// The least time that a match takes, or why there can be none.
    pub(super) fn shortest(&self, tree: &Tree<'a>) -> Fallible<i64> {
        let least = match &tree.branch {
            Branch::Step(step) => self.shortest_event(*step)?,
            Branch::Or(parts) => {
                let all = Vec::from_iter(parts.iter().map(|part| self.shortest(part)));
                all.iter().flatten().copied().min().map_or_else(|| all[0].clone(), Ok)?
            }
            Branch::And(parts) => {
                parts.iter().try_fold(0, |most, part| Ok(self.shortest(part)?.max(most)))?
            }
            Branch::Then(left, _, right) => {
                if let (Some(Schedule::At(first)), Some(Schedule::At(second))) =
                    (self.ticks_of(left.step()), self.ticks_of(right.step()))
                    && second <= first
                {
                    let why = format!("{} is not after {}", rfc3339(*second), rfc3339(*first));
                    return never(tree.span, why, "put the earlier moment first");
                }
                self.shortest(left)?.saturating_add(self.shortest(right)?)
            }
            Branch::Times(count, body) => {
                let count = i64::from(*count);
                match (self.shortest(body)?, self.ticks_of(body.step())) {
                    (_, Some(Schedule::Every(period))) => period.saturating_mul(count - 1),
                    (_, Some(Schedule::At(_))) if count > 1 => return occurs_once(tree.span),
                    (once, _) => once.saturating_mul(count),
                }
            }
            Branch::Run { optional: true, .. } => 0,
            Branch::Run { body, .. } => self.shortest(body)?,
            Branch::Wait { body, duration, unless } => {
                if let Some(Schedule::Every(period)) = self.every_tick_of(*unless)
                    && period < duration
                {
                    let why = format!("a tick comes within every {}", Duration(*duration));
                    return never(tree.span, why, "put a step with rows under NOT");
                }
                self.shortest(body)?.saturating_add(*duration)
            }
        };
        // An empty match meets every condition.
        if tree.is_optional() {
            return Ok(0);
        }
        contradiction(&tree.conditions, tree.span)?;
        if let Some(most) = tree.within.filter(|most| *most < least) {
            let (least, most) = (Duration(least), Duration(most));
            let why = format!("a match takes at least {least}, and WITHIN allows {most}");
            return never(tree.span, why, "lengthen WITHIN, or put it on the part before the wait");
        }
        self.ever_valid(tree)?;
        Ok(least)
    }

    fn shortest_event(&self, id: StepId) -> Fallible<i64> {
        let (draft, span) = (&self.steps[id], self.steps[id].span);
        contradiction(&draft.step.conditions, span)?;
        if let Source::Ticks(Schedule::At(moment)) = draft.step.source {
            if self.now().is_some_and(|now| moment <= now) {
                let why = format!("{} is past", rfc3339(moment));
                return never(span, why, "give a moment that is still to come");
            }
            if draft.step.occurrences.iter().map(|(first, _)| *first).min() > Some(1) {
                return occurs_once(span);
            }
        }
        // With another `derived_time`, a derived event is one moment.
        let has_length = self.options.derived_time == crate::plan::DerivedTime::Span;
        let Some(operands) = &draft.operands else {
            let inner = draft.inner.as_ref().map_or(Ok(0), |inner| self.shortest(inner))?;
            return Ok(if has_length { inner } else { 0 });
        };
        let tracks = || operands.tracks.iter().map(|draft| &draft.track);
        for track in tracks().filter(|track| !track.is_negated) {
            if let Origin::While { holds, .. } = &track.origin {
                contradiction(&holds.condition, span)?;
            }
            let is_opposite =
                |other: &Track| other.is_negated && other.definition == track.definition;
            if matches!(operands.form, Form::Simultaneous) && tracks().any(is_opposite) {
                let why = format!("{} cannot both hold and not hold", track.name);
                return never(span, why, "leave one of the two out");
            }
        }
        Ok(match operands.form {
            Form::Lasts(length) if has_length => length,
            _ => 0,
        })
    }

    fn ever_valid(&self, tree: &Tree<'a>) -> Fallible<()> {
        let mut gates = tree.gates.iter().map(|gate| self.ever_open(gate));
        if let Some(Err(fault)) = gates.next()
            && gates.all(|gate| gate.is_err())
        {
            return Err(fault);
        }
        let (Some(ticks @ Schedule::Calendar(..)), Some(now)) =
            (self.ticks_of(tree.step()), self.now())
        else {
            return Ok(());
        };
        let is_shut = |gate: &Gate, time| {
            let last = |step| match self.every_tick_of(step) {
                Some(bound @ Schedule::Calendar(..)) => bound.until(time),
                _ => None,
            };
            last(gate.opens).zip(last(gate.closes)).is_some_and(|(opened, closed)| opened < closed)
        };
        // Four years hold every day of the calendar.
        let coming = std::iter::successors(ticks.after(now), |tick| ticks.after(*tick)).take(3000);
        let mut shut = coming.take_while(|tick| tree.gates.iter().all(|gate| is_shut(gate, *tick)));
        if !tree.gates.is_empty() && shut.any(|tick| tick > now + 1461 * DAY) {
            let why = "every tick falls outside VALID".into();
            return never(tree.span, why, "VALID includes its start, and not its end");
        }
        Ok(())
    }

    fn ever_open(&self, gate: &Gate) -> Fallible<()> {
        let closes = self.every_tick_of(gate.closes);
        let opened = match (gate.opens, self.ticks_of(gate.opens), closes) {
            (_, Some(Schedule::At(moment)), _) => *moment,
            (Some(step), ..) => return self.shortest_event(step).map(drop),
            (None, _, Some(Schedule::At(_))) => Time::MIN,
            (None, ..) => return Ok(()),
        };
        let closed = closes.zip(self.now()).and_then(|(closes, now)| closes.until(now));
        match closed.filter(|closed| *closed > opened).zip(gate.closes) {
            Some((closed, step)) => {
                let why = format!("VALID has ended by {}", rfc3339(closed));
                never(self.steps[step].span, why, "give an end that is still to come")
            }
            None => Ok(()),
        }
    }

    /// In occurrence order, history can set the rule's clock back.
    fn now(&self) -> Option<Time> {
        self.catalog.now.filter(|_| self.options.order == Order::Arrival)
    }

    fn ticks_of(&self, step: Option<StepId>) -> Option<&Schedule> {
        match &self.steps[step?].step.source {
            Source::Ticks(schedule) => Some(schedule),
            _ => None,
        }
    }

    /// The schedule of a step that takes all of its ticks.
    fn every_tick_of(&self, step: Option<StepId>) -> Option<&Schedule> {
        let it = &self.steps[step?].step;
        self.ticks_of(step).filter(|_| {
            it.conditions.is_empty() && it.checks.is_empty() && it.occurrences.is_empty()
        })
    }
}

/// Refuses an `UNTIL` that no row can meet, or none that fails the `WHILE`.
pub(super) fn ends(holds: &Holds, span: Span) -> Fallible<()> {
    let fault = |why: &str| Fault::new("never_ends", span, format!("this can never end: {why}"));
    contradiction(&holds.until, span).map_err(|never| Fault {
        hint: never.hint,
        ..fault(never.message.split_once(": ").map_or("", |(_, why)| why))
    })?;
    let is_implied = |part: &Condition| {
        let Expr::Compare(op, pair) = &part.expr else { return false };
        let fails = Condition { expr: Expr::Compare(op.negated(), pair.clone()), ..part.clone() };
        contradiction(&[&holds.until[..], &[fails]].concat(), span).is_err()
    };
    if !holds.condition.is_empty() && holds.condition.iter().all(is_implied) {
        return Err(fault("whatever meets UNTIL also meets WHILE")
            .hint("UNTIL says when all is well again, as in WHILE value > 8 UNTIL value < 7"));
    }
    Ok(())
}

fn occurs_once(span: Span) -> Fallible<i64> {
    never(span, "AT occurs only once".into(), "for a time that comes again, write EVERY or CRON")
}

/// Finds parts of a condition that no row can meet, alone or together.
fn contradiction(conditions: &[Condition], span: Span) -> Fallible<()> {
    let mut bounds: Vec<(_, Comparison, &Value<'_>, &str)> = Vec::new();
    for Condition { expr, text, .. } in conditions {
        let parts = if let Expr::And(parts) = expr { parts } else { std::slice::from_ref(expr) };
        for part in parts {
            let is_false = match part {
                Expr::Const(value) => !value.is_true(),
                Expr::Compare(op, pair) => match &**pair {
                    [_, Expr::Const(Value::Null)] | [Expr::Const(Value::Null), _] => {
                        let why = format!("{text} compares with NULL, which is never true");
                        return never(span, why, "write IS NULL or IS NOT NULL");
                    }
                    [Expr::Const(a), Expr::Const(b)] => {
                        a.compare(b).is_some_and(|is| !op.holds(is))
                    }
                    [Expr::Column { step, side, index, .. }, Expr::Const(value)] => {
                        let column = (step, side, index);
                        let excludes = |(other, known, bound, _): &&(_, _, &Value<'_>, _)| {
                            let order = bound.compare(value).filter(|_| *other == column);
                            order.is_some_and(|order| !can_both_hold(*known, order, *op))
                        };
                        match bounds.iter().take(64).find(excludes) {
                            Some((.., other)) if other != text => {
                                let why = format!("no row meets both {other} and {text}");
                                return never(span, why, "if either will do, join them with OR");
                            }
                            found => {
                                let is_false = found.is_some();
                                bounds.push((column, *op, value, text));
                                is_false
                            }
                        }
                    }
                    _ => false,
                },
                _ => false,
            };
            if is_false {
                let hint = "change the condition; to keep a rule from acting, pause it";
                return never(span, format!("{text} is never true"), hint);
            }
        }
    }
    Ok(())
}

/// Whether a value can meet two comparisons, with constants that are in this order.
fn can_both_hold(first: Comparison, order: Ordering, second: Comparison) -> bool {
    let (back, between) = (order.reverse(), (order.reverse(), order));
    let places = [(Less, Less), (Equal, order), between, (back, Equal), (Greater, Greater)];
    places.into_iter().any(|(a, b)| first.holds(a) && second.holds(b))
}
