//! An answer may be written before a deadline and committed after it. So before a deadline is
//! judged, the transactions that are writing its rule's tables get a moment to end.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use chrono::DateTime;
use tokio::time::sleep;
use watchword_engine::Time;

use super::commit::Commit;
use super::rule::Rule;
use crate::definitions::capture;
use crate::source::database::{Batch, Database, Entry, Error, TableName};

/// The rest of the shard waits too, so this is short, and no transaction gets it twice.
const GRACE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Grace {
    /// The source's clock at the last read, and an instant after that.
    clock: Option<(Time, Instant)>,
    /// The writers that have had their grace, with the tables that they were last asked for by.
    outwaited: HashMap<String, BTreeSet<TableName>>,
    /// By rule: the last deadline that was judged while a writer was still open.
    passed: HashMap<i64, Time>,
    /// Those that are about to be.
    passing: Vec<(i64, Time)>,
}

fn tables(rule: &Rule) -> impl Iterator<Item = TableName> {
    let watches = rule.versions().flat_map(|version| version.revision.watches.iter());
    watches.map(|watched| capture::watch(watched).table)
}

impl Grace {
    /// If a deadline is known to have come, waits for its writers. It then gives a time up to
    /// which the next read has all that it will get.
    pub async fn wait(
        &mut self,
        source: &Database,
        rules: &BTreeMap<i64, Rule>,
    ) -> Result<Option<Time>, Error> {
        self.passing.clear();
        let Some((clock, read_at)) = self.clock else { return Ok(None) };
        let now = clock + read_at.elapsed().as_micros() as Time;
        let due = |(id, rule): (&i64, &Rule)| {
            rule.next_deadline().filter(|at| *at <= now).map(|at| (*id, at))
        };
        let due: Vec<_> = rules.iter().filter_map(due).collect();
        let wanted: BTreeSet<_> = due.iter().flat_map(|(id, _)| tables(&rules[id])).collect();
        if wanted.is_empty() {
            return Ok((!due.is_empty()).then_some(now));
        }
        let mut open = source.writers(&wanted).await?;
        self.outwaited.retain(|writer, own| open.contains(writer) || !own.is_subset(&wanted));
        let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
        while open.iter().any(|writer| !self.outwaited.contains_key(writer))
            && began.elapsed() < GRACE
        {
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            open = &open & &source.writers(&wanted).await?;
        }
        if !open.is_empty() {
            self.outwaited.extend(open.into_iter().map(|writer| (writer, wanted.clone())));
            self.passing = due;
        }
        Ok(Some(now))
    }

    pub fn read_at(&mut self, clock: Time) {
        self.clock = Some((clock, Instant::now()));
    }

    /// Keeps a batch from passing a deadline that was not waited for. False if it must be read again.
    pub fn limit(batch: &mut Batch, waited: Option<Time>, rules: &BTreeMap<i64, Rule>) -> bool {
        let Some(until) = waited.and_then(DateTime::from_timestamp_micros) else {
            let clock = batch.clock().timestamp_micros();
            return rules.values().filter_map(Rule::next_deadline).all(|at| at > clock);
        };
        // A revision starts once its read is judged, and would get rows that were left for later.
        if rules.values().all(|rule| rule.versions().count() <= 1) {
            batch.end_at(until);
        }
        true
    }

    /// Lists on each rule the transactions that were open for too long to count at its deadline.
    pub fn report(&self, entries: &[Entry], rules: &mut BTreeMap<i64, Rule>, commit: &mut Commit) {
        let Some(latest) = self.passed.values().max() else { return };
        let mut seen = HashSet::new();
        for Entry { xid, table, written_at, .. } in entries {
            let written = written_at.timestamp_micros();
            if written >= *latest || !seen.insert((xid, table)) {
                continue;
            }
            for (id, _) in self.passed.iter().filter(|(_, deadline)| written < **deadline) {
                let watches = |rule: &&mut Rule| tables(rule).any(|own| own == **table);
                if let Some(rule) = rules.get_mut(id).filter(watches) {
                    let message = format!(
                        "transaction {xid} wrote to {table} before a deadline of this rule, but \
                         committed too late to count for it"
                    );
                    rule.list_error(message, commit);
                }
            }
        }
    }

    /// Says that the read after the wait has been judged.
    pub fn judged(&mut self) {
        self.passed.extend(self.passing.drain(..));
    }
}
