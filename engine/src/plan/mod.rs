//! A compiled rule: steps that turn changes into events, and matchers that look for patterns in them.

mod alert;
mod awaited;
mod expr;
mod filter;
mod hidden;
mod interval;
mod options;
mod pattern;
mod readings;
mod schedule;
mod signature;
mod step;
mod step_set;
mod traced;
mod words;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) use alert::Alert;
pub use alert::{AlertEvent, Occasion};
pub(crate) use expr::{
    Aggregate, Comparison, Condition, Edge, Expr, Fold, Native, Query, Side, Typed,
};
pub use filter::Filter;
pub(crate) use interval::{Form, Holds, IntervalEvent, Network, Origin, Track};
pub(crate) use options::{DerivedTime, Late, Missed, Options, Order, Report};
pub(crate) use pattern::{Gap, Gate, Matcher, Node, NodeId, Operator};
pub(crate) use schedule::Schedule;
pub use signature::Signature;
pub(crate) use step::{Note, NoteKind, Source, Step, Window};
pub(crate) use step_set::{StepId, Steps};
pub(crate) use words::{GroupTest, Ranges, Said, Words};

use crate::change::Op;
use crate::row::Table;

/// What the detector runs. It is made from a rule's text whenever it is needed, and never stored.
#[derive(Debug)]
pub struct Plan {
    pub(crate) tables: Vec<Watched>,
    /// In the order of the text, which is how stored state names them.
    pub(crate) steps: Vec<Step>,
    /// Derived events first; the last is the rule's own pattern.
    pub(crate) matchers: Vec<Matcher>,
    /// Each after those that feed it.
    pub(crate) intervals: Vec<IntervalEvent>,
    pub(crate) options: Options,
    pub(crate) calls: Vec<Call>,
    /// Present if events have bounds in place of exact times.
    pub(crate) uncertainty: Option<Uncertainty>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Uncertainty {
    /// The widest that an event's bounds can be.
    pub slack: i64,
    /// The steps whose rows can change a match by lying on the other side of one of its events.
    pub neighbours: Steps,
}

/// A table that a rule watches.
#[derive(Clone, Debug)]
pub struct Watched {
    /// The table as the catalog had it.
    pub table: Table,
    /// The name that changes to it carry, such as `public.weather`.
    pub name: Arc<str>,
    /// The operations that must be captured.
    pub ops: Vec<Op>,
    /// The operations whose statements are events too.
    pub statements: Vec<Op>,
    /// Whether a condition reads the rows of those statements.
    pub statement_rows: bool,
    /// The facts that its changes' [writers](crate::Writer) must have.
    pub writer: BTreeSet<String>,
}

#[derive(Debug)]
pub(crate) struct Call {
    pub action: String,
    /// Each with its text.
    pub args: Vec<(String, Argument)>,
    /// See [`Signature::names`].
    pub names: Vec<(usize, String)>,
}

#[derive(Debug)]
pub(crate) enum Argument {
    /// Evaluated when the rule fires.
    Value(Typed),
    /// Evaluated by the source when the action runs.
    Query(Query),
}

impl Argument {
    /// What the engine evaluates for it.
    pub fn inputs(&self) -> &[Typed] {
        match self {
            Argument::Value(value) => std::slice::from_ref(value),
            Argument::Query(query) => &query.inputs,
        }
    }

    pub fn reads(&self) -> Steps {
        self.inputs().iter().map(|input| input.expr.reads()).collect()
    }
}

impl Plan {
    /// The tables that the rule watches.
    pub fn tables(&self) -> &[Watched] {
        &self.tables
    }

    /// The actions of `DO` in order, each with its number of arguments.
    pub fn actions(&self) -> impl Iterator<Item = (&str, usize)> {
        self.calls.iter().map(|call| (call.action.as_str(), call.args.len()))
    }

    /// The name of each step, in the order of the text.
    pub fn step_names(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(|step| step.name.as_str())
    }

    /// Whether a step takes its events' times from their rows.
    pub fn reads_times(&self) -> bool {
        self.has_timers() || self.steps.iter().any(|step| step.occurs_at.is_some())
    }

    /// The tables whose present rows it follows, by `DUE` or `WHILE`.
    pub fn followed_tables(&self) -> impl Iterator<Item = &Watched> {
        self.steps.iter().enumerate().filter_map(|(id, step)| match step.source {
            Source::Due { table, .. } => Some(&self.tables[table]),
            Source::Rows { table, .. } if self.is_of_readings(id) => Some(&self.tables[table]),
            _ => None,
        })
    }

