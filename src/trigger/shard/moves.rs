//! Moves rules to the shards that their costs call for, while all the others go on.
//!
//! A rule's stored state belongs to its shard's stored position. So rules leave for a new shard at a
//! copy of that position, and join another shard only once both have committed the same one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::{Error, Shard};
use crate::failpoint::failpoint;
use crate::maps::IntoMap;
use crate::runner::{Progress, Reread};
use crate::source::{Position, SILENCE};
use crate::store::shards::{self, Class, Lease};
use crate::store::within;
use crate::trigger::Context;
use crate::trigger::crew::{Arrival, Meeting, Parcel, Visit};
use crate::trigger::record::Recorder;
use crate::trigger::rule::Rule;

/// How often a shard looks for rules that belong elsewhere. Each meeting that fails doubles that.
const REVIEW_EVERY: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(64)];
/// How long a guest waits for its host, and a costly host for its guest.
const PATIENCE: Duration = Duration::from_millis(500);
const QUICK_PATIENCE: Duration = Duration::from_millis(50);

/// The moves that a shard has in mind or under way.
pub(super) struct Moves {
    /// The last that was committed, if the shard reads the home log alone.
    position: Option<Position>,
    pub is_caught_up: bool,
    /// The rules that have been let go since the last commit, and their tables.
    pub dropped: BTreeSet<i64>,
    pub tables: BTreeSet<String>,
    /// The rules on busy tables, which leave after the next commit.
    pub crowd: BTreeSet<i64>,
    has_other_rules: bool,
    review: (Instant, Duration),
    pub visits: mpsc::Receiver<Visit>,
    /// As a host: a guest, and the barrier that has to be answered for it, until it is.
    pub visit: Option<(Visit, Option<Instant>)>,
    /// As a guest: the host that waits, and the rules that are to join it.
    meeting: Option<(Meeting, Vec<i64>)>,
}

impl Moves {
    pub fn new(position: Option<Position>, visits: mpsc::Receiver<Visit>) -> Moves {
        Moves {
            position,
            is_caught_up: false,
            dropped: BTreeSet::new(),
            tables: BTreeSet::new(),
            crowd: BTreeSet::new(),
            has_other_rules: false,
            review: (Instant::now() + REVIEW_EVERY[0], REVIEW_EVERY[0]),
            visits,
            visit: None,
            meeting: None,
        }
    }

    /// Takes note of what a commit would store. Gives whether a meeting needs it stored.
    pub fn needs(&mut self, progress: &Progress) -> bool {
        if let Some((_, barrier)) = &mut self.visit {
            barrier.take_if(|barrier| Some(*barrier) <= progress.answered);
        }
        !progress.moved.is_empty() && (self.visit.is_some() || self.meeting.is_some())
    }

    pub fn committing(&mut self, progress: &Progress) {
        if let (Some(position), [(_, moved)]) = (&mut self.position, &progress.moved[..]) {
            position.clone_from(moved);
        }
    }
}

/// Rules on their way to a new shard.
pub(super) struct Leaving {
    class: Class,
    parcel: Parcel,
    tables: BTreeSet<String>,
}

impl Leaving {
    /// No commit of the shard that they leave may be under way.
    pub async fn store(
        self,
        Context { pool, crew, .. }: &Context,
        (lease, recorder): (Lease, &Arc<Recorder>),
    ) -> Result<(), Error> {
        let Leaving { class, mut parcel, tables } = self;
        let mut tx = within(SILENCE, pool.begin()).await?;
        let new = within(SILENCE, shards::split(&mut tx, lease, class, &parcel.ids)).await?;
        let (new, rules) = (new.ok_or(Error::LeaseLost)?, parcel.ids.len());
        parcel.record = recorder.split_off(&parcel.ids, &tables).await;
        crew.leave(new, parcel);
        failpoint!("move.before_commit");
        within(SILENCE, tx.commit()).await?;
        failpoint!("move.after_commit");
        tracing::debug!(shard = lease.id, new, rules, ?class, "set rules apart");
        Ok(())
    }
}

impl Shard {
    /// Whether rules wait for a commit in order to move.
    pub(super) fn has_moves(&self) -> bool {
        let Moves { dropped, crowd, meeting, .. } = &self.moves;
        !(dropped.is_empty() && crowd.is_empty() && self.costs.risen.is_empty())
            || meeting.is_some()
    }

