//! Finds when the passing of time changes the answer of a comparison.

use std::cmp::Ordering;

use crate::detect::eval::Env;
use crate::plan::{Comparison, Expr};
use crate::time::{Duration, RANGE, Time};
use crate::value::Value;

/// The first moment after `env.now` with another answer. The two sides cross once at most.
pub(super) fn next(env: Env<'_>, (comparison, pair): &(Comparison, [Expr; 2])) -> Option<Time> {
    let sides = |now| pair.each_ref().map(|side| Env { now, ..env }.eval(side).ok());
    let answer = |now| {
        let [Some(a), Some(b)] = sides(now) else { return None };
        let order = a.compare(&b)?;
        Some(match comparison {
            // It is equal only for a time, which a search for a change of the answer could miss.
            Comparison::Equal | Comparison::NotEqual => order,
            other if other.holds(order) => Ordering::Greater,
            _ => Ordering::Less,
        })
    };
    let (mut same, mut other) = (env.now, (env.now + Duration::LONGEST.0).min(RANGE.end - 1));
    let present = answer(same)?;
    if answer(other) == Some(present) {
        return None;
    }
    // As a rule, one side moves as fast as the clock.
    let distance = match sides(same) {
        [Some(Value::Time(a)), Some(Value::Time(b))] => a.abs_diff(b),
        [Some(Value::Interval(a)), Some(Value::Interval(b))] => a.length().abs_diff(b.length()),
        _ => 0,
    };
    let guess = same.saturating_add(distance.try_into().unwrap_or(0));
    let mut guesses = [guess, guess - 1, guess.saturating_add(1)].into_iter();
    while other - same > 1 {
        let guess = guesses.find(|guess| (same + 1..other).contains(guess));
        let probe = guess.unwrap_or(same.midpoint(other));
        *if answer(probe) == Some(present) { &mut same } else { &mut other } = probe;
    }
    Some(other)
}
