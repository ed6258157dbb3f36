//! A shard's one commit: its position, its rules' state and counts, firings and deliveries.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use watchword_engine::compile::Sends;
use watchword_engine::detect::trace::Record;
use watchword_engine::detect::{Gap, Save};
use watchword_engine::{Change, Time};

use super::burst::{self, BURST, PIECE};
use super::error::Error;
use super::{Context, Pulse};
use crate::failpoint::failpoint;
use crate::firing::{self, Alerts, Firing};
use crate::postgres::PgPool;
use crate::source::site::FRAGMENT;
use crate::source::{Position, SILENCE, Unlogged};
use crate::store::commit::Usual;
use crate::store::handover::Taker;
use crate::store::progress::{self, NewNotice, Update};
use crate::store::shards::{self, Advance, Lease};
use crate::store::{dispatches, rules, state, within};
use crate::task::spawn;

const FIRINGS: usize = 5000;
const FIRING_BYTES: usize = 4 << 20;

/// Planning would be most of a small commit's time. Its kept plans are held to the indexes, as our
/// tables go from empty to large in a moment. Notices join too many rows for those plans.
const BEGIN_SMALL: &str = "BEGIN; SET LOCAL plan_cache_mode = force_generic_plan; \
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off";

#[derive(Default)]
pub(super) struct Commit {
    pub updates: Vec<Update>,
    pub state: Vec<(i64, Save)>,
    pub notices: Vec<NewNotice>,
    pub firings: Vec<Found>,
    /// By their rule's id.
    pub alerts: BTreeMap<i64, Alerts>,
    /// For a part that is not a whole rule: the changes behind its firings, which take their place.
    pub forwarded: Option<Forwarded>,
    /// Results for the parent, with the number of the fragment before them.
    pub dispatch: Option<(i64, Vec<u8>)>,
    /// What became of each event. It is not written, and joins the shard's record afterwards.
    pub noted: Record,
}

/// A firing, with what gives it its place among those of other rules.
pub(super) struct Found {
    pub firing: Firing,
    pub rule: i64,
    /// Its rule's clock.
    pub at: Time,
    /// The addresses of its changes, which tell those of the page that is being judged.
    pub changes: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Forwarded {
    /// Whether each firing is one change, a match, and not its rows.
    pub are_matches: bool,
    pub changes: Vec<Arc<Change>>,
    pub unlogged: Vec<Unlogged>,
    /// All the part's gaps, if they have changed.
    pub gaps: Vec<Gap>,
}

impl Commit {
    /// For a part, with what that `sends`.
    pub fn new(sends: Option<Sends>) -> Commit {
        let forwarded = sends.filter(|sends| *sends != Sends::Firings);
        let forwarded = forwarded.map(|sends| Forwarded {
            are_matches: sends == Sends::Matches,
            ..Forwarded::default()
        });
        Commit { forwarded, ..Commit::default() }
    }

    /// Orders the firings from `first` on, which rules have found in `page` one after another, by
    /// their events and then by their rules' names. Time alone would not do, as the rows of a
    /// statement or of a late commit share theirs.
    pub fn order(&mut self, first: usize, page: &[Arc<Change>]) {
        let new = &self.firings[first..];
        if new.first().map(|it| it.rule) == new.last().map(|it| it.rule) {
            return;
        }
        let places: HashMap<_, _> = page.iter().map(|it| Arc::as_ptr(it).addr()).zip(1..).collect();
        let (mut placed, mut last) = (Vec::new(), (None, 0_usize));
        for found in self.firings.drain(first..) {
            // A rule's own firings keep their order.
            let least = if last.0 == Some(found.rule) { last.1 } else { 0 };
            let own = found.changes.iter().filter_map(|it| places.get(it).copied());
            last = (Some(found.rule), own.fold(least, usize::max));
            placed.push((last.1, found));
        }
        placed.sort_by(|(a_place, a), (b_place, b)| {
            (a.at, a_place, a.firing.rule()).cmp(&(b.at, b_place, b.firing.rule()))
        });
        self.firings.extend(placed.into_iter().map(|(_, found)| found));
    }

    /// A rule with anything to commit has an update.
    pub fn is_empty(&self) -> bool {
        self.updates.is_empty()
    }

    /// Whether it should be written before it holds much more memory.
    pub fn is_large(&self) -> bool {
        let bodies = self.firings.iter().map(|found| found.firing.size());
        let alerts = self.alerts.values().map(Alerts::len).sum::<usize>();
        self.notices.len() + alerts >= FIRINGS || bodies.sum::<usize>() >= FIRING_BYTES
    }

