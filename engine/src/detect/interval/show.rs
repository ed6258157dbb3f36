//! Puts intervals into words, for the list of partial matches.

use std::sync::Arc;

use super::{GroupId, Intervals, decide};
use crate::change::Change;
use crate::detect::event::Event;
use crate::detect::json::{Partial, event_json, key_of, named_interval};
use crate::plan::{Form, Plan, Track};
use crate::time::rfc3339;

impl Intervals {
    /// The open intervals, oldest first, then the queued ones, from the one after `skip`.
    pub fn partials<'s>(
        &'s self,
        plan: &'s Plan,
        skip: usize,
    ) -> impl Iterator<Item = Partial> + 's {
        let open = self.open.iter().skip(skip).filter_map(move |(_, id, at)| {
            let (event, line) = (&plan.intervals[id.0], &self.groups.get(id)?.lines[*at]);
            let (track, start) = (&event.tracks[*at], line.open.as_ref().or(line.next.as_ref())?);
            let name = if track.is_negated { &track.definition } else { &track.name };
            let interval = decide::interval(plan, track, 0, start.0, Some(start), None);
            let mut partial = self.partial(plan, id, name, &interval);
            let end = vec![format!("END OF {name}")];
            match event.form {
                Form::Lasts(length) if !line.has_lasted => {
                    (partial.deadline, partial.unless) = (Some(rfc3339(start.0 + length)), end);
                }
                Form::Alert(ref alert) => {
                    partial.deadline = self.next_event(alert, &id.1).map(rfc3339);
                    partial.unless = end;
                }
                Form::Simultaneous if !track.is_negated && !partial.waiting_for.is_empty() => {
                    partial.unless = end
                }
                _ => partial.waiting_for = end,
            }
            Some(partial)
        });
        let queued = self.queues.iter().skip(skip.saturating_sub(self.open.len()));
        open.chain(queued.map(move |(id, track, interval)| {
            let event = &plan.intervals[id.0];
            let expires =
                event.within.map(|within| rfc3339(decide::anchor(event, interval) + within));
            Partial { expires, ..self.partial(plan, id, &event.tracks[track].name, interval) }
        }))
    }

    fn partial(&self, plan: &Plan, id: &GroupId, name: &str, interval: &Event) -> Partial {
        let event = &plan.intervals[id.0];
        let is_open = |at: usize| {
            self.groups.get(id).is_some_and(|group| group.lines[at].current().is_some())
        };
        let is_lacking = |(at, track): &(usize, &Track)| match event.form {
            _ if track.step == interval.step => false,
            Form::Simultaneous => track.is_of_spans() || is_open(*at) == track.is_negated,
            _ => self.queues.of(id, *at).next().is_none(),
        };
        let rows = interval.inner.flattened();
        Partial {
            key: key_of(plan, interval),
            derived: (!plan.is_whole(event.step)).then(|| plan.steps[event.step].name.clone()),
            events: rows.into_iter().filter_map(|row| event_json(plan, row)).collect(),
            intervals: vec![named_interval(name, interval)],
            waiting_for: event
                .tracks
                .iter()
                .enumerate()
                .filter(is_lacking)
                .map(|(_, track)| track.name.clone())
                .collect(),
            unless: Vec::new(),
            deadline: None,
            expires: None,
        }
    }

    /// Whether a change is an edge of an interval that is kept.
    pub fn holds(&self, change: &Arc<Change>) -> bool {
        let lines = self.groups.values().flat_map(|group| &group.lines);
        let edges = lines.flat_map(|line| line.open.iter().chain(&line.since)).map(|(_, row)| row);
        let rows =
            edges.chain(self.queues.iter().flat_map(|(_, _, interval)| interval.inner.iter()));
        rows.filter_map(|row| row.change.as_ref()).any(|held| Arc::ptr_eq(held, change))
    }
}
