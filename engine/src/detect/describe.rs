//! Puts partial matches into words: what each has taken, and what it waits for.

use super::Detector;
use super::compute::Interrupted;
use super::event::Event;
use super::json::{Partial, event_json, interval_json, key_json, key_of};
use super::least::least;
use super::matcher::attempt::Attempt;
use crate::plan::{Matcher, Plan, Steps};
use crate::time::rfc3339;
use crate::value::key::Key;

impl Detector {
    /// At most `most` after the first `skip` of these: every partial match, oldest first, then the
    /// intervals, then the rows that will fall due, soonest first.
    pub fn partials(&self, skip: usize, most: usize) -> Result<Vec<Partial>, Interrupted> {
        let (plan, mut page) = (&*self.plan, self.threads_after(skip, most));
        let threads = self.partial_matches() - self.intervals.len();
        let intervals = self.intervals.partials(plan, skip.saturating_sub(threads));
        page.extend(intervals.take(most - page.len()));
        let timers = self.timers.waiting().skip(skip.saturating_sub(self.partial_matches()));
        let timers = Vec::from_iter(timers.take(most - page.len()));
        for (timer, change) in timers.iter().zip(self.timers.changes_of(plan, &timers)?) {
            let event = Event::new(timer.id.0, 0, timer.moment, change, Vec::new());
            page.push(Partial {
                key: key_of(plan, &event),
                derived: None,
                events: event_json(plan, &event).into_iter().collect(),
                intervals: Vec::new(),
                waiting_for: Vec::new(),
                unless: Vec::new(),
                deadline: Some(rfc3339(timer.moment)),
                expires: None,
            });
        }
        Ok(page)
    }

    fn threads_after(&self, mut skip: usize, most: usize) -> Vec<Partial> {
        let (plan, mut page) = (&*self.plan, Vec::new());
        let attempts = self.matchers.iter().enumerate().flat_map(|(index, running)| {
            running.partitions.iter().flat_map(move |partition| {
                partition.attempts.iter().map(move |attempt| (attempt, &partition.key, index))
            })
        });
        for (attempt, key, index) in least(attempts, skip + most, |it| (it.0.id, it.1, it.2)) {
            if skip < attempt.threads.len() {
                let threads = of_attempt(plan, &plan.matchers[index], key, attempt).skip(skip);
                page.extend(threads.take(most - page.len()));
            }
            skip = skip.saturating_sub(attempt.threads.len());
        }
        page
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