    /// The rules that were let go. They have to leave before the next commit moves the position.
    pub(super) fn take_dropped(&mut self) -> Vec<Leaving> {
        let (dropped, tables) =
            (std::mem::take(&mut self.moves.dropped), std::mem::take(&mut self.moves.tables));
        let groups = self.costs.groups(dropped, Instant::now()).into_iter();
        let leaving = groups.map(|(class, ids)| Leaving {
            class: class.max(Class::Costly),
            tables: tables.clone(),
            ..self.pack(class, ids)
        });
        leaving.collect()
    }

    pub(super) fn is_due_to_regroup(&self) -> bool {
        let Moves { has_other_rules, visit, review, is_caught_up, .. } = &self.moves;
        let is_review = *is_caught_up && (review.0 <= Instant::now() || self.is_busy_for_nobody());
        *has_other_rules || self.has_moves() || matches!(visit, Some((_, None))) || is_review
    }

    /// Once it has caught up, a shard with no other beside it may as well take new rules again.
    fn is_busy_for_nobody(&self) -> bool {
        self.costs.class == Class::Busy && !self.context.crew.has_company()
    }

    /// All that the rules have done is committed.
    pub(super) async fn move_rules(&mut self) -> Result<Reread, Error> {
        if let Some((visit, _)) = self.moves.visit.take_if(|(_, barrier)| barrier.is_none()) {
            self.receive(visit).await?;
        }
        let Moves { position, meeting, is_caught_up, .. } = &mut self.moves;
        let is_there =
            |meeting: &Meeting| position.as_ref().is_some_and(|at| at.is_at(&meeting.at));
        if let Some((meeting, ids)) = meeting.take_if(|(it, _)| is_there(it) || *is_caught_up) {
            self.join(meeting, ids).await?;
        }
        let now = Instant::now();
        let risen = std::mem::take(&mut self.costs.risen);
        for (class, ids) in self.costs.groups(risen, now) {
            self.part(class, ids).await?;
        }
        let crowd = std::mem::take(&mut self.moves.crowd);
        self.part(self.costs.class.max(Class::Busy), crowd.into_iter().collect()).await?;
        if self.moves.is_caught_up && self.is_busy_for_nobody() {
            self.costs.release_busy();
            self.moves.review.0 = now;
        }
        let mut from = None;
        if self.moves.is_caught_up && self.moves.review.0 <= now {
            self.moves.review.0 = now + self.moves.review.1;
            from = self.review(now).await?.map(Box::new);
        }
        let has_other_rules = std::mem::take(&mut self.moves.has_other_rules);
        if has_other_rules {
            // The shard has gone with its last rule, unless another was put meanwhile.
            if self.rules.is_empty() {
                return Err(Error::Stopped);
            }
            self.find_interest();
        }
        Ok(from.map_or(if has_other_rules { Reread::Rest } else { Reread::Nothing }, Reread::From))
    }

    /// Sends rules that have calmed down to a cheaper class, or all to the host of their own. Gives
    /// what has to be read for that.
    async fn review(&mut self, now: Instant) -> Result<Option<Position>, Error> {
        let Some(position) = self.moves.position.clone() else { return Ok(None) };
        let (Context { pool, crew, .. }, own) = (&self.context, self.costs.class);
        let host = |class| crew.host(class).filter(|(id, _)| *id != self.lease.id);
        if own == Class::Quick && host(own).is_none() {
            return Ok(None);
        }
        let groups = self.costs.groups(self.rules.keys().copied(), now);
        let Some((class, ids)) = groups.into_iter().next() else { return Ok(None) };
        if !self.lease.is_shared {
            // It has been edited since it needed a shard of its own, or was put by an earlier version.
            let mut versions = self.rules.values().flat_map(Rule::versions);
            if versions.all(|it| it.plan.as_ref().is_some_and(|plan| !plan.reads_tables())) {
                within(SILENCE, shards::share(pool, self.lease, self.changes)).await?;
            }
            return Ok(None);
        }
        let class = class.min(own);
        let Some((_, door)) = host(class) else {
            return if class < own { self.part(class, ids).await.map(|()| None) } else { Ok(None) };
        };
        let (visit, meeting) = oneshot::channel();
        if door.try_send(visit).is_err() {
            return Ok(None);
        }
        self.moves.review.1 = REVIEW_EVERY[1].min(2 * self.moves.review.1);
        let Ok(Ok(meeting)) = timeout(PATIENCE, meeting).await else { return Ok(None) };
        let from = position.up_to(&meeting.at);
        self.moves.meeting = from.is_some().then_some((meeting, ids));
        Ok(from)
    }

