//! Makes today's calls for a firing of the past, from the events that its record shows.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::eval::{Env, NO_COLUMN};
use super::event::{Event, Notes, Trail};
use crate::change::{Change, Op};
use crate::plan::{Argument, Expr, Occasion, Operator, Plan, Source, StepId};
use crate::row::Row;
use crate::sources;
use crate::time::Time;
use crate::value::Value;

/// An argument of `DO` as it was for one firing. It is stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Evaluated {
    /// Its value.
    Value(Json),
    /// What the source computes it by when the action runs.
    Query {
        /// The query.
        sql: String,
        /// The text of its `$1`.
        input: String,
    },
}

/// What was stored of a firing.
pub struct Record<'r> {
    /// As [`Report`](super::Report) has them.
    pub events: &'r [Json],
    /// Likewise.
    pub intervals: &'r [Json],
    /// When it was complete.
    pub end: Time,
    /// Its alert's id, and what happened to that.
    pub alert: Option<(&'r str, Occasion)>,
    /// The arguments that were kept, by their text.
    pub kept: &'r BTreeMap<String, Evaluated>,
}

impl Argument {
    pub(super) fn evaluate(&self, env: Env<'_>) -> Result<Evaluated, crate::value::Error> {
        Ok(match self {
            Argument::Value(value) => Evaluated::Value(env.json(value)?),
            Argument::Query(query) => Evaluated::Query {
                sql: query.sql.clone(),
                input: format!("[{}]", env.input(&query.inputs)?),
            },
        })
    }
}

impl Plan {
    /// The text of each argument of all calls in order, and whether it is to be kept with a firing
    /// for good: the events may not be enough to evaluate it again, and it holds nothing hidden.
    pub fn arguments(&self, occasion: Option<Occasion>) -> impl Iterator<Item = (&str, bool)> {
        self.calls_on(occasion).iter().flat_map(|call| &call.args).map(|(text, argument)| {
            let is_partly_shown =
                |step: StepId| !self.steps[step].notes.is_empty() || self.is_beyond_recall(step);
            let is_needed = argument.reads().iter().any(is_partly_shown)
                || argument.inputs().iter().any(|input| reads_writer(&input.expr));
            (text.as_str(), is_needed && !self.sends_hidden(argument))
        })
    }

    /// Each action of `DO` with its arguments for a record, or why one cannot be had.
    pub fn recall(&self, record: &Record<'_>) -> Result<Vec<(&str, Vec<Evaluated>)>, String> {
        let rows = record.events.iter().zip(1..).filter_map(|(row, at)| self.row_event(row, at));
        let id =
            || Vec::from_iter(record.alert.map(|(id, _)| Ok(Value::Text(id.to_owned().into()))));
        let events =
            rows.chain(record.intervals.iter().filter_map(|it| self.interval_of(it, id())));
        let trail = events.fold(Trail::default(), |trail, event| trail.with(event.into()));
        let env = Env { current: None, trail: &trail, now: record.end, zone: self.options.zone };
        let mut nodes = self.matchers.iter().flat_map(|matcher| &matcher.nodes);
        let has_choices = nodes.any(|it| it.optional || matches!(it.operator, Operator::Or(_)));
        let is_lacking = |step: &StepId| {
            self.is_beyond_recall(*step) || !has_choices && trail.find(*step).is_none()
        };
        let evaluate = |(text, argument): &(String, Argument)| {
            if let Some(kept) = record.kept.get(text) {
                return Ok(kept.clone());
            }
            let why = match argument.reads().iter().find(is_lacking) {
                Some(step) => format!("it does not hold the rows of {}", self.steps[step].name),
                None => match argument.evaluate(env) {
                    Ok(evaluated) => return Ok(evaluated),
                    Err(error) if error.starts_with(NO_COLUMN) => {
                        format!("it shows no value of{}", &error[NO_COLUMN.len()..])
                    }
                    Err(error) => error.to_string(),
                },
            };
            Err(format!("{text} cannot be worked out from what the firing holds: {why}"))
        };
        let calls = self.calls_on(record.alert.map(|(_, occasion)| occasion)).iter().map(|call| {
            Ok((call.action.as_str(), call.args.iter().map(evaluate).collect::<Result<_, _>>()?))
        });
        calls.collect()
    }

    /// A record has no rows of a statement, and cannot tell two steps of one name apart.
    fn is_beyond_recall(&self, id: StepId) -> bool {
        let step = &self.steps[id];
        let is_namesake = |other: StepId| other != id && self.steps[other].name == step.name;
        let is_alike = |other: StepId| self.steps[other].shape(self) == step.shape(self);
        matches!(step.source, Source::Rows { statement: true, .. })
            || (0..self.steps.len()).any(|other| is_namesake(other) && is_alike(other))
    }

    fn row_event(&self, shown: &Json, position: u64) -> Option<Event> {
        let ops = [Op::Insert, Op::Update, Op::Delete, Op::Truncate];
        let op = ops.into_iter().find(|op| shown["op"] == op.name()).unwrap_or(Op::Insert);
        let is_meant = |id: &StepId| {
            let step = &self.steps[*id];
            let is_its_op = !matches!(&step.source, Source::Rows { ops, .. } if !ops.contains(&op));
            shown["step"] == step.name && is_its_op
        };
        let step = (0..self.steps.len()).find(is_meant)?;
        let watched = self.tables.iter().find(|watched| {
            let (source, table) = sources::of_table(&watched.name);
            shown["table"] == table && shown["source"] == source.unwrap_or(sources::HOME)
        })?;
        let [old, new] = ["old", "new"]
            .map(|side| Row::from_json(&watched.table.layout, shown[side].as_object()?));
        let time = time_of(&shown["time"])?;
        let change = Arc::new(Change::of_row(watched.name.clone(), time, old, new));
        let unknown = || Err("it was computed from other rows when its event occurred".into());
        let notes = self.steps[step].notes.iter().map(|_| unknown()).collect();
        Some(Event::new(step, position, time, Some(change), notes))
    }

    fn interval_of(&self, shown: &Json, notes: Notes) -> Option<Event> {
        let mut tracks = self.intervals.iter().flat_map(|event| &event.tracks);
        let step = tracks.find(|track| shown["name"] == track.name)?.step;
        let end = time_of(&shown["end"]).unwrap_or(Time::MAX);
        let mut interval = Event::new(step, 0, end, None, notes);
        interval.start = Some((0, time_of(&shown["start"]).unwrap_or(Time::MIN)));
        Some(interval)
    }
}

fn reads_writer(expr: &Expr) -> bool {
    expr.has(&|part| matches!(part, Expr::Writer { .. }))
}

fn time_of(shown: &Json) -> Option<Time> {
    Some(chrono::DateTime::parse_from_rfc3339(shown.as_str()?).ok()?.timestamp_micros())
}
