//! Aggregates: of a few values at once, and running ones over a window that values join and leave.

use std::cmp::{Ordering, Reverse};
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::plan::{Aggregate, Fold};
use crate::row::Type;
use crate::value::key::Key;
use crate::value::total::Total;
use crate::value::{Arithmetic, Computed, Value, number, temporal};
use crate::zone::Zone;

/// The first of the values that no other lies beyond.
pub(super) fn extreme<'v>(wanted: Ordering, values: impl Iterator<Item = Value<'v>>) -> Value<'v> {
    values.fold(Value::Null, |best, value| {
        if best.is_null() || value.compare(&best) == Some(wanted) { value } else { best }
    })
}

/// An aggregate of values in the order of their events.
pub(super) fn fold(aggregate: &Aggregate, mut values: Vec<Value<'_>>) -> Computed<'static> {
    if !matches!(aggregate.fold, Fold::First | Fold::Last) {
        values.retain(|value| !value.is_null());
        if aggregate.distinct && !matches!(aggregate.fold, Fold::Min | Fold::Max) {
            values.sort_by_key(|value| Reverse(spelling(value)));
            values.sort_by(|a, b| a.compare(b).unwrap_or(Ordering::Equal));
            values.dedup_by(|a, b| a.compare(b) == Some(Ordering::Equal));
        }
    }
    let count = values.len() as i64;
    let mut values = values.into_iter();
    Ok(match aggregate.fold {
        Fold::Count => Value::Int(count),
        Fold::First => values.next().map_or(Value::Null, Value::into_owned),
        Fold::Last => values.next_back().map_or(Value::Null, Value::into_owned),
        // Of equal values PostgreSQL keeps the last.
        Fold::Min => extreme(Ordering::Less, values.rev()).into_owned(),
        Fold::Max => extreme(Ordering::Greater, values.rev()).into_owned(),
        Fold::Sum | Fold::Avg => {
            let Some(first) = values.next() else { return Ok(Value::Null) };
            let add = |sum, value| apply(aggregate, Arithmetic::Add, sum, value);
            conclude(aggregate, values.try_fold(first.into_owned(), add)?, count)?
        }
    })
}

/// The same for a `sum` or an `avg` of floats, at the processor's pace. `None` if an error is in question.
pub(super) fn fold_floats(
    aggregate: &Aggregate,
    floats: impl Iterator<Item = f64>,
) -> Option<Value<'static>> {
    let (sum, count) = match aggregate.input.kind {
        Type::Float4 => {
            floats.fold((-0.0_f64, 0), |(sum, n), it| (f64::from(sum as f32 + it as f32), n + 1))
        }
        _ => floats.fold((-0.0, 0), |(sum, n), it| (sum + it, n + 1)),
    };
    conclude(aggregate, Value::Float(sum), count).ok().filter(|_| count > 0 && sum.is_finite())
}

fn apply(aggregate: &Aggregate, op: Arithmetic, a: Value<'_>, b: Value<'_>) -> Computed<'static> {
    match &aggregate.input.kind {
        kind @ Type::Interval => temporal::apply(op, kind, &a, &b, Zone::UTC),
        kind => number::apply(op, kind, a, b),
    }
}

