//! Rows as PostgreSQL prints them, with the layout that they were written under.
//!
//! Fields are output text under `DateStyle = ISO`, `IntervalStyle = postgres`, `TimeZone = UTC`,
//! `extra_float_digits = 3` and `bytea_output = hex`.

mod credential;
mod cut;
mod hidden;
mod json;
mod layout;
mod literal;

use std::sync::Arc;

use smallvec::SmallVec;

pub use credential::is_credential;
pub(crate) use cut::{CUT, TOO_LONG, mark_cuts};
pub use hidden::{HIDDEN, Hider, may_read_hidden, without_quoted};
pub use json::parse_json;
pub(crate) use json::{field_to_json, print_jsonb};
pub use layout::{Column, Layout, Listed, Query, Table, Type};
pub use literal::literals;

/// One row of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    layout: Arc<Layout>,
    /// The unquoted fields, and then an *end* for each. Rows are made and held by the million, so
    /// each is one allocation.
    ///
    /// An end is twice the place where its field ends, plus 1 for NULL. It has seven bits to a
    /// byte, so that it is text too.
    text: Box<str>,
}

/// The ends of a text that is shorter than this take two bytes, and those of any other five.
const SHORT: usize = 1 << 13;

#[inline]
fn end_width(length: usize) -> usize {
    if length < SHORT { 2 } else { 5 }
}

/// As many fields as are gathered without an allocation.
type Fields<S> = SmallVec<[Option<S>; 16]>;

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
        let mut fields = Fields::new();
        literal::each_field(literal, |field| fields.push(field)).ok_or(RowError::Malformed)?;
        Row::build(layout, &fields)
    }

    /// Builds a row from the text of each field, `None` for NULL.
    pub fn from_fields<S: AsRef<str>>(
        layout: Arc<Layout>,
        fields: impl IntoIterator<Item = Option<S>>,
    ) -> Result<Row, RowError> {
        Row::build(layout, &Fields::from_iter(fields))
    }

    fn build(layout: Arc<Layout>, fields: &[Option<impl AsRef<str>>]) -> Result<Row, RowError> {
        let texts = || fields.iter().map(|field| field.as_ref().map(AsRef::as_ref));
        let size: usize = texts().flatten().map(str::len).sum();
        if size >= 1 << 31 {
            return Err(RowError::TooLarge);
        }
        if fields.len() != layout.columns.len() {
            return Err(RowError::Width { expected: layout.columns.len(), found: fields.len() });
        }
        let width = end_width(size + 2 * fields.len());
        let mut text = String::with_capacity(size + width * fields.len());
        texts().flatten().for_each(|field| text.push_str(field));
        let mut at = 0;
        for field in texts() {
            at += field.map_or(0, str::len);
            let end = at << 1 | usize::from(field.is_none());
            (0..width).for_each(|byte| text.push(char::from((end >> (7 * byte)) as u8 & 0x7f)));
        }
        Ok(Row { layout, text: text.into() })
    }

    /// The row that [`to_json`](Row::to_json) showed so, with those of `layout`'s columns that it
    /// has, and of which nothing is hidden.
    pub fn from_json(
        layout: &Layout,
        shown: &serde_json::Map<String, serde_json::Value>,
    ) -> Option<Row> {
        let is_whole = |value: &serde_json::Value| !value.to_string().contains(HIDDEN);
        let columns = layout.columns.iter().filter(|it| shown.get(&it.name).is_some_and(is_whole));
        let fields = columns.clone().map(|it| match &shown[&it.name] {
            shown if it.sql_type == "jsonb" && !shown.is_null() => Some(print_jsonb(shown)),
            shown => json::field_of(&it.json_kind(), shown),
        });
        Row::from_fields(Arc::new(Layout { columns: columns.cloned().collect() }), fields).ok()
    }

    /// The columns that the row was written under.
    #[inline]
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// The text of the field at `index`, or `None` for NULL.
    #[inline]
    pub fn field(&self, index: usize) -> Option<&str> {
        let from_last = self.layout.columns.len().checked_sub(index).filter(|left| *left > 0)?;
        let end = self.end(from_last);
        let start = if index == 0 { 0 } else { self.end(from_last + 1) };
        self.text.get(start >> 1..end >> 1).filter(|_| end & 1 == 0)
    }

    /// The last field's is 1.
    #[inline(always)]
    fn end(&self, from_last: usize) -> usize {
        let (bytes, length) = (self.text.as_bytes(), self.text.len());
        let width = end_width(length);
        match bytes[length - from_last * width..][..width] {
            [low, high] => usize::from(high) << 7 | usize::from(low),
            ref end => end.iter().rfold(0, |all, bits| all << 7 | usize::from(*bits)),
        }
    }

    /// Every field in column order.
    pub fn fields(&self) -> impl Iterator<Item = Option<&str>> {
        (0..self.layout.columns.len()).map(|index| self.field(index))
    }

    /// The bytes of text that the row holds.
    pub fn size(&self) -> usize {
        self.text.len() - self.layout.columns.len() * end_width(self.text.len())
    }

    /// The row as `to_jsonb` shapes it, with every digit kept and [nothing hidden](Hider).
    pub fn to_json(&self) -> serde_json::Value {
        json::record(&self.layout.columns, self.fields())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_read_back_on_both_sides_of_a_short_row() {
        let column = |name: &str| Column {
            name: name.into(),
            kind: Type::Text,
            sql_type: "text".into(),
            collation: None,
        };
        let layout = Arc::new(Layout { columns: ["a", "b", "c", "d"].map(column).into() });
        for length in (SHORT - 30..SHORT + 5).chain([0, 127, 128, 3 << 20]) {
            let long = "x".repeat(length);
            let fields = [Some("é"), Some(&*long), None, Some("")];
            let row = Row::from_fields(layout.clone(), fields).unwrap();
            assert!(row.fields().eq(fields), "{length}");
            assert_eq!((row.size(), row.field(4)), (length + 2, None));
            assert!(Row::parse(layout.clone(), &format!("(é,\"{long}\",,\"\")")) == Ok(row));
        }
    }
}
