//! The detector. Hand it changes and times; take firings, the next deadline and what to store.
//!
//! It knows plans and never syntax. The same changes and times give the same firings, however they
//! are batched and wherever it is saved and restored.

mod absence;
mod aggregate;
mod baseline;
mod bounds;
mod caution;
mod compute;
mod derive;
mod describe;
mod due;
mod eval;
mod event;
mod fact;
mod few;
mod gaps;
mod interval;
mod json;
mod judge;
mod least;
mod life;
mod matcher;
mod nearby;
mod output;
mod recall;
mod remembered;
mod reorder;
mod replay;
mod report;
mod reread;
mod results;
mod shelf;
mod shortcut;
mod sieve;
mod silence;
mod site;
mod state;
mod ticks;
mod timers;
pub mod trace;
mod tracked;
mod trial;
mod verdict;
mod window;
mod words;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub use baseline::Sample;
pub use caution::Caution;
pub use compute::{Database, Interrupted, NoDatabase};
pub use fact::Facts;
pub use gaps::{Gap, Gaps};
pub use interval::{Recent, Unseeded};
pub use json::{Part, Partial};
pub use life::{Alert, Reason};
pub use output::{Firing, Notice, NoticeKind, Output};
pub use recall::{Evaluated, Record};
pub use replay::Replay;
pub use report::{Call, DeferredArgument, Report};
pub use shelf::Shelf;
pub use sieve::{Guard, Sieve, TurnedAway};
pub use silence::Silence;
pub use state::{KeyRange, Ledger, Obsolete, Restorer, Save, Saved, Sizes, StateError};
pub use words::{Applied, Detail};

use self::caution::Deferred;
use self::compute::{Arrival, Arrived};
use self::interval::Intervals;
use self::matcher::RunningMatcher;
use self::nearby::Nearby;
use self::reorder::Reorder;
use self::results::Results;
use self::shortcut::Shortcuts;
use self::ticks::Ticks;
use self::timers::Timers;
use self::tracked::{Expiring, Tracked};
use self::verdict::Match;
use self::window::Windows;
use crate::change::{Change, Rows};
use crate::plan::{Plan, Source, StepId};
use crate::time::{Time, earliest};

/// Detects one rule's pattern.
pub struct Detector {
    plan: Arc<Plan>,
    shortcuts: Shortcuts,
    /// Whether every event is a row as it is written. Every row asks.
    has_only_rows: bool,
    /// The rule's clock: time events up to it, and deadlines before it, are done.
    clock: Time,
    /// The position of the last event.
    position: u64,
    /// Present when events are sorted by when they occurred.
    reorder: Option<Reorder>,
    ticks: Ticks,
    timers: Timers,
    windows: Windows,
    nearby: Nearby,
    matchers: Vec<RunningMatcher>,
    intervals: Intervals,
    results: Results,
    /// Matches that are yet to fire, or to enter the stream as events of a step.
    matches: VecDeque<(Option<StepId>, Match)>,
    /// Derived events whose turn is still to come, by time and then in order.
    held: Tracked<(Time, u64), (StepId, Match)>,
    /// When each throttled key last ran its actions.
    throttled: Expiring,
    /// The tables that have been read again, each with the time before which that overtook all changes.
    reread: BTreeMap<Arc<str>, Time>,
    caution: Caution,
    deferred: Deferred,
    /// Whether an absence that ends now is a `maybe`.
    is_in_doubt: bool,
    /// The last deadline that was passed with a transaction still open.
    overrun: Option<Time>,
    /// Its host stores them, as they also come while the rule cannot run.
    gaps: Option<Gaps>,
    is_paused: bool,
    silences: Vec<Silence>,
    /// Whether the plan can need a table's rows. Every turn asks, of thousands of rules.
    reads_tables: bool,
    /// Whether gates or intervals have yet to learn where the calendar stood at the start.
    needs_calendar: bool,
    output: Output,
    /// Whether the clocks have moved in a way that has to be stored.
    clock_is_dirty: bool,
}

