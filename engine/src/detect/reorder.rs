//! `order = occurrence`: events wait, sorted by when they occurred, until the rule's clock reaches them.
//!
//! That clock never runs ahead of the time of writing. A row that is dated ahead waits, and to the
//! clock it is as if it were written at its own moment.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::bounds::Bounds;
use super::compute::{self, Arrival, Database, Interrupted};
use super::eval::may_pass;
use super::event::Event;
use super::interval::identity;
use super::matcher::RunningMatcher;
use super::output::NoticeKind;
use super::ticks::Ticks;
use super::tracked::Tracked;
use super::{Detector, interval};
use crate::change::Op;
use crate::plan::{Late, Origin, Plan, Source, StepId, Steps};
use crate::time::{Duration, Time, earliest, rfc3339};

#[derive(Default)]
pub(super) struct Reorder {
    /// By time, then by arrival.
    pub waiting: Tracked<(Time, u64), Arrival>,
    /// None until the clock has been set.
    pub seen: Option<Seen>,
    /// The moments of the waiting rows that are dated ahead, while those are still to come.
    ahead: BTreeSet<Time>,
    /// For each step of a `WHILE` and each row that waits for it, the places of its versions.
    versions: BTreeSet<(StepId, u64, (Time, u64))>,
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

    /// Nothing leaves the buffer before the clock is set.
    fn arrivals(&self) -> u64 {
        self.seen.map_or(self.len() as u64, |seen| seen.arrivals)
    }

    pub fn reindex(&mut self, plan: &Plan) {
        let moments = self.waiting.iter().filter_map(|((time, _), row)| ahead(plan, *time, row));
        let is_to_come = |moment: &Time| {
            self.seen.is_none_or(|seen| seen.newest < *moment || seen.last_written < *moment)
        };
        self.ahead = moments.filter(is_to_come).collect();
        self.versions =
            self.waiting.iter().flat_map(|(at, row)| versions(plan, *at, row)).collect();
    }

    fn add(&mut self, plan: &Plan, place: (Time, u64), row: Arrival) {
        self.versions.extend(versions(plan, place, &row));
        self.waiting.insert(place, row);
    }

    fn remove(&mut self, plan: &Plan, place: (Time, u64)) -> Option<Arrival> {
        let row = self.waiting.remove(&place)?;
        for version in versions(plan, place, &row) {
            self.versions.remove(&version);
        }
        Some(row)
    }

    /// Moves the waiting versions of a row up to `time`, so that none comes after a newer one.
    fn supersede(&mut self, plan: &Plan, step: StepId, row: u64, time: Time) {
        let later = self.versions.range((step, row, (time + 1, 0))..=(step, row, (Time::MAX, 0)));
        for (.., place) in Vec::from_iter(later.copied()) {
            if let Some(version) = self.remove(plan, place) {
                self.add(plan, (time, place.1), version);
            }
        }
    }

    /// The latest time of writing at which the rule's clock can have come to `time`.
    pub fn reached_at(&self, time: Time, lateness: i64) -> Option<Time> {
        self.seen.map(|seen| seen.last_written + (time - seen.newest + lateness).max(0))
    }

    /// Where the rule's clock stands at `now` if nothing more arrives.
    pub fn clock_at(&self, now: Time, lateness: i64) -> Option<Time> {
        self.seen.map(|seen| seen.newest - lateness + (now - seen.last_written).max(0))
    }
}

fn versions(
    plan: &Plan,
    place: (Time, u64),
    row: &Arrival,
) -> impl Iterator<Item = (StepId, u64, (Time, u64))> {
    let steps = row.steps.iter().filter(|step| plan.is_of_readings(*step));
    steps.filter_map(move |step| Some((step, identity(plan, step, row.change.new_row()?), place)))
}

/// Whether a row of a `WHILE` counts however late it is, as it may be the newest of its key.
fn always_counts(plan: &Plan, event: &Event) -> bool {
    let is_update = event.change.as_ref().is_some_and(|change| change.op != Op::Insert);
    plan.holds(event.step).is_some_and(|holds| is_update || holds.is_per_row || plan.is_alert())
}

