//! `order = occurrence`: events wait, sorted by when they occurred, until the rule's clock reaches them.

use serde::{Deserialize, Serialize};

use super::bounds::Bounds;
use super::compute::{self, Arrival, Database, Interrupted};
use super::eval::may_pass;
use super::event::Event;
use super::matcher::RunningMatcher;
use super::output::{NoticeKind, Output};
use super::ticks::Ticks;
use super::tracked::Tracked;
use super::{Detector, interval};
use crate::change::Op;
use crate::plan::{Late, Origin, Plan, Source, Steps};
use crate::time::{Duration, Time, earliest, rfc3339};

#[derive(Default)]
pub(super) struct Reorder {
    /// By time, then by arrival.
    pub waiting: Tracked<(Time, u64), Arrival>,
    /// None until the clock has been set.
    pub seen: Option<Seen>,
}

/// What the clock is worked out from. It is stored, so its form is fixed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Seen {
    newest: Time,
    last_written: Time,
    arrivals: u64,
}

impl Reorder {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Where the rule's clock stands at `now` if nothing more arrives.
    pub fn clock_at(&self, now: Time, lateness: i64) -> Option<Time> {
        self.seen.map(|seen| seen.newest - lateness + (now - seen.last_written).max(0))
    }
}

/// When an event occurred. One with no usable time is set aside, if it could have mattered.
pub(super) fn time_of(plan: &Plan, event: &Event, output: &mut Output) -> Option<Time> {
    let written = event.change.as_ref().map_or(event.time, |change| change.written);
    if let Some(Origin::Spans { start, end, .. }) = plan.origin(event.step) {
        interval::span_of(plan, event, [start, end], output)?;
    }
    let ahead = Duration(plan.options.max_ahead);
    let (kind, why) = match compute::occurs_at(plan, event) {
        Ok(Some(time)) if time <= written + ahead.0 => return Some(time),
        Ok(Some(time)) => {
            let why = format!(
                "its time, {}, is more than max_ahead ({ahead}) past its write time",
                rfc3339(time)
            );
            (NoticeKind::Late, why)
        }
        Ok(None) => (NoticeKind::Late, "its OCCURS AT is NULL".into()),
        Err(error) => (NoticeKind::Error, format!("OCCURS AT: {error}")),
    };
    if may_pass(plan, event) {
        output.notice(plan, kind, why, Some(event));
    }
    None
}

impl Detector {
    /// Takes a row into the buffer, once for each time that its steps give it.
    pub(super) fn admit(
        &mut self,
        plan: &Plan,
        arrival: Arrival,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let written = arrival.change.written;
        let mut times: Vec<(Time, Steps)> = Vec::new();
        let mut newest = None;
        for step in arrival.steps.iter() {
            let mut event = arrival.event(step, 0, written);
            let is_removal = plan.is_of_readings(step)
                && plan.steps[step].occurs_at.is_some()
                && arrival.change.new_row().is_none();
            let time = match is_removal {
                true => self.present(written),
                false => time_of(plan, &event, &mut self.output),
            };
            let Some(time) = time else { continue };
            let bounds = plan
                .uncertainty
                .map(|_| Bounds::of_row(&plan.steps[step], Some(&arrival.change), time));
            newest = newest.max(Some(bounds.map_or(time, |bounds| bounds.lo.midpoint(bounds.hi))));
            event.time = bounds.map_or(time, |bounds| bounds.hi);
            let Some(time) = self.place(plan, &event) else { continue };
            if let Some(bounds) = bounds {
                let seen = self.reorder.as_ref().and_then(|reorder| reorder.seen);
                let earlier = times.iter().take_while(|(known, _)| *known != time).count() as u64;
                let number = seen.map_or(0, |seen| seen.arrivals) + earlier + 1;
                self.nearby.add(plan, &event, bounds.later_by(time - bounds.hi), number);
            }
            match times.iter_mut().find(|(known, _)| *known == time) {
                Some((_, steps)) => *steps |= Steps::of(step),
                None => times.push((time, Steps::of(step))),
            }
        }
        let Some(newest) = newest else { return Ok(()) };
        let first = times.iter().map(|(time, _)| *time).min().unwrap_or(newest);
        let mut seen = self.begin(plan, first.min(newest - plan.options.lateness), newest);
        (seen.newest, seen.last_written) = (seen.newest.max(newest), written);
        if let Some(reorder) = &mut self.reorder {
            for (time, steps) in times {
                seen.arrivals += 1;
                reorder.waiting.insert((time, seen.arrivals), Arrival { steps, ..arrival.clone() });
            }
            reorder.seen = Some(seen);
        }
        self.clock_is_dirty = true;
        self.release(plan, seen.newest - plan.options.lateness, database)
    }

