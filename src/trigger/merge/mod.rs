//! Runs the shard of a rule that reads more than the home log: other databases, polled tables and
//! sites. Each feed is a task, so a source that hangs holds up no clock but its own.
//!
//! A revision of such a rule starts at a time on the home clock, and not at a sequence number.

mod feed;
mod lane;
mod log;
mod poll;
mod results;
mod site;
mod uplink;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::task::block_in_place;
use tokio::time::sleep;
use watchword_engine::Time;
use watchword_engine::compile::Sends;
use watchword_engine::detect::Sieve;

use self::feed::Reader;
use self::lane::{Item, Lane, Turn, What};
use self::uplink::Uplink;
use super::changes::Page;
use super::commit::{Commit, Passed, Progress};
use super::rule::Rule;
use super::shard::{self, Error, LOOK_EVERY, POLL};
use super::version::Version;
use super::{Context, Pulse};
use crate::catalog::Resolver;
use crate::definitions::{self};
use crate::source::Evaluator;
use crate::source::database;
use crate::source::site::PIECE;
use crate::source::site::dispatch::Beat;
use crate::store::merges::{self, Feed, Merge, Position, Reach};
use crate::store::shards::Lease;
use crate::store::{self, progress};

/// Runs until the rule changes, as its feeds must then read for the new revision too.
pub(super) async fn run(
    context: &Context,
    lease: Lease,
    merge: Merge,
    pulse: &Pulse,
) -> Result<(), Error> {
    let Err(error) = Merger::load(context, lease, merge, pulse).await?.run().await;
    if let Error::Changed = error { Ok(()) } else { Err(error) }
}

fn misplaced() -> database::Error {
    database::Error::Refused("a stored position does not fit its feed".into())
}

struct Merger<'a> {
    context: &'a Context,
    lease: Lease,
    pulse: &'a Pulse,
    changes: i64,
    rule: Rule,
    lanes: Vec<Lane>,
    uplink: Option<Uplink>,
    /// Signalled when a feed has a piece, or the parent a wish.
    arrived: Arc<Notify>,
    hurried: watch::Receiver<()>,
    /// Someone waits for all that was committed before this time to be judged.
    wanted: Option<(Time, Instant)>,
    until: Option<Time>,
    /// The home clock at an instant.
    started: (Time, Instant),
    commit: Commit,
    committed_at: Instant,
    resolver: Resolver,
    looked_at: Option<Instant>,
    evaluator: Evaluator,
}

impl<'a> Merger<'a> {
    async fn load(
        context: &'a Context,
        lease: Lease,
        merge: Merge,
        pulse: &'a Pulse,
    ) -> Result<Self, Error> {
        let Context { pool, sources, .. } = context;
        let changes = shard::changes(pool, lease).await?;
        merges::await_commit(pool, lease.id).await?;
        let feeds = merges::feeds(pool, lease.id).await?;
        // Read again, now that no earlier commit can be under way.
        let sent = merges::get(pool, lease.id).await?.ok_or(Error::LeaseLost)?.sent;
        let revisions = store::rules::revisions(pool, lease.id, 0).await?;
        let id = [revisions.first().ok_or(Error::LeaseLost)?.rule];
        let blobs =
            crate::store::state::load(pool, &id).await?.into_iter().map(|(_, blob)| blob).collect();
        let mut rule =
            Rule::new(progress::load(pool, &id).await?.pop().ok_or(Error::LeaseLost)?, blobs);
        rule.is_away = matches!(feeds[..], [(Feed::Site { sends: Sends::Firings, .. }, _)]);
        let mut resolver = Resolver::new(sources.clone());
        for revision in revisions {
            // A source may be down, so the rule starts on the tables as they were.
            resolver.catalog = revision.known.catalog();
            let version = Version::new(revision, &mut resolver).await?;
            block_in_place(|| rule.add(version));
            rule.refusal.take().map_or(Ok(()), |why| Err(Error::NewerState(why)))?;
        }
        let plans: Vec<_> = rule.versions().filter_map(|version| version.plan.clone()).collect();
        let (part, arrived) = (merge.part.map(|part| part.0), Arc::new(Notify::new()));
        let sends = part.as_ref().map(|part| part.sends).filter(|sends| *sends != Sends::Firings);
        let passed =
            sends.map(|own| Passed { are_matches: own == Sends::Matches, changes: Vec::new() });
        let uplink = part.map(|part| {
            let site = context.site.clone().ok_or(Error::NoSite)?;
            Ok::<_, Error>(Uplink::start(
                pool.clone(),
                site,
                lease.id,
                (part, sent),
                arrived.clone(),
            ))
        });
        let lanes = feeds.into_iter().map(|(feed, position)| {
            Lane::start((feed.clone(), position.clone()), arrived.clone(), |outlet| {
                let (sources, plans) = (sources.clone(), plans.clone());
                let reader = Reader {
                    sources,
                    outlet,
                    plans,
                    keeps_statement_rows: sends.is_some(),
                    offset: None,
                };
                reader.run(feed, position)
            })
        });
        let started = (sources.home().clock().await?, Instant::now());
        Ok(Merger {
            context,
            lease,
            pulse,
            changes,
            rule,
            uplink: uplink.transpose()?,
            lanes: lanes.collect(),
            arrived,
            hurried: context.hurried.clone(),
            wanted: Some(started),
            until: None,
            started,
            commit: Commit { passed, ..Commit::default() },
            committed_at: Instant::now(),
            resolver,
            looked_at: None,
            evaluator: Evaluator::new(sources.clone()),
        })
    }

