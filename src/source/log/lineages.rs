//! Notices when a table that `DUE` or `WHILE` follows has gained or lost rows that the log lacks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use watchword_engine::qualified_name;

use crate::maps::IntoMap;
use crate::postgres::Error;
use crate::source::database::{Change, Database, Entry, Lineage, TableName};

/// A name that is between two tables gets this long to have one with our triggers again. Time
/// stands still for its rule meanwhile, as nothing is known of its rows.
const SETTLING: Duration = Duration::from_secs(6);
const PAUSE: Duration = Duration::from_millis(100);

/// The digest of each table's lineage, by its name in SQL. It is stored.
pub type Digests = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Lineages {
    /// As last seen, and since when.
    seen: Vec<(TableName, Lineage)>,
    since: Option<Instant>,
}

fn name(table: &TableName) -> String {
    qualified_name(&table.schema, &table.name)
}

impl Lineages {
    /// Whether the snapshot that was just taken can be used. After a change it cannot, as it may be
    /// older than the change and lack the last writes to what is gone.
    pub async fn are_steady(
        &mut self,
        database: &Database,
        tables: &[TableName],
        stored: &Digests,
    ) -> Result<bool, Error> {
        let found = if tables.is_empty() { Vec::new() } else { database.lineages(tables).await? };
        let found = Vec::from_iter(tables.iter().cloned().zip(found));
        if found != self.seen {
            (self.seen, self.since) = (found, Some(Instant::now()));
            return Ok(self.changed(stored).next().is_none());
        }
        let is_settling = self.since.is_some_and(|since| since.elapsed() < SETTLING)
            && self.changed(stored).any(|(_, lineage)| !lineage.is_captured);
        if is_settling {
            sleep(PAUSE).await;
        }
        Ok(!is_settling)
    }

    fn changed(&self, stored: &Digests) -> impl Iterator<Item = &(TableName, Lineage)> {
        self.seen.iter().filter(|(table, lineage)| {
            stored.get(&name(table)).is_some_and(|digest| *digest != lineage.digest)
        })
    }

    /// The tables to read again. The log does not say which partitions a `TRUNCATE` has emptied.
    pub fn to_reread(&self, stored: &Digests, entries: &[Entry]) -> Vec<&TableName> {
        let is_unlogged = |(table, lineage): &&(TableName, Lineage)| {
            entries.iter().any(|entry| match entry.change {
                Change::Skipped => *entry.table == *table,
                Change::Truncate => lineage.has_children && *entry.table == *table,
                _ => false,
            })
        };
        let unlogged = self.seen.iter().filter(is_unlogged);
        self.changed(stored).chain(unlogged).map(|(table, _)| table).collect()
    }

    pub fn digests(&self) -> Digests {
        self.seen.iter().map(|(table, lineage)| (name(table), lineage.digest.clone())).into_map()
    }
}