    /// Whether it has a `DUE`.
    pub fn has_timers(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.source, Source::Due { .. }))
    }

    /// Whether the detector has to ask the source for values.
    pub fn asks_source(&self) -> bool {
        self.steps.iter().any(Step::asks_source)
    }

    /// Whether the rule reads the rows that a table holds, and not only its changes.
    pub fn reads_tables(&self) -> bool {
        self.followed_tables().next().is_some()
            || (0..self.steps.len()).any(|step| self.reach(step).is_some())
    }

    /// Equal for two plans exactly when one can go on with the other's partial matches. Conditions,
    /// durations and actions are left out. Stored state records it, so its form is fixed.
    pub fn shape(&self) -> String {
        let steps = self.steps.iter().map(|step| step.shape(self));
        let matchers = self.matchers.iter().map(|matcher| matcher.shape(self));
        let order = if self.sorts_events() { "occurrence" } else { "arrival" };
        let uncertain = self.uncertainty.map(|_| "uncertain".into());
        steps
            .chain(matchers)
            .chain(self.intervals.iter().map(IntervalEvent::shape))
            .chain([order.into()])
            .chain(uncertain)
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// Changes with any edit after which other things are kept beside the partial matches. Stored
    /// state records it.
    pub(crate) fn retention(&self) -> u32 {
        let notes = self.steps.iter().enumerate().flat_map(|(at, step)| {
            step.notes.iter().map(move |note| format!("{at} {}\n", note.id))
        });
        let throttle = self.options.throttle.map(|_| "throttle".into());
        crc32fast::hash(String::from_iter(notes.chain(throttle)).as_bytes())
    }

    /// Whether plans of this shape [sort their events](Plan::sorts_events).
    pub fn shape_sorts_events(shape: &str) -> bool {
        shape.lines().rev().take(2).any(|line| line == "occurrence")
    }

    /// Where the intervals come from that a step's events make, if they make any.
    pub(crate) fn origin(&self, step: StepId) -> Option<&Origin> {
        self.steps[step].track.map(|(event, track)| &self.intervals[event].tracks[track].origin)
    }

    /// Whether a step's rows are those of a `WHILE`.
    pub(crate) fn is_of_readings(&self, step: StepId) -> bool {
        matches!(self.origin(step), Some(Origin::While { .. }))
    }

    /// Whether every event of a step has a key.
    pub(crate) fn is_always_keyed(&self, id: StepId) -> bool {
        let step = &self.steps[id];
        match step.source {
            Source::Derived { matcher, rekeyed: false } => {
                let Matcher { inputs, bounds, .. } = self.matchers[matcher];
                (inputs - bounds).iter().all(|inner| self.is_always_keyed(inner))
            }
            Source::Intervals => {
                let is_keyed = |event: &IntervalEvent| event.tracks.iter().all(|it| it.is_keyed);
                self.intervals.iter().any(|event| event.step == id && is_keyed(event))
            }
            _ => !step.key.is_empty(),
        }
    }

    /// Whether a step is all of the rule's pattern.
    pub(crate) fn is_whole(&self, step: StepId) -> bool {
        self.matchers.last().is_some_and(|outer| outer.cells == 0 && outer.nodes[0].steps.has(step))
    }

    /// Whether a row that fails a step's condition can still change a firing.
    pub(crate) fn counts_failing_rows(&self, step: StepId) -> bool {
        self.sorts_events()
            || self.steps[step].track.is_some()
            || self.steps[step].windows().next().is_some()
            || self.matchers.iter().any(|matcher| matcher.view.has(step))
    }

    /// Whether a row that fails a step's condition may be left unjudged: it changes no firing, and
    /// has no time or bounds to check.
    pub(crate) fn may_skip_failing_rows(&self, step: StepId) -> bool {
        self.uncertainty.is_none()
            && self.steps[step].occurs_at.is_none()
            && !self.counts_failing_rows(step)
    }

    /// Whether events wait to be sorted by when they occurred.
    pub fn sorts_events(&self) -> bool {
        self.options.order == Order::Occurrence && !self.is_stateless()
    }

    /// Whether each event is judged alone, so that the order of events cannot matter.
    pub fn is_stateless(&self) -> bool {
        matches!(self.steps.as_slice(), [step] if step.is_stateless())
            && self.tables.iter().all(|watched| watched.table.query.is_none())
            && self.matchers.iter().all(|matcher| matcher.nodes.len() == 1)
    }
}
