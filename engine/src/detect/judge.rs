//! From an occurrence to the steps that it is an event of, and on to their matchers.

use std::sync::Arc;

use super::Detector;
use super::bounds::Bounds;
use super::compute::{self, Arrived, Database, Interrupted};
use super::eval::Env;
use super::event::{Event, Uncertain};
use super::fact::{Fact, Subject};
use super::matcher::{Run, RunningMatcher};
use super::nearby::Among;
use super::output::Firing;
use super::verdict::{Judged, Match, Verdicts};
use crate::plan::{Plan, Source, Steps, Window};
use crate::time::Time;
use crate::value::key::Key;

impl Detector {
    /// Notes an event that fails a part of its condition that needs no window, unless its row tells
    /// as much. A trace has the latest rows anyway, once for all rules.
    pub(super) fn note_failure(&mut self, plan: &Plan, event: Event) {
        let step = &plan.steps[event.step];
        let is_told = |event: &Event| {
            plan.is_told_by_rows(event.step)
                && (step.plain == step.windowless
                    || Env::of(plan, event).holds(&step.conditions[..step.plain]) == Ok(false))
        };
        if self.output.facts.is_replay || self.output.facts.is_on && !is_told(&event) {
            self.output.facts.note(&Key::default(), || (Subject::of(event), Fact::Failed));
        }
    }

    /// A row occurs now. `number` is its place among the arrivals.
    pub(super) fn occur(
        &mut self,
        plan: &Plan,
        arrival: Arrived<'_>,
        number: u64,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        self.position += 1;
        self.begin_turn();
        let screened = self.shortcuts.screen(arrival.steps, arrival.change);
        let plainly_out = screened.failed & self.shortcuts.indifferent;
        let (mut verdicts, mut has_timers) = (Verdicts::default(), false);
        for step in (arrival.steps - plainly_out.only_if(!self.output.facts.is_replay)).iter() {
            let mut event = arrival.event(step, self.position, self.clock);
            if let Source::Due { .. } = plan.steps[step].source {
                self.set_timer(plan, event, database)?;
                has_timers = true;
                continue;
            }
            // A rule that judges each event alone takes it at once, whatever its time.
            if self.reorder.is_none() && plan.steps[step].occurs_at.is_some() {
                let Some(time) = self.time_of(plan, &event) else { continue };
                event.time = time;
            }
            if plan.uncertainty.is_some() {
                self.bound(plan, &mut event, number);
            }
            if plan.is_of_readings(step) {
                verdicts.extend(self.take_reading(plan, event));
            } else if compute::is_only_a_sample(plan, step, arrival.change) {
                self.sample(plan, event);
            } else {
                let met = self.shortcuts.conditions_met(screened, step);
                if let Some(judged) = self.judge_beyond(met, plan, event, None) {
                    verdicts.push(judged);
                }
            }
        }
        if !verdicts.is_empty() || !plan.intervals.is_empty() {
            self.deliver(plan, &verdicts);
        }
        self.settle(plan);
        if has_timers { self.fall_due(plan, self.clock, database) } else { Ok(()) }
    }

    /// Adds a row to its step's windows, though it is no event.
    pub(super) fn sample(&mut self, plan: &Plan, mut event: Event) {
        let parts = plan.steps[event.step].key.iter().map(|(_, part)| part);
        if let Ok(key) = Env::of(plan, &event).key(parts) {
            self.windows.annotate(plan, &key, &mut event, false, &mut self.output);
        }
    }

    /// Gives a row's event its bounds. One that was accepted late is moved up to the clock.
    pub(super) fn bound(&mut self, plan: &Plan, event: &mut Event, arrival: u64) {
        let written = event.change.as_ref().map_or(event.time, |change| change.written);
        let time = std::mem::replace(&mut event.time, written);
        let stated = compute::occurs_at(plan, event).ok().flatten().unwrap_or(written);
        event.time = time;
        let mut bounds = Bounds::of_row(&plan.steps[event.step], event.change.as_deref(), stated);
        match self.reorder {
            Some(_) => bounds = bounds.later_by(time - bounds.hi),
            None => self.nearby.add(plan, event, bounds, arrival),
        }
        event.uncertain = Some(Box::new(Uncertain { bounds, arrival, is_maybe: false }));
    }

