//! Loads a shard from its last commit, and takes up the changes to its rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use tokio::task::block_in_place;
use watchword_engine::Op;
use watchword_engine::compile::Sends;
use watchword_engine::detect::Gap;

use super::measure::FIRST_TURN;
use super::moves::Moves;
use super::{Error, Shard};
use crate::runner::Merge;
use crate::site::Uplink;
use crate::source::{Evaluator, Patience, Position, Query, SILENCE, capture};
use crate::store::feeds::{self, Feed};
use crate::store::shards::{self, Class, Lease};
use crate::store::{self, progress, rules, state, within};
use crate::trigger::barriers::Barriers;
use crate::trigger::commit::Commit;
use crate::trigger::costs::Costs;
use crate::trigger::record::Recorder;
use crate::trigger::rule::{Known, Rule, Work};
use crate::trigger::schema::Schema;
use crate::trigger::silences::Silences;
use crate::trigger::version::Version;
use crate::trigger::{Context, Pulse, burst};

impl Shard {
    pub(super) async fn load(
        context: Context,
        lease: Lease,
        pulse: Pulse,
        (patience, recorder): (Patience, Arc<Recorder>),
    ) -> Result<(Shard, Merge), Error> {
        let Context { pool, sources, site, barriers, crew, .. } = &context;
        let parcel = crew.collect(lease);
        let raised = barriers.subscribe();
        let barrier = within(SILENCE, store::barriers::latest(pool)).await?;
        let stored =
            within(SILENCE, shards::take_up(pool, lease)).await?.ok_or(Error::LeaseLost)?;
        let (mut feeds, mut merge, mut at) = (Vec::new(), Merge::default(), None);
        for (feed, position) in within(SILENCE, feeds::of_shard::<Position>(pool, lease.id)).await?
        {
            at = (!stored.marks_by_time).then(|| position.clone());
            merge.add(
                feed.source(),
                sources.resume(feed.clone(), position.clone())?,
                Some(position),
            );
            feeds.push(feed);
        }
        let uplink = stored.part.map(|part| {
            let site = site.clone().ok_or(Error::NoSite)?;
            let link = (site, sources.hold().clone());
            Ok::<_, Error>(Uplink::start(pool.clone(), link, lease.id, part.0, stored.sent))
        });
        let uplink = uplink.transpose()?;
        let commit = Commit::new(uplink.as_ref().map(|uplink| uplink.part.sends));
        let logs = feeds.iter().filter(|feed| matches!(feed, Feed::Log { .. } | Feed::Site { .. }));
        let logs = logs.map(|feed| (feed.source().into(), Arc::default())).collect();
        let is_in_order = feeds.len() == 1;
        let class = if lease.is_shared { stored.class } else { Class::Alone };
        let mut shard = Shard {
            lease,
            pulse,
            feeds,
            marks_by_time: stored.marks_by_time,
            changes: None,
            deletions: None,
            last_revision: 0,
            rules: BTreeMap::new(),
            interest: Arc::default(),
            schema: Schema::new(sources.clone(), class),
            work: Work {
                resumed_at: 0,
                can_read_tables: true,
                evaluator: Evaluator::for_rules(sources.clone(), patience),
                commit,
                writers: [Known::default(), Known(logs)],
                is_in_order,
                ends_turn: false,
                silences: Silences::default(),
                tallies: Default::default(),
                page: None,
                room_for_notes: recorder.room(),
            },
            recorder,
            swept_at: None,
            barriers: Barriers::new(raised, barrier),
            uplink,
            has_taken: false,
            committed_at: Instant::now(),
            costs: Costs::new(class, Instant::now()),
            moves: Moves::new(at, crew.enter(lease.id, class)),
            turn_size: FIRST_TURN,
            rests_until: None,
            context,
        };
        let (resumed_at, mut must_check) = (parcel.as_ref().map(|it| it.resumed_at), false);
        if let Some(parcel) = parcel {
            must_check = shard.unpack(parcel).await;
        }
        shard.load_changes().await?;
        if must_check {
            shard.check_schema().await;
        }
        // They are taken to deserve their class until they have been measured for a while.
        if resumed_at.is_none() && class != Class::Quick {
            shard.rules.keys().for_each(|id| shard.costs.hold(*id, class, Instant::now()));
        }
        // Other sources have let go of changes that a home database which went back has yet to judge.
        if shard.marks_by_time {
            for loss in shard.context.sources.home().losses().await? {
                let [from, to] = [loss.from, loss.to.unwrap_or(loss.from)];
                shard.miss(&Gap::of_all(from.timestamp_micros(), to.timestamp_micros()));
            }
        }
        shard.work.resumed_at = match resumed_at {
            Some(time) => time,
            None => shard.context.sources.home().clock().await?,
        };
        Ok((shard, merge))
    }

