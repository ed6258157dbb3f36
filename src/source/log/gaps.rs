//! Tells the rules, with each snapshot, when the tables that they wait on may have changed unlogged.

use chrono::{DateTime, Utc};
use watchword_engine::detect::Gap;
use watchword_engine::sources::{HOME, table_at};
use watchword_engine::{Op, Time, qualified_name};

use crate::postgres::Error;
use crate::source::clock::Clock;
use crate::source::database::{self, Change, Database, Entry, TableName};

#[derive(Default)]
pub(super) struct Gaps {
    source: String,
    tables: Vec<TableName>,
    /// The database's stored gaps as they were last told, with their digest.
    stored: Vec<database::Gap>,
    digest: Option<String>,
    /// The database's clock at the last look, which came after the last snapshot.
    looked_at: DateTime<Utc>,
}

impl Gaps {
    pub fn of(source: &str) -> Self {
        Self { source: source.into(), ..Self::default() }
    }

    /// Has all told again, as what was told may not have arrived.
    pub fn forget(&mut self) {
        self.digest = None;
    }

    /// What is new or goes on, of the gaps up to the snapshot that was just taken.
    pub async fn look(
        &mut self,
        database: &Database,
        tables: &[TableName],
        clock: &Clock,
    ) -> Result<Vec<Gap>, Error> {
        if self.tables != tables {
            (self.tables, self.digest) = (tables.into(), None);
        }
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let doubts = database.doubts(tables, self.digest.as_deref()).await?;
        (self.looked_at, self.digest) = (doubts.at, Some(doubts.digest));
        let is_new = doubts.stored.map(|stored| self.stored = stored).is_some();
        let stored = self.stored.iter().filter(|gap| is_new || gap.to.is_none());
        let told = stored.chain(&doubts.unnoticed).flat_map(|gap| {
            let span = (gap.from, gap.to.unwrap_or(self.looked_at));
            self.convert(gap.table.as_ref(), gap.op, span, clock)
        });
        Ok(told.collect())
    }

    /// The gaps that entries show. `watermark` is the last that the rules were given.
    pub fn of_entries(&self, entries: &[Entry], watermark: Time, clock: &Clock) -> Vec<Gap> {
        // A transaction that skips capture says so once, and goes on until its commit.
        let skips = entries.iter().filter(|entry| matches!(entry.change, Change::Skipped));
        let mut gaps = Vec::from_iter(skips.flat_map(|entry| {
            self.convert(Some(&entry.table), None, (entry.written_at, self.looked_at), clock)
        }));
        // One that was open in a gap and commits later has its rows dated at the watermark, as those
        // that it wrote unlogged would have been.
        let Some(oldest) = entries.iter().map(|entry| entry.written_at).min() else { return gaps };
        for gap in &self.stored {
            let Some(to) = gap.to.filter(|to| oldest <= *to) else { continue };
            let ended = self.convert(gap.table.as_ref(), gap.op, (gap.from, to), clock);
            gaps.extend(ended.into_iter().map(|gap| Gap { to: gap.to.max(watermark), ..gap }));
        }
        gaps
    }

    /// One for each table that it takes in, in the rules' names and times.
    fn convert(
        &self,
        only: Option<&TableName>,
        op: Option<Op>,
        (from, to): (DateTime<Utc>, DateTime<Utc>),
        clock: &Clock,
    ) -> Vec<Gap> {
        let (from, to) = clock.widen(from.timestamp_micros(), to.timestamp_micros());
        let source = Some(self.source.as_str()).filter(|source| *source != HOME);
        let tables = self.tables.iter().filter(|table| only.is_none_or(|only| only == *table));
        let name =
            |table: &TableName| table_at(source, &qualified_name(&table.schema, &table.name));
        tables.map(|table| Gap { table: Some(name(table).into()), op, from, to }).collect()
    }
}
