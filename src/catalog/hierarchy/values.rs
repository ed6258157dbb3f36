//! A TAH's rows, cut down to what a chart can show.

use serde::Serialize;
use utoipa::ToSchema;
use watchword_engine::row::HIDDEN;
use watchword_tah::{Bound, Shape};

use super::data::{Sample, number};
use super::{Error, build};
use crate::source::Sources;
use crate::source::database::Texts;
use crate::store::tahs::StoredTah;
use crate::task::boxed;

/// The most categories or points, and about the most bins.
const MOST: usize = 2000;

/// The values of a TAH's columns.
#[derive(Default, Serialize, ToSchema)]
#[schema(as = TahValues)]
pub struct Values {
    /// `ranges`, `categories`, `boxes`, `clusters` or `places`.
    shape: String,
    /// The columns, in the order of a point's values.
    columns: Vec<String>,
    /// How many rows were read, less those that are NULL, not finite or excluded.
    rows: u64,
    /// How many there are, if those are a sample.
    sampled_from: Option<u64>,
    /// Lowest first. Each is one value, unless there are over 2,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    bins: Option<Vec<Bin>>,
    /// The 2,000 most common, most rows first. Those of a hidden column are all `[hidden]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    categories: Option<Vec<CategoryCount>>,
    /// At most 2,000 rows, each a list of numbers or times.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Vec<Value>>>)]
    points: Option<Vec<Vec<Bound>>>,
    #[serde(skip)]
    pub(in crate::catalog) is_hidden: bool,
}

/// Neighbouring values, from `min` up to and including `max`.
#[derive(Serialize, ToSchema)]
#[schema(as = ValueBin)]
struct Bin {
    #[schema(value_type = Value)]
    min: Bound,
    #[schema(value_type = Value)]
    max: Bound,
    rows: u64,
}

#[derive(Serialize, ToSchema)]
struct CategoryCount {
    value: String,
    rows: u64,
}

impl Values {
    /// Reads the rows that a recount of the TAH would, or those of one group if that has a key.
    #[boxed]
    pub async fn read(
        sources: &Sources,
        stored: &StoredTah,
        group: &[Option<String>],
    ) -> Result<Values, Error> {
        let (tree, raw) = build::today(sources, stored, group).await?;
        let (Sample { mut rows, whole: sampled_from, .. }, shape, columns) =
            (raw.main, tree.shape(), raw.names);
        if raw.is_hidden && shape == Shape::Categories {
            rows.iter_mut().flat_map(|row| &mut row[0]).for_each(|text| *text = HIDDEN.into());
        }
        let mut values = Values {
            shape: shape.to_string(),
            columns,
            sampled_from,
            is_hidden: raw.is_hidden,
            ..Values::default()
        };
        tokio::task::block_in_place(|| match shape {
            Shape::Ranges => values.set_bins(&rows),
            Shape::Categories => values.set_categories(&rows),
            Shape::Boxes | Shape::Clusters | Shape::Places => values.set_points(&rows),
        });
        Ok(values)
    }

    fn set_bins(&mut self, rows: &[Texts]) {
        let single = |row: &Texts| {
            let value = finite(&row[0])?;
            Some(Bin { min: value.clone(), max: value, rows: number(row, 1) })
        };
        let mut singles: Vec<Bin> = rows.iter().filter_map(single).collect();
        singles.sort_unstable_by(|a, b| a.min.cmp(&b.min));
        self.rows = singles.iter().map(|bin| bin.rows).sum();
        // Bins of equal depth follow the data, however far its outliers lie.
        let depth = if singles.len() > MOST { self.rows.div_ceil(MOST as u64) } else { 0 };
        singles.dedup_by(|next, bin| {
            let joins = next.min == bin.max || bin.rows + next.rows <= depth;
            if joins {
                (bin.max, bin.rows) = (next.max.clone(), bin.rows + next.rows);
            }
            joins
        });
        self.bins = Some(singles);
    }

    fn set_categories(&mut self, rows: &[Texts]) {
        let mut counts = std::collections::BTreeMap::<&str, u64>::new();
        for (value, row) in rows.iter().filter_map(|row| Some((row[0].as_deref()?, row))) {
            *counts.entry(value).or_default() += number(row, 1);
        }
        self.rows = counts.values().sum();
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, rows)| std::cmp::Reverse(*rows));
        let count = |(value, rows): (&str, u64)| CategoryCount { value: value.into(), rows };
        self.categories = Some(counts.into_iter().take(MOST).map(count).collect());
    }

    fn set_points(&mut self, rows: &[Texts]) {
        let points: Vec<Vec<Bound>> =
            rows.iter().filter_map(|row| row.iter().map(finite).collect()).collect();
        self.rows = points.len() as u64;
        let stride = points.len().div_ceil(MOST).max(1);
        self.points = Some(points.into_iter().step_by(stride).collect());
    }
}

fn finite(text: &Option<String>) -> Option<Bound> {
    Bound::finite(text.as_deref()?).ok().flatten()
}
