//! What the detector gives back, and how a firing is put into words and arguments.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::eval::Env;
use super::event::{Event, Trail};
use super::interval;
use crate::change::{Change, Rows};
use crate::plan::{Argument, Plan, Source, Steps};
use crate::row::Row;
use crate::sources;
use crate::time::{Time, rfc3339};

/// What has happened since the output was last taken.
pub struct Output {
    /// In the order in which they fired.
    pub firings: Vec<Firing>,
    /// The latest of the events that were set aside or could not be evaluated.
    pub notices: Vec<Notice>,
    /// How many events were set aside.
    pub late: u64,
    /// How many evaluations failed.
    pub errors: u64,
    /// How many partial matches were dropped at `max_partial`.
    pub dropped: u64,
    /// For each step, how many events it saw and how many met its own condition.
    pub steps: Vec<(u64, u64)>,
    has_overflowed: bool,
}

/// An event that was not matched as it should have been.
pub struct Notice {
    /// Which list it belongs on.
    pub kind: NoticeKind,
    /// The step that it was an event of.
    pub step: Option<String>,
    /// Why.
    pub message: String,
    change: Option<Arc<Change>>,
}

/// The two lists of notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    /// It was set aside for its time.
    Late,
    /// An evaluation failed, and counted as false.
    Error,
}

/// A match that fired.
pub struct Firing {
    pub(super) trail: Trail,
    pub(super) end: Time,
    /// The rule's clock when it fired.
    pub at: Time,
    /// Whether `throttle` holds its actions back.
    pub throttled: bool,
    /// Whether its events' bounds leave its order or a window open.
    pub is_maybe: bool,
}

/// A firing as users see it.
pub struct Report {
    /// The values of its key.
    pub key: Vec<Json>,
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

impl Output {
    /// A flood of notices is counted in full, but only its end is listed.
    const NOTICES: usize = 1000;

    pub(super) fn new(plan: &Plan) -> Output {
        let steps = vec![(0, 0); plan.steps.len()];
        Output {
            firings: Vec::new(),
            notices: Vec::new(),
            late: 0,
            errors: 0,
            dropped: 0,
            steps,
            has_overflowed: false,
        }
    }

    /// A due row is seen when it falls due, not when it is written.
    pub(super) fn count_seen(&mut self, plan: &Plan, steps: Steps) {
        for step in steps.iter() {
            self.steps[step].0 += u64::from(matches!(plan.steps[step].source, Source::Rows { .. }));
        }
    }

    pub(super) fn notice(
        &mut self,
        plan: &Plan,
        kind: NoticeKind,
        message: String,
        event: Option<&Event>,
    ) {
        let notice = Notice::new(plan, kind, message, event);
        // Several steps, or several partial matches, may stumble over one row in the same way.
        let is_repeat = self.notices.last().is_some_and(|last| {
            last.message == notice.message
                && last
                    .change
                    .as_ref()
                    .zip(notice.change.as_ref())
                    .is_some_and(|(a, b)| Arc::ptr_eq(a, b))
        });
        if is_repeat {
            return;
        }
        *if kind == NoticeKind::Late { &mut self.late } else { &mut self.errors } += 1;
        if self.notices.len() == 2 * Output::NOTICES {
            self.notices.drain(..Output::NOTICES);
        }
        self.notices.push(notice);
    }

    pub(super) fn error(&mut self, plan: &Plan, message: String, event: Option<&Event>) {
        self.notice(plan, NoticeKind::Error, message, event);
    }

    /// Counts a firing that is one too many, and lists the first such.
    pub(super) fn overflow(&mut self, plan: &Plan, most: usize) {
        if std::mem::replace(&mut self.has_overflowed, true) {
            self.errors += 1;
        } else {
            self.error(
                plan,
                format!("more than {most} matches fired at once, and the rest were dropped"),
                None,
            );
        }
    }