impl Detector {
    /// A detector for a rule that starts at `start`.
    pub fn new(plan: Arc<Plan>, start: Time) -> Detector {
        let ticks = Ticks::new(&plan, start);
        let mut detector = Detector {
            shortcuts: Shortcuts::new(&plan),
            has_only_rows: plan.steps.iter().all(|step| matches!(step.source, Source::Rows { .. })),
            reads_tables: true,
            clock: start,
            position: 0,
            reorder: plan.sorts_events().then(Reorder::default),
            clock_is_dirty: !plan.is_stateless(),
            timers: Timers::default(),
            windows: Windows::new(&plan),
            nearby: Nearby::default(),
            matchers: (0..plan.matchers.len())
                .map(|at| RunningMatcher::new(&plan, at, start))
                .collect(),
            intervals: Intervals::default(),
            results: Results::default(),
            matches: VecDeque::new(),
            held: Tracked::default(),
            throttled: Expiring::default(),
            reread: BTreeMap::new(),
            caution: Caution::default(),
            deferred: Deferred::default(),
            is_in_doubt: false,
            overrun: None,
            gaps: None,
            is_paused: false,
            silences: Vec::new(),
            needs_calendar: plan.asks_source() || !plan.intervals.is_empty(),
            output: Output::new(&plan),
            ticks,
            plan,
        };
        detector.reads_tables = detector.unseeded().is_some();
        detector
    }

    /// The plan that it runs.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Takes changes in the order of their arrival. Those that the rule does not watch are passed over.
    ///
    /// After an error the detector is in no known state: restore it, and push the changes again.
    pub fn push(
        &mut self,
        changes: &[Arc<Change>],
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let plan = Arc::clone(&self.plan);
        self.apply_seeds(&plan, Time::MIN, database)?;
        for batch in changes.chunks(compute::BATCH) {
            let mut notes = compute::notes_for(&plan, batch, database)?;
            for (at, change) in batch.iter().enumerate() {
                let steps = self.shortcuts.route(&plan, change);
                if !steps.is_empty() {
                    database.proceed()?;
                }
                if !steps.is_empty() && self.takes_at_once(change) {
                    let notes = notes.get(at).map_or(&[][..], Vec::as_slice);
                    self.is_in_doubt = false;
                    self.take_in_order(&plan, Arrived { change, steps, notes }, database)?;
                } else if !steps.is_empty() || matches!(change.rows, Rows::Match(_)) {
                    let notes = notes.get_mut(at).map_or(Vec::new(), std::mem::take);
                    let arrival = Arrival { change: Arc::clone(change), steps, notes };
                    self.receive(&plan, arrival, database)?;
                }
            }
        }
        Ok(())
    }

    /// Whether nothing can date a row back, defer it, sort it or come before it but the clock.
    #[inline]
    fn takes_at_once(&self, change: &Change) -> bool {
        change.delay <= 0
            && change.written <= self.caution.waits_from.min(self.caution.doubts_from)
            && self.reorder.is_none()
            && !self.has_deferred()
            && !(self.reads_tables && self.is_rereading_rows())
    }

    fn take(
        &mut self,
        plan: &Plan,
        arrival: Arrival,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let change = &arrival.change;
        if let Rows::Match(rows) = &change.rows {
            return self.enter_site_match(plan, change, rows, database);
        }
        self.apply_seeds(plan, change.written, database)?;
        self.note_for_seeds(plan, &arrival);
        if self.reorder.is_some() {
            self.output.count_seen(plan, arrival.steps);
            return self.admit(plan, arrival, database);
        }
        self.take_in_order(plan, arrival.borrow(), database)
    }

    #[inline(always)]
    fn take_in_order(
        &mut self,
        plan: &Plan,
        arrival: Arrived<'_>,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        self.output.count_seen(plan, arrival.steps);
        self.pass(plan, arrival.change.written, database)?;
        self.occur(plan, arrival, self.position + 1, database)
    }