    /// `changes` is the shard's count of changes as the caller knows it. A commit of one statement goes
    /// on even if this is dropped, so that what it leases gets to the action agent.
    pub async fn write(
        mut self,
        context: &Context,
        (lease, pulse): (Lease, &Pulse),
        changes: Option<i64>,
        mut advance: Advance<Position>,
    ) -> Result<(), Error> {
        // A rule whose clock lags may have found in a later page what comes earlier.
        self.firings.sort_by_key(|found| found.at);
        if let Some(rule) = self.bursting().filter(|_| context.crew.has_company()) {
            let (pool, news) = (&context.pool, advance.take_news());
            self.write_in_steps(pool, lease, changes, advance, Some(rule)).await?;
            burst::append_staged(pool, lease.id, pulse).await?;
            return Commit::default().write_in_steps(pool, lease, changes, news, None).await;
        }
        let (pool, taker) = (context.pool.clone(), context.handover.taker());
        let at_once = spawn(async move {
            let is_written = self.write_at_once(&pool, taker, lease, changes, &advance).await?;
            Ok::<_, Error>((!is_written).then_some((self, advance)))
        });
        match at_once.await?? {
            Some((this, advance)) => {
                this.write_in_steps(&context.pool, lease, changes, advance, None).await
            }
            None => Ok(()),
        }
    }

    /// The rule that all its firings are of, if they are a burst. A rule that fires so much runs alone.
    fn bursting(&self) -> Option<i64> {
        let rule = self.firings.get(BURST)?.rule;
        self.firings.iter().all(|found| found.rule == rule).then_some(rule)
    }

    /// Most commits are one statement. It gives false if this one cannot be.
    async fn write_at_once(
        &mut self,
        pool: &PgPool,
        taker: Option<Taker>,
        lease: Lease,
        changes: Option<i64>,
        advance: &Advance<Position>,
    ) -> Result<bool, Error> {
        let is_usual = self.dispatch.is_none()
            && self.notices.is_empty()
            && self.alerts.is_empty()
            && self.firings.len() <= FIRINGS
            && state::fits_one_statement(&self.state);
        let Some(changes) = changes.filter(|_| is_usual) else { return Ok(false) };
        let firings = self.firings.iter_mut().map(|found| &mut found.firing).collect();
        let Some(firings) = firing::decide_alone(firings) else { return Ok(false) };
        let has_results = !firings.is_empty();
        let (updates, state) = (&self.updates, &self.state);
        let usual = Usual { lease, changes, advance, updates, state, firings };
        failpoint!("shard.before_commit" if has_results);
        let write = usual.write(pool, taker.as_ref().map(|taker| &*taker.holdings));
        let Some(claims) = within(SILENCE, write).await? else { return Ok(false) };
        failpoint!("shard.after_commit" if has_results);
        taker.inspect(|taker| taker.take(claims));
        Ok(true)
    }

    async fn write_in_steps(
        mut self,
        pool: &PgPool,
        lease: Lease,
        changes: Option<i64>,
        advance: Advance<Position>,
        staged_for: Option<i64>,
    ) -> Result<(), Error> {
        let begin = if self.notices.is_empty() { BEGIN_SMALL } else { "BEGIN" };
        let mut tx = within(SILENCE, pool.begin_with(begin)).await?;
        let now = within(SILENCE, shards::advance(&mut tx, lease, &advance, &self.updates)).await?;
        let now = now.ok_or(Error::LeaseLost)?;
        let has_results = !self.firings.is_empty() || self.dispatch.is_some();
        if let Some((after, bytes)) = &self.dispatch {
            let fragments = Vec::from_iter(bytes.chunks(FRAGMENT));
            within(SILENCE, dispatches::add(&mut tx, lease.id, *after, &fragments)).await?;
        }
        if Some(now) != changes {
            let existing = within(SILENCE, rules::ids_in(&mut *tx, lease.id)).await?;
            self.keep_only(&existing.into_iter().collect());
        }
        state::write(&mut tx, &self.state, SILENCE).await?;
        if !self.notices.is_empty() {
            within(SILENCE, progress::add_notices(&mut tx, &self.notices)).await?;
        }
        for alerts in self.alerts.into_values() {
            within(SILENCE, alerts.store(&mut tx)).await?;
        }
        let mut firings: Vec<_> = self.firings.into_iter().map(|found| found.firing).collect();
        for firings in firings.chunks_mut(staged_for.map_or(FIRINGS, |_| PIECE)) {
            within(SILENCE, firing::store(&mut tx, firings, staged_for)).await?;
        }
        failpoint!("shard.before_commit" if has_results);
        within(SILENCE, tx.commit()).await?;
        failpoint!("shard.after_commit" if has_results);
        Ok(())
    }

    /// A rule that was deleted meanwhile leaves nothing more behind.
    pub fn keep_only(&mut self, rules: &BTreeSet<i64>) {
        self.noted.retain(|rule| rules.contains(&rule));
        self.state.retain(|(rule, _)| rules.contains(rule));
        self.notices.retain(|notice| rules.contains(&notice.rule));
        self.alerts.retain(|rule, _| rules.contains(rule));
        self.firings.retain(|found| rules.contains(&found.rule));
    }
}
