//! Time events: when each is next, and where the calendar stood when a rule began.

use super::Detector;
use super::compute::{Database, Interrupted};
use super::eval::Env;
use super::event::Event;
use super::judge::Verdicts;
use crate::plan::{Matcher, Missed, Plan, Schedule, Source, StepId, Steps};
use crate::time::Time;

pub(super) struct Ticks {
    /// Steps on one schedule share its events.
    schedules: Vec<Ticking>,
    /// The steps that bound a valid interval.
    bounds: Steps,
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
        Ticks { schedules, bounds, missed_until: Time::MIN }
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
    pub(super) fn tick(
        &mut self,
        plan: &Plan,
        time: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        self.clock_is_dirty |= self.ticks.next() == Some(time);
        for steps in self.ticks.take(time, plan.options.missed) {
            self.position += 1;
            let mut verdicts = Verdicts::new();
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
pub(super) fn open_gates(plan: &Plan, matcher: &Matcher, start: Time) -> u64 {
    let last = |step: Option<StepId>| last_tick(plan, step?, start);
    let is_open = |gate: &crate::plan::Gate| {
        match gate.opens {
        Some(_) => last(gate.opens).is_some_and(|opened| last(gate.closes) <= Some(opened)),
        // With no `FROM` it opens when the rule starts, unless its only end is past.
        None => !gate.closes.is_some_and(|step| {
            matches!(plan.steps[step].source, Source::Ticks(Schedule::At(end)) if end <= start)
        }),
    }
    };
    (0..).zip(&matcher.gates).map(|(bit, gate)| u64::from(is_open(gate)) << bit).sum()
}

/// The latest tick up to `time` that meets its step's condition, as far as the engine can tell.
fn last_tick(plan: &Plan, id: StepId, time: Time) -> Option<Time> {
    const FARTHEST_BACK: usize = 1000;
    let step = &plan.steps[id];
    let Source::Ticks(schedule) = &step.source else { return None };
    if !step.occurrences.is_empty() {
        return None;
    }
    let ticks = std::iter::successors(schedule.until(time), |tick| schedule.until(tick - 1));
    ticks.take(FARTHEST_BACK).find(|tick| {
        Env::of(plan, &Event::new(id, 0, *tick, None, Vec::new())).holds(&step.conditions)
            == Ok(true)
    })
}
