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

pub use credential::is_credential;
pub(crate) use cut::{CUT, TOO_LONG, mark_cuts};
pub use hidden::{HIDDEN, Hider, may_read_hidden, without_quoted};
pub(crate) use json::field_to_json;
pub use json::parse_json;
pub use layout::{Column, Layout, Listed, Query, Table, Type};
pub use literal::literals;

/// One row of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    layout: Arc<Layout>,
    /// An [`End`] for each column, and then the unquoted fields. Rows are made and held by the
    /// million, so each is one allocation.
    text: Box<str>,
}

/// Where a field ends in a row's text, seven bits to a byte so that it is text too, and then 1 for NULL.
type End = [u8; 6];
const END: usize = size_of::<End>();

fn pack(at: usize, is_null: bool) -> End {
    let bits = |shift: u32| (at >> shift) as u8 & 0x7f;
    [bits(0), bits(7), bits(14), bits(21), bits(28), is_null.into()]
}

fn unpack([at @ .., _]: &End) -> usize {
    at.iter().rfold(0, |all, bits| all << 7 | usize::from(*bits))
}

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
        // Few quotes only stand around fields, and a row of the exact size need not be shrunk.
        let quotes = literal.bytes().filter(|byte| *byte == b'"').count();
        let around_fields = if quotes <= 2 * layout.columns.len() { quotes } else { 0 };
        let mut row = Builder::new(layout, literal.len() - around_fields);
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

    /// The row that [`to_json`](Row::to_json) showed so, with those of `layout`'s columns that it
    /// has, and of which nothing is hidden.
    pub fn from_json(
        layout: &Layout,
        shown: &serde_json::Map<String, serde_json::Value>,
    ) -> Option<Row> {
        let is_whole = |value: &serde_json::Value| !value.to_string().contains(HIDDEN);
        let columns = layout.columns.iter().filter(|it| shown.get(&it.name).is_some_and(is_whole));
        let fields = columns.clone().map(|it| json::field_of(&it.json_kind(), &shown[&it.name]));
        Row::from_fields(Arc::new(Layout { columns: columns.cloned().collect() }), fields).ok()
    }

    /// The columns that the row was written under.
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// The text of the field at `index`, or `None` for NULL.
    pub fn field(&self, index: usize) -> Option<&str> {
        let ends = self.ends();
        let end = ends.get(index).filter(|[.., is_null]| *is_null == 0)?;
        let start = index.checked_sub(1).map_or(ends.len() * END, |before| unpack(&ends[before]));
        self.text.get(start..unpack(end))
    }

    fn ends(&self) -> &[End] {
        self.text.as_bytes()[..self.layout.columns.len() * END].as_chunks().0
    }

    /// Every field in column order.
    pub fn fields(&self) -> impl Iterator<Item = Option<&str>> {
        (0..self.layout.columns.len()).map(|index| self.field(index))
    }

    /// The bytes of text that the row holds.
    pub fn size(&self) -> usize {
        self.text.len() - self.layout.columns.len() * END
    }

    /// The row as `to_jsonb` shapes it, with every digit kept and [nothing hidden](Hider).
    pub fn to_json(&self) -> serde_json::Value {
        json::record(&self.layout.columns, self.fields())
    }
}

struct Builder {
    layout: Arc<Layout>,
    text: Vec<u8>,
    count: usize,
}

impl Builder {
    /// Makes room for a literal of this length, less its brackets and commas.
    fn new(layout: Arc<Layout>, literal: usize) -> Builder {
        let columns = layout.columns.len();
        let mut text = Vec::with_capacity(columns * END + literal.saturating_sub(columns + 1));
        text.resize(columns * END, 0);
        Builder { layout, text, count: 0 }
    }

    /// A field too many, or an end that does not fit, is caught by `finish`.
    #[inline]
    fn push(&mut self, field: Option<&str>) {
        self.text.extend_from_slice(field.unwrap_or("").as_bytes());
        if self.count < self.layout.columns.len() {
            let end = pack(self.text.len(), field.is_none());
            self.text[self.count * END..][..END].copy_from_slice(&end);
        }
        self.count += 1;
    }

    fn finish(self) -> Result<Row, RowError> {
        let Builder { layout, text, count } = self;
        if text.len() >= 1 << 31 {
            return Err(RowError::TooLarge);
        }
        if count != layout.columns.len() {
            return Err(RowError::Width { expected: layout.columns.len(), found: count });
        }
        let text = String::from_utf8(text).map_err(|_| RowError::Malformed)?;
        Ok(Row { layout, text: text.into() })
    }
}
