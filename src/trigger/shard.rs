//! Runs one shard: read, apply, commit. After any failure, memory is dropped and loaded again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use sqlx::PgPool;
use tokio::task::block_in_place;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use watchword_engine::Time;
use watchword_engine::detect::{Interrupted, Sieve};

use super::behind::Behind;
use super::changes::{self, Assembler};
use super::commit::{Commit, Progress};
use super::grace::Grace;
use super::rule::Rule;
use super::version::Version;
use super::{Context, Pulse, RETRY_AFTER, SILENCE, merge};
use crate::catalog::Resolver;
use crate::definitions::{self};
use crate::source::Evaluator;
use crate::source::Sources;
use crate::source::database::{self, Batch, Cursor, Database, Page, TableName};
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
    Source(#[from] database::Error),
    #[error(transparent)]
    Rules(#[from] definitions::Error),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error("a commit was cut short: {0}")]
    Task(#[from] tokio::task::JoinError),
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
    source: &'a Database,
    lease: Lease,
    pulse: &'a Pulse,
    cursor: Cursor,
    /// The shard's count of changes when its rules were last loaded.
    changes: Option<i64>,
    last_revision: i64,
    rules: BTreeMap<i64, Rule>,
    tables: Vec<TableName>,
    resolver: Resolver,
    evaluator: Evaluator,
    looked_at: Instant,
    /// Says whether a table has changed. Hundreds take too long to describe between two reads.
    looking: Option<AbortOnDropHandle<bool>>,
    /// When every rule's clock was last moved, so that idle rules let go of what has expired.
    swept_at: Option<Instant>,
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
            evaluator: Evaluator::new(sources.clone()),
            looked_at: Instant::now(),
            looking: None,
            swept_at: None,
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
        for (rule, blob) in crate::store::state::load(self.pool, &new).await? {
            state.entry(rule).or_default().push(blob);
        }
        for progress in progress::load(self.pool, &new).await? {
            let blobs = state.remove(&progress.rule).unwrap_or_default();
            self.rules.insert(progress.rule, Rule::new(progress, blobs));
        }
        // The revisions may use a column that is newer than what is known here.
        self.look_again().await?;
        let only_adds = revisions.len() == new.len();
        for revision in revisions {
            self.last_revision = revision.id;
            let version = Version::new(revision, &mut self.resolver).await?;
            if let Some(rule) = self.rules.get_mut(&version.revision.rule) {
                block_in_place(|| rule.add(version));
                rule.refusal.take().map_or(Ok(()), |why| Err(Error::NewerState(why)))?;
            }
        }
        // A rule that came meanwhile may hide one that went, but it also brings us here again.
        let is_all = store::rules::count_in(self.pool, self.lease.id).await? == self.rules.len();
        if !is_all {
            let existing: BTreeSet<_> =
                store::rules::ids_in(self.pool, self.lease.id).await?.into_iter().collect();
            self.rules.retain(|id, _| existing.contains(id));
        }
        if is_all && only_adds {
            self.add_tables(&new)
        } else {
            self.find_tables()
        }
        Ok(true)
    }

    fn find_tables(&mut self) {
        self.tables.clear();
        self.assembler.want_nothing();
        self.add_tables(&Vec::from_iter(self.rules.keys().copied()));
    }

    fn add_tables(&mut self, rules: &[i64]) {
        let versions = || rules.iter().filter_map(|id| self.rules.get(id)).flat_map(Rule::versions);
        let watches = versions().flat_map(|version| version.revision.watches.iter());
        self.tables.extend(watches.map(|watched| definitions::capture::watch(watched).table));
        self.tables.sort();
        self.tables.dedup();
        self.assembler.want(versions().filter_map(|version| version.plan.as_deref()));
    }

    /// Compiles again the rules whose tables have changed, and those that are broken.
    async fn look_again(&mut self) -> Result<(), Error> {
        let outdated = self.resolver.look_again().await?;
        // Only a rule with a shard of its own has conditions that the source computes.
        let queries_changed = !self.lease.is_shared && self.resolver.prepare_again().await?;
        (self.looked_at, self.looking) = (Instant::now(), None);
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

    /// Whether the rules have to be checked against their tables before they judge this page.
    async fn must_look(&mut self, page: &changes::Page) -> bool {
        let broken = || self.rules.values().filter(|rule| rule.is_broken());
        if page.has_new_layout || broken().any(|rule| rule.watches(page)) {
            return true;
        }
        if self.looked_at.elapsed() > LOOK_EVERY && self.looking.is_none() {
            if !self.lease.is_shared || broken().next().is_some() {
                return true;
            }
            self.looking = Some(AbortOnDropHandle::new(tokio::spawn(self.resolver.has_changed())));
            self.looked_at = Instant::now();
        }
        match self.looking.take_if(|task| task.is_finished()) {
            Some(task) => task.await.unwrap_or(true),
            None => false,
        }
    }

    async fn work_off(&mut self, batch: Batch) -> Result<(), Error> {
        let mut behind = Behind::default();
        let worked = self.work_through(batch, &mut behind).await;
        // Also after a failure, so that what is loaded next is not overtaken.
        behind.finish().await.and(worked)
    }

    async fn work_through(&mut self, batch: Batch, behind: &mut Behind) -> Result<(), Error> {
        let (clock, is_caught_up, is_new) =
            (batch.clock().timestamp_micros(), batch.is_caught_up(), batch.is_new());
        if is_caught_up {
            self.resumed_at.get_or_insert(clock);
        }
        let (mut commit, mut pages) = (Commit::default(), batch.pages());
        while let Some(Page { entries, cursor, last }) = pages.next().await? {
            self.grace.report(&entries, &mut self.rules, &mut commit);
            let page = block_in_place(|| self.assembler.page(entries, last));
            if self.must_look(&page).await {
                self.look_again().await?;
            }
            // Revisions and deadlines wait for the end of a read that saw all there was.
            let now = (last && is_caught_up).then_some(clock);
            let is_due = last || behind.is_rested().await?;
            let is_saved = block_in_place(|| {
                self.judge(&page, now, clock, &mut commit)?;
                // A statement's rows are only in memory until it ends, so the position must not pass them.
                let saves = (is_due || commit.is_large()) && !self.assembler.is_in_statement();
                if saves {
                    self.rules.values_mut().for_each(|rule| rule.save(&mut commit));
                }
                Ok::<_, Error>(saves)
            })?;
            if is_saved && (is_new || !commit.is_empty()) {
                self.cursor = cursor.clone();
                let (commit, pool) = (std::mem::take(&mut commit), self.pool.clone());
                let (lease, changes) = (self.lease, self.changes);
                let write = async move {
                    commit.write(&pool, lease, changes, Progress::Home(&cursor)).await
                };
                behind.finish().await?;
                if last { write.await? } else { behind.start(write) }
            }
            self.pulse.set(Ok(Instant::now()));
        }
        self.assembler.read_at(clock);
        Ok(())
    }

    fn judge(
        &mut self,
        page: &changes::Page,
        now: Option<Time>,
        clock: Time,
        commit: &mut Commit,
    ) -> Result<(), Error> {
        let sweeps = self.swept_at.is_none_or(|at| now.is_some() && at.elapsed() > LOOK_EVERY);
        if sweeps && now.is_some() {
            self.swept_at = Some(Instant::now());
        }
        let (mut sieve, resumed_at) = (Sieve::new(&page.changes), self.resumed_at.unwrap_or(clock));
        for rule in self.rules.values_mut().filter(|rule| sweeps || rule.is_concerned(page, now)) {
            rule.apply((page, &mut sieve), now, resumed_at, &mut self.evaluator, commit)?;
        }
        Ok(())
    }
}
