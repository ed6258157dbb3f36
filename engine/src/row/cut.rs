//! A wide row without its longest values, as a trace keeps it.

use std::sync::Arc;

use serde_json::Value;

use super::{Row, Type};

/// Ends the name of a column whose value was cut, so that no condition finds the column. No name
/// in PostgreSQL holds it.
pub(crate) const CUT: char = '\0';
/// What stands for such a value.
pub(crate) const TOO_LONG: &str = "[too long to keep]";
const ALWAYS_KEPT: usize = 64;

impl Row {
    /// A copy of about `most` bytes.
    pub(crate) fn cut_to(&self, most: usize) -> Row {
        let (mut fields, mut size) = (Vec::from_iter(self.fields()), self.size());
        let mut longest = Vec::from_iter(fields.iter().map(|it| it.map_or(0, str::len)).zip(0..));
        longest.sort_unstable();
        let mut layout = (*self.layout).clone();
        while let Some((length, at)) = longest.pop().filter(|it| size > most && it.0 > ALWAYS_KEPT)
        {
            (fields[at], size) = (None, size - length);
            layout.columns[at].name.push(CUT);
            layout.columns[at].kind = Type::Text;
        }
        Row::from_fields(Arc::new(layout), fields).unwrap_or_else(|_| self.clone())
    }
}

/// Gives the cut columns of a row's JSON their names back, and says that they were cut.
pub(crate) fn mark_cuts(row: &mut Value) {
    let Some(row) = row.as_object_mut().filter(|it| it.keys().any(|name| name.ends_with(CUT)))
    else {
        return;
    };
    let marked = |(name, value): (String, Value)| match name.strip_suffix(CUT) {
        Some(name) => (name.into(), TOO_LONG.into()),
        None => (name, value),
    };
    *row = std::mem::take(row).into_iter().map(marked).collect();
}
