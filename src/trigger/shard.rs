//! Runs one shard: read, apply, commit. After any failure, memory is dropped and loaded again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use sqlx::PgPool;
use tokio::task::block_in_place;
use tokio::time::sleep;
use watchword_engine::Time;
use watchword_engine::detect::{Interrupted, Sieve};

use super::changes::Assembler;
use super::commit::{Commit, Progress};
use super::grace::Grace;
use super::rule::Rule;
use super::version::Version;
use super::{Context, Pulse, RETRY_AFTER, SILENCE, merge};
use crate::notification::{self, Batch, Cursor, Page, Source, TableName};
use crate::rules::{self, Computer, Resolver};
use crate::source::Sources;
use crate::store::shards::{self, Lease};
use crate::store::{self, merges, progress, within};

/// The doorbell is only a hint, so the log is read at least this often.
pub(super) const POLL: Duration = Duration::from_secs(1);
/// How often tables are described again when nothing suggests that they changed.
pub(super) const LOOK_EVERY: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("the lease is lost")]
    LeaseLost,
    #[error("its rule has changed")]
    Changed,
    #[error("it runs a part of a parent's rule; start this agent with --site and --parent")]
    NoSite,
    #[error("{0}")]
    NewerState(String),
    #[error("{}", store::reason(.0))]
    Store(#[from] sqlx::Error),
    #[error(transparent)]
    Source(#[from] notification::Error),
    #[error(transparent)]
    Rules(#[from] rules::Error),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
}

pub(super) async fn run(context: Context, lease: Lease, pulse: Pulse) {
    let Context { pool, sources, .. } = &context;
    loop {
        let run = async {
            match within(SILENCE, merges::get(pool, lease.id)).await? {
                Some(own) => merge::run(&context, lease, own, &pulse).await,
                None => Shard::load(pool, sources, lease, &pulse).await?.run().await.map(drop),
            }
        };
        let Err(error) = run.await else { continue };
        if let Error::LeaseLost = error {
            return;
        }
        pulse.set(Err(error.to_string()));
        sleep(RETRY_AFTER).await;
    }
}

pub(super) async fn changes(pool: &PgPool, lease: Lease) -> Result<i64, Error> {
    within(SILENCE, shards::changes(pool, lease)).await?.ok_or(Error::LeaseLost)
}

struct Shard<'a> {
    pool: &'a PgPool,
    source: &'a Source,
    lease: Lease,
    pulse: &'a Pulse,
    cursor: Cursor,
    /// The shard's count of changes when its rules were last loaded.
    changes: Option<i64>,
    last_revision: i64,
    rules: BTreeMap<i64, Rule>,
    tables: Vec<TableName>,
    resolver: Resolver,
    computer: Computer,
    looked_at: Instant,
    assembler: Assembler,
    grace: Grace,
    /// The source's time at the first read. Nothing ran just before it.
    resumed_at: Option<Time>,
}

impl<'a> Shard<'a> {
    async fn load(
        pool: &'a PgPool,
        sources: &'a Sources,
        lease: Lease,
        pulse: &'a Pulse,
    ) -> Result<Self, Error> {
        changes(pool, lease).await?;
        let cursor =
            within(SILENCE, shards::position(&mut *pool.acquire().await?, lease.id)).await?;
        let mut shard = Shard {
            pool,
            source: sources.home(),
            lease,
            pulse,
            cursor,
            changes: None,
            last_revision: 0,
            rules: BTreeMap::new(),
            tables: Vec::new(),
            resolver: Resolver::new(sources.clone()),
            computer: Computer::new(sources.clone()),
            looked_at: Instant::now(),
            assembler: Assembler::default(),
            grace: Grace::default(),
            resumed_at: None,
        };
        shard.load_changes().await?;
        Ok(shard)
    }

    async fn run(mut self) -> Result<std::convert::Infallible, Error> {
        let mut doorbell = self.source.doorbell();
        loop {
            let waited = self.grace.wait(self.source, &self.rules).await?;
            let read_at = Instant::now();
            let mut batch = self.source.read(&self.cursor, &self.tables).await?;
            let clock = batch.clock().timestamp_micros();
            self.grace.read_at(clock);
            // After the snapshot: a rule is committed before the statements that it must see start,
            // so a batch that holds one of those is never used without the rule.
            if self.load_changes().await? || !Grace::limit(&mut batch, waited, &self.rules) {
                continue;
            }
            let is_caught_up = batch.is_caught_up() && !batch.withholds();
            self.work_off(batch).await?;
            self.grace.judged();
            if is_caught_up {
                let deadline = self.rules.values().filter_map(Rule::next_deadline).min();
                let until = deadline
                    .map_or(POLL, |at| Duration::from_micros((at - clock).max(0).cast_unsigned()));
                doorbell.wait(until.saturating_sub(read_at.elapsed()).min(POLL)).await;
            }
        }
    }

    /// Takes up new revisions and deletions. Gives whether there were any.
    async fn load_changes(&mut self) -> Result<bool, Error> {
        let changes = changes(self.pool, self.lease).await?;
        if self.changes.replace(changes) == Some(changes) {
            return Ok(false);
        }
        let revisions =
            store::rules::revisions(self.pool, self.lease.id, self.last_revision).await?;
        let new: BTreeSet<_> =
            revisions.iter().map(|r| r.rule).filter(|id| !self.rules.contains_key(id)).collect();
        let new: Vec<_> = new.into_iter().collect();
        let mut state = BTreeMap::<_, Vec<_>>::new();
        for (rule, blob) in progress::state(self.pool, &new).await? {
            state.entry(rule).or_default().push(blob);
        }
        for progress in progress::load(self.pool, &new).await? {
            let blobs = state.remove(&progress.rule).unwrap_or_default();
            self.rules.insert(progress.rule, Rule::new(progress, blobs));
        }
        // The revisions may use a column that is newer than what is known here.
        self.look_again().await?;
        for revision in revisions {
            self.last_revision = revision.id;
            let version = Version::new(revision, &mut self.resolver).await?;
            if let Some(rule) = self.rules.get_mut(&version.revision.rule) {
                block_in_place(|| rule.add(version));
                rule.refusal.take().map_or(Ok(()), |why| Err(Error::NewerState(why)))?;
            }
        }
        let existing: BTreeSet<_> =
            store::rules::ids_in(self.pool, self.lease.id).await?.into_iter().collect();
        self.rules.retain(|id, _| existing.contains(id));
        self.find_tables();
        Ok(true)
    }

    fn find_tables(&mut self) {
        let versions = || self.rules.values().flat_map(Rule::versions);
        let watches = versions().flat_map(|version| version.revision.watches.iter());
        let tables: BTreeSet<_> =
            watches.map(|watched| rules::capture::watch(watched).table).collect();
        self.tables = tables.into_iter().collect();
        self.assembler.want(versions().filter_map(|version| version.plan.as_deref()));
    }

    /// Compiles again the rules whose tables have changed, and those that are broken.
    async fn look_again(&mut self) -> Result<(), Error> {
        let outdated = self.resolver.look_again().await?;
        // Only a rule with a shard of its own has conditions that the source computes.
        let queries_changed = !self.lease.is_shared && self.resolver.prepare_again().await?;
        self.looked_at = Instant::now();
        let mut any = false;
        for rule in self
            .rules
            .values_mut()
            .filter(|rule| queries_changed || rule.is_broken() || rule.uses_any(&outdated))
        {
            rule.recompile(&mut self.resolver).await?;
            any = true;
        }
        if any {
            self.find_tables();
        }
        Ok(())
    }

    async fn work_off(&mut self, mut batch: Batch) -> Result<(), Error> {
        let clock = batch.clock().timestamp_micros();
        if batch.is_caught_up() {
            self.resumed_at.get_or_insert(clock);
        }
        let mut commit = Commit::default();
        while let Some(Page { entries, cursor, last }) = batch.next_page().await? {
            self.grace.report(&entries, &mut self.rules, &mut commit);
            let page = block_in_place(|| self.assembler.page(entries, last));
            let concerns_broken =
                self.rules.values().any(|rule| rule.is_broken() && rule.watches(&page));
            if page.has_new_layout || concerns_broken || self.looked_at.elapsed() > LOOK_EVERY {
                self.look_again().await?;
            }
            // Revisions and deadlines wait for the end of a read that saw all there was.
            let now = (last && batch.is_caught_up()).then_some(clock);
            let (computer, resumed_at) = (&mut self.computer, self.resumed_at.unwrap_or(clock));
            block_in_place(|| {
                let mut sieve = Sieve::new(&page.changes);
                self.rules.values_mut().try_for_each(|rule| {
                    rule.apply((&page, &mut sieve), now, resumed_at, computer, &mut commit)
                })
            })?;
            // A statement's rows are only in memory until it ends, so the position must not pass them.
            if !self.assembler.is_in_statement() {
                block_in_place(|| self.rules.values_mut().for_each(|rule| rule.save(&mut commit)));
                if batch.is_new() || !commit.is_empty() {
                    std::mem::take(&mut commit)
                        .write(self.pool, self.lease, self.changes, Progress::Home(&cursor))
                        .await?;
                    self.cursor = cursor;
                }
            }
            self.pulse.set(Ok(Instant::now()));
        }
        self.assembler.read_at(clock);
        Ok(())
    }
}