    /// Time events and due rows are computed for at the moment that they occur.
    pub(super) fn judge_now(
        &mut self,
        plan: &Plan,
        mut event: Event,
        database: &mut dyn Database,
    ) -> Result<Option<Judged>, Interrupted> {
        let (id, count) = (event.step, plan.steps[event.step].notes.len());
        compute::fill(plan, id, std::slice::from_mut(&mut event), count, database)?;
        self.output.steps[id].0 += 1;
        Ok(self.judge(plan, event, None))
    }

    /// Applies a step's key, windows and own condition. A derived event may bring its key along.
    pub(super) fn judge(&mut self, plan: &Plan, event: Event, key: Option<Key>) -> Option<Judged> {
        self.judge_beyond(Some(0), plan, event, key)
    }

    /// The event is known to meet so many of the first conditions, or with `None` to fail one.
    #[inline(always)]
    fn judge_beyond(
        &mut self,
        met: Option<usize>,
        plan: &Plan,
        mut event: Event,
        key: Option<Key>,
    ) -> Option<Judged> {
        let id = event.step;
        let step = &plan.steps[id];
        let mut passes =
            met.map(|met| &step.conditions[met..step.windowless]).is_some_and(|rest| {
                rest.is_empty()
                    || self.output.check(plan, Env::of(plan, &event).holds(rest), &event)
            });
        let has_windows = self.windows.has(id);
        if !passes && !has_windows && !plan.matchers.iter().any(|matcher| matcher.view.has(id)) {
            self.note_failure(plan, event);
            return None;
        }
        let key = match (key, &event.change) {
            (None, Some(change)) => self.shortcuts.key(id, change),
            (brought, _) => brought,
        };
        let key = match key {
            Some(key) => key,
            None => self.evaluate_key(plan, &event)?,
        };
        if has_windows || event.uncertain.is_some() {
            passes = self.judge_among_others(plan, &key, &mut event, passes);
        }
        self.output.steps[id].1 += u64::from(passes);
        if !passes {
            self.output.facts.note(&key, || (Subject::of(event), Fact::Failed));
            return Some(Judged { step: id, key, event: None });
        }
        let event = Arc::new(event);
        // What a derived event is made of has been noted.
        if !matches!(step.source, Source::Derived { .. } | Source::Intervals) {
            self.output.facts.note(&key, || (Subject::shared(&event), Fact::Met));
        }
        Some(Judged { step: id, key, event: Some(event) })
    }

    /// Applies what hangs on a key's other rows: windows, and an order that bounds leave open.
    #[inline(never)]
    fn judge_among_others(
        &mut self,
        plan: &Plan,
        key: &Key,
        event: &mut Event,
        mut passes: bool,
    ) -> bool {
        let (id, step) = (event.step, &plan.steps[event.step]);
        if self.windows.has(id) {
            if !plan.is_of_readings(id) {
                self.windows.annotate(plan, key, event, passes, &mut self.output);
            }
            let windowed = &step.conditions[step.windowless..];
            passes = passes && self.output.check(plan, Env::of(plan, event).holds(windowed), event);
        }
        let uncertain = event.details.as_mut().and_then(|it| it.uncertain.as_deref_mut());
        if let Some(Uncertain { bounds, arrival, is_maybe }) = uncertain {
            let has_overlapping =
                |among| self.nearby.has_overlapping(key, *bounds, *arrival, among);
            *is_maybe |= step.windows().any(|(_, kind)| matches!(kind, Window::Previous(..)))
                && has_overlapping(Among::Rows(Steps::of(id)));
            match step.track {
                Some((interval, _)) => {
                    *is_maybe |= has_overlapping(Among::Events(plan.intervals[interval].inputs()))
                }
                None => passes &= !(*is_maybe && plan.options.skips_maybe),
            }
        }
        passes
    }

    /// An error is listed.
    #[inline(never)]
    fn evaluate_key(&mut self, plan: &Plan, event: &Event) -> Option<Key> {
        let key = Env::of(plan, event).key(plan.steps[event.step].key.iter().map(|(_, part)| part));
        key.map_err(|error| self.output.error(plan, format!("PER: {error}"), Some(event))).ok()
    }

