//! Puts partial matches into words: what each has taken, and what it waits for.

use super::Detector;
use super::event::Event;
use super::json::{Partial, event_json, interval_json, key_json, key_of};
use super::matcher::partition::Attempt;
use crate::plan::{Matcher, Plan, Steps};
use crate::time::rfc3339;
use crate::value::key::Key;

impl Detector {
    /// Every partial match, oldest first, then the intervals, then the rows that will fall due, soonest first.
    pub fn partials(&self) -> impl Iterator<Item = Partial> {
        let plan = &*self.plan;
        let mut attempts = Vec::new();
        for (matcher, running) in plan.matchers.iter().zip(&self.matchers) {
            for partition in &running.partitions {
                attempts.extend(
                    partition.attempts.iter().map(|attempt| (attempt, &partition.key, matcher)),
                );
            }
        }
        attempts.sort_by_key(|(attempt, key, _)| (attempt.id, *key));
        let mut timers: Vec<_> =
            self.timers.rows.iter().filter(|(_, timer)| !timer.has_fired).collect();
        timers.sort_by_key(|(_, timer)| timer.moment);
        let due = timers.into_iter().map(move |((step, _), timer)| {
            let event = Event::new(*step, 0, timer.moment, Some(timer.change.clone()), Vec::new());
            Partial {
                key: key_of(plan, &event),
                derived: None,
                events: event_json(plan, &event).into_iter().collect(),
                intervals: Vec::new(),
                waiting_for: Vec::new(),
                unless: Vec::new(),
                deadline: Some(rfc3339(timer.moment)),
                expires: None,
            }
        });
        attempts
            .into_iter()
            .flat_map(move |(attempt, key, matcher)| of_attempt(plan, matcher, key, attempt))
            .chain(self.intervals.partials(plan))
            .chain(due)
    }
}

pub(super) fn of_attempt(
    plan: &Plan,
    matcher: &Matcher,
    key: &Key,
    attempt: &Attempt,
) -> impl Iterator<Item = Partial> {
    attempt.threads.iter().map(move |thread| {
        let (wanted, unwanted) = thread.expects(matcher);
        let names = |steps: Steps| steps.iter().map(|step| plan.steps[step].name.clone()).collect();
        let events = thread.trail.flattened();
        Partial {
            key: key_json(plan, matcher, &thread.trail, key),
            derived: matcher.feeds.map(|step| plan.steps[step].name.clone()),
            events: events.iter().filter_map(|event| event_json(plan, event)).collect(),
            intervals: events.iter().filter_map(|event| interval_json(plan, event)).collect(),
            waiting_for: names(wanted),
            unless: names(unwanted),
            deadline: thread.wait_ends(matcher).map(rfc3339),
            expires: thread.expires(matcher).map(rfc3339),
        }
    })
}
