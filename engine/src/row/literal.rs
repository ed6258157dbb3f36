//! Splits PostgreSQL's text forms of records, arrays and `hstore`s.

use std::borrow::Cow;

/// Splits rows that were printed end to end, as `(1,a)(2,"b)")`. A field with a bracket is quoted,
/// and a quote inside it is doubled.
pub fn literals(text: &str) -> impl Iterator<Item = &str> {
    let (bytes, mut is_quoted, mut start) = (text.as_bytes(), false, 0);
    let ends = memchr::memchr2_iter(b'"', b')', bytes).filter(move |at| {
        is_quoted ^= bytes[*at] == b'"';
        bytes[*at] == b')' && !is_quoted
    });
    let ends = ends.map(|at| at + 1).chain([text.len()]);
    ends.map(move |end| &text[std::mem::replace(&mut start, end)..end]).filter(|it| !it.is_empty())
}

/// The fields of `(a,"b c",)`; an empty unquoted field is NULL.
pub(super) fn record(literal: &str) -> Option<Vec<Option<Cow<'_, str>>>> {
    let mut fields = Vec::new();
    each_field(literal, |field| fields.push(field)).map(|()| fields)
}

/// Hands each field of a record to `take`. None if the text is no record.
pub(super) fn each_field<'a>(
    literal: &'a str,
    mut take: impl FnMut(Option<Cow<'a, str>>),
) -> Option<()> {
    let mut rest = literal.strip_prefix('(')?.strip_suffix(')')?;
    loop {
        let (field, after) = match rest.strip_prefix('"') {
            Some(inner) => quoted(inner).map(|(text, after)| (Some(text), after))?,
            None => {
                let (text, after) =
                    rest.split_at(rest.bytes().position(|byte| byte == b',').unwrap_or(rest.len()));
                ((!text.is_empty()).then_some(Cow::Borrowed(text)), after)
            }
        };
        take(field);
        if after.is_empty() {
            return Some(());
        }
        rest = after.strip_prefix(',')?;
    }
}

type Pair<'a> = (Cow<'a, str>, Option<Cow<'a, str>>);

/// The pairs of `"a"=>"1", "b"=>NULL`.
pub(super) fn hstore(mut rest: &str) -> Option<Vec<Pair<'_>>> {
    let mut pairs = Vec::new();
    while !rest.is_empty() {
        let (key, after) = quoted(rest.strip_prefix('"')?)?;
        let (value, after) = match after.strip_prefix("=>\"") {
            Some(inner) => quoted(inner).map(|(text, after)| (Some(text), after))?,
            None => (None, after.strip_prefix("=>NULL")?),
        };
        pairs.push((key, value));
        rest = after.trim_start_matches([',', ' ']);
    }
    Some(pairs)
}

/// An element of an array.
pub(super) enum Element<'a> {
    Null,
    Text(Cow<'a, str>),
    Nested(Vec<Element<'a>>),
}

/// PostgreSQL's own limit on an array's dimensions.
const MAX_DIMENSIONS: usize = 6;

/// The elements of `{1,NULL}` or `[0:1]={1,2}`.
pub(super) fn array(literal: &str) -> Option<Element<'_>> {
    let body = if literal.starts_with('[') { literal.split_once('=')?.1 } else { literal };
    match element(body, 0)? {
        (nested @ Element::Nested(_), "") => Some(nested),
        _ => None,
    }
}

fn element(text: &str, depth: usize) -> Option<(Element<'_>, &str)> {
    if let Some(inner) = text.strip_prefix('"') {
        return quoted(inner).map(|(text, after)| (Element::Text(text), after));
    }
    let Some(mut rest) = text.strip_prefix('{') else {
        let (word, after) = text.split_at(text.find([',', '}'])?);
        let element = if word == "NULL" { Element::Null } else { Element::Text(word.into()) };
        return Some((element, after));
    };
    if depth >= MAX_DIMENSIONS {
        return None;
    }
    let mut elements = Vec::new();
    loop {
        if let Some(after) = rest.strip_prefix('}') {
            return Some((Element::Nested(elements), after));
        }
        if !elements.is_empty() {
            rest = rest.strip_prefix(',')?;
        }
        let (next, after) = element(rest, depth + 1)?;
        elements.push(next);
        rest = after;
    }
}

/// Reads up to the closing quote. Records double a quote, and arrays put a backslash before it.
fn quoted(mut rest: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut text = Cow::Borrowed("");
    loop {
        let (plain, special) =
            rest.split_at(rest.bytes().position(|byte| matches!(byte, b'"' | b'\\'))?);
        text += plain;
        let after = &special[1..];
        if special.starts_with('"') && !after.starts_with('"') {
            return Some((text, after));
        }
        let escaped = after.chars().next()?;
        text.to_mut().push(escaped);
        rest = &after[escaped.len_utf8()..];
    }
}
