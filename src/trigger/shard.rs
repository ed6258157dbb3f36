//! A shard as a job for the runner: its rules judge each turn, and all that follows is one commit.
//! After any failure, memory is dropped and loaded again.

mod load;
mod measure;
mod moves;
mod wait;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use tokio::task::block_in_place;
use tokio::time::sleep;
use watchword_engine::compile::Sends;
use watchword_engine::detect::Gap;

use self::moves::Moves;
use self::wait::Waiting;
use super::barriers::Barriers;
use super::commit::Commit;
use super::costs::{COUNTING, Costs};
use super::error::Error;
use super::listing::Request;
use super::page::Page;
use super::record::Recorder;
use super::rule::{Known, Rule, Work};
use super::schema::Schema;
use super::{Context, Pulse, RETRY_AFTER, dispatch};
use crate::runner::{self, Job, Pace, Progress, Reread, Turn};
use crate::site::Uplink;
use crate::source::site::dispatch::{Beat, Standing};
use crate::source::{Cause, Content, Cost, Demand, Interest, Item, PATIENCE, Unlogged, Writers};
use crate::store::feeds::Feed;
use crate::store::rules::Revision;
use crate::store::shards::{Advance, Lease};

/// How often a shard commits that has only moved on: its position, or if it reads more than the home
/// log, the watermark that shows its lag.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) async fn run(context: Context, lease: Lease, pulse: Pulse, recorder: Arc<Recorder>) {
    let mut waiting = Waiting::default();
    loop {
        let run = async {
            let kept = (waiting.patience.clone(), recorder.clone());
            let load = Shard::load(context.clone(), lease, pulse.clone(), kept);
            let (mut shard, merge) = load.await?;
            match runner::run(merge, &mut shard).await {
                Err(Error::Interrupted(_)) if shard.work.evaluator.meter.stop.is_cancelled() => {
                    Ok(())
                }
                Err(error) if shard.waits_after(&error) => waiting.wait(shard, error).await,
                other => other,
            }
        };
        match run.await {
            Ok(()) | Err(Error::Stopped) => {}
            Err(Error::LeaseLost) => return,
            Err(error) => {
                pulse.set(Err((error.to_string(), true)));
                sleep(RETRY_AFTER).await;
            }
        }
    }
}

struct Shard {
    context: Context,
    lease: Lease,
    pulse: Pulse,
    /// In the order of the merge.
    feeds: Vec<Feed>,
    /// See [`Page`].
    marks_by_time: bool,
    /// The shard's count of changes when its rules were last loaded.
    changes: Option<i64>,
    /// How many rules had been deleted from it by then.
    deletions: Option<i64>,
    last_revision: i64,
    rules: BTreeMap<i64, Rule>,
    interest: Arc<Interest>,
    schema: Schema,
    work: Work,
    recorder: Arc<Recorder>,
    /// When every rule's clock was last moved, so that idle rules let go of what has expired.
    swept_at: Option<Instant>,
    barriers: Barriers,
    /// At a site, the way to the parent.
    uplink: Option<Uplink>,
    /// Whether anything has been taken since the last commit.
    has_taken: bool,
    committed_at: Instant,
    costs: Costs,
    moves: Moves,
    /// How many items the next turn has beside other shards.
    turn_size: usize,
    rests_until: Option<Instant>,
}

impl Job for Shard {
    type Error = Error;

    fn demand(&self) -> Demand {
        let look_at = self.uplink.as_ref().and_then(|uplink| uplink.look_at);
        // In one pass, as thousands of rules do not fit the processor's cache.
        let (mut deadlines, mut revision) = (Vec::new(), None);
        for rule in self.rules.values() {
            deadlines.extend(rule.deadlines(look_at));
            let starts = rule.pending().map(|next| next.starts_at.timestamp_micros());
            revision = revision.max(starts.max());
        }
        Demand {
            interest: self.interest.clone(),
            deadlines: deadlines.into(),
            revision,
            barrier: Some(self.barriers.latest),
            shard: Some(self.lease.id).filter(|_| !self.marks_by_time),
            ..Demand::default()
        }
    }

