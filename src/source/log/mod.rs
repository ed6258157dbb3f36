//! A database's log as a source, at home or elsewhere.
//!
//! A crash hands out transaction ids again, so a cursor must not outlive the commits that it has
//! seen. At home the shard's own commit sees to that. Another database is first given a copy.

mod assemble;
mod gaps;
mod lineages;
mod look;
mod tap;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use watchword_engine::Time;
use watchword_engine::sources::HOME;

use self::assemble::Assembler;
use self::gaps::Gaps;
pub use self::lineages::Digests;
use self::lineages::Lineages;
pub use self::tap::Tap;
use super::clock::Clock;
use super::database::{Cursor, Database, Doorbell, Page, Read};
use super::{
    Abilities, Batch, Demand, LogPosition, PATIENCE, Position, SILENCE, Source, Sources, Writers,
    within,
};
use crate::failpoint::failpoint;
use crate::postgres::Error;

/// Other tables' changes move the position in another database only so often, as that takes a commit.
const COPY_EVERY: Duration = Duration::from_secs(1);
/// Within a backlog, a look at its writers waits this many times as long as the last one took.
const REST: u32 = 20;

/// Each page costs each rule a little, so for every so many looks it is larger, up to a limit.
const LOOKS_A_PAGE: usize = 8000;
const MOST_PAGES: usize = 6;

pub(super) struct Log {
    sources: Sources,
    name: String,
    position: LogPosition,
    /// Found again after an error, as the source's URL may have been mended.
    link: Option<(Database, Doorbell)>,
    clock: Clock,
    /// The snapshot that has pages left.
    open: Option<Snapshot>,
    copied_at: Instant,
    /// The last that was demanded.
    barrier: Option<Instant>,
    assembler: Assembler,
    gaps: Gaps,
    lineages: Lineages,
}

struct Snapshot {
    read: Read,
    /// It has all that was committed before this.
    as_of: Option<Instant>,
    is_copied: bool,
    /// How long a page may take, once the batch has been arranged.
    patience: Option<Duration>,
    /// When its writers may be looked for again, if they have been.
    next_look: Option<Instant>,
}

impl Source for Log {
    fn abilities(&self) -> Abilities {
        // Without the home database nothing can be committed, and after its crash no cursor in memory holds.
        Abilities { recovers: self.name != HOME }
    }

    fn next<'a>(&'a mut self, demand: &'a Demand) -> BoxFuture<'a, Result<Batch, Error>> {
        Box::pin(async {
            self.read(demand).await.inspect_err(|_| {
                self.link = None;
                self.gaps.forget();
            })
        })
    }

