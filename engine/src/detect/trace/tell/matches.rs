//! Says what an event or a deadline did to a key's partial matches, or why it did nothing.

use std::sync::Arc;

use super::Telling;
use crate::detect::eval::Env;
use crate::detect::event::{Event, Trail};
use crate::detect::fact::{Became, Check, Fact, Progress};
use crate::detect::json::parts;
use crate::detect::trace::Outcome;
use crate::detect::trace::words::{self, failing, names};
use crate::plan::Steps;
use crate::time::{Duration, Time, rfc3339};

impl Telling<'_> {
    pub(super) fn of_refusal(
        &mut self,
        check: Check,
        (event, trail): (Option<Arc<Event>>, Option<&Trail>),
        now: Time,
    ) -> String {
        let plan = self.plan;
        let (step, conditions) = match check {
            Check::Step(step) => (Some(step), &plan.steps[step].checks),
            Check::Node(matcher, node) => (None, &plan.matchers[matcher].nodes[node].conditions),
            Check::Within(most) => {
                return format!("a match would have lasted more than {}", Duration(most));
            }
        };
        let judged = trail.filter(|_| step.is_none() || event.is_some()).map(|trail| {
            let now = event.as_ref().map_or(now, |event| event.stated());
            let env = Env { current: event.as_deref(), trail, now, zone: plan.options.zone };
            failing(parts(plan, env, conditions))
        });
        let reason = self.fail(step, judged.unwrap_or_default());
        format!("a condition on a partial match did not hold{reason}")
    }

    pub(super) fn of_unwanted(
        &self,
        matcher: usize,
        steps: Steps,
        open: usize,
        last: Option<&Progress>,
    ) -> Option<String> {
        if self.has(|fact| matches!(fact, Fact::Refused { .. })) {
            return None;
        }
        let (plan, spec) = (self.plan, &self.plan.matchers[matcher]);
        let (it, first) = (self.actor_of(steps), spec.nodes[spec.root()].first);
        let of_key = if self.key.is_empty() { "" } else { " of its key" };
        let begins = format!("only {} can begin one", names(plan, first, "or"));
        Some(match last.filter(|_| open == 0).map(|last| (last.became, rfc3339(last.now))) {
            Some((Became::Expired(window), at)) => format!(
                "{it} came too late: the last partial match{of_key} had run out at {at}, at the \
                 end of its window (WITHIN {})",
                Duration(window)
            ),
            Some((became, at)) if let Some(end) = end_of(became) => {
                format!("{it} found no partial match{of_key}: the last {end} at {at}, and {begins}")
            }
            _ if open == 0 && !steps.meets(first) => format!(
                "{it} found no partial match{of_key} waiting for it: {} must come first, and the \
                 record holds none before it",
                names(plan, first, "or")
            ),
            _ if open == 0 => format!("{it} began no partial match"),
            _ if open == 1 => format!("{it} was not needed by the partial match{of_key}"),
            _ => format!("{it} was not needed by any of the {open} partial matches{of_key}"),
        })
    }

    pub(super) fn of_progress(&self, progress: &Progress) -> (Outcome, String) {
        let (plan, Progress { matcher, became, count: number, now, steps, outlook }) =
            (self.plan, *progress);
        let of = plan.matchers[matcher].feeds.map(|step| format!(" of {}", plan.steps[step].name));
        let is_own = of.is_none();
        let of = of.unwrap_or_default();
        let (some, which) = match number {
            1 => (format!("a partial match{of}"), "which"),
            _ => (format!("{number} partial matches{of}"), "one of which"),
        };
        let it = if steps.is_empty() { "the end of a wait".into() } else { self.actor_of(steps) };
        let waits = format!("{which} then waited{}", words::outlook(plan, outlook));
        match became {
            Became::Began => (Outcome::Began, format!("{it} began {some}, {waits}")),
            Became::Moved => (Outcome::Advanced, format!("{it} advanced {some}, {waits}")),
            Became::Narrowed => (Outcome::Noted, format!("{some} could go on in fewer ways")),
            Became::Completed => {
                let has_fired = self.has(|it| matches!(it, Fact::Fired { .. } | Fact::Unfired(_)));
                let but = if is_own && !has_fired { ", which another stands for" } else { "" };
                let matches =
                    if number == 1 { "a match".into() } else { format!("{number} matches") };
                (Outcome::Completed, format!("{it} completed {matches}{of}{but}"))
            }
            Became::Broken => {
                let it = if steps.is_empty() { self.actor() } else { it };
                (
                    Outcome::Ended,
                    format!("{it} ended {some}, as the pattern allows no such event there"),
                )
            }
            Became::Refused => {
                (Outcome::Ended, format!("{some} ended with a wait, as a condition failed"))
            }
            Became::Expired(window) => {
                let without = Some(outlook.wanted).filter(|wanted| !wanted.is_empty());
                let without = without.map(|it| format!(" with no {}", names(plan, it, "or")));
                let (window, at) = (Duration(window), rfc3339(now));
                let without = without.unwrap_or_default();
                (
                    Outcome::Expired,
                    format!("{some} ran out at {at}, as its window of {window} passed{without}"),
                )
            }
            Became::Displaced => {
                (Outcome::Ended, format!("{some} gave way to another, by the option report"))
            }
            Became::Invalidated => (Outcome::Ended, format!("that ended {some}")),
            Became::Dropped => {
                (Outcome::Dropped, format!("max_partial was reached, which dropped {some}"))
            }
        }
    }
}

/// How a partial match ended, if it did.
fn end_of(became: Became) -> Option<&'static str> {
    Some(match became {
        Became::Began | Became::Moved | Became::Narrowed => return None,
        Became::Completed => "was completed",
        Became::Dropped => "was dropped",
        _ => "ended",
    })
}