    fn max_wait(&self) -> Duration {
        // Only a rule with a shard of its own reads several sources.
        let versions = self.rules.values().take(1).flat_map(Rule::versions);
        let plan = versions.filter_map(|version| version.plan.as_ref()).last();
        let max_wait = plan.map(|plan| Duration::from_micros(plan.max_wait().unsigned_abs()));
        // A source that is held has not fallen silent, and gets its time once it is let go.
        let is_held = |wait: &Duration| self.context.sources.hold().was_on_within(*wait + PATIENCE);
        max_wait.filter(|wait| !is_held(wait)).unwrap_or(Duration::MAX)
    }

    fn most_items(&self) -> usize {
        if self.context.crew.has_company() { self.turn_size } else { usize::MAX }
    }

    fn commit_time(&self) -> Duration {
        COUNTING * self.rules.len().try_into().unwrap_or(u32::MAX)
    }

    fn rests_until(&self) -> Option<Instant> {
        self.rests_until
    }

    async fn demand_changed(&mut self) {
        let mut visit = None;
        let number = tokio::select! {
            number = self.barriers.raised() => Some(number),
            Some(()) = OptionFuture::from(self.uplink.as_mut().map(Uplink::hurried)) => None,
            () = self.recorder.requests.added.notified() => return self.answer_requests(),
            Some(guest) = self.moves.visits.recv(), if self.moves.visit.is_none() => {
                visit = Some(guest);
                None
            }
        };
        self.barriers.add(number);
        self.rests_until = None;
        if let Some(visit) = visit {
            self.moves.visit = Some((visit, Some(self.barriers.latest)));
        }
    }

    async fn refresh(&mut self, changes: Option<i64>) -> Result<bool, Error> {
        if changes.is_some() && changes == self.changes {
            return Ok(false);
        }
        self.load_changes().await
    }

    async fn judge(&mut self, turn: Turn, pace: Pace) -> Result<bool, Error> {
        self.answer_requests();
        let Turn { items, gaps, flooded, is_whole, watermark, writers, is_caught_up, standings } =
            turn;
        let (count, firings) = (items.len(), self.work.commit.firings.len());
        self.moves.is_caught_up = is_caught_up;
        self.note_busy(&flooded, true);
        gaps.iter().for_each(|gap| self.miss(gap));
        self.work.can_read_tables = is_whole;
        self.work.writers.swap(0, 1);
        (self.work.writers[1], self.work.ends_turn) = (Known(writers), false);
        self.has_taken |= !items.is_empty();
        if is_caught_up && self.schema.follow(&mut self.rules).await {
            self.find_interest();
        }
        self.let_go_of_the_late();
        let (mut page, mut mark) = (Page::with_room(items.len()), 1);
        for Item { time, seq, content, .. } in items {
            // By time, a revision sees all that may have come after it.
            mark = if self.marks_by_time { mark.max(time) } else { seq };
            if content.change().is_some_and(|change| self.schema.is_surprised_by(change)) {
                block_in_place(|| self.apply(&std::mem::take(&mut page), None))?;
                self.check_schema().await;
            }
            match content {
                Content::Change(change) => page.push(mark, change, None),
                Content::Copy(change, audience) => page.push(mark, change, Some(audience)),
                // What counts is which filter it met, which may be long before it is read.
                Content::Omission(omission) => {
                    if let Cause::Lost(_) = omission.cause {
                        let (table, op) = (Some(omission.table.clone()), Some(omission.op));
                        self.miss(&Gap { table, op, from: omission.written, to: time });
                    }
                    page.omit(if self.marks_by_time { omission.written } else { seq }, *omission);
                }
                Content::Unlogged(unlogged) => {
                    block_in_place(|| self.apply(&std::mem::take(&mut page), None))?;
                    self.reread(unlogged).await?;
                }
                Content::Result(query, outcome) => block_in_place(|| {
                    self.apply(&std::mem::take(&mut page), None)?;
                    let mut rules = self.rules.values_mut();
                    rules.try_for_each(|rule| {
                        rule.take_result((&query, &outcome), mark, &mut self.work)
                    })
                })?,
                Content::Fired(fired) => {
                    if let Some(rule) = self.rules.values_mut().next() {
                        rule.pass_to(mark, &mut self.work.commit);
                        rule.adopt(*fired, &mut self.work);
                    }
                }
                Content::Notice(only, noted) => {
                    let range = only.unwrap_or(i64::MIN)..=only.unwrap_or(i64::MAX);
                    for (_, rule) in self.rules.range_mut(range) {
                        rule.list((*noted).clone(), &mut self.work.commit);
                    }
                }
            }
        }
        let is_in_trouble = |(_, rule): &(_, &Rule)| rule.is_broken() && rule.watches(&page);
        let mut checked = None;
        if !page.tables.is_empty()
            && let Some((&id, _)) = self.rules.iter().find(is_in_trouble)
        {
            let began = Instant::now();
            self.check_schema().await;
            checked = Some((id, Cost::of_asking(began.elapsed())));
        }
        // A rule that is told the time takes up every revision that waits, so all must be read.
        let now = match self.marks_by_time {
            true => watermark.filter(|time| self.pending().all(|next| next.starts_after <= *time)),
            false => watermark.filter(|_| is_caught_up),
        };
        self.work.ends_turn = true;
        // Each such block moves the runtime to another thread, so a usual turn has only one.
        block_in_place(|| {
            self.apply(&page, now)?;
            if now.is_some_and(|now| self.work.silences.forget_ended(now)) {
                self.swept_at = None;
            }
            self.take_standings(&standings);
            checked.into_iter().for_each(|(id, cost)| self.costs.note(id, cost));
            self.settle_costs(&page, count, self.work.commit.firings.len().saturating_sub(firings));
            let is_full = self.work.commit.is_large() || self.is_enough_for_a_commit(&pace);
            let commits = pace.commits(is_full || self.has_moves());
            if commits {
                self.rules.values_mut().for_each(|rule| rule.save(&mut self.work));
            }
            self.pulse.set(Ok(Instant::now()));
            Ok(commits)
        })
    }

