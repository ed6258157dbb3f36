//! Whether a match rests on a silence that a gap may explain.
//!
//! It is worked out from the match's events when it fires, so partial matches carry nothing for it.
//! Where those leave open when a wait began or ended, the wider reading holds.

use std::sync::Arc;

use super::Detector;
use super::eval::Env;
use super::event::{Event, Trail};
use super::gaps::{Doubt, Gaps};
use super::verdict::Match;
use crate::plan::{Form, IntervalEvent, Matcher, Node, Operator, Origin, Plan, Source, Steps};
use crate::time::Time;

impl Detector {
    /// Tells it the rule's gaps, before it is given any change or time that lies beyond one's start.
    /// One that is never told takes every silence for true.
    pub fn set_gaps(&mut self, gaps: Gaps) {
        self.gaps = Some(gaps);
    }

    /// The tables that `DUE` or `WHILE` should read again before time passes to `now`. While a gap
    /// goes on, only a timer that falls due is worth that.
    pub fn outdated_tables(&self, now: Time) -> Vec<Arc<str>> {
        let Some(gaps) = self.gaps.as_ref().filter(|_| self.reads_tables) else {
            return Vec::new();
        };
        let is_due = self.timers.next().is_some() && self.next_moment().is_some_and(|at| at <= now);
        let tables = self.plan.followed_tables().map(|table| &table.name);
        let is_outdated = |table: &&Arc<str>| {
            let last = gaps.since_reading(table).map(|gap| gap.to).max();
            last.is_some_and(|last| is_due || last < now)
        };
        tables.filter(is_outdated).cloned().collect()
    }

    pub(super) fn is_in_gap(&self, plan: &Plan, found: &Match) -> bool {
        let (Some(gaps), Some(outer)) = (&self.gaps, plan.matchers.last()) else { return false };
        let search = Search { detector: self, plan, gaps, end: found.end };
        search.doubts().next().is_some() && search.in_match(outer, &found.trail, found.end)
    }
}

struct Search<'s> {
    detector: &'s Detector,
    plan: &'s Plan,
    gaps: &'s Gaps,
    /// Of the rule's own match.
    end: Time,
}