    /// The result of a condition, where an error counts as false and is listed.
    pub(super) fn check(
        &mut self,
        plan: &Plan,
        result: Result<bool, String>,
        event: &Event,
    ) -> bool {
        result.unwrap_or_else(|message| {
            self.error(plan, message, Some(event));
            false
        })
    }
}

impl Notice {
    fn new(plan: &Plan, kind: NoticeKind, message: String, event: Option<&Event>) -> Notice {
        let step = event.map(|event| plan.steps[event.step].name.clone());
        Notice { kind, step, message, change: event.and_then(|event| event.change.clone()) }
    }

    /// The row that it is about, shaped like an event of a firing.
    pub fn event(&self) -> Json {
        let step = self.step.as_deref().unwrap_or_default();
        self.change.as_ref().map_or(Json::Null, |change| change_json(step, change, change.written))
    }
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
        let calls = plan.calls.iter().map(|call| {
            let mut deferred = Vec::new();
            let args = call.args.iter().enumerate().map(|(position, arg)| {
                let value = match arg {
                    Argument::Value(value) => env.json(value),
                    Argument::Query(query) => env.input(&query.inputs).map(|input| {
                        deferred.push(DeferredArgument {
                            position,
                            sql: query.sql.clone(),
                            input: format!("[{input}]"),
                        });
                        Json::Null
                    }),
                };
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
        Report {
            calls: calls.collect(),
            errors,
            key: key_json(plan, &self.trail),
            span,
            events: events.iter().filter_map(|event| event_json(plan, event)).collect(),
            intervals: events.iter().filter_map(|event| interval::json(plan, event)).collect(),
            relations: events.iter().flat_map(|event| interval::relations(plan, event)).collect(),
            steps: events.iter().map(|event| event.step).collect(),
            depth: self.depth(plan, &events),
        }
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
            let is_timer = matches!(plan.steps[event.step].source, Source::Due { .. });
            (!is_timer || event.time <= change.written).then_some(change.depth)
        });
        immediate.unwrap_or(0)
    }

    /// The changes behind it, in order.
    pub fn changes(&self) -> Vec<&Arc<Change>> {
        self.trail.flattened().into_iter().filter_map(|event| event.change.as_ref()).collect()
    }
}

/// A match takes its key from its first keyed event.
pub(super) fn key_json(plan: &Plan, trail: &Trail) -> Vec<Json> {
    let first = trail.iter().filter(|event| event.has_key(plan)).last();
    first.map_or(Vec::new(), |event| key_of(plan, event))
}

pub(super) fn key_of(plan: &Plan, event: &Event) -> Vec<Json> {
    let step = &plan.steps[event.step];
    match step.source {
        Source::Derived { rekeyed: false, .. } => key_json(plan, &event.inner),
        // Newest first, which for an interval is the row that opened it.
        Source::Intervals => {
            let keyed = event.inner.iter().find(|inner| inner.has_key(plan));
            keyed.map_or(Vec::new(), |inner| key_of(plan, inner))
        }
        _ => step
            .key
            .iter()
            .map(|(_, part)| Env::of(plan, event).json(part).unwrap_or_default())
            .collect(),
    }
}

pub(super) fn event_json(plan: &Plan, event: &Event) -> Option<Json> {
    let step = &plan.steps[event.step];
    let mut shown = change_json(&step.name, event.change.as_ref()?, event.stated());
    let bounds = event.bounds();
    if bounds.lo < bounds.hi {
        shown["bounds"] = json!([rfc3339(bounds.lo), rfc3339(bounds.hi)]);
    }
    if let Source::Due { .. } = step.source {
        (shown["op"], shown["old"]) = ("due".into(), Json::Null);
    }
    Some(shown)
}

fn change_json(step: &str, change: &Change, time: Time) -> Json {
    let (source, table) = sources::of_table(&change.table);
    let mut shown = json!({
        "step": step,
        "source": source.unwrap_or(sources::HOME),
        "table": table,
        "op": change.op.name(),
        "time": rfc3339(time),
    });
    shown["new"] = change.new_row().map_or(Json::Null, Row::to_json);
    shown["old"] = change.old_row().map_or(Json::Null, Row::to_json);
    if let Rows::Statement { count, .. } = change.rows {
        shown["rows"] = count.into();
    }
    shown
}
