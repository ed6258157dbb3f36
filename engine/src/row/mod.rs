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
        let mut row = Builder::new(layout, literal.len());
        literal::each_field(literal, |field| row.push(field.as_deref()))
            .ok_or(RowError::Malformed)?;
        row.finish()
    }

    /// Builds a row from the text of each field, `None` for NULL.
    pub fn from_fields<S: AsRef<str>>(
        layout: Arc<Layout>,
        fields: impl IntoIterator<Item = Option<S>>,
    ) -> Result<Row, RowError> {
        // A guess, which saves growing the text field by field.
        let room = 16 * layout.columns.len();
        let mut row = Builder::new(layout, room);
        fields.into_iter().for_each(|field| row.push(field.as_ref().map(AsRef::as_ref)));
        row.finish()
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

struct Builder {
    layout: Arc<Layout>,
    text: String,
    ends: Vec<u32>,
}

impl Builder {
    /// Makes room for a literal of this length, less its brackets and commas.
    fn new(layout: Arc<Layout>, literal: usize) -> Builder {
        let columns = layout.columns.len();
        let text = String::with_capacity(literal.saturating_sub(columns + 1));
        Builder { layout, text, ends: Vec::with_capacity(columns) }
    }

    /// An end that does not fit is caught by `finish`.
    fn push(&mut self, field: Option<&str>) {
        self.text.push_str(field.unwrap_or(""));
        self.ends.push(self.text.len() as u32 | if field.is_some() { 0 } else { NULL });
    }

    fn finish(self) -> Result<Row, RowError> {
        let Builder { layout, text, ends } = self;
        if text.len() >= NULL as usize {
            return Err(RowError::TooLarge);
        }
        if ends.len() != layout.columns.len() {
            return Err(RowError::Width { expected: layout.columns.len(), found: ends.len() });
        }
        Ok(Row { layout, text: text.into(), ends: ends.into() })
    }
}
