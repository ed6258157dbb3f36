//! Names, and when they need quotes.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::diagnostic::Span;

/// The most bytes that PostgreSQL gives a name or an operator.
pub(super) const NAME_BYTES: usize = 63;

/// A name after PostgreSQL's folding.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Name {
    pub text: String,
    pub quoted: bool,
    pub span: Span,
}

impl Name {
    /// A name that prints with quotes only if it needs them.
    pub fn new(text: &str, span: Span) -> Name {
        Name { text: text.into(), quoted: quote_name(text) != text, span }
    }
}

/// PostgreSQL's reserved words, which name a column only in quotes.
const RESERVED: &str = "all analyse analyze and any array as asc asymmetric authorization binary \
    both case cast check collate collation column concurrently constraint create cross \
    current_catalog current_date current_role current_schema current_time current_timestamp \
    current_user default deferrable desc distinct do else end except false fetch for foreign \
    freeze from full grant group having ilike in initially inner intersect into is isnull join \
    lateral leading left like limit localtime localtimestamp natural not notnull null offset on \
    only or order outer overlaps placing primary references returning right select session_user \
    similar some symmetric system_user table tablesample then to trailing true union unique user \
    using variadic verbose when where window with";

pub(crate) fn is_reserved(word: &str) -> bool {
    static WORDS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| RESERVED.split(' ').collect());
    WORDS.contains(word)
}

/// A name as SQL or a rule needs it: in double quotes, unless it is plain.
pub fn quote_name(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if plain && !is_reserved(name) { name.into() } else { double_quoted(name) }
}

pub(crate) fn double_quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}