    /// Gives those of these rules that are still here a shard of a class: this one, if it has no others.
    async fn part(&mut self, class: Class, mut ids: Vec<i64>) -> Result<(), Error> {
        ids.retain(|id| self.rules.contains_key(id));
        if ids.is_empty() || ids.len() == self.rules.len() && class == self.costs.class {
            return Ok(());
        }
        if ids.len() < self.rules.len() {
            let leaving = self.pack(class, ids);
            return leaving.store(&self.context, (self.lease, &self.recorder)).await;
        }
        let pool = &self.context.pool;
        if within(SILENCE, shards::set_class(pool, self.lease, self.changes, class)).await? {
            self.moves.visits = self.context.crew.enter(self.lease.id, class);
            (self.costs.class, self.moves.visit) = (class, None);
            self.schema.set_class(class);
        }
        Ok(())
    }

    fn pack(&mut self, class: Class, ids: Vec<i64>) -> Leaving {
        let rules = ids.iter().filter_map(|id| self.rules.remove_entry(id)).into_map();
        let accounts = ids.iter().filter_map(|id| self.costs.accounts.remove_entry(id)).collect();
        let tables = BTreeSet::from_iter(rules.values().flat_map(Rule::tables));
        let tables = tables.into_iter().map(String::from).collect();
        let last_revision = if rules.is_empty() { 0 } else { self.last_revision };
        let (record, resumed_at) = (Default::default(), self.work.resumed_at);
        self.moves.has_other_rules = true;
        self.work.tallies.close();
        let parcel = Parcel { ids, rules, last_revision, accounts, record, resumed_at };
        Leaving { class, parcel, tables }
    }

    /// Takes in rules that stand at this shard's position. Gives whether their plans need a check.
    pub(super) async fn unpack(&mut self, parcel: Parcel) -> bool {
        let Parcel { rules, last_revision, accounts, record, .. } = parcel;
        let versions = rules.values().flat_map(Rule::versions);
        let must_check = versions.fold(false, |is_any, it| self.schema.learn(it) | is_any);
        self.last_revision = self.last_revision.max(last_revision);
        self.rules.extend(rules);
        self.costs.accounts.extend(accounts);
        self.recorder.absorb(record).await;
        must_check
    }

    /// As a guest.
    async fn join(&mut self, meeting: Meeting, mut ids: Vec<i64>) -> Result<(), Error> {
        ids.retain(|id| self.rules.contains_key(id));
        if meeting.arrival.is_closed() {
            return Ok(());
        }
        let Leaving { mut parcel, tables, .. } = self.pack(self.costs.class, ids);
        parcel.record = self.recorder.split_off(&parcel.ids, &tables).await;
        let (answer, answered) = oneshot::channel();
        let arrival = Arrival { from: (self.lease, self.changes), parcel, answer };
        let refused = match meeting.arrival.send(arrival) {
            Ok(()) => answered.await.map_err(|_| Error::Stopped)?,
            Err(arrival) => Some(arrival.parcel),
        };
        match refused {
            Some(parcel) => _ = self.unpack(parcel).await,
            None => self.moves.review.1 = REVIEW_EVERY[0],
        }
        Ok(())
    }

    /// As a host, which has read the log since the guest stopped.
    async fn receive(&mut self, visit: Visit) -> Result<(), Error> {
        let (arrival, mut arrived) = oneshot::channel();
        let Some(at) = self.moves.position.clone() else { return Ok(()) };
        let patience = if self.costs.class == Class::Quick { QUICK_PATIENCE } else { PATIENCE };
        let _ = visit.send(Meeting { at, arrival });
        let arrival = timeout(patience, &mut arrived).await.ok().and_then(Result::ok);
        arrived.close();
        let arrival = arrival.or_else(|| arrived.try_recv().ok());
        let Some(Arrival { from, parcel, answer }) = arrival else { return Ok(()) };
        let mut tx = within(SILENCE, self.context.pool.begin()).await?;
        let join = shards::join(&mut tx, from, (self.lease, self.changes), &parcel.ids);
        if !within(SILENCE, join).await? {
            within(SILENCE, tx.rollback()).await?;
            let _ = answer.send(Some(parcel));
            return Ok(());
        }
        failpoint!("move.before_commit");
        within(SILENCE, tx.commit()).await?;
        failpoint!("move.after_commit");
        let _ = answer.send(None);
        let rules = parcel.ids.len();
        tracing::debug!(shard = self.lease.id, from = from.0.id, rules, "took rules in");
        self.moves.has_other_rules = true;
        if self.unpack(parcel).await {
            self.check_schema().await;
        }
        Ok(())
    }
}
