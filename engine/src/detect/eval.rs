//! Evaluates expressions over an event and the partial match before it.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::aggregate::{extreme, fold};
use super::event::{Event, Trail};
use crate::change::{Change, Op, Rows};
use crate::plan::{Aggregate, Condition, Edge, Expr, Plan, Side, StepId, Typed};
use crate::row::{CUT, Row, TOO_LONG, Type};
use crate::time::Time;
use crate::value::key::Key;
use crate::value::{Arithmetic, Computed, Error, Value, cast, input, mismatch, number, temporal};
use crate::zone::Zone;

#[derive(Clone, Copy)]
pub(super) struct Env<'a> {
    /// The event being judged, which is not in the trail yet.
    pub current: Option<&'a Event>,
    pub trail: &'a Trail,
    pub now: Time,
    pub zone: Zone,
}

impl<'a> Env<'a> {
    pub fn of(plan: &Plan, event: &'a Event) -> Env<'a> {
        Env {
            current: Some(event),
            trail: Trail::EMPTY,
            now: event.stated(),
            zone: plan.options.zone,
        }
    }

    /// The first condition that fails to evaluate gives the error, with its text.
    pub fn holds(self, conditions: &[Condition]) -> Result<bool, String> {
        for condition in conditions {
            match self.eval(&condition.expr) {
                Ok(Value::Bool(true)) => {}
                Ok(_) => return Ok(false),
                Err(error) => return Err(format!("{}: {error}", condition.text)),
            }
        }
        Ok(true)
    }

    pub fn key<'p>(self, parts: impl IntoIterator<Item = &'p Typed>) -> Result<Key, Error> {
        let mut key = Key::default();
        for part in parts {
            key.push(&self.eval(&part.expr)?, &part.kind);
        }
        Ok(key)
    }

    pub fn json(self, value: &Typed) -> Result<serde_json::Value, Error> {
        Ok(self.eval(&value.expr)?.into_json(&value.kind))
    }

    /// The values as a query's input: each as text, in UTC.
    pub fn input(self, values: &[Typed]) -> Result<serde_json::Value, Error> {
        let text =
            |value: &Typed| Ok(self.eval(&value.expr)?.into_text(&value.kind, Zone::UTC).into());
        values.iter().map(text).collect::<Result<Vec<serde_json::Value>, _>>().map(Into::into)
    }

