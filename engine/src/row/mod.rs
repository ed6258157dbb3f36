//! Rows as PostgreSQL prints them, with the layout that they were written under.
//!
//! Fields are output text under `DateStyle = ISO`, `IntervalStyle = postgres`, `TimeZone = UTC`,
//! `extra_float_digits = 3` and `bytea_output = hex`.

mod json;
mod layout;
mod literal;

use std::sync::Arc;

pub(crate) use json::field_to_json;
pub use layout::{Column, Layout, Table, Type};

/// One row of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    layout: Arc<Layout>,
    /// The unquoted fields, end to end.
    text: Box<str>,
    /// Where each field ends in `text`, with `NULL` set for a null one.
    ends: Box<[u32]>,
}

const NULL: u32 = 1 << 31;

/// Text that is not a row of the given layout. It holds no values, so it is safe to log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RowError {
    /// Brackets or quotes do not pair up.
    #[error("the text is not a row literal")]
    Malformed,
    /// The row was written under another layout.
    #[error("the row has {found} fields, but its layout has {expected} columns")]
    Width {
        /// Columns in the layout.
        expected: usize,
        /// Fields in the row.
        found: usize,
    },
    /// The fields add up to more than PostgreSQL itself can print.
    #[error("the row is larger than 2 GB")]
    TooLarge,
}

impl Row {
    /// Reads a row's text form, such as `(1,"a b",)`.
    pub fn parse(layout: Arc<Layout>, literal: &str) -> Result<Row, RowError> {
        // `()` is both a row of no columns and a row of one NULL.
        if layout.columns.is_empty() && literal == "()" {
            return Row::from_fields(layout, None::<Option<&str>>);
        }
        Row::from_fields(layout, literal::record(literal).ok_or(RowError::Malformed)?)
    }

    /// Builds a row from the text of each field, `None` for NULL.
    pub fn from_fields<S: AsRef<str>>(
        layout: Arc<Layout>,
        fields: impl IntoIterator<Item = Option<S>>,
    ) -> Result<Row, RowError> {
        let expected = layout.columns.len();
        let mut text = String::new();
        let mut ends = Vec::with_capacity(expected);
        for field in fields {
            text.push_str(field.as_ref().map_or("", AsRef::as_ref));
            let end = u32::try_from(text.len()).ok().filter(|end| *end < NULL);
            let end = end.ok_or(RowError::TooLarge)?;
            ends.push(if field.is_some() { end } else { end | NULL });
        }
        if ends.len() != expected {
            return Err(RowError::Width { expected, found: ends.len() });
        }
        Ok(Row { layout, text: text.into(), ends: ends.into() })
    }

    /// The columns that the row was written under.
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// The text of the field at `index`, or `None` for NULL.
    pub fn field(&self, index: usize) -> Option<&str> {
        let end = *self.ends.get(index)?;
        if end & NULL != 0 {
            return None;
        }
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before] & !NULL);
        self.text.get(start as usize..end as usize)
    }

    /// Every field in column order.
    pub fn fields(&self) -> impl Iterator<Item = Option<&str>> {
        (0..self.ends.len()).map(|index| self.field(index))
    }

    /// The bytes of text that the row holds.
    pub fn size(&self) -> usize {
        self.text.len()
    }

    /// The row as `to_jsonb` shapes it, with every digit kept.
    pub fn to_json(&self) -> serde_json::Value {
        json::record(&self.layout.columns, self.fields())
    }
}
