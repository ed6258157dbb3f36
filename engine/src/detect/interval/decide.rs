//! What an instant's edges, or a span, give rise to.

use std::collections::VecDeque;
use std::sync::Arc;

use super::line::Edge;
use super::queue::Queues;
use super::{GroupId, Line, Live};
use crate::detect::Detector;
use crate::detect::bounds::Bounds;
use crate::detect::eval::Env;
use crate::detect::event::{Event, Trail, Uncertain};
use crate::detect::output::Output;
use crate::detect::verdict::Match;
use crate::plan::{Form, IntervalEvent, Origin, Plan, StepId, Track};
use crate::relation::Ends;
use crate::time::{Time, rfc3339};
use crate::value::key::Key;

type Mark = Edge<Arc<Event>>;

/// A group's surroundings while it is worked on.
pub(super) struct GroupContext<'s> {
    pub plan: &'s Plan,
    pub event: &'s IntervalEvent,
    pub id: &'s GroupId,
    pub now: Time,
    pub queues: &'s mut Queues,
    pub output: &'s mut Output,
    is_in_doubt: bool,
    position: &'s mut u64,
    matches: &'s mut VecDeque<(Option<StepId>, Match)>,
}

impl Detector {
    pub(super) fn with_group(
        &mut self,
        plan: &Plan,
        id: &GroupId,
        work: impl FnOnce(&mut GroupContext<'_>, &mut Live),
    ) {
        let mut group = self.intervals.take(plan, id);
        let (now, is_in_doubt) = (self.clock, self.is_in_doubt);
        let Detector { intervals, output, position, matches, .. } = self;
        let (event, queues) = (&plan.intervals[id.0], &mut intervals.queues);
        work(
            &mut GroupContext {
                plan,
                event,
                id,
                now,
                queues,
                output,
                is_in_doubt,
                position,
                matches,
            },
            &mut group,
        );
        self.intervals.put(plan, id, group);
    }

    /// Decides the groups whose instant is over, or whose deadline it is.
    pub(in crate::detect) fn decide(&mut self, plan: &Plan) {
        while let Some((_, id)) =
            self.intervals.wakes.first().filter(|(at, _)| *at <= self.clock).cloned()
        {
            match plan.alert() {
                Some(alert) => self.decide_alert(plan, alert, &id),
                None => self.with_group(plan, &id, |context, group| context.decide(group)),
            }
            self.settle(plan);
            self.release_held(plan);
        }
    }
}

impl GroupContext<'_> {
    fn decide(&mut self, group: &mut Live) {
        let event = self.event;
        let is_renewed = std::mem::take(&mut group.is_renewed);
        group.instant = None;
        self.expire(group);
        let has_just_lasted = self.lasts(&mut group.lines[0]);
        let (mut ended, mut has_begun) = (Vec::new(), false);
        for (at, (track, line)) in event.tracks.iter().zip(&mut group.lines).enumerate() {
            let (over, is_new) = self.commit(track, line);
            ended.extend(over.map(|over| (at, over)));
            has_begun |= is_new;
        }
        match &event.form {
            Form::Start if has_begun => {
                let open = self.holding(0, &group.lines[0]);
                open.into_iter().for_each(|open| self.emit(vec![open]));
            }
            Form::End => ended.into_iter().for_each(|(_, over)| self.emit(vec![over])),
            Form::Lasts(_) if is_renewed && !has_just_lasted => {
                group.lines[0].has_lasted = false;
                self.lasts(&mut group.lines[0]);
            }
            Form::Simultaneous if event.has_queues() => {
                // What begins now cannot meet a span that is known, as that is over.
                ended.into_iter().for_each(|(track, over)| self.queues.push(self.id, track, over));
                self.expire(group);
            }
            Form::Simultaneous if has_begun || is_renewed => {
                let lines = group.lines.iter().enumerate();
                let all: Option<Vec<_>> =
                    lines.map(|(track, line)| self.holding(track, line)).collect();
                if let Some(all) =
                    all.filter(|all| all.iter().all(|a| all.iter().all(|b| self.agree(a, b))))
                {
                    self.emit(all);
                }
            }
            Form::Related(network) => self.relate(network, group, ended),
            Form::Start | Form::Lasts(_) | Form::Simultaneous | Form::Alert(_) => {}
        }
    }

    /// Applies an instant to a line. Gives the interval that ended, and whether one began.
    fn commit(&mut self, track: &Track, line: &mut Line<Arc<Event>>) -> (Option<Arc<Event>>, bool) {
        let (closer, next) = (line.closer.take(), line.next.take());
        if let (Some((_, open)), Some((_, next))) = (&line.open, &next)
            && !track.may_touch()
            && same_value(self.plan, track, open) == same_value(self.plan, track, next)
        {
            return (None, false);
        }
        let (has_closed, has_opened) = (closer.is_some(), next.is_some());
        let was_open =
            if has_closed || has_opened { std::mem::replace(&mut line.open, next) } else { None };
        line.has_lasted &= !has_closed;
        if !track.is_negated {
            return (
                was_open.map(|open| self.interval(track, Some(&open), closer.as_ref())),
                has_opened,
            );
        }
        let since = if has_closed || has_opened {
            std::mem::replace(&mut line.since, closer)
        } else {
            None
        };
        let gap = line.open.as_ref().filter(|_| has_opened);
        (gap.map(|open| self.interval(track, since.as_ref(), Some(open))), has_closed)
    }

