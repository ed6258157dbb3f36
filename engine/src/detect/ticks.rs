//! Time events: when each is next, and where the calendar stood when a rule began.

use super::Detector;
use super::compute::{self, Database, Interrupted};
use super::eval::Env;
use super::event::Event;
use super::verdict::Verdicts;
use crate::plan::{Matcher, Missed, Origin, Plan, Schedule, Source, StepId, Steps};
use crate::time::Time;

pub(super) struct Ticks {
    /// Steps on one schedule share its events.
    schedules: Vec<Ticking>,
    /// The steps that bound a valid interval.
    bounds: Steps,
    /// The steps that do something even when there is no partial match.
    starters: Steps,
    /// Ticks before this fell into downtime.
    pub missed_until: Time,
}

struct Ticking {
    schedule: Schedule,
    steps: Steps,
    next: Option<Time>,
}

impl Ticks {
    /// The ticks later than `time`.
    pub fn new(plan: &Plan, time: Time) -> Ticks {
        let mut schedules: Vec<Ticking> = Vec::new();
        for (id, step) in plan.steps.iter().enumerate() {
            let Source::Ticks(schedule) = &step.source else { continue };
            match schedules.iter_mut().find(|known| known.schedule == *schedule) {
                Some(known) => known.steps |= Steps::of(id),
                None => schedules.push(Ticking {
                    schedule: schedule.clone(),
                    steps: Steps::of(id),
                    next: schedule.after(time),
                }),
            }
        }
        let bounds = plan.matchers.iter().fold(Steps::NONE, |all, matcher| all | matcher.bounds);
        let firsts = plan.matchers.iter().map(|matcher| matcher.nodes[matcher.root()].first);
        let counted = (0..plan.steps.len()).filter(|step| {
            !plan.steps[*step].occurrences.is_empty() || plan.steps[*step].track.is_some()
        });
        let starters = firsts.fold(bounds | counted.collect(), |all, first| all | first);
        Ticks { schedules, bounds, starters, missed_until: Time::MIN }
    }

    /// Goes on with the ticks later than `time`.
    pub fn restart(&mut self, time: Time) {
        self.schedules.iter_mut().for_each(|ticking| ticking.next = ticking.schedule.after(time));
    }

    /// With no partial match, passes over the ticks up to `time` that could only have continued one.
    pub fn skip_idle(&mut self, time: Time) {
        let starters = self.starters;
        let starts = self.schedules.iter().filter(|ticking| ticking.steps.meets(starters));
        let time =
            starts.filter_map(|ticking| ticking.next).fold(time, |time, next| time.min(next - 1));
        for ticking in self
            .schedules
            .iter_mut()
            .filter(|ticking| ticking.next.is_some_and(|next| next <= time))
        {
            ticking.next = ticking.schedule.after(time);
        }
    }

    pub fn next(&self) -> Option<Time> {
        self.schedules.iter().filter_map(|ticking| ticking.next).min()
    }

    /// The next tick that is more than a bound of a valid interval.
    pub fn next_in_pattern(&self) -> Option<Time> {
        let in_pattern =
            self.schedules.iter().filter(|ticking| !(ticking.steps - self.bounds).is_empty());
        in_pattern.filter_map(|ticking| ticking.next).min()
    }

    /// The steps that tick at `time`, by event. All bounds come first and together, so that an
    /// interval holds a tick at its start and none at its end.
    fn take(&mut self, time: Time, missed: Missed) -> Vec<Steps> {
        let mut events = vec![Steps::NONE];
        for ticking in self.schedules.iter_mut().filter(|ticking| ticking.next == Some(time)) {
            ticking.next = ticking.schedule.after(time);
            let is_dropped = match missed {
                Missed::All => false,
                Missed::Skip => time < self.missed_until,
                Missed::Last => ticking.next.is_some_and(|next| next < self.missed_until),
            };
            events[0] |= ticking.steps & self.bounds;
            events.extend((!is_dropped).then_some(ticking.steps - self.bounds));
        }
        events.retain(|steps| !steps.is_empty());
        events
    }
}

