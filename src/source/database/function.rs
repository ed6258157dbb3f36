//! The trigger function of one watched table.

use std::collections::BTreeMap;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::entry::ROW_BYTES;
use crate::task::lock;

/// `excluded` is an SQL literal of the names of the columns to leave out.
pub(super) fn body(id: i32, excluded: Option<&str>) -> String {
    include_str!("sql/trigger.sql")
        .replace("{id}", &id.to_string())
        .replace("{row_bytes}", &ROW_BYTES.to_string())
        .replace("{excludes}", &excluded.is_some().to_string())
        // Last, as it holds the application's names.
        .replace("{excluded}", excluded.unwrap_or("'{}'"))
}

/// The body's SHA-256 in base 64. Every table's is wanted every few seconds, so they are kept.
pub(super) fn digest(id: i32, excluded: Option<&str>) -> String {
    static KNOWN: Mutex<BTreeMap<(i32, Option<String>), String>> = Mutex::new(BTreeMap::new());
    let mut known = lock(&KNOWN);
    let digest = || BASE64_STANDARD.encode(Sha256::digest(body(id, excluded)));
    known.entry((id, excluded.map(String::from))).or_insert_with(digest).clone()
}

/// `EXECUTE` stays public, as whoever adds a partition needs it.
pub(super) fn define_function(id: i32, body: &str) -> String {
    let body = body.replace('\'', "''");
    format!(
        "CREATE OR REPLACE FUNCTION watchword.capture_{id}() RETURNS trigger
         LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
         SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = 'UTC'
         SET extra_float_digits = 3 SET bytea_output = hex AS '{body}';
         GRANT EXECUTE ON FUNCTION watchword.capture_{id} TO PUBLIC;
         COMMENT ON FUNCTION watchword.capture_{id} IS
             'Watchword: logs changes to the table with id {id} in watchword.watched.'"
    )
}

/// Unlike `DROP TRIGGER`, this needs no ownership of the tables.
pub(super) fn drop_function(id: i32) -> String {
    format!("DROP FUNCTION IF EXISTS watchword.capture_{id} CASCADE")
}