    /// Fires `LASTS` if it is time. An interval that ends at just that length has lasted.
    fn lasts(&mut self, line: &mut Line<Arc<Event>>) -> bool {
        let (Form::Lasts(length), Some((start, _))) = (&self.event.form, &line.open) else {
            return false;
        };
        let is_time = !line.has_lasted && start + length <= self.now;
        if is_time && let Some(open) = self.holding(0, line) {
            line.has_lasted = true;
            self.emit(vec![open]);
        }
        is_time
    }

    /// The interval of a track that held before this instant, and has no end yet.
    pub fn holding(&mut self, track: usize, line: &Line<Arc<Event>>) -> Option<Arc<Event>> {
        let track = &self.event.tracks[track];
        let start = if track.is_negated { &line.since } else { &line.open };
        let holds = line.open.is_some() != track.is_negated && !track.is_of_spans();
        holds.then(|| self.interval(track, start.as_ref(), None))
    }

    pub fn take_span(&mut self, group: &mut Live, at: usize, row: &Arc<Event>, (start, end): Ends) {
        let (event, line) = (self.event, &mut group.lines[at]);
        let (track, since) = (&event.tracks[at], line.since.clone());
        let last = since.as_ref().map_or(Time::MIN, |(time, _)| *time);
        if start < last && event.within.is_none() {
            let message = format!(
                "SPANS: it starts at {}, and the last span of its key ended at {}; add WITHIN to \
                 match spans that overlap",
                rfc3339(start),
                rfc3339(last)
            );
            return self.output.error(self.plan, message, Some(&**row));
        }
        let needs_since =
            track.is_negated || event.within.is_none() || !is_on_the_clock(self.plan, event);
        if event.has_queues() && needs_since && end > last {
            line.since = Some((end, row.clone()));
        }
        let (from, to) = ((start, row.clone()), (end, row.clone()));
        let interval = match track.is_negated {
            true if start <= last => return,
            true => self.interval(track, since.as_ref(), Some(&from)),
            false => self.interval(track, Some(&from), Some(&to)),
        };
        match &event.form {
            Form::Lasts(length) if end - start < *length => {}
            Form::Start | Form::End | Form::Lasts(_) | Form::Alert(_) => self.emit(vec![interval]),
            Form::Simultaneous => self.meet(group, at, interval),
            Form::Related(_) if self.has_just_used(at, &interval) => {}
            Form::Related(network) => self.relate(network, group, vec![(at, interval)]),
        }
    }

    /// A span reaches the tracks of its definition one by one, and an earlier may have used it up.
    fn has_just_used(&self, track: usize, interval: &Event) -> bool {
        let is_of_group = |(step, found): &&(Option<StepId>, Match)| {
            *step == Some(self.event.step) && found.key == self.id.1
        };
        self.matches.iter().filter(is_of_group).any(|(_, found)| {
            let mut solution: Vec<_> = found.trail.iter().cloned().collect();
            solution.reverse();
            self.is_used(&solution, track, interval)
        })
    }

    /// Drops the queued intervals that no interval to come can be in a solution with.
    pub fn expire(&mut self, group: &Live) {
        let event = self.event;
        if !event.has_queues() {
            return;
        }
        // No later interval of a track of spans ends, or without `WITHIN` starts, before this.
        let reached = |except: Option<usize>| {
            let spans = (0..event.tracks.len())
                .filter(|at| event.tracks[*at].is_of_spans() && Some(*at) != except);
            let ends =
                spans.map(|at| group.lines[at].since.as_ref().map_or(Time::MIN, |since| since.0));
            ends.min().unwrap_or(Time::MAX)
        };
        let now =
            if is_on_the_clock(self.plan, event) { self.now } else { reached(None).min(self.now) };
        for track in 0..event.tracks.len() {
            if let Some(within) = event.within {
                self.queues
                    .drop_while(self.id, track, |interval| anchor(event, interval) + within < now);
            } else if let Form::Simultaneous = event.form {
                let reached = reached(Some(track));
                self.queues.drop_while(self.id, track, |interval| interval.time <= reached);
            }
        }
    }

    /// Whether two intervals have the same value for `SAME`. NULL equals nothing.
    pub fn agree(&self, a: &Event, b: &Event) -> bool {
        let value = |interval: &Event| {
            let track = self.event.tracks.iter().find(|track| track.step == interval.step)?;
            track.same.as_ref().map(|_| same_value(self.plan, track, interval))
        };
        value(a).zip(value(b)).is_none_or(|(a, b)| a.is_some() && a == b)
    }