    async fn run(mut self) -> Result<Infallible, Error> {
        loop {
            let max_wait = self.max_wait();
            let was_passed: Vec<_> = self.lanes.iter().map(|lane| lane.is_passed).collect();
            let Turn { items, until, waiting, is_full } = lane::take(&mut self.lanes, max_wait);
            // After taking: a revision is committed before the changes that it must see are read.
            if shard::changes(&self.context.pool, self.lease).await? != self.changes {
                return Err(Error::Changed);
            }
            self.report_passed(&was_passed, max_wait);
            self.until = self.until.max(until);
            self.look_again().await?;
            let has_taken = !items.is_empty();
            block_in_place(|| self.judge(items, until))?;
            if self.lanes.iter().all(|lane| lane.is_resumable) {
                self.save(has_taken).await?;
            }
            self.pulse.set(Ok(Instant::now()));
            if !is_full {
                self.wait(waiting).await?;
            }
        }
    }

    fn max_wait(&self) -> Duration {
        let plans = self.rule.versions().filter_map(|version| version.plan.as_ref());
        plans
            .last()
            .map_or(Duration::MAX, |plan| Duration::from_micros(plan.max_wait().unsigned_abs()))
    }

    fn report_passed(&mut self, was_passed: &[bool], max_wait: Duration) {
        for (lane, _) in
            self.lanes.iter().zip(was_passed).filter(|(lane, was)| lane.is_passed && !**was)
        {
            let why = lane.trouble.as_ref().map_or(String::new(), |(why, _)| format!(" ({why})"));
            let message = format!(
                "the source {} has been silent for max_wait, {} seconds, and the rule goes on without it{why}",
                lane.feed.source(),
                max_wait.as_secs_f64()
            );
            tracing::warn!(shard = self.lease.id, "{message}");
            self.rule.list_error(message, &mut self.commit);
        }
    }

    /// Compiles the rule again if its tables have changed. That can wait for a source that is down.
    async fn look_again(&mut self) -> Result<(), Error> {
        let are_up = self.lanes.iter().all(Lane::is_up);
        if self.rule.is_away
            || !are_up
            || self.looked_at.is_some_and(|at| at.elapsed() < LOOK_EVERY)
        {
            return Ok(());
        }
        let look = async {
            let outdated = self.resolver.look_again().await?;
            if self.resolver.prepare_again().await?
                || self.rule.is_broken()
                || self.rule.uses_any(&outdated)
            {
                self.rule.recompile(&mut self.resolver).await?;
            }
            Ok(())
        };
        let looked = look.await;
        self.looked_at = Some(Instant::now());
        match looked {
            Err(Error::Source(_) | Error::Rules(definitions::Error::Source(_))) => Ok(()),
            other => other,
        }
    }

    fn judge(&mut self, items: Vec<Item>, until: Option<Time>) -> Result<(), Error> {
        let (mut page, mut seq) = (Page::default(), 1);
        for Item { time, what, .. } in items {
            // So a revision sees all that may have come after it.
            seq = seq.max(time);
            match what {
                What::Change(change) => {
                    page.tables.insert(change.table.clone());
                    page.seqs.push(seq);
                    page.changes.push(change);
                }
                What::Lost(table, op, why) => page.lost.push((seq, table, op, why)),
                What::Fired(fired) => {
                    self.rule.pass_to(seq);
                    self.rule.adopt(fired, &mut self.commit);
                }
                What::Noted(noted) => self.rule.list(noted, &mut self.commit),
            }
        }
        if self.rule.is_away {
            self.rule.pass_to(until.unwrap_or(seq));
        } else {
            // A rule that is told the time takes up every revision that waits.
            let newest = self.rule.versions().map(|version| version.revision.starts_after).max();
            let now = until.filter(|until| Some(*until) >= newest);
            let sifted = (&page, &mut Sieve::new(&page.changes));
            self.rule.apply(sifted, now, self.started.0, &mut self.evaluator, &mut self.commit)?;
        }
        let mut apart = Vec::new();
        for lane in &self.lanes {
            match (&lane.feed, &lane.standing) {
                (Feed::Site { source, sends: Sends::Matches }, Some(own)) => {
                    apart.push((source.as_str(), own))
                }
                (_, Some(standing)) => self.rule.stand_as(standing),
                (_, None) => {}
            }
        }
        self.rule.count_apart(&apart);
        Ok(())
    }

