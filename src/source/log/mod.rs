//! A database's log as a source, at home or elsewhere.
//!
//! A crash hands out transaction ids again, so a cursor must not outlive the commits that it has
//! seen. At home the shard's own commit sees to that. Another database is first given a copy.

mod assemble;
mod grace;
mod lineages;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use watchword_engine::sources::HOME;

use self::assemble::Assembler;
use self::grace::Grace;
pub use self::lineages::Digests;
use self::lineages::Lineages;
use super::clock::Clock;
use super::database::{Cursor, Database, Doorbell, Page, Read};
use super::{
    Abilities, Batch, Demand, LogPosition, PATIENCE, Position, SILENCE, Source, Sources, within,
};
use crate::postgres::Error;

/// Other tables' changes move the position in another database only so often, as that takes a commit.
const COPY_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Log {
    sources: Sources,
    name: String,
    position: LogPosition,
    /// Found again after an error, as the source's URL may have been mended.
    link: Option<(Database, Doorbell)>,
    clock: Clock,
    /// The snapshot that has pages left.
    open: Option<Snapshot>,
    /// Whether the last snapshot left committed changes for the next.
    has_withheld: bool,
    copied_at: Instant,
    /// The last that was demanded.
    barrier: Option<Instant>,
    assembler: Assembler,
    grace: Grace,
    lineages: Lineages,
}

struct Snapshot {
    read: Read,
    /// It has all that was committed before this.
    as_of: Instant,
    is_copied: bool,
    /// How long a page may take.
    patience: Duration,
}

impl Source for Log {
    fn abilities(&self) -> Abilities {
        // Without the home database nothing can be committed, and after its crash no cursor in memory holds.
        Abilities { recovers: self.name != HOME }
    }

    fn next<'a>(&'a mut self, demand: &'a Demand) -> BoxFuture<'a, Result<Batch, Error>> {
        Box::pin(async { self.read(demand).await.inspect_err(|_| self.link = None) })
    }

    fn changed(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            match &mut self.link {
                Some(_) if self.has_withheld => {}
                Some((_, doorbell)) => doorbell.wait(SILENCE).await,
                None => std::future::pending().await,
            }
        })
    }

    fn rewind(&mut self, to: &Position) {
        if let Position::Log(to) = to {
            (self.position, self.open) = (to.clone(), None);
            self.assembler.end_statements();
            self.grace.rewind();
        }
    }
}

impl Log {
    pub fn new(sources: &Sources, name: String, position: LogPosition) -> Self {
        Self {
            sources: sources.clone(),
            position,
            link: None,
            clock: Clock::of(&name),
            open: None,
            has_withheld: false,
            copied_at: Instant::now(),
            barrier: None,
            assembler: Assembler::of(&name),
            grace: Grace::of(&name),
            lineages: Lineages::default(),
            name,
        }
    }

    async fn read(&mut self, demand: &Demand) -> Result<Batch, Error> {
        let database = self.database().await?;
        let is_continued = self.open.is_some();
        let mut snapshot = match self.open.take() {
            Some(snapshot) => snapshot,
            None => match self.recall(&database).await? {
                Some(loss) => {
                    return Ok(Batch::of_loss(demand, loss, self.at(&self.position.cursor)));
                }
                None => self.take_snapshot(&database, demand).await?,
            },
        };
        let page = within(&self.name, snapshot.patience, snapshot.read.next_page()).await?;
        let Page { entries, mut cursor, last } =
            page.ok_or_else(|| Error::Connection("a read of the log ended early".into()))?;
        let (read, is_home) = (&snapshot.read, self.name == HOME);
        let is_complete = last && read.is_caught_up();
        let watermark = self.clock.watermark(read.clock().timestamp_micros(), Some(snapshot.as_of));
        let mut batch = Batch {
            watermark: is_complete.then_some(watermark),
            has_more: !is_complete,
            is_continued,
            ..Batch::default()
        };
        self.has_withheld = read.withholds();
        let is_due = is_home || self.copied_at.elapsed() > COPY_EVERY;
        let lineages = self.lineages.digests();
        let has_moved = (read.is_new() && is_due) || lineages != self.position.lineages;
        if entries.is_empty() && is_complete && !is_continued && !has_moved {
            return Ok(batch);
        }
        let mut start = read.partly();
        if !is_home {
            if !std::mem::replace(&mut snapshot.is_copied, true) {
                let (LogPosition { reader, reads, .. }, end) = (&self.position, read.end());
                within(&self.name, PATIENCE, database.secure(reader, reads + 1, &end)).await?;
                (self.position.reads, self.copied_at) = (reads + 1, Instant::now());
            }
            (start, cursor) = (start.secured(), cursor.secured());
        }
        batch.items.extend(self.grace.too_late(&entries, demand));
        self.assembler.read_until = watermark.time;
        // First, so that no timer of a row that is gone fires among the entries.
        for table in self.lineages.to_reread(&self.position.lineages, &entries) {
            batch.items.push_back(self.assembler.unlogged(table).at(demand.watermark, 0));
        }
        self.assembler.add(entries, &self.clock, demand, &mut batch.items);
        match last {
            true => self.assembler.end_statements(),
            false => self.open = Some(snapshot),
        }
        batch.start = Some(self.at(&start));
        if is_complete {
            self.position.lineages = lineages;
        }
        // A statement's rows are only in memory until it ends, so the position must not pass them.
        batch.end = (!self.assembler.is_in_statement()).then(|| self.at(&cursor));
        self.position.cursor = cursor;
        Ok(batch)
    }