    fn commit(
        &mut self,
        mut progress: Progress,
    ) -> Result<Option<impl Future<Output = Result<(), Error>> + Send + use<>>, Error> {
        let (is_for_meeting, dropped) = (self.moves.needs(&progress), self.take_dropped());
        // Whoever waits for the shard also waits for a rule that pauses at a deadline.
        if self.interest.has_deadlines
            && let Some(at) = self.rules.values().filter_map(Rule::pauses_at).min()
            && let Some(watermark) = progress.watermark.as_mut().filter(|it| **it >= at)
        {
            let lag = Duration::from_micros(watermark.abs_diff(at - 1));
            (*watermark, progress.answered) =
                (at - 1, progress.answered.and_then(|it| it.checked_sub(lag)));
        }
        let writers = self.writers_for_parent(&progress);
        let is_rereading = |rule: &Rule| rule.is_rereading() && !rule.lingers();
        let is_rereading = !self.lease.is_shared && self.rules.values().any(is_rereading);
        let answered = progress.answered.filter(|_| !is_rereading);
        let (has_answered, barrier) = self.barriers.answer(answered);
        let is_due = std::mem::take(&mut self.has_taken)
            || !self.work.commit.is_empty()
            || barrier.is_some()
            || is_for_meeting
            || !dropped.is_empty()
            || (self.marks_by_time || !progress.moved.is_empty())
                && self.committed_at.elapsed() > HEARTBEAT;
        if !is_due {
            // A parent is answered by the beat alone.
            self.beat(&progress, writers).filter(|_| has_answered).inspect(|send| send());
            return Ok(None);
        }
        self.committed_at = Instant::now();
        self.moves.committing(&progress);
        let next = Commit::new(self.uplink.as_ref().map(|uplink| uplink.part.sends));
        let mut commit = std::mem::replace(&mut self.work.commit, next);
        if let (Some(uplink), Some(rule)) = (&mut self.uplink, self.rules.values().next()) {
            // A rule that sorts its events has a clock of its own, which means nothing to a parent.
            let at = progress.watermark.filter(|_| rule.sorts_events());
            dispatch::pack(&mut commit, at, writers.clone(), &mut uplink.sent)?;
        }
        let (beat, Progress { moved, watermark, error, is_partial, unreachable, .. }) =
            (self.beat(&progress, writers), progress);
        let advance = Advance {
            run: moved.iter().find_map(|(_, position)| position.run()),
            moved: moved.into_iter().map(|(at, to)| (self.feeds[at].clone(), to)).collect(),
            judged_until: watermark.filter(|_| !is_partial).map_or(0, |time| time - error),
            barrier: barrier.unwrap_or(0),
            unreachable,
        };
        let (context, lease, changes) = (self.context.clone(), self.lease, self.changes);
        let (recorder, noted) = (self.recorder.clone(), std::mem::take(&mut commit.noted));
        let pulse = self.pulse.clone();
        Ok(Some(async move {
            for leaving in dropped {
                leaving.store(&context, (lease, &recorder)).await?;
            }
            let write = commit.write(&context, (lease, &pulse), changes, advance);
            recorder.add_after(write, noted).await?;
            beat.inspect(|send| send());
            Ok(())
        }))
    }