    fn event(self, step: StepId) -> Option<&'a Event> {
        self.current.and_then(|event| event.find(step)).or_else(|| self.trail.find(step))
    }

    pub fn change(self, step: StepId) -> Option<&'a Change> {
        self.event(step)?.change.as_deref()
    }

    pub fn eval<'e>(self, expr: &'e Expr) -> Computed<'e>
    where
        'a: 'e,
    {
        Ok(match expr {
            Expr::Const(value) => value.borrow(),
            Expr::Column { step, side, name, index, kind } => {
                let row = self.change(*step).and_then(|change| side.of(change));
                row.map_or(Ok(Value::Null), |row| column(row, name, *index, kind))?
            }
            Expr::Writer { step, fact } => match self.change(*step) {
                Some(change) => match change.writer.as_ref().and_then(|writer| writer.get(fact)) {
                    Some(value) => {
                        value.as_deref().map_or(Value::Null, |it| Value::Text(it.into()))
                    }
                    None => return Err("who wrote this row was not recorded".into()),
                },
                None => Value::Null,
            },
            Expr::Changed { step, columns } => {
                Value::Bool(self.change(*step).map_or(Ok(false), |it| changed(it, columns))?)
            }
            Expr::Note { step, index } => match self.event(*step).and_then(|e| e.notes.get(*index))
            {
                Some(note) => note.as_ref().map_err(Error::clone)?.borrow(),
                None => Value::Null,
            },
            Expr::Transition { step, side, columns } => {
                transition(self.change(*step), *side, columns)
            }
            Expr::Edge(step, edge) => {
                let edges = self.event(*step).map_or([None; 2], Event::edges);
                let [start, end] =
                    edges.map(|at| at.map_or(Value::Null, |at| Value::Time(at.into())));
                match edge {
                    Edge::Id => match self.event(*step).and_then(|it| it.notes.first()) {
                        Some(Ok(id)) => id.borrow(),
                        _ => Value::Null,
                    },
                    Edge::Start => start,
                    Edge::End => end,
                    Edge::Duration if start.is_null() => Value::Null,
                    Edge::Duration => {
                        let end = if end.is_null() { Value::Time(self.now.into()) } else { end };
                        temporal::apply(
                            Arithmetic::Subtract,
                            &Type::Interval,
                            &end,
                            &start,
                            Zone::UTC,
                        )?
                    }
                }
            }
            Expr::Bound { range, is_upper, kind } => {
                self.strict(range, |range| bound(&range, *is_upper, kind))?
            }
            Expr::InGroup(test) => self.in_group(test)?,
            Expr::Now => Value::Time(self.now.into()),
            Expr::Not(inner) => match self.eval(inner)? {
                Value::Bool(value) => Value::Bool(!value),
                _ => Value::Null,
            },
            Expr::And(parts) => self.connective(parts, false)?,
            Expr::Or(parts) => self.connective(parts, true)?,
            Expr::IsNull(inner) => Value::Bool(self.eval(inner)?.is_null()),
            Expr::Compare(comparison, pair) => {
                let order = self.eval(&pair[0])?.compare(&self.eval(&pair[1])?);
                order.map_or(Value::Null, |order| Value::Bool(comparison.holds(order)))
            }
            Expr::Distinct(pair) => {
                Value::Bool(distinct(&self.eval(&pair[0])?, &self.eval(&pair[1])?))
            }
            Expr::NullIf(pair) => match (self.eval(&pair[0])?, self.eval(&pair[1])?) {
                (a, b) if distinct(&a, &b) => a,
                _ => Value::Null,
            },
            Expr::Number(op, kind, pair) | Expr::Temporal(op, kind, pair) => {
                match (self.eval(&pair[0])?, self.eval(&pair[1])?) {
                    (Value::Null, _) | (_, Value::Null) => Value::Null,
                    (a, b) if matches!(expr, Expr::Number(..)) => number::apply(*op, kind, a, b)?,
                    (a, b) => temporal::apply(*op, kind, &a, &b, self.zone)?,
                }
            }
            Expr::Unary(op, inner) => {
                self.strict(&inner.expr, |value| number::unary(*op, &inner.kind, value))?
            }
            Expr::Round(inner, places) => number::round(self.eval(inner)?, *places),
            Expr::Cast(inner, to) => {
                cast::cast(self.eval(&inner.expr)?, &inner.kind, to, self.zone)?
            }
            Expr::Extract(field, from) => {
                let zone = if from.kind == Type::Timestamptz { self.zone } else { Zone::UTC };
                self.strict(&from.expr, |value| temporal::extract(*field, &value, zone))?
            }
            Expr::Truncate(unit, from) => {
                let zone = if from.kind == Type::Timestamptz { self.zone } else { Zone::UTC };
                self.strict(&from.expr, |value| temporal::truncate(*unit, &value, zone))?
            }
            Expr::Like(inner, pattern) => {
                self.of_text(inner, |text| Ok(Value::Bool(pattern.matches(text))))?
            }
            Expr::Length(inner) => {
                self.of_text(inner, |text| Ok(Value::Int(text.chars().count() as i64)))?
            }
            Expr::Recase(inner, casing) => {
                self.of_text(inner, |text| Ok(Value::Text(casing.apply(text)?.into())))?
            }
            Expr::Input(from, to) => {
                self.of_text(&from.expr, |text| input::read(text, &from.kind, to, self.zone))?
            }
            Expr::Json(inner, operator) => match self.eval(inner)? {
                Value::Text(Cow::Borrowed(json)) => operator.apply(json)?,
                Value::Text(json) => operator.apply(&json)?.into_owned(),
                _ => Value::Null,
            },
            Expr::Concat { parts, skip_nulls } => self.concat(parts, *skip_nulls)?,
            Expr::Case(arms, otherwise) => {
                for (when, then) in arms {
                    if self.eval(when)?.is_true() {
                        return self.eval(then);
                    }
                }
                self.eval(otherwise)?
            }
            Expr::Coalesce(parts) => {
                let mut values = parts.iter().map(|part| self.eval(part));
                values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))?
            }
            Expr::Extreme(wanted, parts) => {
                let values: Result<Vec<_>, _> = parts.iter().map(|part| self.eval(part)).collect();
                extreme(*wanted, values?.into_iter())
            }
            Expr::Aggregate(step, aggregate) => self.aggregate(*step, aggregate)?,
            Expr::OfLatest(choices) => {
                let taken = choices
                    .iter()
                    .filter_map(|(step, value)| Some((self.event(*step)?.position, value)));
                taken
                    .max_by_key(|(position, _)| *position)
                    .map_or(Ok(Value::Null), |(_, value)| self.eval(value))?
            }
        })
    }

    fn strict(
        self,
        inner: &Expr,
        apply: impl FnOnce(Value<'_>) -> Computed<'static>,
    ) -> Computed<'static> {
        match self.eval(inner)? {
            Value::Null => Ok(Value::Null),
            value => apply(value),
        }
    }

    fn of_text(
        self,
        inner: &Expr,
        apply: impl FnOnce(&str) -> Computed<'static>,
    ) -> Computed<'static> {
        self.strict(
            inner,
            |value| {
                if let Value::Text(text) = value { apply(&text) } else { mismatch() }
            },
        )
    }

    /// `AND` and `OR`: the `decisive` value settles the result, and otherwise a NULL does.
    fn connective(self, parts: &[Expr], decisive: bool) -> Computed<'static> {
        let mut result = Value::Bool(!decisive);
        for part in parts {
            match self.eval(part)? {
                Value::Bool(value) if value == decisive => return Ok(Value::Bool(decisive)),
                Value::Null => result = Value::Null,
                _ => {}
            }
        }
        Ok(result)
    }

    fn concat(self, parts: &[Expr], skip_nulls: bool) -> Computed<'static> {
        let mut joined = String::new();
        let mut is_null = false;
        for part in parts {
            match self.eval(part)? {
                Value::Text(text) => joined += &text,
                _ => is_null |= !skip_nulls,
            }
        }
        Ok(if is_null { Value::Null } else { Value::Text(joined.into()) })
    }

    fn aggregate(self, step: StepId, aggregate: &Aggregate) -> Computed<'static> {
        let mut events = self.trail.flattened();
        self.current.into_iter().for_each(|event| event.flatten(&mut events));
        events.retain(|event| event.step == step);
        events.sort_by_key(|event| event.position);
        let values = events.into_iter().map(|event| {
            Env { current: Some(event), now: event.stated(), ..self }.eval(&aggregate.input.expr)
        });
        fold(aggregate, values.collect::<Result<_, _>>()?)
    }
}

