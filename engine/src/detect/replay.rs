//! Runs a detector over history, on a clock that the caller moves.

use std::sync::Arc;

use super::Detector;
use super::compute::{self, Database, Interrupted};
use super::output::Output;
use super::reorder::Seen;
use crate::change::Change;
use crate::plan::{Operator, Plan, Source};
use crate::row::Type;
use crate::time::{self, Time, earliest};
use crate::value::calendar;

/// The most moments, and about the most firings, of one call to [`Replay::run_to`].
const STRIDE: usize = 2000;
/// A detector remembers what it has not saved, so after this many rows it is saved, to nowhere.
const UNSAVED_ROWS: usize = 200_000;

/// A detector for the plan of a [`Replayable`](crate::compile::Replayable). Push rows in the order
/// of their earliest times, each with that time as `written`, and run the clock up to them.
pub struct Replay {
    detector: Detector,
    unsaved: usize,
}

impl Replay {
    /// A replay whose first events may occur at `start`.
    pub fn new(plan: Arc<Plan>, start: Time) -> Replay {
        let mut detector = Detector::new(plan, start - 1);
        detector.reorder.iter_mut().for_each(|reorder| reorder.seen = Some(Seen::default()));
        detector.windows.baselines.iter_mut().for_each(|baselines| baselines.is_sampled = true);
        Replay { detector, unsaved: 0 }
    }

    /// See [`Detector::keep_trace`].
    pub fn keep_trace(&mut self) {
        self.detector.keep_trace();
        self.detector.output.facts.is_replay = true;
    }

    /// The moment that PostgreSQL printed, unless it is outside the years 1 to 9999.
    pub fn time(text: &str) -> Option<Time> {
        calendar::parse(&Type::Timestamptz, text, crate::zone::Zone::UTC).and_then(compute::moment)
    }

    /// Takes rows, none of which occurs before the clock.
    pub fn push(
        &mut self,
        changes: &[Arc<Change>],
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        if self.unsaved >= UNSAVED_ROWS {
            self.detector.take_changes();
            self.unsaved = 0;
        }
        self.unsaved += changes.len();
        self.detector.push(changes, database)
    }

    /// Moves the clock some way towards `time`, and gives whether it is there.
    pub fn run_to(&mut self, time: Time, database: &mut dyn Database) -> Result<bool, Interrupted> {
        let detector = &mut self.detector;
        let plan = Arc::clone(&detector.plan);
        for _ in 0..STRIDE {
            let waiting =
                detector.reorder.as_ref().and_then(|reorder| reorder.waiting.keys().next());
            let row = earliest([waiting.map(|(at, _)| *at), detector.timers.next()]);
            if detector.ticks.next().is_some() && detector.is_idle() {
                detector.ticks.skip_idle(row.map_or(time, |row| time.min(row - 1)));
            }
            let deadline = detector.deadline().map(|deadline| deadline + 1);
            let next = earliest([row, detector.ticks.next(), deadline]).filter(|at| *at < time);
            detector.release(&plan, next.unwrap_or(time), database)?;
            if next.is_none() {
                return Ok(true);
            }
            if detector.output.firings.len() >= STRIDE {
                break;
            }
        }
        Ok(false)
    }

    /// Says that no row follows. An alert that nothing ends would be reminded of for ever, so that stops.
    pub fn run_out(&mut self) {
        if self.detector.plan.is_alert() {
            self.detector.ticks.missed_until = 2 * time::RANGE.end;
        }
    }

    /// A time by which all that the rows so far have begun is complete or never will be.
    pub fn horizon(&self) -> Time {
        let Detector { plan, reorder, clock, .. } = &self.detector;
        let schedules = plan.steps.iter().filter_map(|step| match &step.source {
            Source::Ticks(schedule) => Some(schedule),
            _ => None,
        });
        let last = time::RANGE.end - 1;
        if schedules.clone().next().is_none() {
            return last;
        }
        // Ticks never end, so allow for each wait and for one tick of each step.
        let nodes = plan.matchers.iter().flat_map(|matcher| &matcher.nodes);
        let waits = nodes.map(|node| match node.operator {
            Operator::Wait { duration, .. } => duration,
            _ => 0,
        });
        let waiting = reorder.as_ref().and_then(|reorder| reorder.waiting.keys().next_back());
        let end = waiting.map_or(*clock, |(at, _)| *at) + waits.sum::<Time>();
        let end = schedules.fold(end, |end, schedule| schedule.after(end).unwrap_or(end));
        last.min(end + 1)
    }

    /// What has happened since this was last called.
    pub fn take_output(&mut self) -> Output {
        self.detector.take_output()
    }

    /// How many events wait for the clock.
    pub fn waiting_events(&self) -> usize {
        self.detector.waiting_events()
    }
}