impl Search<'_> {
    fn doubts(&self) -> impl Iterator<Item = &Doubt> {
        self.gaps.doubts().iter().chain(self.detector.output.unread.doubts())
    }

    fn in_match(&self, matcher: &Matcher, trail: &Trail, end: Time) -> bool {
        (0..matcher.nodes.len()).any(|id| self.in_node(matcher, id, trail, end))
            || trail.iter().any(|event| self.in_event(event))
    }

    fn in_node(&self, matcher: &Matcher, id: usize, trail: &Trail, end: Time) -> bool {
        let (inside, around) = matcher.nodes.split_at(id + 1);
        let node = &inside[id];
        let silent = matcher.silent(node);
        if silent.is_empty() {
            return false;
        }
        let newest_first = Vec::from_iter(trail.iter().filter(|event| node.steps.has(event.step)));
        let mut pairs = newest_first.windows(2).map(|pair| (pair[1], pair[0]));
        let is_related = |other: &&Node| other.steps.meets(node.steps);
        match (&node.operator, newest_first.first().zip(newest_first.last())) {
            (Operator::Then(left, ..), _) => pairs.any(|(earlier, later)| {
                let is_left = |event: &Event| matcher.nodes[*left].steps.has(event.step);
                is_left(earlier) && !is_left(later) && self.missed(silent, earlier, later.time)
            }),
            (Operator::Wait { .. }, Some((last, first))) => {
                let waits = inside.iter().filter(is_related).map(|inner| match inner.operator {
                    Operator::Wait { duration, .. } => duration,
                    _ => 0,
                });
                let is_repeat = |outer: &Node| matches!(outer.operator, Operator::Repeat { .. });
                let is_repeated = around.iter().filter(is_related).any(is_repeat);
                let until = waits.fold(last.time, Time::saturating_add).min(end);
                self.missed(silent, if is_repeated { first } else { last }, until)
            }
            _ => pairs.any(|(earlier, later)| self.missed(silent, earlier, later.time)),
        }
    }

    fn in_event(&self, event: &Event) -> bool {
        let plan = self.plan;
        match plan.steps[event.step].source {
            Source::Derived { matcher, .. } => {
                self.in_match(&plan.matchers[matcher], &event.inner, event.time)
            }
            Source::Due { table, .. } => {
                let until = self.written_by(event.time);
                self.gaps.since_reading(&plan.tables[table].name).any(|gap| gap.from <= until)
            }
            Source::Intervals => {
                plan.interval_event(event.step).is_some_and(|form| self.in_intervals(form, event))
                    || event.inner.iter().any(|inner| self.in_event(inner))
            }
            Source::Rows { .. } | Source::Ticks(_) => false,
        }
    }

    fn in_intervals(&self, form: &IntervalEvent, event: &Event) -> bool {
        fn opener(interval: &Event) -> Option<&Event> {
            interval
                .inner
                .iter()
                .next()
                .filter(|_| interval.began().1 > Time::MIN)
                .map(|row| &**row)
        }
        // One that has always held counts from when the others began.
        let first = event.inner.iter().filter_map(|it| opener(it)).min_by_key(|row| row.time);
        form.tracks.iter().any(|track| {
            let Some(interval) = event.inner.iter().find(|it| it.step == track.step) else {
                return false;
            };
            let opener = opener(interval).or(first).unwrap_or(event);
            match (&track.origin, &form.form) {
                (Origin::While { rows, .. }, Form::Lasts(_) | Form::Simultaneous) => self
                    .plan
                    .table_of(*rows)
                    .is_some_and(|table| self.is_unconfirmed(&table.name, opener, event.time)),
                // The row of a span may come at any time after its end.
                (Origin::Spans { .. }, _) => {
                    self.missed(form.silent(track), opener, self.detector.clock)
                }
                _ => self.missed(form.silent(track), opener, interval.time.min(event.time)),
            }
        })
    }

    /// Whether a gap lies in a `WHILE` interval, and no reading of its table has borne that out.
    fn is_unconfirmed(&self, table: &str, opener: &Event, until: Time) -> bool {
        let (from, to) = (self.written_from(opener), self.written_by(until));
        let is_being_read = !self.detector.intervals.seeds.are_applied;
        let mut gaps = self.gaps.missed().chain(self.detector.output.unread.missed());
        gaps.any(|gap| {
            // A reading says nothing for a step that was taken before it.
            let was_taken_in_it = until < self.end && to <= gap.to;
            let is_read = !is_being_read && !was_taken_in_it && self.gaps.is_read(table, gap);
            gap.overlaps(from, to) && gap.is_on(table) && !is_read
        })
    }

    /// Whether an event of `silent` could have gone unheard from the event `after` to a time.
    fn missed(&self, silent: Steps, after: &Event, until: Time) -> bool {
        let (plan, from, to) = (self.plan, self.written_from(after), self.written_by(until));
        self.doubts().filter(|doubt| doubt.gap.overlaps(from, to)).any(
            |Doubt { gap, key, .. }| {
                plan.on_tables(silent).iter().any(|step| {
                    let is_its_op = match (&plan.steps[step].source, gap.op) {
                        (Source::Rows { ops, .. }, Some(op)) => ops.contains(&op),
                        _ => true,
                    };
                    let is_of_another_key = || {
                        let parts = &plan.steps[after.step].key;
                        let is_plain =
                            silent.has(step) && after.change.is_some() && !parts.is_empty();
                        let own =
                            || Env::of(plan, after).key(parts.iter().map(|(_, part)| part)).ok();
                        is_plain && key.is_some() && own().is_some_and(|own| Some(own) != *key)
                    };
                    is_its_op
                        && plan.table_of(step).is_some_and(|table| gap.is_on(&table.name))
                        && !is_of_another_key()
                })
            },
        )
    }

    /// The earliest that a row which follows an event can have been written.
    fn written_from(&self, event: &Event) -> Time {
        let mut parts = Vec::new();
        event.flatten(&mut parts);
        let is_its_row = |part: &&Event| {
            let is_written = matches!(self.plan.steps[part.step].source, Source::Rows { .. });
            is_written && part.time == event.time
        };
        let row = parts.into_iter().find(is_its_row).and_then(|row| row.change.as_ref());
        let written = row.map_or(event.time, |change| change.written - change.stamp.error);
        match self.detector.reorder {
            Some(_) => written.max(event.time) - self.plan.options.lateness,
            // A row from a source that was down is judged long after it was written.
            None => written.min(event.time),
        }
    }

    /// The latest that a row can have been written, and still have come before a time.
    fn written_by(&self, time: Time) -> Time {
        let (reorder, lateness) = (self.detector.reorder.as_ref(), self.plan.options.lateness);
        reorder.and_then(|reorder| reorder.reached_at(time, lateness)).unwrap_or(time)
    }
}