    /// Takes up new revisions and deletions. Gives whether there were any.
    pub(super) async fn load_changes(&mut self) -> Result<bool, Error> {
        let (pool, id) = (&self.context.pool.clone(), self.lease.id);
        let changes = within(SILENCE, shards::changes(pool, self.lease)).await?;
        if self.changes.replace(changes.ok_or(Error::LeaseLost)?) == changes {
            return Ok(false);
        }
        // A part's firings are decided on by its parent.
        if self.uplink.is_none() {
            let silences = within(SILENCE, Silences::load(pool)).await?;
            if !(silences.is_empty() && self.work.silences.is_empty()) {
                (self.work.silences, self.swept_at) = (silences, None);
            }
        }
        let mut revisions = within(SILENCE, rules::revisions(pool, id, self.last_revision)).await?;
        // Those that were let go are still stored as this shard's.
        revisions.retain(|revision| !self.moves.dropped.contains(&revision.rule));
        let ids: BTreeSet<_> = revisions.iter().map(|revision| revision.rule).collect();
        let new = Vec::from_iter(ids.iter().copied().filter(|id| !self.rules.contains_key(id)));
        if !new.is_empty() {
            burst::append_staged(pool, id, &self.pulse).await?;
        }
        let mut states = within(SILENCE, state::load(pool, &new)).await?;
        let runs_at_site = matches!(self.feeds[..], [Feed::Site { sends: Sends::Firings, .. }]);
        let forwards = self.work.commit.forwarded.is_some();
        for progress in within(SILENCE, progress::load(pool, &new)).await? {
            let state = states.remove(&progress.rule).unwrap_or_default();
            self.rules.insert(progress.rule, Rule::new(progress, state, runs_at_site, forwards));
        }
        let only_adds = revisions.len() == new.len();
        for revision in revisions {
            self.last_revision = revision.id;
            if let Some(rule) = self.rules.get_mut(&revision.rule) {
                let mut version = block_in_place(|| Version::new(revision));
                within(SILENCE, version.load_groups(pool)).await?;
                rule.take_up(version, pool).await?;
                rule.refusal.take().map_or(Ok(()), |why| Err(Error::NewerState(why)))?;
            }
        }
        let deletions = within(SILENCE, rules::deleted_from(pool, id)).await?;
        let deletions = deletions.ok_or(Error::LeaseLost)?;
        self.work.evaluator.meter.stop = self.pulse.take_up(deletions);
        let is_all = self.deletions.replace(deletions) == Some(deletions);
        if !is_all {
            let existing = BTreeSet::from_iter(within(SILENCE, rules::ids_in(pool, id)).await?);
            self.rules.retain(|id, _| existing.contains(id));
            self.work.commit.keep_only(&existing);
            self.work.tallies.close();
            self.costs.accounts.retain(|id, _| existing.contains(id));
            self.recorder.keep_only(&existing).await;
        }
        let mut must_check = false;
        for id in &ids {
            let versions = self.rules.get_mut(id).into_iter().flat_map(Rule::versions_to_compile);
            versions.for_each(|(_, version)| must_check |= self.schema.learn(version));
        }
        match (must_check, is_all && only_adds) {
            (true, _) => self.check_schema().await,
            (false, true) => self.add_interest(&new),
            (false, false) => self.find_interest(),
        }
        Ok(true)
    }

    pub(super) fn find_interest(&mut self) {
        self.interest = Arc::default();
        self.add_interest(&Vec::from_iter(self.rules.keys().copied()));
    }

    fn add_interest(&mut self, rules: &[i64]) {
        let interest = Arc::make_mut(&mut self.interest);
        let rules_to_run = rules.iter().filter_map(|id| self.rules.get(id));
        interest.looks += rules_to_run.map(|it| if it.is_guarded() { 1 } else { 4 }).sum::<usize>();
        // The parent's plan may read what the part's does not.
        let keeps_all_rows = self.work.commit.forwarded.is_some();
        for version in rules.iter().filter_map(|id| self.rules.get(id)).flat_map(Rule::versions) {
            let mut named = BTreeMap::<_, Vec<_>>::new();
            for watched in version.revision.watches.iter().filter(|watched| !watched.is_polled) {
                let add = |tables: &mut BTreeMap<String, Vec<_>>| {
                    let tables = tables.entry(watched.source.clone()).or_default();
                    let table = capture::watch(watched).table;
                    if let Err(place) = tables.binary_search(&table) {
                        tables.insert(place, table);
                    }
                };
                add(&mut interest.tables);
                if keeps_all_rows || version.awaits(watched) {
                    add(&mut interest.awaited);
                }
                // All that a part knows of its parent's `DUE` or `WHILE` is that these watch `TRUNCATE`.
                if watched.ops.contains(&Op::Truncate)
                    && (keeps_all_rows || version.follows(watched))
                {
                    add(&mut interest.followed);
                }
                named.entry(&watched.source).or_default().push(capture::watch(watched).table);
            }
            for (source, tables) in named.into_iter().filter(|(_, tables)| tables.len() > 1) {
                interest.named.entry(source.clone()).or_default().insert(tables);
            }
            let Some(plan) = &version.plan else { continue };
            interest.has_stated_times |= plan.reads_times();
            interest.has_deadlines |= keeps_all_rows || !plan.is_stateless();
            for watched in plan.tables() {
                // That of the last revision, which no run that begins from now on can precede.
                let query = Query::of(&watched.table, plan);
                interest.queries.extend(query.map(|query| (watched.name.clone(), query)));
                for op in &watched.statements {
                    *interest.statements.entry((watched.name.clone(), *op)).or_default() |=
                        watched.statement_rows || keeps_all_rows;
                }
            }
        }
    }
}
