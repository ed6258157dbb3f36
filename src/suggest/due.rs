//! A time in a row that falls due, and what shows that the row is still open then.

use watchword_engine::Time;

use super::columns::{Role, has_word};
use super::idea::{Idea, Kind};
use super::sample::{Column, Label, Sample, Share};
use super::stuck::is_under_way;
use super::words::{DAY, counted, figure, percent};

/// If more are open when they fall due, being open says nothing.
const MOST_OPEN: f64 = 0.3;
/// The most firings in a day of a rule that fires for every row.
const MOST_DAILY: f64 = 10.0;
const SETTLED: &[&str] = &[
    "paid",
    "completed",
    "complete",
    "done",
    "finished",
    "closed",
    "resolved",
    "returned",
    "settled",
    "delivered",
    "shipped",
    "fulfilled",
    "renewed",
];

/// What may show that a row is open.
enum Open<'a> {
    /// Such as `paid_at IS NULL`.
    Unset(&'a Column),
    Has(&'a Column, Label, &'a str),
}

impl Open<'_> {
    /// A time tells how the row stood when it fell due. Of anything else there is only today's value.
    fn holds(&self, row: usize, due: Time) -> bool {
        match self {
            Open::Unset(column) => column.times[row].is_none_or(|at| at > due),
            Open::Has(column, label, _) => column.labels[row] == Some(*label),
        }
    }

    fn sounds_so(&self) -> bool {
        match self {
            Open::Unset(column) | Open::Has(column, _, "false") => has_word(&column.name, SETTLED),
            Open::Has(column, _, text) => column.role == Role::Status && is_under_way(text),
        }
    }

    fn written(&self) -> String {
        match self {
            Open::Unset(column) => format!("{} IS NULL", column.written()),
            Open::Has(column, _, text) => column.equals(text),
        }
    }
}

pub fn find(sample: &Sample) -> Vec<Idea> {
    // In a copy that is no longer written to, nothing has been settled since its last row.
    let newest = sample.clock().and_then(|clock| sample.span(clock, sample.all()));
    let last = newest.map_or(sample.now, |(_, last)| last);
    let lies_ahead = |column: &&Column| {
        let ahead = column.times.iter().flatten().filter(|at| **at > sample.now).count();
        column.role == Role::Due || column.role == Role::OtherTime && ahead >= 5
    };
    sample.columns.iter().filter(lies_ahead).filter_map(|due| judge(sample, due, last)).collect()
}

fn judge(sample: &Sample, due: &Column, last: Time) -> Option<Idea> {
    // The rows that have fallen due, and those that have not.
    let count = |open: Option<&Open>| {
        let mut shares = [Share::default(); 2];
        for (row, at) in sample.all().filter_map(|row| Some((row, due.times[row]?))) {
            let is_open = open.is_none_or(|open| open.holds(row, at));
            shares[usize::from(at > last)].add(sample.weight(row), is_open);
        }
        shares
    };
    let best = ways_to_be_open(sample).filter_map(|open| {
        let [past, ahead] = count(Some(&open));
        let (then, until_then) = (past.hits / past.rows, ahead.hits / ahead.rows.max(1.0));
        let is_shown = ahead.hits >= 5.0 && until_then >= 3.0 * then && until_then >= then + 0.2;
        let is_sign = then <= MOST_OPEN && (is_shown || open.sounds_so() && past.hits > 0.0);
        let rank = (
            past.hits > 0.0,
            open.sounds_so(),
            matches!(open, Open::Unset(_)),
            (100.0 * (until_then - then)) as i64,
        );
        is_sign.then_some((rank, open, past))
    });
    let best = best.max_by_key(|(rank, ..)| *rank);
    let ([past, ahead], times) = (count(None), || due.times.iter().flatten());
    let (first, farthest) = (*times().min()?, *times().max()?);

    let (table, time) = (sample.written(), due.written());
    let to_come = format!("{} more to come", figure(ahead.rows));
    let (rule, why, count) = match best {
        Some((_, open, past)) => (
            format!("ON {table} DUE {time} IF {}", open.written()),
            format!(
                "Of {} in {table} whose {time} has come, {} ({}) still had {}, with {to_come}.",
                counted(past.rows, "row"),
                figure(past.hits),
                percent(past.hits, past.rows),
                open.written(),
            ),
            past.hits,
        ),
        None => {
            let days = ((farthest - first) / DAY).max(1) as f64;
            if farthest <= sample.now || (past.rows + ahead.rows) / days > MOST_DAILY {
                return None;
            }
            let why = format!(
                "The {time} of {} in {table} has come, with {to_come}.",
                counted(past.rows, "row")
            );
            (format!("ON {table} DUE {time}"), why, past.rows)
        }
    };
    let ending = if has_word(&due.name, &["due"]) { "" } else { "due" };
    let idea = Idea::new(Kind::Due, sample, &[&due.name, ending], rule, why);
    Some(Idea {
        count,
        is_estimate: !sample.is_whole(),
        period: Some((first.min(last), last)),
        ..idea
    })
}

fn ways_to_be_open(sample: &Sample) -> impl Iterator<Item = Open<'_>> {
    let is_ever_unset = |column: &&Column| column.times.contains(&None);
    let unset = sample.with(Role::OtherTime).filter(is_ever_unset).map(Open::Unset);
    let values = sample.columns.iter().filter(|it| it.reference.is_none()).flat_map(|column| {
        column.few_values().into_iter().map(move |(label, text)| Open::Has(column, label, text))
    });
    unset.chain(values)
}
