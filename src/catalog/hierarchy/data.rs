//! Reads a subject's rows in bounded memory: PostgreSQL groups them, or takes a sample.

use serde_json::Value;
use watchword_engine::row::Hider;
use watchword_tah::{Bound, Data, Histogram, Place, Points, Shape, Tally};

use super::Error;
use super::progress::Progress;
use super::subject::{Field, Subject};
use crate::source::Reading;
use crate::source::database::Texts;

/// Past so many distinct values of one column, a sample of about half as many rows stands in.
const MOST_VALUES: usize = 100_000;
/// The same for rows of several columns.
const MOST_ROWS: usize = 20_000;
/// A tree with so many names still fits in a request.
pub(super) const MOST_PLACES: usize = 20_000;
/// A measurement describes a category by the tenth of the rows that it falls in.
const QUANTILES: usize = 10;

/// What the source gave, still as text. Reading it takes a thread of its own.
pub(super) struct Raw {
    shape: Shape,
    pub names: Vec<String>,
    pub main: Sample,
    /// Whether any of those is a hidden column, or made of one.
    pub is_hidden: bool,
    /// For categories, each with the values that describe it; for places, those with a name.
    beside: Vec<Texts>,
    measured: Vec<bool>,
}

#[derive(Default)]
pub(super) struct Sample {
    pub rows: Vec<Texts>,
    /// Rows that the query itself left out.
    left_out: u64,
    /// How many rows there are, if these are not all.
    pub whole: Option<u64>,
}

/// Rows in the form that a tree of some shape counts.
pub(super) enum Rows {
    Histogram(Histogram),
    Tally(Tally),
    Points(Points),
}

/// Reads the rows, and ends the reading.
pub(super) async fn read(
    reading: Reading,
    subject: &Subject,
    shape: Shape,
    progress: &Progress,
) -> Result<Raw, Error> {
    let Subject { from, filter, fields, table, .. } = subject;
    let mut raw = read_all(reading, subject, shape, progress).await.map_err(|error| {
        error.discreet(&format!("{} FROM {from} WHERE {filter}", texts(fields)), &[table])
    })?;
    if shape == Shape::Categories && !fields[0].is_revealed {
        // A category may be JSON, with credentials in it.
        for text in raw.main.rows.iter_mut().chain(&mut raw.beside).flat_map(|row| &mut row[0]) {
            let mut value = Value::String(std::mem::take(text));
            Hider::default().keys(&mut value);
            *text = value.as_str().unwrap_or_default().into();
        }
    }
    Ok(raw)
}

async fn read_all(
    reading: Reading,
    subject: &Subject,
    shape: Shape,
    progress: &Progress,
) -> Result<Raw, Error> {
    let Subject { from, filter, fields, beside, .. } = subject;
    progress.stage("reading the rows");
    let main = match shape {
        Shape::Ranges | Shape::Categories => counts(&reading, subject, progress).await?,
        _ => sample(&reading, subject, &texts(fields), MOST_ROWS).await?,
    };
    let both = format!("{}, {}", texts(fields), texts(beside));
    let rows = match shape {
        _ if beside.is_empty() => Vec::new(),
        Shape::Places => {
            let (named, most) = (&beside[0].sql, MOST_PLACES + 1);
            let rows = format!("FROM {from} WHERE {filter} AND {named} IS NOT NULL");
            reading.rows(&format!("SELECT DISTINCT {both} {rows} LIMIT {most}")).await?
        }
        _ => sample(&reading, subject, &both, MOST_ROWS).await?.rows,
    };
    reading.end().await?;
    let measured = beside.iter().map(|field| field.kind.is_some()).collect();
    let is_hidden = fields.iter().any(|field| field.is_hidden);
    Ok(Raw { shape, names: subject.names(), main, is_hidden, beside: rows, measured })
}

fn texts(fields: &[Field]) -> String {
    fields.iter().map(|field| format!("{}::text", field.sql)).collect::<Vec<_>>().join(", ")
}

/// Each value with its rows. Those that the filter excludes count as NULL.
async fn counts(
    reading: &Reading,
    subject: &Subject,
    progress: &Progress,
) -> Result<Sample, Error> {
    let Subject { from, filter, fields, .. } = subject;
    // Not every type has equality, and those that can be measured group faster as they are.
    let cast = if fields[0].kind.is_some() { "" } else { "::text" };
    let value = format!("CASE WHEN {filter} THEN {}{cast} END", fields[0].sql);
    // As a plain subquery it would be planned for its first rows, which is slow for the rest.
    let groups = format!(
        "WITH \"$g\" (v, n) AS MATERIALIZED (SELECT {value}, count(*) FROM {from} GROUP BY 1)
         SELECT v::text, n::text FROM \"$g\" LIMIT {MOST_VALUES} + 1"
    );
    let rows = reading.rows(&groups).await?;
    if rows.len() <= MOST_VALUES {
        return Ok(Sample { rows, ..Sample::default() });
    }
    drop(rows);
    progress.stage("taking a sample");
    sample(reading, subject, &texts(fields), MOST_VALUES / 2).await
}

