//! When a derived event occurs, and how it enters the stream.

use super::Detector;
use super::bounds::Bounds;
use super::event::{Event, Uncertain};
use super::verdict::Match;
use crate::plan::{DerivedTime, Plan, Source, StepId};
use crate::time::Time;

impl Detector {
    /// Enters a match as an event of `step`, now or when `derived_time` and `priority` have it.
    pub(super) fn derive(&mut self, plan: &Plan, step: StepId, mut found: Match) {
        let options = &plan.options;
        if plan.is_whole(step) {
            return self.enter(plan, step, found);
        }
        let mut turn = self.clock;
        if options.derived_time == DerivedTime::Detection {
            turn = turn.max(self.arrival_of(&found) + options.derived_delay);
            found.end = turn;
        }
        if options.derived_time != DerivedTime::Span {
            found.began = Some((Match::HERE, found.end));
        }
        if turn == self.clock && !options.rows_go_first {
            return self.enter(plan, step, found);
        }
        self.position += 1;
        self.held.insert((turn, self.position), (step, found));
    }

    /// When the row that completed a match arrived, or else the moment that completed it.
    fn arrival_of(&self, found: &Match) -> Time {
        let events = found.trail.flattened();
        let last = events.iter().rfind(|event| event.change.is_some() && event.time == found.end);
        let written = last.and_then(|event| Some(event.change.as_ref()?.written));
        written.filter(|_| self.reorder.is_some()).unwrap_or(self.clock)
    }

    /// The turn of the first held event, if held events come on that side of a moment's rows.
    pub(super) fn next_held(&self, after_rows: bool) -> Option<Time> {
        let first = self.held.first_key_value();
        first.filter(|_| self.plan.options.rows_go_first == after_rows).map(|((turn, _), _)| *turn)
    }

    /// Enters the held events whose turn it is.
    pub(super) fn release_held(&mut self, plan: &Plan) {
        while let Some(first) =
            self.held.keys().next().copied().filter(|first| first.0 <= self.clock)
            && let Some((step, found)) = self.held.remove(&first)
        {
            self.enter(plan, step, found);
            self.settle(plan);
        }
    }

    fn enter(&mut self, plan: &Plan, step: StepId, found: Match) {
        let Match { key, trail, began, end, is_maybe } = found;
        self.position += 1;
        let mut event = Event::new(step, self.position, end, None, Vec::new());
        if let Some((position, time)) = began.or_else(|| trail.began()) {
            event.start = Some((position.min(self.position), time));
        }
        if plan.uncertainty.is_some() || is_maybe {
            let last = trail.flattened().into_iter().rfind(|last| last.time == end);
            let (bounds, arrival) =
                last.map_or((Bounds::exact(end), 0), |last| (last.bounds(), last.arrival()));
            event.uncertain = Some(Box::new(Uncertain { bounds, arrival, is_maybe }));
        }
        // An event of its step with nothing in it says that only `VALID` gave the match its key.
        let needs_mark = matches!(plan.steps[step].source, Source::Derived { rekeyed: false, .. })
            && !key.is_empty()
            && !trail.iter().any(|inner| inner.has_key(plan));
        let mark = || Event::new(step, trail.last_position(), end, None, Vec::new());
        event.inner = if needs_mark { trail.with(mark().into()) } else { trail };
        self.output.steps[step].0 += 1;
        let is_rekeyed = matches!(plan.steps[step].source, Source::Derived { rekeyed: true, .. });
        if let Some(judged) = self.judge(plan, event, (!is_rekeyed).then_some(key)) {
            self.deliver(plan, &[judged]);
        }
    }
}