    fn wants_to_regroup(&self) -> bool {
        self.is_due_to_regroup()
    }

    async fn regroup(&mut self) -> Result<Reread, Error> {
        self.move_rules().await
    }
}

impl Shard {
    /// The revisions that have yet to start.
    fn pending(&self) -> impl Iterator<Item = &Revision> {
        self.rules.values().flat_map(Rule::pending)
    }

    fn answer_requests(&self) {
        let rule = |request: &Request| self.rules.get(&request.rule.id);
        let is_ready = |request: &Request| rule(request).is_some_and(|it| it.is(&request.rule));
        for request in self.recorder.requests.take(is_ready) {
            let page = block_in_place(|| rule(&request)?.page(&request));
            let _ = request.answer.send(page.unwrap_or_default());
        }
    }

    fn miss(&mut self, gap: &Gap) {
        self.rules.values_mut().for_each(|rule| rule.miss(gap));
    }

    /// Has `DUE` and `WHILE` brought in line with a table, here or at the parent.
    async fn reread(&mut self, unlogged: Unlogged) -> Result<(), Error> {
        if let Some(forwarded) = &mut self.work.commit.forwarded {
            forwarded.unlogged.push(unlogged.clone());
        }
        let (mut is_any, evaluator) = (false, &mut self.work.evaluator);
        // A rule that follows a table has a shard of its own.
        for rule in self.rules.values_mut().filter(|_| !self.lease.is_shared) {
            is_any |= block_in_place(|| rule.reread(&unlogged, evaluator))?;
        }
        if is_any {
            self.check_schema().await;
        }
        Ok(())
    }

    async fn check_schema(&mut self) {
        self.schema.check(&mut self.rules).await;
        self.let_go_of_the_late();
        self.find_interest();
    }

    /// A rule whose queries take long to check would hold up the others each time.
    fn let_go_of_the_late(&mut self) {
        let late = std::mem::take(&mut self.schema.late);
        late.iter().for_each(|id| self.costs.stop(*id, false, Instant::now()));
        self.let_go(late);
    }

    fn take_standings(&mut self, standings: &[(usize, Standing)]) {
        let Some(rule) = self.rules.values_mut().next() else { return };
        let mut of_events = Vec::new();
        for (at, standing) in standings {
            match &self.feeds[*at] {
                Feed::Site { source, sends: Sends::Matches } => {
                    of_events.push((&**source, standing))
                }
                _ => rule.stand_as(standing),
            }
        }
        rule.count_derived_events(&of_events);
    }

    /// At a site that sends rows or matches, the transactions that the parent's deadlines wait for.
    fn writers_for_parent(&mut self, progress: &Progress) -> Option<Writers> {
        let (uplink, forwarded) = (self.uplink.as_mut()?, self.work.commit.forwarded.as_ref()?);
        let writers = self.work.writers[1].all(progress.watermark.unwrap_or_default());
        uplink.has_looked(writers.until, !forwarded.changes.is_empty());
        Some(writers)
    }

    /// At a site, what tells the parent how far the part has got. It is called once that is committed.
    fn beat(
        &self,
        progress: &Progress,
        writers: Option<Writers>,
    ) -> Option<impl Fn() + Send + use<>> {
        let (Uplink { part, sent, beats, .. }, rule) =
            (self.uplink.as_ref()?, self.rules.values().next()?);
        let beat = Beat {
            life: part.life.clone(),
            sent: *sent,
            until: progress.watermark,
            error: progress.error,
            writers,
            trouble: progress.unreachable.values().next().cloned(),
            standing: rule.standing(),
        };
        let beats = beats.clone();
        Some(move || drop(beats.send_replace(Some(beat.clone()))))
    }
}
