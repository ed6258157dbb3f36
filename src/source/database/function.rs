//! The trigger function of one watched table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::entry::ROW_BYTES;
use super::quote;
use crate::task::lock;

/// For a trigger that fires for other changes too, and so cannot have this as its `WHEN`.
const SKIP_UNCHANGED: &str = "IF op = 'U' AND TG_RELID = watchword.capture_relation(CASE WHEN false THEN NEW END)
        AND NOT (watchword.capture_{id}_lacks(CASE WHEN false THEN NEW END) OR watchword.capture_{id}_changed(OLD, NEW)) THEN
        RETURN NULL;
    END IF;";

/// Which of a table's changes are logged, beyond their kind, and what its entries say besides their rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Details {
    /// Whether a rule could tell the order of one statement's entries, so that each names its statement.
    pub is_ordered: bool,
    /// What rules ask of the session that writes.
    pub writer: BTreeSet<String>,
    /// If set, only an update that changes one of these columns is logged.
    pub updated: Option<BTreeSet<String>>,
}

impl Details {
    /// It leaves `updated` to the caller, who knows whether each side has any updates logged.
    pub(super) fn add(&mut self, other: &Details) {
        self.is_ordered |= other.is_ordered;
        self.writer.extend(other.writer.iter().cloned());
    }

    pub(super) fn is_any(&self) -> bool {
        self.is_ordered || !self.writer.is_empty()
    }
}

/// All that a function's body depends on.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Function {
    pub id: i32,
    /// An SQL literal of the names of the columns to leave out.
    pub excluded: Option<String>,
    pub details: Details,
    pub skips_unchanged: bool,
}

impl Function {
    pub fn body(&self) -> String {
        // In hexadecimal, so that no name depends on how the writer's session reads a literal.
        let facts = self.details.writer.iter().map(|fact| {
            let digits = String::from_iter(fact.bytes().map(|byte| format!("{byte:02x}")));
            format!("convert_from(decode('{digits}', 'hex'), 'UTF8')")
        });
        include_str!("sql/trigger.sql")
            .replace("{skip_unchanged}", if self.skips_unchanged { SKIP_UNCHANGED } else { "" })
            .replace("{id}", &self.id.to_string())
            .replace("{row_bytes}", &ROW_BYTES.to_string())
            .replace("{is_detailed}", &self.details.is_any().to_string())
            .replace("{writer}", &format!("ARRAY[{}]::text[]", Vec::from_iter(facts).join(", ")))
            .replace("{excludes}", &self.excluded.is_some().to_string())
            // Last, as it holds the application's names.
            .replace("{excluded}", self.excluded.as_deref().unwrap_or("'{}'"))
    }

    /// The body's SHA-256 in base 64. Every table's is wanted every few seconds, so they are kept.
    pub fn digest(&self) -> String {
        static KNOWN: Mutex<BTreeMap<Function, String>> = Mutex::new(BTreeMap::new());
        let digest = || BASE64_STANDARD.encode(Sha256::digest(self.body()));
        lock(&KNOWN).entry(self.clone()).or_insert_with(digest).clone()
    }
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

/// The functions that tell whether an update has changed one of `columns`. Values that are stored
/// alike are equal, so they need no operator of any type.
pub(super) fn define_updated(id: i32, columns: &BTreeSet<String>) -> String {
    let any = |test: fn(&str) -> String| {
        let tests = Vec::from_iter(columns.iter().map(|name| test(&quote(name))));
        tests.join(" OR ").replace('\'', "''")
    };
    format!(
        include_str!("sql/updated.sql"),
        id = id,
        lacks = any(|name| format!("sample.{name} IS NOT NULL")),
        changed = any(|name| format!("pg_catalog.record_image_ne(ROW($1.{name}), ROW($2.{name}))")),
    )
}

/// Unlike `DROP TRIGGER`, this needs no ownership of the tables.
pub(super) fn drop_function(id: i32) -> String {
    format!("DROP FUNCTION IF EXISTS watchword.capture_{id} CASCADE; {}", drop_updated(id))
}

pub(super) fn drop_updated(id: i32) -> String {
    format!(
        "DROP FUNCTION IF EXISTS watchword.capture_{id}_lacks, watchword.capture_{id}_changed CASCADE"
    )
}
