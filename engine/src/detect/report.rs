//! How a firing is put into words and arguments.

use std::hash::Hash;
use std::sync::Arc;

use serde_json::Value as Json;

use super::eval::Env;
use super::event::Event;
use super::json::{event_json, interval_json, key_json, relations_json};
use super::output::{Firing, Notice, NoticeKind};
use super::recall::Evaluated;
use crate::change::Change;
use crate::plan::{Occasion, Plan, Source};
use crate::row::HIDDEN;
use crate::time::Time;

/// A firing as users see it.
pub struct Report {
    /// The values of its key.
    pub key: Vec<Json>,
    /// If one of those is hidden, a little of its hash, which tells most such keys apart.
    pub lane: Option<u8>,
    /// From its first event to its completion.
    pub span: (Time, Time),
    /// Its rows in order.
    pub events: Vec<Json>,
    /// Its intervals, each with a name, a start and an end. One that it lacks is null.
    pub intervals: Vec<Json>,
    /// What each interval of an `INTERVALS` is to each other.
    pub relations: Vec<Json>,
    /// The steps that took part.
    pub steps: Vec<usize>,
    /// What `FOR ITS` and `UNUSUAL` came to for its rows.
    pub applied: Vec<super::Applied>,
    /// How many actions in a row led to it.
    pub depth: i16,
    /// The actions of `DO`.
    pub calls: Vec<Call>,
    /// Arguments that could not be evaluated, and are NULL.
    pub errors: Vec<Notice>,
}

/// An action to run.
#[derive(Clone, Debug)]
pub struct Call {
    /// Its name.
    pub action: String,
    /// Its arguments, NULL where one is deferred.
    pub args: Vec<Json>,
    /// The arguments that the source computes when the action runs.
    pub deferred: Vec<DeferredArgument>,
}

/// A query that gives one argument as JSON.
#[derive(Clone, Debug)]
pub struct DeferredArgument {
    /// The argument's place.
    pub position: usize,
    /// The query.
    pub sql: String,
    /// The text of its `$1`.
    pub input: String,
}

impl Firing {
    /// Evaluates its key and arguments. `plan` is the one that it fired under.
    pub fn report(&self, plan: &Plan) -> Report {
        let mut events = self.trail.flattened();
        if plan.uncertainty.is_some() && !plan.sorts_events() && plan.intervals.is_empty() {
            // The rows of a site's match all take their positions at its end.
            events.sort_by_key(|event| event.time);
        }
        let span = self.span();
        let env = Env { current: None, trail: &self.trail, now: span.1, zone: plan.options.zone };
        let mut errors = Vec::new();
        let calls = plan.calls_on(self.occasion()).iter().map(|call| {
            let mut deferred = Vec::new();
            let args = call.args.iter().enumerate().map(|(position, (_, arg))| {
                let value = arg.evaluate(env).map(|evaluated| match evaluated {
                    Evaluated::Value(value) => value,
                    Evaluated::Query { sql, input } => {
                        deferred.push(DeferredArgument { position, sql, input });
                        Json::Null
                    }
                });
                value.unwrap_or_else(|error| {
                    let message = format!("argument {} of {}: {error}", position + 1, call.action);
                    errors.push(Notice::new(
                        plan,
                        NoticeKind::Error,
                        message,
                        events.last().copied(),
                    ));
                    Json::Null
                })
            });
            Call { action: call.action.clone(), args: args.collect(), deferred }
        });
        let key = self.key(plan);
        let lane = key.iter().any(|part| part == HIDDEN).then(|| {
            let mut hasher = crc32fast::Hasher::new();
            self.key.hash(&mut hasher);
            hasher.finalize() as u8
        });
        Report {
            calls: calls.collect(),
            errors,
            key,
            lane,
            span,
            events: events.iter().filter_map(|event| event_json(plan, event)).collect(),
            intervals: events.iter().filter_map(|event| interval_json(plan, event)).collect(),
            relations: events.iter().flat_map(|event| relations_json(plan, event)).collect(),
            steps: events.iter().map(|event| event.step).collect(),
            applied: super::words::applied(plan, &events),
            depth: self.depth(plan, &events),
        }
    }

    /// What has happened to its alert, if it has one.
    pub fn occasion(&self) -> Option<Occasion> {
        self.alert.as_ref().map(|alert| alert.0)
    }

    /// The values of its key, at less cost than a whole report.
    pub fn key(&self, plan: &Plan) -> Vec<Json> {
        let outer = plan.matchers.last();
        outer.map_or(Vec::new(), |outer| key_json(plan, outer, &self.trail, &self.key))
    }

    fn span(&self) -> (Time, Time) {
        let events = || self.trail.iter();
        let has_waited = events().all(|event| event.time < self.end);
        let end = events().map(|event| event.stated()).max().filter(|_| !has_waited);
        let start = events().map(|event| event.stated_start()).min();
        (start.unwrap_or(self.end), end.unwrap_or(self.end))
    }

    /// A cascade goes on only through the write that completes a match. One that waited for the
    /// clock, such as a reminder that sets the next, begins anew.
    fn depth(&self, plan: &Plan, events: &[&Event]) -> i16 {
        let last = events.iter().rfind(|event| event.change.is_some());
        let immediate = last.filter(|event| event.time == self.end).and_then(|event| {
            let change = event.change.as_ref()?;
            let is_timer = plan.is_live(event.step)
                || matches!(plan.steps[event.step].source, Source::Due { .. });
            (!is_timer || event.time <= change.written).then_some(change.depth)
        });
        immediate.unwrap_or(0)
    }

    /// The changes behind it, in order.
    pub fn changes(&self) -> Vec<&Arc<Change>> {
        self.trail.flattened().into_iter().filter_map(|event| event.change.as_ref()).collect()
    }
}
