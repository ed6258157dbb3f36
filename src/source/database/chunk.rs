//! A chunk of the log: row literals end to end. The fuzz target includes this file.

/// Splits `(1,a)(2,"b)")`. A field with a bracket is quoted, and a quote inside it is doubled.
pub(super) fn literals(chunk: Option<&[u8]>) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    chunk.unwrap_or_default().split_inclusive(move |byte| {
        quoted ^= *byte == b'"';
        *byte == b')' && !quoted
    })
}
