//! What the detector gives back: firings, notices and counts.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value as Json;
use ulid::Ulid;

use super::eval::Env;
use super::event::{Event, Trail};
use super::fact::{Fact, Facts, Subject};
use super::gaps::{Doubt, Gap, Gaps};
use super::json::change_json;
use super::life::Alert;
use crate::change::Change;
use crate::plan::{Occasion, Plan, Source, Steps, Typed};
use crate::time::Time;
use crate::value::Value;
use crate::value::key::Key;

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
    /// How many partial matches and remembered keys were dropped at `max_partial`.
    pub dropped: u64,
    /// For each step, how many events it saw and how many met its own condition.
    pub steps: Vec<(u64, u64)>,
    /// The rows that could not be judged, and that an absence may have overlooked.
    pub unread: Gaps,
    /// The alerts that have changed, by their ids.
    pub alerts: BTreeMap<Ulid, Alert>,
    /// In a [replay](super::Replay), what `UNUSUAL` has seen.
    pub samples: Vec<super::Sample>,
    /// What became of each event, if a trace is [kept](super::Detector::keep_trace).
    pub facts: Facts,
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
    pub(super) key: Key,
    pub(super) trail: Trail,
    pub(super) end: Time,
    /// The rule's clock when it fired.
    pub at: Time,
    /// Whether `throttle` holds its actions back.
    pub throttled: bool,
    /// Whether it rests on an absence in a time in which the event could have been missed.
    pub is_in_gap: bool,
    /// Whether a silence covers it.
    pub is_silenced: bool,
    /// Whether its events' bounds leave its order or a window open, or an open transaction an absence.
    pub is_maybe: bool,
    /// If it is an event of an alert, which, and the alert after it.
    pub alert: Option<Box<(Occasion, Alert)>>,
    /// The number of its entry among the facts.
    pub(super) entry: usize,
}

impl Firing {
    /// Has the trace say which stored firing this became. `facts` came in the same output.
    pub fn name(&self, id: Ulid, facts: &mut Facts) {
        facts.name(self.entry, id.to_bytes());
    }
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
            unread: Gaps::default(),
            alerts: BTreeMap::new(),
            samples: Vec::new(),
            facts: Facts::default(),
            has_overflowed: false,
        }
    }

    /// A due row is seen when it falls due, not when it is written.
    #[inline]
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
        if let (NoticeKind::Error, Some(event)) = (kind, event) {
            self.note_unread(plan, event);
        }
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
        self.facts.note(&Key::default(), || {
            let (is_late, message) = (kind == NoticeKind::Late, notice.message.as_str().into());
            (event.map_or(Subject::None, Subject::copy_of), Fact::Listed { is_late, message })
        });
        *if kind == NoticeKind::Late { &mut self.late } else { &mut self.errors } += 1;
        if self.notices.len() == 2 * Output::NOTICES {
            self.notices.drain(..Output::NOTICES);
        }
        self.notices.push(notice);
    }

    /// A row of other columns than the plan's puts its table in doubt, and any other only its key.
    fn note_unread(&mut self, plan: &Plan, event: &Event) {
        let (Some(change), Some(watched)) = (&event.change, plan.table_of(event.step)) else {
            return;
        };
        let row = change.new_row().or(change.old_row());
        let is_failure = row.is_none_or(|row| row.layout().has_all_of(&watched.table.layout));
        if is_failure && !plan.awaited().has(event.step) {
            return;
        }
        let key = Env::of(plan, event).key(plan.steps[event.step].key.iter().map(|(_, part)| part));
        let key = key.ok().filter(|key| is_failure && !key.is_empty());
        // In arrival order, a row that commits late counts from when it is judged.
        let to = if plan.sorts_events() { change.written } else { change.written.max(event.time) };
        let (table, op) = (Some(change.table.clone()), Some(change.op));
        let gap = Gap { table, op, from: change.written, to };
        self.unread.doubt(Doubt { gap, is_failure, key });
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

    /// The value that an event gives one of its step's notes, where an error is NULL and is listed.
    pub(super) fn input(
        &mut self,
        plan: &Plan,
        note: usize,
        input: &Typed,
        event: &Event,
    ) -> Value<'static> {
        Env::of(plan, event).eval(&input.expr).map(Value::into_owned).unwrap_or_else(|error| {
            let id = &plan.steps[event.step].notes[note].id;
            self.error(plan, format!("{id}: {error}"), Some(event));
            Value::Null
        })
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
    /// An error that is about no row.
    pub(crate) fn error(plan: &Plan, message: String) -> Notice {
        Notice::new(plan, NoticeKind::Error, message, None)
    }

    pub(super) fn new(
        plan: &Plan,
        kind: NoticeKind,
        message: String,
        event: Option<&Event>,
    ) -> Notice {
        let step = event.map(|event| plan.steps[event.step].name.clone());
        Notice { kind, step, message, change: event.and_then(|event| event.change.clone()) }
    }

    /// The row that it is about, shaped like an event of a firing. `plan` is the one that it came from.
    pub fn event(&self, plan: &Plan) -> Json {
        let step = self.step.as_deref().unwrap_or_default();
        let shown = |change: &Arc<Change>| change_json(plan, step, change, change.written);
        self.change.as_ref().map_or(Json::Null, shown)
    }

    /// Whether it is about these rows.
    pub(crate) fn is_about(&self, other: &Change) -> bool {
        self.change.as_ref().is_some_and(|it| it.table == other.table && it.rows == other.rows)
    }
}
