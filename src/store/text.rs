//! Keeps what rows hold storable in a home database of any encoding.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use sqlx::PgConnection;

static HOLDS_UNICODE: AtomicBool = AtomicBool::new(true);

pub(super) async fn learn_encoding(conn: &mut PgConnection) -> sqlx::Result<()> {
    let sql = "SELECT getdatabaseencoding() IN ('UTF8', 'SQL_ASCII')";
    HOLDS_UNICODE.store(sqlx::query_scalar(sql).fetch_one(conn).await?, Ordering::Relaxed);
    Ok(())
}

/// Writes as `\uXXXX` the characters that the database may refuse. JSON means the same afterwards.
pub fn storable(text: impl Into<String>) -> String {
    let (text, holds_unicode) = (text.into(), HOLDS_UNICODE.load(Ordering::Relaxed));
    if !text.contains('\0') && (holds_unicode || text.is_ascii()) {
        return text;
    }
    let mut escaped = String::new();
    for letter in text.chars() {
        if letter != '\0' && (holds_unicode || letter.is_ascii()) {
            escaped.push(letter);
        } else {
            for unit in letter.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{unit:04x}");
            }
        }
    }
    escaped
}
