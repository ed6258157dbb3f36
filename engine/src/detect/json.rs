//! Keys, rows, intervals and partial matches as users see them, which is with credentials hidden.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::eval::Env;
use super::event::{Event, Trail};
use crate::change::{Change, Rows};
use crate::plan::{Condition, Form, Matcher, Plan, Source, Track, Typed};
use crate::relation::Relations;
use crate::row::{Hider, Row, Table, Type};
use crate::sources;
use crate::time::{Time, rfc3339};
use crate::value::key::Key;

/// A partial match, an interval that is open or queued, or a row whose moment is still to come.
#[derive(Debug, Serialize)]
pub struct Partial {
    /// The values of its key.
    pub key: Vec<Json>,
    /// The derived event that it is a partial match of, if it is not one of the rule itself.
    pub derived: Option<String>,
    /// The rows that it has taken.
    pub events: Vec<Json>,
    /// The intervals that it holds.
    pub intervals: Vec<Json>,
    /// The steps that can move it on.
    pub waiting_for: Vec<String>,
    /// The steps that would end it.
    pub unless: Vec<String>,
    /// When its wait is over.
    pub deadline: Option<String>,
    /// The last moment at which it can complete.
    pub expires: Option<String>,
}

/// One part of a condition, with the values that it compares.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// As the exact rule prints it.
    pub text: String,
    /// `None` is NULL, or not known.
    pub result: Option<bool>,
    /// Why it could not be evaluated.
    pub error: Option<String>,
    /// By their text.
    pub values: Map<String, Json>,
}

pub(super) fn parts(plan: &Plan, env: Env<'_>, conditions: &[Condition]) -> Vec<Part> {
    let part = |Condition { expr, text, operands, .. }: &Condition| {
        let values = operands.iter().map(|(text, value)| {
            (text.clone(), shown(plan, value, env.json(value).unwrap_or_default()))
        });
        let (result, error) = match env.eval(expr) {
            Ok(value) => (value.into_json(&Type::Bool).as_bool(), None),
            Err(error) => (None, Some(error.into())),
        };
        Part { text: text.clone(), result, error, values: values.collect() }
    };
    conditions.iter().map(part).collect()
}

/// The key of a match, also of one that has it from `VALID` and has no row to read it from.
pub(super) fn key_json(plan: &Plan, matcher: &Matcher, trail: &Trail, key: &Key) -> Vec<Json> {
    let read = first_key(plan, trail);
    let mut keys = matcher.inputs.iter().map(|step| &plan.steps[step].key);
    let Some(parts) = keys.find(|parts| read.is_empty() && !parts.is_empty()) else { return read };
    let values = key.values().zip(parts);
    values.map(|(value, (_, part))| shown(plan, part, value.into_json(&part.kind))).collect()
}

/// The value of an expression, less what it has from hidden columns and keys.
pub(super) fn shown(plan: &Plan, of: &Typed, mut value: Json) -> Json {
    if plan.hides(&of.expr) && of.kind != Type::Bool {
        Hider::default().whole(&mut value);
    } else if of.kind.may_hold_a_credential() && !plan.reveals(&of.expr) {
        Hider::default().keys(&mut value);
    }
    value
}

/// A match takes its key from its first keyed event.
fn first_key(plan: &Plan, trail: &Trail) -> Vec<Json> {
    let first = trail.iter().filter(|event| event.has_key(plan)).last();
    first.map_or(Vec::new(), |event| key_of(plan, event))
}

pub(super) fn key_of(plan: &Plan, event: &Event) -> Vec<Json> {
    let step = &plan.steps[event.step];
    match step.source {
        Source::Derived { rekeyed: false, .. } => first_key(plan, &event.inner),
        // Newest first, which for an interval is the row that opened it.
        Source::Intervals => {
            let keyed = event.inner.iter().find(|inner| inner.has_key(plan));
            keyed.map_or(Vec::new(), |inner| key_of(plan, inner))
        }
        _ => step
            .key
            .iter()
            .map(|(_, part)| shown(plan, part, Env::of(plan, event).json(part).unwrap_or_default()))
            .collect(),
    }
}

pub(super) fn event_json(plan: &Plan, event: &Event) -> Option<Json> {
    let step = &plan.steps[event.step];
    let mut shown = change_json(plan, &step.name, event.change.as_ref()?, event.stated());
    let bounds = event.bounds();
    if bounds.lo < bounds.hi {
        shown["bounds"] = json!([rfc3339(bounds.lo), rfc3339(bounds.hi)]);
    }
    if let Source::Due { .. } = step.source {
        (shown["op"], shown["old"]) = ("due".into(), Json::Null);
    }
    Some(shown)
}

pub(super) fn change_json(plan: &Plan, step: &str, change: &Change, time: Time) -> Json {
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
    Hider::default().event(plan.table(&change.table).unwrap_or(&Table::default()), &mut shown);
    if let Rows::Statement { count, .. } = change.rows {
        shown["rows"] = count.into();
    }
    shown
}

/// An event, if it is an interval.
pub(super) fn interval_json(plan: &Plan, event: &Event) -> Option<Json> {
    let mut tracks = plan.intervals.iter().flat_map(|event| &event.tracks);
    tracks.find(|track| track.step == event.step).map(|track| named_interval(&track.name, event))
}

pub(super) fn named_interval(name: &str, interval: &Event) -> Json {
    let [start, end] = interval.edges().map(|edge| edge.map(rfc3339));
    json!({"name": name, "start": start, "end": end})
}

/// The relation of each pair, if the event is a solution of `INTERVALS`.
pub(super) fn relations_json(plan: &Plan, event: &Event) -> Vec<Json> {
    let Some(solved) = plan.intervals.iter().find(|solved| solved.step == event.step) else {
        return Vec::new();
    };
    let Form::Related(network) = &solved.form else { return Vec::new() };
    let ends = |track: &Track| event.find(track.step).map(|found| (found.began().1, found.time));
    let pair = |(left, right): &(usize, usize)| {
        let (left, right) = (&solved.tracks[*left], &solved.tracks[*right]);
        let relation = Relations::between(ends(left)?, ends(right)?).to_string();
        Some(json!({"left": left.name, "relation": relation, "right": right.name}))
    };
    network.pairs.iter().filter_map(pair).collect()
}