    async fn database(&mut self) -> Result<Database, Error> {
        if let Some((database, _)) = &self.link {
            return Ok(database.clone());
        }
        let database = self.sources.get(&self.name).await?.database()?.clone();
        self.link = Some((database.clone(), database.doorbell()));
        Ok(database)
    }

    /// Goes back to the source's copy of the cursor if it has lost a later one, and says so. A
    /// connection that went to another server by itself gives no error to prompt this.
    async fn recall(&mut self, database: &Database) -> Result<Option<String>, Error> {
        let (name, LogPosition { reader, reads, cursor, .. }) = (&self.name, &mut self.position);
        if name == HOME {
            return Ok(None);
        }
        let Some(copy) = within(name, PATIENCE, database.recall(reader, *reads, cursor)).await?
        else {
            return Ok(None);
        };
        // Under a lower count, so that it is recalled again if the loss is not committed.
        within(name, PATIENCE, database.secure(reader, *reads - 1, &copy)).await?;
        (*reads, *cursor) = (*reads - 1, copy);
        Ok(Some(format!(
            "the source {name} has lost transactions that were already read, as after a \
             failover; the rule goes on from the last read that the source remembers"
        )))
    }

    /// No snapshot passes a deadline whose writers have not had their grace.
    async fn take_snapshot(
        &mut self,
        database: &Database,
        demand: &Demand,
    ) -> Result<Snapshot, Error> {
        let name = &self.name;
        let tables = demand.interest.tables.get(name).map_or(&[][..], Vec::as_slice);
        let followed = demand.interest.followed.get(name).map_or(&[][..], Vec::as_slice);
        loop {
            let waited = self.grace.wait(database, &demand.deadlines, self.clock.ahead());
            let waited = within(name, SILENCE, waited).await?;
            // Neither an answer to a barrier nor an absence may overlook the rows of a new child.
            if std::mem::replace(&mut self.barrier, demand.barrier) != demand.barrier
                || waited.is_some()
            {
                within(name, SILENCE, database.adopt_children()).await?;
            }
            let began = Instant::now();
            let mut read =
                within(name, SILENCE, database.read(&self.position.cursor, tables)).await?;
            let now = read.clock().timestamp_micros();
            self.grace.read_at(now, began);
            let steady = self.lineages.are_steady(database, followed, &self.position.lineages);
            if !within(name, SILENCE, steady).await? {
                continue;
            }
            let clock = || within(name, PATIENCE, database.clock());
            self.clock.measure(self.sources.home(), clock).await?;
            let as_of = match waited {
                // A revision starts once its read is judged, and would get rows that were left for later.
                Some((until, as_of)) if demand.revision.is_none() => {
                    read.end_at(until);
                    if read.withholds() { as_of } else { began }
                }
                None if demand.deadlines.iter().any(|due| due.at + self.clock.ahead() <= now) => {
                    continue;
                }
                _ => began,
            };
            let none = BTreeSet::new();
            let named = demand.interest.named.get(name).unwrap_or(&none);
            let patience = SILENCE + within(name, SILENCE, read.arrange(named)).await?;
            self.assembler.expect(read.orders());
            return Ok(Snapshot { read, as_of, is_copied: false, patience });
        }
    }

    fn at(&self, cursor: &Cursor) -> Position {
        Position::Log(LogPosition { cursor: cursor.clone(), ..self.position.clone() })
    }
}