    fn interval(&mut self, track: &Track, start: Option<&Mark>, end: Option<&Mark>) -> Arc<Event> {
        *self.position += 1;
        let closing =
            if let Origin::While { closing, .. } = track.origin { Some(closing) } else { None };
        for step in closing.into_iter().chain([track.step]).filter(|_| end.is_some()) {
            let counts = &mut self.output.steps[step];
            *counts = (counts.0 + 1, counts.1 + 1);
        }
        Arc::new(interval(self.plan, track, *self.position, self.now, start, end))
    }

    /// Hands on an event of these intervals, one for each track.
    pub fn emit(&mut self, intervals: Vec<Arc<Event>>) {
        let (event, key) = (self.event, self.id.1.clone());
        if key.is_empty() == event.tracks.iter().any(|track| track.is_keyed) {
            return;
        }
        let all = || intervals.iter();
        let known = all()
            .map(
                |interval| {
                    if interval.time == Time::MAX { interval.began().1 } else { interval.time }
                },
            )
            .max();
        let end = known.filter(|_| !is_on_the_clock(self.plan, event)).unwrap_or(self.now);
        let began = match event.form {
            Form::End => (Match::HERE, end),
            Form::Simultaneous if !event.has_queues() => (Match::HERE, end),
            Form::Start | Form::Simultaneous => (
                Match::HERE,
                all()
                    .map(|interval| interval.began().1)
                    .max()
                    .filter(|at| *at > Time::MIN)
                    .unwrap_or(end),
            ),
            Form::Lasts(_) | Form::Related(_) | Form::Alert(_) => (
                all().map(|interval| interval.began().0).min().unwrap_or(Match::HERE),
                all().map(|interval| first_edge(interval)).min().unwrap_or(end),
            ),
        };
        let is_maybe = all().any(|interval| interval.is_maybe())
            || self.is_in_doubt && matches!(event.form, Form::Lasts(_));
        let trail =
            intervals.into_iter().fold(Trail::default(), |trail, interval| trail.with(interval));
        self.matches
            .push_back((Some(event.step), Match { key, trail, began: Some(began), end, is_maybe }));
    }
}

/// An interval as an event. What opened it is the newest of its trail, so that it is found first.
pub(super) fn interval(
    plan: &Plan,
    track: &Track,
    position: u64,
    now: Time,
    start: Option<&Mark>,
    end: Option<&Mark>,
) -> Event {
    let mut event =
        Event::new(track.step, position, end.map_or(Time::MAX, |end| end.0), None, Vec::new());
    event.start = Some((
        start.or(end).map_or(position, |(_, row)| row.began().0),
        start.map_or(Time::MIN, |start| start.0),
    ));
    if let Some((_, row)) =
        end.filter(|(_, row)| start.is_none_or(|start| !Arc::ptr_eq(row, &start.1)))
    {
        event.inner = event.inner.with(match track.origin {
            Origin::While { closing, .. } => {
                let mut closer =
                    Event::new(closing, row.position, row.time, row.change.clone(), Vec::new());
                closer.inner = Trail::default().with(row.clone());
                closer.uncertain = row.uncertain.clone();
                Arc::new(closer)
            }
            _ => row.clone(),
        });
    }
    start.into_iter().for_each(|(_, row)| event.inner = event.inner.with(row.clone()));
    if plan.uncertainty.is_some() {
        let (bounds, arrival) =
            end.or(start).map_or((Bounds::exact(now), 0), |(_, row)| (row.bounds(), row.arrival()));
        let is_maybe = event.inner.iter().any(|row| row.is_maybe());
        event.uncertain = Some(Box::new(Uncertain { bounds, arrival, is_maybe }));
    }
    event
}

/// The value of `SAME` in an interval or the row that opens it, unless that is NULL.
pub(super) fn same_value(plan: &Plan, track: &Track, event: &Event) -> Option<Key> {
    let (column, mut key) = (track.same.as_ref()?, Key::default());
    let value = Env::of(plan, event).eval(&column.expr).ok().filter(|value| !value.is_null())?;
    key.push(&value, &column.kind);
    Some(key)
}

/// Whether intervals end at the rule's clock. Spans that are taken as they arrive do not.
pub(super) fn is_on_the_clock(plan: &Plan, event: &IntervalEvent) -> bool {
    plan.sorts_events() || !event.tracks.iter().any(Track::is_of_spans)
}

/// An interval's start, or its end if it has always held.
pub(super) fn first_edge(interval: &Event) -> Time {
    if interval.began().1 == Time::MIN { interval.time } else { interval.began().1 }
}

/// What `WITHIN` is counted from, at the latest, in a solution with this interval.
pub(super) fn anchor(event: &IntervalEvent, interval: &Event) -> Time {
    if let Form::Related(_) = event.form { first_edge(interval) } else { interval.time }
}