/// A `sum` or an `avg`, from the sum of so many values.
fn conclude(aggregate: &Aggregate, sum: Value<'static>, count: i64) -> Computed<'static> {
    let count = match aggregate.input.kind {
        _ if aggregate.fold == Fold::Sum || sum.is_null() => return Ok(sum),
        Type::Numeric => Value::Numeric(count.into()),
        _ => Value::Float(count as f64),
    };
    apply(aggregate, Arithmetic::Divide, sum, count)
}

/// Tells equal values apart, such as 1.5 and 1.50. Under `DISTINCT` the greatest stands for them all.
pub(super) fn spelling(value: &Value<'_>) -> [i64; 2] {
    match value {
        Value::Numeric(value) => [value.fractional_digit_count(), 0],
        Value::Float(value) => [value.is_sign_positive().into(), 0],
        Value::Interval(value) => [value.months.into(), value.days.into()],
        _ => [0, 0],
    }
}

/// What an aggregate keeps of its window. It follows from the values there, so it is never stored.
#[derive(Clone)]
pub(super) enum Running {
    Total(Total),
    /// How often each value is there.
    Distinct(HashMap<Key, i64>),
    /// The same for each spelling of it, in their order, and the total of the last of each.
    DistinctTotal(HashMap<Key, Vec<(Value<'static>, i64)>>, Total),
    /// The values that beat all later ones, each with its number, and the numbers of the window.
    Extreme(VecDeque<(u64, Value<'static>)>, std::ops::Range<u64>),
}

impl Running {
    pub fn of<'v>(
        aggregate: &Aggregate,
        values: impl Iterator<Item = &'v Value<'static>>,
    ) -> Running {
        let total = Total::new(&aggregate.input.kind);
        let mut running = match (aggregate.fold, aggregate.distinct) {
            (Fold::Min | Fold::Max, _) => Running::Extreme(VecDeque::new(), 0..0),
            (Fold::Count, true) => Running::Distinct(HashMap::default()),
            (_, true) => Running::DistinctTotal(HashMap::default(), total),
            (_, false) => Running::Total(total),
        };
        values.for_each(|value| running.change(aggregate, value, 1));
        running
    }

    /// Whether values may only join as the newest, and leave as the oldest.
    pub fn needs_order(&self) -> bool {
        matches!(self, Running::Extreme(..))
    }

    /// A value joins with a `sign` of 1, and leaves with -1.
    pub fn change(&mut self, aggregate: &Aggregate, value: &Value<'_>, sign: i64) {
        let key = || identity(value, &aggregate.input.kind);
        match self {
            _ if value.is_null() => {}
            Running::Total(total) => total.change(value, sign),
            Running::Distinct(counts) => match counts.entry(key()) {
                Entry::Occupied(count) if count.get() + sign == 0 => _ = count.remove(),
                count => *count.or_default() += sign,
            },
            Running::DistinctTotal(all, total) => {
                let spellings = all.entry(key()).or_default();
                spellings.last().into_iter().for_each(|(last, _)| total.change(last, -1));
                match spellings.binary_search_by_key(&spelling(value), |(it, _)| spelling(it)) {
                    Ok(at) => spellings[at].1 += sign,
                    Err(at) => spellings.insert(at, (value.clone().into_owned(), sign)),
                }
                spellings.retain(|(_, count)| *count > 0);
                match spellings.last() {
                    Some((last, _)) => total.change(last, 1),
                    None => drop(all.remove(&key())),
                }
            }
            Running::Extreme(leaders, window) if sign < 0 => {
                leaders.pop_front_if(|(number, _)| *number == window.start);
                window.start += 1;
            }
            Running::Extreme(leaders, window) => {
                let beats =
                    if aggregate.fold == Fold::Min { Ordering::Less } else { Ordering::Greater };
                while leaders.pop_back_if(|(_, it)| it.compare(value) != Some(beats)).is_some() {}
                leaders.push_back((window.end, value.clone().into_owned()));
                window.end += 1;
            }
        }
    }

    pub fn value(&self, aggregate: &Aggregate) -> Computed<'static> {
        match self {
            Running::Total(total) | Running::DistinctTotal(_, total) => {
                conclude(aggregate, total.sum(&aggregate.input.kind)?, total.count)
            }
            Running::Distinct(counts) => Ok(Value::Int(counts.len() as i64)),
            Running::Extreme(leaders, _) => {
                Ok(leaders.front().map_or(Value::Null, |(_, value)| value.clone()))
            }
        }
    }
}

/// The same for equal values of one type. A float goes by its bits, which saves printing it.
fn identity(value: &Value<'_>, kind: &Type) -> Key {
    let mut key = Key::default();
    match value {
        Value::Float(float) if float.is_finite() => {
            key.push_integer((float + 0.0).to_bits().cast_signed())
        }
        _ => key.push(value, kind),
    }
    key
}