/// The moment of a row that is sorted at `time`, if that is after it was written.
fn ahead(plan: &Plan, time: Time, row: &Arrival) -> Option<Time> {
    let spread = row.steps.iter().map(|step| plan.steps[step].spread).max().unwrap_or(0);
    Some(time - spread - row.change.stamp.error).filter(|moment| *moment > row.change.written)
}

/// A reading that is deleted while it waits for its moment must not go before it has come.
fn dated_ahead(plan: &Plan, deleted: &Event) -> Option<Time> {
    let to_come = deleted.time + 1..=deleted.time + plan.options.max_ahead;
    compute::occurs_at(plan, deleted).ok()?.filter(|time| to_come.contains(time))
}

impl Detector {
    /// When an event occurred. One with no usable time is set aside, if it could have mattered.
    pub(super) fn time_of(&mut self, plan: &Plan, event: &Event) -> Option<Time> {
        let written = event.change.as_ref().map_or(event.time, |change| change.written);
        if let Some(Origin::Spans { start, end, .. }) = plan.origin(event.step) {
            interval::span_of(plan, event, [start, end], &mut self.output)?;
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
        match may_pass(plan, event) {
            true => self.output.notice(plan, kind, why, Some(event)),
            false => self.note_failure(plan, event.copy()),
        }
        None
    }

    /// Takes a row into the buffer, once for each time that its steps give it.
    pub(super) fn admit(
        &mut self,
        plan: &Plan,
        arrival: Arrival,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let written = arrival.change.written;
        self.output.facts.arrive(written);
        self.reach(plan, written, database)?;
        self.output.facts.begin_turn(written);
        let mut times: Vec<(Time, Steps)> = Vec::new();
        let mut newest = None;
        for step in arrival.steps.iter() {
            let mut event = arrival.event(step, 0, written);
            let is_removal = plan.is_of_readings(step)
                && plan.steps[step].occurs_at.is_some()
                && arrival.change.new_row().is_none();
            let time = match is_removal {
                true => self.present(written).max(dated_ahead(plan, &event)),
                false if always_counts(plan, &event) => {
                    let own = compute::occurs_at(plan, &event).ok().flatten();
                    let own = own.filter(|own| *own <= written + plan.options.max_ahead);
                    own.or(self.present(written)).or(Some(written))
                }
                false => self.time_of(plan, &event),
            };
            let Some(time) = time else { continue };
            let bounds = plan
                .uncertainty
                .map(|_| Bounds::of_row(&plan.steps[step], Some(&arrival.change), time));
            let middle = bounds.map_or(time, |bounds| bounds.lo.midpoint(bounds.hi));
            newest = newest.max(Some(middle).filter(|middle| *middle <= written));
            event.time = bounds.map_or(time, |bounds| bounds.hi);
            let Some(time) = self.place(plan, &event) else { continue };
            if let Some(bounds) = bounds {
                let earlier = times.iter().take_while(|(known, _)| *known != time).count() as u64;
                let number = self.reorder.as_ref().map_or(0, Reorder::arrivals) + earlier + 1;
                self.nearby.add(plan, &event, bounds.later_by(time - bounds.hi), number);
            }
            if let (Some(old), Some(reorder), true) =
                (arrival.change.old_row(), &mut self.reorder, plan.is_of_readings(step))
            {
                reorder.supersede(plan, step, identity(plan, step, old), time);
            }
            match times.iter_mut().find(|(known, _)| *known == time) {
                Some((_, steps)) => *steps |= Steps::of(step),
                None => times.push((time, Steps::of(step))),
            }
        }
        let first = times.iter().map(|(time, _)| *time).min();
        self.clock_is_dirty |= first.is_some();
        let Some(reorder) = &mut self.reorder else { return Ok(()) };
        for (time, steps) in times {
            let (number, row) = (reorder.arrivals() + 1, Arrival { steps, ..arrival.clone() });
            reorder.seen.iter_mut().for_each(|seen| seen.arrivals = number);
            reorder.ahead.extend(ahead(plan, time, &row));
            reorder.add(plan, (time, number), row);
        }
        let Some(newest) = newest else { return Ok(()) };
        self.begin(plan, first.unwrap_or(newest).min(newest - plan.options.lateness), newest);
        self.see(plan, newest, written, database)
    }

    /// Moves the clock for a row of the time `time`.
    fn see(
        &mut self,
        plan: &Plan,
        time: Time,
        written: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let Some(Reorder { seen: Some(seen), .. }) = &mut self.reorder else { return Ok(()) };
        // A row that commits late was written before those that came before it.
        (seen.newest, seen.last_written) = (seen.newest.max(time), seen.last_written.max(written));
        let clock = seen.newest - plan.options.lateness;
        self.clock_is_dirty = true;
        self.release(plan, clock, database)
    }

    /// The time of writing has come to `now`, and so have the rows that were dated up to then.
    fn reach(
        &mut self,
        plan: &Plan,
        now: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        // Only release 0.1.0 can have stored a clock that is ahead.
        if let Some(Reorder { seen: Some(seen), .. }) = &mut self.reorder
            && seen.newest > seen.last_written
        {
            (seen.newest, self.clock_is_dirty) = (seen.last_written, true);
            self.clock = self.clock.min(now - plan.options.lateness);
            self.ticks.restart(self.clock);
        }
        while let Some(reorder) = &mut self.reorder
            && reorder.ahead.first().is_some_and(|moment| *moment <= now)
            && let Some(moment) = reorder.ahead.pop_first()
        {
            self.begin(plan, moment - plan.options.lateness, moment);
            self.see(plan, moment, moment, database)?;
        }
        Ok(())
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
        let always_counts = always_counts(plan, event);
        if !is_timer && !is_watched && !always_counts && !may_pass(plan, event) {
            self.note_failure(plan, event.copy());
            return None;
        }
        let has_begun = self.reorder.as_ref().is_some_and(|reorder| reorder.seen.is_some());
        if !has_begun || event.time >= self.clock {
            return Some(event.time);
        }
        if is_timer || always_counts || plan.options.late == Late::Accept {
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
    fn begin(&mut self, plan: &Plan, earliest: Time, newest: Time) {
        let Some(reorder) = self.reorder.as_mut().filter(|it| it.seen.is_none()) else { return };
        let started = self.clock;
        reorder.seen = Some(Seen { newest, last_written: started, arrivals: reorder.arrivals() });
        if earliest < started {
            self.clock = earliest;
            self.ticks = Ticks::new(plan, earliest);
            self.needs_calendar |= plan.asks_source();
            self.matchers = (0..plan.matchers.len())
                .map(|at| RunningMatcher::new(plan, at, earliest))
                .collect();
        }
    }

    /// Brings the clock from the rows that existed to the rule's own start.
    pub(super) fn come_to(
        &mut self,
        plan: &Plan,
        start: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        self.begin(plan, start - plan.options.lateness, start);
        self.see(plan, start, start, database)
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
            self.begin(plan, self.clock, self.clock);
        }
        self.reach(plan, now, database)?;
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
            && let Some(arrival) = reorder.remove(plan, first)
        {
            self.pass(plan, first.0, database)?;
            self.occur(plan, arrival.borrow(), first.1, database)?;
        }
        self.pass(plan, clock, database)
    }

    /// When, on the source's clock, the rule's will reach `next` or the first waiting event.
    pub(super) fn wall_time(&self, reorder: &Reorder, next: Option<Time>) -> Option<Time> {
        let lateness = self.plan.options.lateness;
        let next = match reorder.seen {
            None => self.first_time_event().map(|time| time + lateness),
            Some(seen) => earliest([next, reorder.waiting.keys().next().map(|(time, _)| *time)])
                .map(|next| next - seen.newest + lateness + seen.last_written),
        };
        earliest([next, reorder.ahead.first().copied()])
    }
}