/// The rows that count, or about `most` of them.
async fn sample(
    reading: &Reading,
    Subject { from, filter, fields, .. }: &Subject,
    select: &str,
    most: usize,
) -> Result<Sample, Error> {
    let present = fields.iter().map(|field| format!(" AND {} IS NOT NULL", field.sql));
    let counts = format!("{filter}{}", present.collect::<String>());
    let totals =
        format!("SELECT count(*)::text, (count(*) FILTER (WHERE {counts}))::text FROM {from}");
    let totals = reading.rows(&totals).await?.concat();
    let (all, whole) = (number(&totals, 0), number(&totals, 1));
    let share = most as f64 / whole.max(1) as f64;
    // The same rows in the same order give the same sample.
    reading.rows("SELECT setseed(0)::text").await?;
    // Within CASE, the draw is made for each row and not pushed into a subquery's own tables.
    let drawn = format!("CASE WHEN {counts} THEN random() < {share} END");
    let rows = format!("SELECT {select} FROM {from} WHERE {drawn} LIMIT {}", 2 * most);
    let rows = reading.rows(&rows).await?;
    Ok(Sample { rows, left_out: all.saturating_sub(whole), whole: (share < 1.0).then_some(whole) })
}

/// A count in a row. A row without one stands for itself.
pub(super) fn number(row: &Texts, index: usize) -> u64 {
    row.get(index).and_then(|text| text.as_ref()?.parse().ok()).unwrap_or(1)
}

fn float(text: &Option<String>) -> f64 {
    text.as_ref().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN)
}

impl Raw {
    /// The places that have a name, unless they are too many.
    pub fn places(&self) -> Option<Vec<Place>> {
        let rows = self.beside.iter().filter(|_| self.shape == Shape::Places);
        let place = |row: &Texts| {
            let at = [float(&row[0]), float(&row[1])];
            Some(Place { name: row[2].clone()?, at }).filter(|_| at.iter().all(|x| x.is_finite()))
        };
        let mut places: Vec<_> = rows.filter_map(place).collect();
        places.sort_by(|a, b| a.name.cmp(&b.name).then(a.at[0].total_cmp(&b.at[0])));
        (self.shape != Shape::Places || self.beside.len() <= MOST_PLACES).then_some(places)
    }

    pub fn parse(self) -> Result<Rows, Error> {
        let Sample { rows, left_out, whole } = self.main;
        let pair = |mut row: Texts| (row[0].take(), number(&row, 1));
        macro_rules! with_basis {
            ($data:expr) => {
                whole.into_iter().fold($data.leaving_out(left_out), |d, n| d.sampled_from(n))
            };
        }
        Ok(match self.shape {
            Shape::Ranges => {
                Rows::Histogram(with_basis!(Histogram::from_text(rows.into_iter().map(pair))?))
            }
            Shape::Categories => {
                let mut tally = with_basis!(Tally::new(rows.into_iter().map(pair)));
                for (index, measured) in self.measured.into_iter().enumerate() {
                    tally = tally.described_by(describe(&self.beside, index + 1, measured));
                }
                Rows::Tally(tally)
            }
            Shape::Places => {
                let points = rows.iter().map(|row| (None, [float(&row[0]), float(&row[1])]));
                Rows::Points(with_basis!(Points::places([&self.names[0], &self.names[1]], points)?))
            }
            Shape::Boxes | Shape::Clusters => {
                Rows::Points(with_basis!(Points::from_text(&self.names, rows)?))
            }
        })
    }
}

/// Each row's category, with its value in one other column.
fn describe(rows: &[Texts], column: usize, measured: bool) -> Vec<(String, String, u64)> {
    let pairs = rows.iter().filter_map(|row| Some((row[0].clone()?, row[column].clone()?)));
    if !measured {
        return pairs.map(|(category, value)| (category, value, 1)).collect();
    }
    let mut pairs: Vec<(String, Bound)> =
        pairs.filter_map(|(category, value)| Some((category, value.parse().ok()?))).collect();
    pairs.sort_by(|a, b| a.1.cmp(&b.1));
    let quantile = |value| pairs.partition_point(|(_, v)| v < value) * QUANTILES / pairs.len();
    pairs
        .iter()
        .map(|(category, value)| (category.clone(), quantile(value).to_string(), 1))
        .collect()
}

impl<'a> From<&'a Rows> for Data<'a> {
    fn from(rows: &'a Rows) -> Data<'a> {
        match rows {
            Rows::Histogram(data) => data.into(),
            Rows::Tally(data) => data.into(),
            Rows::Points(data) => data.into(),
        }
    }
}
