//! An answer may be written before a deadline and committed after it. So before a deadline is
//! judged, the transactions that are writing its rule's tables get a moment to end.
//!
//! Times here are on the clock of the database that is read.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use watchword_engine::Time;

use crate::postgres::Error;
use crate::source::database::{Database, Entry, TableName};
use crate::source::{Deadline, Demand, Item};

/// The rest of the shard waits too, so this is short, and no transaction gets it twice.
const GRACE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

type Tables = Arc<[(String, TableName)]>;

#[derive(Default)]
pub(super) struct Grace {
    source: String,
    /// The clock at the last read, with an instant before that and one after.
    clock: Option<(Time, Instant, Instant)>,
    /// The writers that have had their grace, with the tables that they were last asked for by.
    outwaited: HashMap<String, BTreeSet<TableName>>,
    /// By rule: the last deadline that was judged while a writer was still open.
    passed: HashMap<i64, (Time, Tables)>,
    /// Those that the last read is about to pass.
    passing: Vec<(i64, (Time, Tables))>,
}

impl Grace {
    pub fn of(source: &str) -> Self {
        Self { source: source.into(), ..Self::default() }
    }

    /// If a deadline is known to have come, waits for its writers. It then gives a time up to which
    /// the next read has all that it will get, and an instant that was not after that time.
    pub async fn wait(
        &mut self,
        database: &Database,
        deadlines: &[Deadline],
        ahead: i64,
    ) -> Result<Option<(Time, Instant)>, Error> {
        self.passed.extend(self.passing.drain(..));
        let Some((clock, before, after)) = self.clock else { return Ok(None) };
        let elapsed = after.elapsed();
        let now = clock + elapsed.as_micros() as Time;
        let due = Vec::from_iter(deadlines.iter().filter(|deadline| deadline.at + ahead <= now));
        let tables = due.iter().flat_map(|deadline| deadline.tables.iter());
        let tables = tables.filter(|(source, _)| *source == self.source);
        let wanted: BTreeSet<_> = tables.map(|(_, table)| table.clone()).collect();
        if wanted.is_empty() {
            return Ok((!due.is_empty()).then_some((now, before + elapsed)));
        }
        let mut open = database.writers(&wanted).await?;
        self.outwaited.retain(|writer, tables| open.contains(writer) || !tables.is_subset(&wanted));
        let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
        while open.iter().any(|writer| !self.outwaited.contains_key(writer))
            && began.elapsed() < GRACE
        {
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            open = &open & &database.writers(&wanted).await?;
        }
        if !open.is_empty() {
            self.outwaited.extend(open.into_iter().map(|writer| (writer, wanted.clone())));
            let passing = due.iter().map(|due| (due.rule, (due.at + ahead, due.tables.clone())));
            self.passing = passing.collect();
        }
        Ok(Some((now, before + elapsed)))
    }

    pub fn read_at(&mut self, clock: Time, began: Instant) {
        self.clock = Some((clock, began, Instant::now()));
    }

    /// Says that the last read was not judged.
    pub fn rewind(&mut self) {
        self.passing.clear();
    }

    /// An error for each rule and each transaction that was open for too long to count at its deadline.
    pub fn too_late(&self, entries: &[Entry], demand: &Demand) -> Vec<Item> {
        let (mut errors, mut seen) = (Vec::new(), HashSet::new());
        let latest = self.passed.values().map(|(deadline, _)| *deadline).max();
        for Entry { xid, table, written_at, .. } in entries {
            let written = written_at.timestamp_micros();
            if Some(written) >= latest || !seen.insert((xid, table)) {
                continue;
            }
            let is_written = |(source, name): &(_, _)| *source == self.source && *name == **table;
            for (rule, (deadline, tables)) in &self.passed {
                if written < *deadline && tables.iter().any(is_written) {
                    let message = format!(
                        "transaction {xid} wrote to {table} before a deadline of this rule, but \
                         committed too late to count for it"
                    );
                    errors.push(Item::error(demand.watermark, Some(*rule), message));
                }
            }
        }
        errors
    }
}