impl Side {
    #[inline]
    pub(super) fn of(self, change: &Change) -> Option<&Row> {
        match self {
            Side::New => change.new_row(),
            Side::Old => change.old_row(),
            Side::Latest => change.new_row().or(change.old_row()),
        }
    }
}

pub(super) fn column<'r>(row: &'r Row, name: &str, index: usize, kind: &Type) -> Computed<'r> {
    let layout = row.layout();
    let is_in_place = layout.columns.get(index).is_some_and(|column| column.name == name);
    let index = if is_in_place { Some(index) } else { layout.position(name) };
    let index = index.ok_or_else(|| no_column(row, name))?;
    row.field(index).map_or(Ok(Value::Null), |text| {
        Value::parse(kind, text, Zone::UTC).ok_or_else(|| {
            format!("the value of {name} is not one that Watchword can read as its type").into()
        })
    })
}

pub(super) const NO_COLUMN: &str = "the row was written before there was a column";

fn no_column(row: &Row, name: &str) -> Error {
    match row.layout().position(&format!("{name}{CUT}")) {
        Some(_) => TOO_LONG.into(),
        None => format!("{NO_COLUMN} {name}").into(),
    }
}

/// A bound of a range of times, such as `["2026-01-05 09:00:00+00",)`.
fn bound(range: &Value<'_>, is_upper: bool, kind: &Type) -> Computed<'static> {
    let Value::Text(text) = range else { return mismatch() };
    let bounds = text.trim_matches(['[', '(', ')', ']']).split_once(',');
    match bounds.map(|(lower, upper)| if is_upper { upper } else { lower }.trim().trim_matches('"'))
    {
        None | Some("") => Ok(Value::Null),
        Some(text) => Value::parse(kind, text, Zone::UTC)
            .map(Value::into_owned)
            .ok_or("this is no range of times".into()),
    }
}

fn distinct(a: &Value<'_>, b: &Value<'_>) -> bool {
    a.compare(b).map_or(a.is_null() != b.is_null(), Ordering::is_ne)
}

/// Listed types compare by value, and others by their text, as some have no equality.
fn changed(change: &Change, columns: &[(String, Type)]) -> Result<bool, Error> {
    let differs = |old: &Row, new: &Row| {
        columns.iter().any(|(name, kind)| {
            match (column(old, name, 0, kind), column(new, name, 0, kind)) {
                (Ok(old), Ok(new)) => distinct(&old, &new),
                _ => [old, new]
                    .map(|row| row.field(row.layout().position(name)?))
                    .windows(2)
                    .any(|w| w[0] != w[1]),
            }
        })
    };
    let (old, new) = match &change.rows {
        _ if change.op != Op::Update => return Ok(true),
        Rows::Match(_) => return Ok(false),
        Rows::One { old, new } => (old.as_slice(), new.as_slice()),
        Rows::Statement { old, new, .. } => (old.as_slice(), new.as_slice()),
    };
    if old.iter().zip(new).any(|(old, new)| differs(old, new)) {
        return Ok(true);
    }
    let lacks = |name: &String| {
        let is_cut = |row: &&Row| {
            row.layout().columns.iter().any(|it| it.name.strip_suffix(CUT) == Some(name))
        };
        let lacking = new.first().filter(|row| row.layout().position(name).is_none());
        lacking.or(old.first().filter(is_cut)).map(|row| no_column(row, name))
    };
    columns.iter().find_map(|(name, _)| lacks(name)).map_or(Ok(false), Err)
}

fn transition(change: Option<&Change>, side: Side, columns: &[String]) -> Value<'static> {
    let rows: &[Row] = match change.map(|change| &change.rows) {
        Some(Rows::Statement { old, .. }) if side == Side::Old => old,
        Some(Rows::Statement { new, .. }) => new,
        _ => &[],
    };
    let fields = |row: &Row| -> serde_json::Value {
        columns.iter().map(|name| row.field(row.layout().position(name)?)).collect()
    };
    Value::Text(rows.iter().map(fields).collect::<serde_json::Value>().to_string().into())
}

/// Whether an event meets the part of its condition that does not depend on order.
pub(super) fn may_pass(plan: &Plan, event: &Event) -> bool {
    let step = &plan.steps[event.step];
    Env::of(plan, event).holds(&step.conditions[..step.windowless]) != Ok(false)
}