    /// What time the rows have reached at `written`. A deleted reading's own time is when it was
    /// taken, and this is when it went.
    fn present(&self, written: Time) -> Option<Time> {
        Some(self.reorder.as_ref()?.clock_at(written, 0)?.max(self.clock))
    }

    /// The time at which an event is matched, or `None` if it is late or cannot matter.
    fn place(&mut self, plan: &Plan, event: &Event) -> Option<Time> {
        let is_timer = matches!(plan.steps[event.step].source, Source::Due { .. });
        let is_watched =
            self.windows.has(event.step) || plan.matchers.iter().any(|m| m.view.has(event.step));
        let may_end_interval = plan.is_of_readings(event.step)
            && event.change.as_ref().is_some_and(|change| change.op != Op::Insert);
        if !is_timer && !is_watched && !may_end_interval && !may_pass(plan, event) {
            return None;
        }
        let has_begun = self.reorder.as_ref().is_some_and(|reorder| reorder.seen.is_some());
        if !has_begun || event.time >= self.clock {
            return Some(event.time);
        }
        if is_timer || plan.options.late == Late::Accept {
            return Some(self.clock);
        }
        let why = format!(
            "its time, {}, is before the rule's clock, {}",
            rfc3339(event.time),
            rfc3339(self.clock)
        );
        self.output.notice(plan, NoticeKind::Late, why, Some(event));
        None
    }

    /// The first row sets the clock, which may be far in the past when history is being loaded.
    fn begin(&mut self, plan: &Plan, earliest: Time, newest: Time) -> Seen {
        if let Some(seen) = self.reorder.as_ref().and_then(|reorder| reorder.seen) {
            return seen;
        }
        let started = self.clock;
        if earliest < started {
            self.clock = earliest;
            self.ticks = Ticks::new(plan, earliest);
            self.needs_calendar = plan.asks_source();
            self.matchers = (0..plan.matchers.len())
                .map(|at| RunningMatcher::new(plan, at, earliest))
                .collect();
        }
        Seen { newest, last_written: started, arrivals: 0 }
    }

    /// Lets the clock run on while nothing arrives.
    pub(super) fn idle(
        &mut self,
        plan: &Plan,
        now: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let lateness = plan.options.lateness;
        // A rule that waits for a time event must not stay silent just because no row ever came.
        if self.first_time_event().is_some_and(|time| time + lateness <= now) {
            let seen = self.begin(plan, self.clock, self.clock);
            self.reorder.iter_mut().for_each(|reorder| reorder.seen = Some(seen));
        }
        match self.reorder.as_ref().and_then(|reorder| reorder.clock_at(now, lateness)) {
            Some(clock) => self.release(plan, clock, database),
            None => Ok(()),
        }
    }

    fn first_time_event(&self) -> Option<Time> {
        earliest([self.ticks.next_in_pattern(), self.timers.next()])
    }

    pub(super) fn release(
        &mut self,
        plan: &Plan,
        clock: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let clock = clock.max(self.clock);
        while let Some(reorder) = &mut self.reorder
            && let Some(first) =
                reorder.waiting.keys().next().copied().filter(|(time, _)| *time <= clock)
            && let Some(arrival) = reorder.waiting.remove(&first)
        {
            self.pass(plan, first.0, database)?;
            self.occur(plan, &arrival, first.1, database)?;
        }
        self.pass(plan, clock, database)
    }

    /// When, on the source's clock, the rule's will reach `next` or the first waiting event.
    pub(super) fn wall_time(&self, reorder: &Reorder, next: Option<Time>) -> Option<Time> {
        let lateness = self.plan.options.lateness;
        let Some(seen) = reorder.seen else {
            return self.first_time_event().map(|time| time + lateness);
        };
        let next = earliest([next, reorder.waiting.keys().next().map(|(time, _)| *time)])?;
        Some(next - seen.newest + lateness + seen.last_written)
    }
}
