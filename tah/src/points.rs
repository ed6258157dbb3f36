//! Rows of several numeric or time columns, or of latitude and longitude.

use crate::{Axis, Basis, Bound, Error, Place, Result, Space, space::on_earth};

/// Rows to cluster. Memory follows their number; past [`Points::COMFORTABLE`], give a sample.
#[derive(Debug, Clone)]
pub struct Points {
    /// Empty when there are no rows.
    pub(crate) axes: Vec<Axis>,
    pub(crate) exact: Vec<Vec<Bound>>,
    pub(crate) floats: Vec<Vec<f64>>,
    pub(crate) sphere: bool,
    pub(crate) places: Vec<Place>,
    pub(crate) basis: Basis,
    pub(crate) width: usize,
}

impl Points {
    /// How many rows generation takes in its stride.
    pub const COMFORTABLE: usize = 50_000;

    /// The most columns that a tree may span.
    pub const MAX_COLUMNS: usize = 16;

    /// From rows of text, one value for each column. A row with `None`, NaN or an infinity is
    /// counted as left out.
    pub fn from_text<S: AsRef<str>>(
        columns: &[impl AsRef<str>],
        rows: impl IntoIterator<Item = impl IntoIterator<Item = Option<S>>>,
    ) -> Result<Points> {
        let (mut exact, mut left_out) = (Vec::new(), 0);
        for row in rows {
            let read = |text: Option<S>| text.map_or(Ok(None), |text| Bound::finite(text.as_ref()));
            match row.into_iter().map(read).collect::<Result<Option<Vec<Bound>>>>()? {
                Some(row) => exact.push(row),
                None => left_out += 1,
            }
        }
        Ok(Points::of(columns, exact)?.leaving_out(left_out))
    }

    /// From `[latitude, longitude]` in degrees, each with the name that rules may call it by.
    /// NaN and infinities are counted as left out; a point that is not on the earth is an error.
    pub fn places(
        columns: [&str; 2],
        rows: impl IntoIterator<Item = (Option<String>, [f64; 2])>,
    ) -> Result<Points> {
        let (mut exact, mut places, mut left_out) = (Vec::new(), Vec::new(), 0);
        for (name, at) in rows {
            if !at.iter().all(|degrees| degrees.is_finite()) {
                left_out += 1;
                continue;
            }
            on_earth(at)?;
            exact.push(vec![at[0].try_into()?, at[1].try_into()?]);
            places.extend(name.map(|name| Place { name, at }));
        }
        places.sort_by(|a, b| a.name.cmp(&b.name).then(in_order(&a.at, &b.at)));
        places.dedup();
        Ok(Points { sphere: true, places, ..Points::of(&columns, exact)? }.leaving_out(left_out))
    }

    /// Says how much each column counts. All count 1 otherwise.
    pub fn weighted(mut self, weights: &[f64]) -> Result<Points> {
        if self.sphere {
            return Err(Error::Invalid("latitude and longitude take no weights".into()));
        }
        if weights.len() != self.width || !weights.iter().all(|w| (1e-9..=1e9).contains(w)) {
            let problem = "give one weight for each column, above 0 and between 1e-9 and 1e9";
            return Err(Error::Invalid(problem.into()));
        }
        self.axes.iter_mut().zip(weights).for_each(|(axis, weight)| axis.weight = *weight);
        Ok(self)
    }

    /// Adds to the count of rows that were left out.
    pub fn leaving_out(mut self, rows: u64) -> Points {
        self.basis.left_out = self.basis.left_out.saturating_add(rows);
        self
    }

    /// Says that these rows are a sample of so many.
    pub fn sampled_from(mut self, rows: u64) -> Points {
        self.basis.sampled_from = Some(rows);
        self
    }

    /// How many rows there are, less those left out.
    pub fn rows(&self) -> u64 {
        self.exact.len() as u64
    }

    fn of(columns: &[impl AsRef<str>], mut exact: Vec<Vec<Bound>>) -> Result<Points> {
        let (width, most) = (columns.len(), Points::MAX_COLUMNS);
        if !(1..=most).contains(&width) || exact.iter().any(|row| row.len() != width) {
            return Err(Error::Invalid(format!(
                "give from 1 to {most} columns, and a value for each in every row"
            )));
        }
        // A table has no order, and the same rows should give the same tree.
        exact.sort_unstable();
        let mut axes = Vec::new();
        for (i, column) in columns.iter().map(AsRef::as_ref).enumerate() {
            let values = || exact.iter().map(|row| &row[i]);
            let (Some(min), Some(max)) = (values().min(), values().max()) else { break };
            if !values().all(|value| value.is_like(min) && value.to_f64().abs() < 1e150) {
                return Err(Error::Invalid(format!(
                    "the values of \"{column}\" must be of one kind and below 1e150; exclude the others"
                )));
            }
            axes.push(Axis {
                column: column.into(),
                min: min.clone(),
                max: max.clone(),
                weight: 1.0,
            });
        }
        let floats = exact.iter().map(|row| row.iter().map(Bound::to_f64).collect()).collect();
        let basis = Basis::default();
        Ok(Points { axes, exact, floats, sphere: false, places: Vec::new(), basis, width })
    }

    pub(crate) fn space(&self) -> Space {
        if self.sphere { Space::Sphere } else { Space::scaled(&self.axes) }
    }

    pub(crate) fn all(&self) -> Vec<usize> {
        (0..self.exact.len()).collect()
    }

    /// How many of these rows, which are in order, differ.
    pub(crate) fn distinct(&self, rows: &[usize]) -> usize {
        rows.chunk_by(|&a, &b| self.exact[a] == self.exact[b]).count()
    }
}

/// Orders points by their first column, then their second, and so on.
pub(crate) fn in_order(a: &[f64], b: &[f64]) -> std::cmp::Ordering {
    a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal)
}