    /// Says that every change that arrived before `now` has been pushed.
    pub fn advance(&mut self, now: Time, database: &mut dyn Database) -> Result<(), Interrupted> {
        let plan = Arc::clone(&self.plan);
        self.output.facts.arrive(now);
        self.apply_seeds(&plan, Time::MIN, database)?;
        self.begin_with_history(&plan, now, database)?;
        if self.has_deferred() || self.awaits_history() {
            return Ok(());
        }
        self.recheck(&plan, now, database)?;
        match self.approach(&plan, now, database)? {
            true => self.run_to(&plan, now, database),
            false => Ok(()),
        }
    }

    fn run_to(
        &mut self,
        plan: &Plan,
        now: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        if !self.apply_seeds(plan, now, database)? {
            return Ok(());
        }
        match self.reorder {
            Some(_) => self.idle(plan, now, database),
            None => self.pass(plan, now, database),
        }
    }

    /// Says that nothing ran until `now`, so that the ticks before it count as missed.
    pub fn resume(&mut self, now: Time) {
        let lateness = self.plan.options.lateness;
        let reached = self.reorder.as_ref().and_then(|reorder| reorder.clock_at(now, lateness));
        self.ticks.missed_until = reached.unwrap_or(now);
    }

    /// While a rule is paused its firings run no action, so they start no throttle.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Goes into the ids of new alerts, so that no other rule, and no other start of this one, has the same.
    pub fn set_salt(&mut self, salt: u64) {
        self.intervals.alerts.salt = salt;
    }

    /// The earliest time at which `advance` may have something to do.
    pub fn next_deadline(&self) -> Option<Time> {
        let seeds = self.seeds_due().filter(|due| *due > Time::MIN);
        let recheck = self.next_recheck();
        earliest([seeds.or_else(|| self.next_moment()), self.deferred.first(), recheck])
    }

    /// The earliest time of arrival that takes the clock past a deadline or to a time event.
    fn next_moment(&self) -> Option<Time> {
        let deadline = self.deadline().map(|deadline| deadline + 1);
        let next = earliest([self.time_event(), deadline]);
        match &self.reorder {
            Some(reorder) => self.wall_time(reorder, next),
            None => next,
        }
    }

    /// Whether rows that were read again wait for the changes from before that.
    #[inline]
    pub fn is_rereading_rows(&self) -> bool {
        self.seeds_due().is_some()
    }

    /// How many firings its output has so far.
    pub fn firings(&self) -> usize {
        self.output.firings.len()
    }

    /// What has happened since this was last called.
    pub fn take_output(&mut self) -> Output {
        let mut next = Output::new(&self.plan);
        // Growing it step by step would make the allocator merge what the last firings have freed.
        next.firings.reserve(self.output.firings.len().min(1000) * 5 / 4);
        let facts = self.output.facts.take();
        next.facts = std::mem::replace(&mut self.output.facts, facts);
        std::mem::replace(&mut self.output, next)
    }

    /// From now on, its output says what became of each event. That is not stored.
    pub fn keep_trace(&mut self) {
        self.output.facts.is_on = true;
        self.begin_turn();
    }

    /// What is noted from here on follows from another row, time event or deadline.
    #[inline]
    fn begin_turn(&mut self) {
        let facts = &mut self.output.facts;
        let is_sorted = self.reorder.is_some() && !facts.is_replay;
        facts.begin_turn(if is_sorted { facts.arrived.max(self.clock) } else { self.clock });
    }

    /// How many partial matches it holds. An interval that is open or queued is one.
    #[inline]
    pub fn partial_matches(&self) -> usize {
        self.matchers.iter().map(RunningMatcher::threads).sum::<usize>() + self.intervals.len()
    }

    /// How many keys `PREV` or a count of occurrences remembers.
    pub fn remembered_keys(&self) -> usize {
        self.windows.remembered.by_key.len()
    }