    fn reach(&self) -> Reach {
        let troubles =
            self.lanes.iter().filter_map(|lane| Some((lane.feed.source(), lane.trouble.as_ref()?)));
        let tried_at = troubles.clone().map(|(_, (_, at))| *at).min();
        let tried_at =
            tried_at.filter(|tried| self.wanted.is_some_and(|(_, asked)| *tried >= asked));
        // The others are judged first, unless they wait for the one that is down.
        let is_held = self.lanes.iter().any(|lane| lane.trouble.is_some() && !lane.is_passed);
        let judged = self.until.map_or(0, |until| until - self.error());
        let settled = self.wanted.map(|(time, _)| time).filter(|time| is_held || judged >= *time);
        Reach {
            judged_until: if self.lanes.iter().any(|lane| lane.is_passed) { 0 } else { judged },
            unreachable: troubles.map(|(source, (why, _))| (source.into(), why.clone())).collect(),
            tried_at: tried_at.and(settled).unwrap_or(0),
        }
    }

    fn error(&self) -> i64 {
        self.lanes.iter().filter(|lane| !lane.is_passed).map(|lane| lane.error).max().unwrap_or(0)
    }

    async fn save(&mut self, has_taken: bool) -> Result<(), Error> {
        block_in_place(|| self.rule.save(&mut self.commit));
        let reach = self.reach();
        let is_answered = self
            .wanted
            .take_if(|(time, _)| reach.judged_until.max(reach.tried_at) >= *time)
            .is_some();
        let is_due = has_taken || !self.commit.is_empty() || self.committed_at.elapsed() > POLL;
        // A parent is answered by the beat alone.
        if is_due || is_answered && self.uplink.is_none() {
            self.write(&reach).await?;
        }
        if let Some(Uplink { part, sent, beats, .. }) = &self.uplink
            && (is_due || is_answered)
        {
            let trouble = reach.unreachable.into_values().next();
            let (life, standing) = (part.life.clone(), self.rule.standing());
            beats.send_replace(Some(Beat {
                life,
                sent: *sent,
                until: self.until,
                error: self.error(),
                trouble,
                standing,
            }));
        }
        Ok(())
    }

    async fn write(&mut self, reach: &Reach) -> Result<(), Error> {
        // A rule that sorts its events has a clock of its own, which means nothing to a parent.
        let sorts = self.rule.versions().flat_map(|own| &own.plan).any(|plan| plan.sorts_events());
        let at = self.until.filter(|_| sorts && !self.rule.is_away);
        let dispatch = self.uplink.as_ref().map(|_| results::dispatch(&mut self.commit, at));
        let dispatch = dispatch.filter(|dispatch| !dispatch.results.is_empty());
        let bytes = dispatch
            .map(|own| serde_json::to_vec(&own))
            .transpose()
            .map_err(|error| sqlx::Error::Encode(error.into()))?;
        let pieces: Vec<_> = bytes.iter().flat_map(|bytes| bytes.chunks(PIECE)).collect();
        let moved =
            self.lanes.iter().filter(|lane| lane.position != lane.wishes.borrow().committed);
        let moved: Vec<(Feed, Position)> =
            moved.map(|lane| (lane.feed.clone(), lane.position.clone())).collect();
        let sent = self.uplink.as_ref().map_or(0, |uplink| uplink.sent);
        let next = Commit { passed: self.commit.passed.take(), ..Commit::default() };
        let progress = Progress::Merged { reach, moved: &moved, sent, pieces: &pieces };
        let commit = std::mem::replace(&mut self.commit, next);
        commit.write(&self.context.pool, self.lease, Some(self.changes), progress).await?;
        self.uplink.iter_mut().for_each(|uplink| uplink.sent += pieces.len() as i64);
        for lane in &self.lanes {
            lane.wishes.send_if_modified(|wishes| {
                wishes.committed = lane.position.clone();
                false
            });
        }
        self.committed_at = Instant::now();
        Ok(())
    }

    /// Tells the feeds which time is needed next, and waits for one of them or for a caller.
    async fn wait(&mut self, waiting: Option<Time>) -> Result<(), Error> {
        let wanted = self.wanted.map(|(time, _)| time + self.error());
        let revisions = self.rule.versions().skip(1).map(|version| version.revision.starts_after);
        let until = [waiting, wanted, self.rule.next_deadline(), revisions.max()]
            .into_iter()
            .flatten()
            .min();
        for lane in &self.lanes {
            lane.wishes
                .send_if_modified(|wishes| std::mem::replace(&mut wishes.until, until) != until);
        }
        let mut is_hurried = tokio::select! {
            () = self.arrived.notified() => false,
            Ok(()) = self.hurried.changed() => true,
            () = sleep(POLL) => false,
        };
        is_hurried |=
            self.uplink.as_ref().is_some_and(|own| own.is_hurried.swap(false, Ordering::Relaxed));
        if is_hurried {
            self.wanted = Some((self.context.sources.home().clock().await?, Instant::now()));
        }
        Ok(())
    }
}