    #[inline]
    pub(super) fn matcher<'r>(
        &'r mut self,
        plan: &'r Plan,
        index: usize,
        now: Time,
    ) -> (&'r mut RunningMatcher, Run<'r>) {
        let Detector { matchers, matches, output, position, nearby, is_in_doubt, windows, .. } =
            self;
        let (position, is_in_doubt) = (*position, *is_in_doubt);
        let (matcher, remembered) = (&plan.matchers[index], &mut windows.remembered);
        (
            &mut matchers[index],
            Run {
                plan,
                matcher,
                index,
                now,
                position,
                is_in_doubt,
                nearby,
                remembered,
                matches,
                output,
            },
        )
    }

    pub(super) fn deliver(&mut self, plan: &Plan, verdicts: &[Judged]) {
        for index in 0..self.matchers.len() {
            let (matcher, mut run) = self.matcher(plan, index, self.clock);
            matcher.deliver(verdicts, &mut run);
        }
        if !plan.intervals.is_empty() {
            self.take_edges(plan, verdicts);
        }
    }

    /// Fires the rule's matches, and enters those of derived events into the stream.
    #[inline]
    pub(super) fn settle(&mut self, plan: &Plan) {
        if !self.matches.is_empty() {
            self.hand_on(plan);
        }
        if self.partial_matches() > plan.options.max_partial {
            self.keep_to_the_cap(plan);
        }
    }

    #[inline(never)]
    fn hand_on(&mut self, plan: &Plan) {
        while let Some((feeds, found)) = self.matches.pop_front() {
            match feeds {
                Some(step) => self.derive(plan, step, found),
                None => self.fire(plan, found),
            }
        }
    }

    #[cold]
    fn keep_to_the_cap(&mut self, plan: &Plan) {
        while self.partial_matches() > plan.options.max_partial {
            if plan.is_alert() {
                self.drop_oldest_alert(plan);
                continue;
            }
            let matchers = self.matchers.iter_mut().enumerate();
            let oldest = matchers.filter_map(|(index, it)| Some((it.oldest()?, index))).min();
            let interval = self.intervals.oldest();
            let dropped = match oldest {
                Some((id, index)) if interval.is_none_or(|oldest| id < oldest) => {
                    let (matcher, mut run) = self.matcher(plan, index, self.clock);
                    matcher.drop_oldest(&mut run)
                }
                _ if interval.is_some() => self.intervals.drop_oldest(plan, &mut self.output.facts),
                _ => break,
            };
            self.output.dropped += dropped;
        }
    }

    fn fire(&mut self, plan: &Plan, found: Match) {
        let is_past = self.intervals.quiet_until.is_some_and(|start| found.end < start);
        let mut note =
            |fact| self.output.facts.note(&found.key, || (Subject::latest_of(&found.trail), fact));
        if is_past || found.is_maybe && plan.options.skips_maybe {
            note(Fact::Unfired(match is_past {
                true => "it lies before the rule's start",
                false => "it is a maybe, and the rule has maybe = skip",
            }));
            return;
        }
        let most = plan.options.max_partial.max(crate::limits::FIRINGS);
        let entry = note(match self.output.firings.len() < most {
            true => Fact::Fired { id: None, occasion: None, reason: None },
            false => Fact::Unfired("too many matches fired at once"),
        });
        if self.output.firings.len() >= most {
            return self.output.overflow(plan, most);
        }
        let is_in_gap = self.is_in_gap(plan, &found);
        let mut firing = Firing {
            key: found.key,
            trail: found.trail,
            end: found.end,
            at: self.clock,
            throttled: false,
            is_in_gap,
            is_silenced: false,
            is_maybe: found.is_maybe,
            alert: None,
            entry,
        };
        firing.is_silenced = self.is_silenced(|| firing.key(plan));
        firing.throttled = plan.options.throttle.is_some_and(|throttle| {
            self.throttled.expire(self.clock - throttle);
            match self.is_paused || is_in_gap || firing.is_silenced {
                true => self.throttled.since.contains_key(&firing.key),
                false => !self.throttled.start(firing.key.clone(), self.clock),
            }
        });
        self.output.firings.push(firing);
    }
}