    /// How many keys `UNUSUAL` has seen and cannot judge yet.
    pub fn learning_keys(&self) -> usize {
        self.windows.baselines.iter().map(|baselines| baselines.learning).max().unwrap_or(0)
    }

    /// How many events wait for the rule's clock.
    pub fn waiting_events(&self) -> usize {
        self.reorder.as_ref().map_or(0, Reorder::len) + self.held.len() + self.deferred.rows.len()
    }

    #[inline]
    fn deadline(&self) -> Option<Time> {
        let wake = self.matchers.iter().filter_map(RunningMatcher::next_wake).min();
        if self.has_only_rows {
            return wake;
        }
        earliest([wake, self.intervals.next_wake(), self.next_held(true)])
    }

    /// The next thing that comes before the rows of its moment.
    #[inline]
    fn time_event(&self) -> Option<Time> {
        if self.has_only_rows {
            return None;
        }
        let readings = self.intervals.readings.next();
        earliest([self.ticks.next(), self.timers.next(), readings, self.next_held(false)])
    }

    /// Whether a tick can do no more than begin a match.
    fn is_idle(&self) -> bool {
        self.partial_matches() == 0
            && self.held.is_empty()
            && self.intervals.next_wake().is_none()
            && self.intervals.readings.next().is_none()
    }

    /// Moves the clock to `time`. At one moment time events come first, then rows, then deadlines.
    #[inline]
    fn pass(
        &mut self,
        plan: &Plan,
        time: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let time = time.max(self.clock);
        let is_due = |matcher: &RunningMatcher| matcher.next_wake().is_some_and(|at| at < time);
        if !self.has_only_rows || self.needs_calendar || self.matchers.iter().any(is_due) {
            self.go_through(plan, time, database)?;
        }
        self.clock = time;
        self.windows.expire(time);
        if let Some(uncertainty) = plan.uncertainty {
            self.nearby.expire(time - uncertainty.slack);
        }
        if let Some(throttle) = plan.options.throttle {
            self.throttled.expire(time - throttle);
        }
        Ok(())
    }

    /// Goes through the time events up to `time`, and the deadlines before it.
    #[inline(never)]
    fn go_through(
        &mut self,
        plan: &Plan,
        time: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        self.read_calendar(plan, database)?;
        if plan.is_alert() {
            self.begin_turn();
            self.tell_what_is_owed(plan);
        }
        loop {
            if self.ticks.next().is_some_and(|next| next <= time) && self.is_idle() {
                self.ticks.skip_idle(self.timers.next().map_or(time, |due| time.min(due - 1)));
            }
            let event = self.time_event().filter(|at| *at <= time);
            // An edit may make an alert overdue, which is first judged by its new condition.
            let earliest = if plan.is_alert() { self.clock } else { Time::MIN };
            let deadline =
                self.deadline().map(|at| at.max(earliest)).filter(|at| *at < event.unwrap_or(time));
            let Some(moment) = deadline.or(event) else { break };
            database.proceed()?;
            self.clock = self.clock.max(moment);
            if self.caution.has_given_up && self.reorder.is_none() {
                self.overrun = Some(moment);
            }
            if deadline.is_some() {
                self.elapse(plan, moment);
            } else {
                self.tick(plan, moment, database)?;
                self.fall_due(plan, moment, database)?;
                self.judge_due_readings(plan, database)?;
                if !plan.options.rows_go_first {
                    self.begin_turn();
                    self.release_held(plan);
                }
            }
        }
        self.timers.expire(time);
        self.timers.shelve()?;
        Ok(())
    }

    /// A derived event that completes at a deadline is in time for its parent's deadline then.
    fn elapse(&mut self, plan: &Plan, time: Time) {
        self.begin_turn();
        self.release_held(plan);
        self.decide(plan);
        for index in 0..self.matchers.len() {
            let (matcher, mut run) = self.matcher(plan, index, time);
            matcher.elapse(&mut run);
            self.settle(plan);
            self.release_held(plan);
        }
    }
}