    fn changed(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            match &mut self.link {
                Some((_, doorbell)) => doorbell.wait(SILENCE).await,
                None => std::future::pending().await,
            }
        })
    }

    fn rewind(&mut self, to: &Position) {
        if let Position::Log(to) = to {
            (self.position, self.open) = (to.clone(), None);
            self.assembler.end_statements();
            self.gaps.forget();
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
            copied_at: Instant::now(),
            barrier: None,
            assembler: Assembler::of(&name),
            gaps: Gaps::of(&name),
            lineages: Lineages::default(),
            name,
        }
    }

    async fn read(&mut self, demand: &Demand) -> Result<Batch, Error> {
        failpoint!("log.before_read" if self.name != HOME);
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
        let (mut gaps, changes) = (Vec::new(), snapshot.read.changes());
        if !is_continued {
            let awaited = demand.interest.awaited.get(&self.name).map_or(&[][..], Vec::as_slice);
            gaps = within(&self.name, SILENCE, self.gaps.look(&database, awaited, &self.clock))
                .await?;
        }
        if !is_continued && demand.shard.is_some() {
            let flooded = snapshot.read.flooded().await?.into_iter();
            let flooded = Vec::from_iter(flooded.map(|table| self.assembler.name(table)));
            if !flooded.is_empty() {
                self.open = Some(snapshot);
                return Ok(Batch { gaps, changes, flooded, has_more: true, ..Batch::default() });
            }
        }
        let patience = self.arrange(&mut snapshot, demand).await?;
        let scale = (1 + demand.interest.looks / LOOKS_A_PAGE).min(MOST_PAGES);
        let page = within(&self.name, patience, snapshot.read.next_page(scale)).await?;
        let Page { entries, mut cursor, last } =
            page.ok_or_else(|| Error::Connection("a read of the log ended early".into()))?;
        let is_complete = last && snapshot.read.is_caught_up();
        let reached = entries.last().map(|entry| entry.written_at).filter(|_| !is_complete);
        let reached = reached.or(is_complete.then(|| snapshot.read.clock()));
        let reached = reached.map(|time| time.timestamp_micros() - self.clock.ahead());
        let writers =
            self.writers(&database, &mut snapshot, (reached, is_complete), demand).await?;
        let (read, is_home) = (&snapshot.read, self.name == HOME);
        let watermark = self.clock.watermark(read.clock().timestamp_micros(), snapshot.as_of);
        gaps.extend(self.gaps.of_entries(&entries, demand.watermark, &self.clock));
        let mut batch = Batch {
            gaps,
            watermark: is_complete.then_some(watermark),
            writers,
            has_more: !is_complete,
            is_continued,
            changes,
            ..Batch::default()
        };
        let is_due = is_home || self.copied_at.elapsed() > COPY_EVERY;
        let lineages = self.lineages.digests();
        let has_moved = (read.is_new() && is_due) || lineages != self.position.lineages;
        if entries.is_empty() && is_complete && !is_continued && !has_moved {
            // It is not worth a commit, but what was rolled back need not be passed over again.
            if is_home {
                self.position.cursor = cursor;
            }
            return Ok(batch);
        }
        let (mut start, was_within) = (read.partly(), read.within());
        if !is_home {
            if !std::mem::replace(&mut snapshot.is_copied, true) {
                failpoint!("log.before_copy");
                let (reader, end) = (&mut self.position.reader, read.end());
                within(&self.name, PATIENCE, database.secure(reader, &end)).await?;
                self.copied_at = Instant::now();
            }
            (start, cursor) = (start.secured(), cursor.secured());
        }
        self.assembler.read_until = watermark.time;
        // First, so that no timer of a row that is gone fires among the entries.
        for table in self.lineages.to_reread(&self.position.lineages, &entries) {
            batch.items.push_back(self.assembler.unlogged(table).at(demand.watermark, 0));
        }
        self.assembler.add(entries, &self.clock, demand, &mut batch.items);
        if let Some((seq, count)) = was_within
            && let Some(first) = batch.items.iter().position(|item| item.seq == seq)
        {
            batch.items.drain(first..batch.items.len().min(first + count));
        }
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
        let (name, LogPosition { reader, cursor, .. }) = (&self.name, &mut self.position);
        let is_lost =
            name != HOME && within(name, PATIENCE, database.recall(reader, cursor)).await?;
        Ok(is_lost.then(|| {
            format!(
                "the source {name} has lost transactions that were already read, as after a \
                 failover; the rule goes on from the last read that the source remembers"
            )
        }))
    }

    /// What a page that has `reached` a time lacks, if a deadline may hang on that.
    async fn writers(
        &self,
        database: &Database,
        snapshot: &mut Snapshot,
        (reached, is_complete): (Option<Time>, bool),
        demand: &Demand,
    ) -> Result<Option<Arc<Writers>>, Error> {
        let (last, Some(until)) = (&demand.writers, reached) else { return Ok(None) };
        let is_wanted = match snapshot.next_look {
            // A backlog brings deadlines that nobody knows of yet. No row should wait across an edit for those.
            None if !is_complete || demand.revision.is_some() => demand.interest.has_deadlines,
            None => last.need_a_look(&self.name, &demand.deadlines, until),
            Some(next) => {
                next <= Instant::now()
                    && last.open.iter().any(|it| it.running.is_some() && it.since < until)
            }
        };
        if !is_wanted {
            return Ok(snapshot.next_look.map(|_| Arc::new(Writers { until, ..(**last).clone() })));
        }
        let (began, end) = (Instant::now(), snapshot.read.end());
        let found = look::look((&self.name, database), &end, last, self.clock.ahead());
        let found = within(&self.name, SILENCE, found).await?;
        snapshot.next_look = Some(Instant::now() + REST * began.elapsed());
        Ok(Some(Arc::new(Writers { until, ..found })))
    }

    async fn take_snapshot(
        &mut self,
        database: &Database,
        demand: &Demand,
    ) -> Result<Snapshot, Error> {
        let name = &self.name;
        let tables = demand.interest.tables.get(name).map_or(&[][..], Vec::as_slice);
        let followed = demand.interest.followed.get(name).map_or(&[][..], Vec::as_slice);
        // An answer to a barrier may not overlook the rows of a new child. So the snapshot answers
        // none that is raised while it is being taken.
        if self.barrier != demand.barrier {
            within(name, SILENCE, database.adopt_children()).await?;
            self.barrier = demand.barrier;
        }
        let as_of = demand.made_at;
        loop {
            let read = database.read_for(demand.shard, &self.position.cursor, tables);
            let read = within(name, SILENCE, read).await?;
            let steady = self.lineages.are_steady(database, followed, &self.position.lineages);
            if !within(name, SILENCE, steady).await? {
                continue;
            }
            let clock = || within(name, PATIENCE, database.clock());
            self.clock.measure(self.sources.home(), clock).await?;
            return Ok(Snapshot { read, as_of, is_copied: false, patience: None, next_look: None });
        }
    }

    /// Gives how long a page may take.
    async fn arrange(
        &mut self,
        snapshot: &mut Snapshot,
        demand: &Demand,
    ) -> Result<Duration, Error> {
        if let Some(patience) = snapshot.patience {
            return Ok(patience);
        }
        let none = BTreeSet::new();
        let named = demand.interest.named.get(&self.name).unwrap_or(&none);
        let sorting = within(&self.name, SILENCE, snapshot.read.arrange(named)).await?;
        self.assembler.expect(snapshot.read.orders());
        Ok(*snapshot.patience.insert(SILENCE + sorting))
    }

    fn at(&self, cursor: &Cursor) -> Position {
        Position::Log(LogPosition { cursor: cursor.clone(), ..self.position.clone() })
    }
}
