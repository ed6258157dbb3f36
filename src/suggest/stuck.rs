//! A status that rows soon leave, and in which some stay.

use watchword_engine::Time;

use super::columns::{Role, has_word, words_of};
use super::idea::{BY_ARRIVAL, Idea, Kind};
use super::sample::{Column, Label, Sample, Share, quantile};
use super::words::{DAY, counted, figure, lasting, percent, wait_of_at_least, waits};

/// If more of the old rows have it, it is a place to rest.
const MOST_STUCK: f64 = 0.1;
/// Words for work that is under way, besides those that end in "ing".
const UNDER_WAY: &[&str] = &[
    "new",
    "open",
    "created",
    "queued",
    "enqueued",
    "submitted",
    "started",
    "initiated",
    "requested",
    "progress",
    "transit",
    "unpaid",
    "authorized",
    "review",
];
/// How much likelier the rows must be if young ones differ from old ones, as a logarithm.
const EVIDENCE: f64 = 8.0;

pub fn is_under_way(status: &str) -> bool {
    has_word(status, UNDER_WAY) || words_of(status).iter().any(|word| word.ends_with("ing"))
}

pub fn find(sample: &Sample) -> Vec<Idea> {
    let is_filled = |it: &&Column| it.times.iter().all(Option::is_some);
    let Some(since) = sample.with(Role::Changed).find(is_filled).or(sample.clock()) else {
        return Vec::new();
    };
    let Some(period) = sample.span(since, sample.all()) else { return Vec::new() };
    let ages = Ages::of(sample, since, period);
    let values = sample.with(Role::Status).flat_map(|column| {
        column.few_values().into_iter().map(move |(label, text)| (column, label, text))
    });
    values.filter_map(|(column, label, text)| ages.judge(column, label, text)).collect()
}

/// How long ago each row was last written, as of the newest.
struct Ages<'a> {
    sample: &'a Sample,
    since: &'a Column,
    period: (Time, Time),
    /// Those that leave enough old rows to judge by.
    waits: Vec<Time>,
    /// For each row, how many of those it has outlasted.
    outlasted: Vec<usize>,
}

impl<'a> Ages<'a> {
    fn of(sample: &'a Sample, since: &'a Column, period @ (first, last): (Time, Time)) -> Self {
        let waits = Vec::from_iter(waits().filter(|wait| *wait <= (last - first) / 2));
        let outlasted =
            |at: &Option<Time>| waits.partition_point(|it| *it < last - at.unwrap_or(last));
        let outlasted = since.times.iter().map(outlasted).collect();
        Ages { sample, since, period, waits, outlasted }
    }

    fn judge(&self, column: &Column, label: Label, text: &str) -> Option<Idea> {
        let Ages { sample, since, waits, .. } = self;
        let [mut read, mut weighed] = [(); 2].map(|()| vec![Share::default(); waits.len() + 1]);
        for (row, age) in self.outlasted.iter().enumerate() {
            let is_hit = column.labels[row] == Some(label);
            read[*age].add(1.0, is_hit);
            weighed[*age].add(sample.weight(row), is_hit);
        }
        let left_by = turning_point(&read);
        let least = match left_by {
            Some(at) => 2 * waits[at],
            None if is_under_way(text) => self.usual_work(column, label).unwrap_or(DAY),
            None => return None,
        };
        let wait = wait_of_at_least(least)?;
        let at = waits.iter().position(|it| *it == wait)?;
        let old = Share::of(&weighed[at + 1..]);
        if old.hits > MOST_STUCK * old.rows || old.hits == 0.0 && left_by.is_none() {
            return None;
        }

        let (table, condition, wait) = (sample.written(), column.equals(text), lasting(wait));
        let (time, per) = (since.written(), sample.per_row());
        let rule = sample.alert_on_age(&format!("{condition} AND "), &time, &wait, per);
        let young = left_by.map_or(String::new(), |at| {
            let young = Share::of(&weighed[..=at]);
            format!(
                " So did {} of those under {} old.",
                percent(young.hits, young.rows),
                lasting(waits[at])
            )
        });
        let why = format!(
            "Of {} in {table} whose {time} is over {wait} old, {} ({}) still had {condition}.{young}",
            counted(old.rows, "row"),
            figure(old.hits),
            percent(old.hits, old.rows),
        );
        let idea = Idea::new(Kind::Stuck, sample, &["stuck", &name(column, text)], rule, why);
        let (count, is_estimate, period) = (old.hits, !sample.is_whole(), Some(self.period));
        Some(Idea { count, is_estimate, period, ..idea.using(BY_ARRIVAL) })
    }

    /// How long it took most of the other rows from their creation to their last change.
    fn usual_work(&self, column: &Column, label: Label) -> Option<Time> {
        let created = self.sample.clock()?;
        let others = self.sample.all().filter(|row| column.labels[*row] != Some(label));
        let took = others.filter_map(|row| Some(self.since.times[row]? - created.times[row]?));
        let mut took = Vec::from_iter(took.filter(|took| *took > 0));
        took.sort_unstable();
        (!took.is_empty()).then(|| quantile(&took, 0.95))
    }
}

/// The age up to which a value is much more common than afterwards, if there is one.
fn turning_point(by_age: &[Share]) -> Option<usize> {
    let alike = Share::of(by_age).likelihood();
    let gains = (0..by_age.len() - 1).filter_map(|at| {
        let (young, old) = (Share::of(&by_age[..=at]), Share::of(&by_age[at + 1..]));
        let gain = young.likelihood() + old.likelihood() - alike;
        let fades = young.hits >= 3.0 && young.hits / young.rows >= 4.0 * old.hits / old.rows;
        (fades && gain >= EVIDENCE).then_some((at, gain))
    });
    gains.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
}

/// A number needs its column to mean anything, and so does the value of a second status.
fn name(column: &Column, text: &str) -> String {
    match column.name.eq_ignore_ascii_case("status") && text.parse::<i64>().is_err() {
        true => text.into(),
        false => format!("{} {text}", column.name),
    }
}