impl Detector {
    /// Opens the gates and intervals that were open when the rule started, now that the source can be asked.
    pub(super) fn read_calendar(
        &mut self,
        plan: &Plan,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        if std::mem::take(&mut self.needs_calendar) {
            for (matcher, running) in plan.matchers.iter().zip(&mut self.matchers) {
                running.partitions[0].open = open_gates(plan, matcher, self.clock, database)?;
            }
            for track in plan.intervals.iter().flat_map(|event| &event.tracks) {
                if let Origin::Between { opens, closes } = track.origin
                    && matches!(plan.steps[closes].source, Source::Ticks(_))
                    && plan.steps[closes].checks.is_empty()
                    && plan.steps[closes].occurrences.is_empty()
                    && let Some(opened) = last_tick(plan, opens, self.clock, database)?
                    && last_tick(plan, closes, self.clock, database)? <= Some(opened)
                {
                    self.position += 1;
                    let mut tick = Event::new(opens, self.position, opened, None, Vec::new());
                    let notes = plan.steps[opens].notes.len();
                    compute::fill(plan, opens, std::slice::from_mut(&mut tick), notes, database)?;
                    self.find_open(plan, tick);
                }
            }
        }
        Ok(())
    }

    pub(super) fn tick(
        &mut self,
        plan: &Plan,
        time: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        self.clock_is_dirty |= self.ticks.next() == Some(time);
        for steps in self.ticks.take(time, plan.options.missed) {
            self.position += 1;
            self.begin_turn();
            let mut verdicts = Verdicts::default();
            for step in steps.iter() {
                let event = Event::new(step, self.position, time, None, Vec::new());
                verdicts.extend(self.judge_now(plan, event, database)?);
            }
            self.deliver(plan, &verdicts);
            self.settle(plan);
        }
        Ok(())
    }
}

/// The gates that are open when a rule starts at `start`, as bits.
pub(super) fn open_gates(
    plan: &Plan,
    matcher: &Matcher,
    start: Time,
    database: &mut dyn Database,
) -> Result<u64, Interrupted> {
    let mut last =
        |step: Option<StepId>| step.map_or(Ok(None), |step| last_tick(plan, step, start, database));
    let is_past = |step: StepId| matches!(plan.steps[step].source, Source::Ticks(Schedule::At(end)) if end <= start);
    let mut open = 0;
    for (bit, gate) in (0..).zip(&matcher.gates) {
        let is_open = match last(gate.opens)? {
            Some(opened) => last(gate.closes)? <= Some(opened),
            // With no `FROM` it opens when the rule starts, unless its only end is past.
            None => gate.opens.is_none() && !gate.closes.is_some_and(is_past),
        };
        open |= u64::from(is_open) << bit;
    }
    Ok(open)
}

/// The latest tick up to `time` that meets its step's condition.
fn last_tick(
    plan: &Plan,
    id: StepId,
    time: Time,
    database: &mut dyn Database,
) -> Result<Option<Time>, Interrupted> {
    const FARTHEST_BACK: usize = 1000;
    let step = &plan.steps[id];
    let (Source::Ticks(schedule), true) = (&step.source, step.occurrences.is_empty()) else {
        return Ok(None);
    };
    let ticks = std::iter::successors(schedule.until(time), |tick| schedule.until(tick - 1));
    for tick in ticks.take(FARTHEST_BACK) {
        let mut event = Event::new(id, 0, tick, None, Vec::new());
        compute::fill(plan, id, std::slice::from_mut(&mut event), step.notes.len(), database)?;
        if Env::of(plan, &event).holds(&step.conditions) == Ok(true) {
            return Ok(Some(tick));
        }
    }
    Ok(None)
}
