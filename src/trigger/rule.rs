//! One rule as its shard runs it: the revision in force, those to come, and its detector.

mod gaps;
mod guard;
mod omissions;
mod output;
mod results;
mod seed;
mod sites;
mod state;
mod tally;
mod trace;
mod waits;

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use watchword_engine::detect::{Gaps, Guard, Ledger, Saved, Sieve, StateError};
use watchword_engine::{Change, Detector, Plan, Time};

use self::state::Stored;
use self::tally::{Share, Tallies};
pub(super) use self::waits::Known;
use super::commit::Commit;
use super::costs::FIRING;
use super::error::Error;
use super::page::Page;
use super::silences::Silences;
use super::version::Version;
use crate::source::{Deadline, Evaluator, Logged};
use crate::store::progress::{Progress, Update};
use crate::store::rules::Revision;
use crate::store::state::Loaded;

const START_AFRESH: &str = "put the rule with ?reset=true to start afresh";

/// What the rules of a shard share as they judge.
pub(super) struct Work {
    /// The home clock when the shard was loaded. Nothing ran just before it.
    pub resumed_at: Time,
    /// False while a source is down.
    pub can_read_tables: bool,
    pub evaluator: Evaluator,
    pub commit: Commit,
    /// The writers that were known before this turn, and those that are after it.
    pub writers: [Known; 2],
    /// Whether a turn's changes come in the order of writing, as those of one source do.
    pub is_in_order: bool,
    /// Whether the page that is judged is the turn's last.
    pub ends_turn: bool,
    pub silences: Silences,
    pub tallies: Tallies,
    /// The number of the page that is judged, if a record is kept.
    pub page: Option<u64>,
    /// The bytes that may be noted for the record between two commits.
    pub room_for_notes: usize,
}

enum Body {
    Running(Box<Detector>),
    /// The rule has not started or cannot run, and its state is kept as it would be stored.
    Resting(Saved),
    /// The detector failed. The stored state is left alone until the rule is reset or reloaded.
    Halted,
}

pub(super) struct Rule {
    born_after: i64,
    current: Option<Version>,
    pending: VecDeque<Version>,
    body: Body,
    outlook: Outlook,
    /// Where the rule stands, with the counts that are not yet committed.
    update: Update,
    is_dirty: bool,
    /// Whether it has counted rows that it did not judge since the last save.
    has_counted: bool,
    share: Option<Share>,
    /// Whether the detector has been given anything since the last save.
    has_run: bool,
    /// Whether `DUE` and `WHILE` are to read all their tables again when it next runs.
    must_reread: bool,
    gaps: Gaps,
    /// The tables whose columns break it, each with when that last held.
    unfit_at: Vec<(Arc<str>, Time)>,
    /// The queries whose last run failed, each with why.
    failing: BTreeMap<Arc<str>, String>,
    /// No table is read for a gap before this.
    rests_until: Option<Instant>,
    stored: Stored,
    /// Whether it is a part that sends its parent rows or matches.
    forwards: bool,
    /// Whether a site runs its detector.
    runs_at_site: bool,
    /// What it [holds](Self::held), as that site last said.
    held_at_site: Option<[usize; 4]>,
    /// The partial matches of the derived events that sites run for it.
    held_for_events: usize,
    /// What the record was last told that it runs.
    noted_plan: Option<Option<Arc<Plan>>>,
    /// Set if a newer Watchword stored the state. Reading on would lose what that one should judge.
    pub refusal: Option<String>,
}

/// What every turn asks of the detector, kept at hand as a shard may have thousands.
#[derive(Default)]
struct Outlook {
    deadline: Option<Time>,
    /// The deadline, if it would have to wait.
    stands_at: Option<Time>,
    tables: Arc<[Logged]>,
    sorts_events: bool,
    needs_rows: bool,
    guard: Option<Guard>,
    /// The time that the detector has yet to be told of, as its guard has turned pages away.
    passed_until: Option<Time>,
}

impl Rule {
    pub fn new(progress: Progress, state: Loaded, runs_at_site: bool, forwards: bool) -> Rule {
        let Progress { rule, born_after, revision, steps, gaps, problem, waits_for } = progress;
        let (stored, blobs) = Stored::of(state);
        Rule {
            born_after,
            current: None,
            pending: VecDeque::new(),
            stored,
            body: Body::Resting(blobs),
            outlook: Outlook::default(),
            update: Update {
                rule,
                revision,
                steps: steps.0,
                problem,
                waits_for,
                ..Update::default()
            },
            is_dirty: false,
            has_counted: false,
            share: None,
            has_run: false,
            must_reread: false,
            gaps: gaps.0,
            unfit_at: Vec::new(),
            failing: BTreeMap::new(),
            rests_until: None,
            forwards,
            runs_at_site,
            held_at_site: None,
            held_for_events: 0,
            noted_plan: None,
            refusal: None,
        }
    }

    fn add(&mut self, mut version: Version) {
        if version.revision.id == self.update.revision {
            // It stays broken until it is known to compile.
            version.problem = self.update.problem.clone();
            self.current = Some(version);
            self.wake();
        } else {
            self.pending.push_back(version);
        }
    }

    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.current.iter().chain(&self.pending)
    }

    /// The names that the changes to its tables carry.
    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.versions().flat_map(|version| &version.tables).map(String::as_str)
    }

    pub fn is_broken(&self) -> bool {
        self.versions().any(|version| version.problem.is_some())
    }

    /// The revisions that have yet to start.
    pub fn pending(&self) -> impl Iterator<Item = &Revision> {
        self.pending.iter().map(|version| &version.revision)
    }

    pub fn sorts_events(&self) -> bool {
        self.outlook.sorts_events
    }

    /// Its next, and that of a site's parent.
    pub fn deadlines(&self, of_parent: Option<Time>) -> impl Iterator<Item = Deadline> {
        let times = self.next_deadline().into_iter().chain(of_parent);
        times.map(|at| Deadline { at, tables: self.outlook.tables.clone() })
    }

    pub fn watches(&self, page: &Page) -> bool {
        !page.tables.is_empty() && self.tables().any(|table| page.tables.contains(table))
    }

    /// Whether a page, with the time up to which it is complete, can do more than move its clock.
    pub fn is_concerned(&self, page: &Page, now: Option<Time>) -> bool {
        let is_due = now.zip(self.next_deadline()).is_some_and(|(now, deadline)| deadline <= now);
        let Outlook { sorts_events, needs_rows, .. } = self.outlook;
        sorts_events || needs_rows || is_due || !self.pending.is_empty() || self.watches(page)
    }

    fn next_deadline(&self) -> Option<Time> {
        self.outlook.deadline.filter(|_| matches!(self.body, Body::Running(_)))
    }

    fn look_out(&mut self) {
        if let Body::Running(detector) = &self.body {
            self.outlook.deadline = detector.next_deadline();
            self.outlook.sorts_events = detector.plan().sorts_events();
            self.outlook.needs_rows = self.must_reread || detector.unseeded().is_some();
        }
    }

    /// The versions whose plans must fit the tables, each with whether it is in force.
    pub fn versions_to_compile(&mut self) -> impl Iterator<Item = (bool, &mut Version)> {
        let current = self.current.iter_mut().map(|version| (true, version));
        let all = current.chain(self.pending.iter_mut().map(|version| (false, version)));
        all.filter(|(_, version)| !self.runs_at_site || version.plan.is_none())
    }

    /// Takes up what became of compiling the version that is in force.
    pub fn recompiled(&mut self, has_new_plan: bool) {
        if has_new_plan {
            self.rest();
        }
        self.miss_unfit_tables();
        self.wake();
    }

    fn rest(&mut self) {
        if let Body::Running(detector) = &mut self.body {
            self.body = Body::Resting(self.stored.ledger.set_aside(detector));
        }
    }

    /// Runs the current plan on the resting state, and notes what is wrong with the rule.
    fn wake(&mut self) {
        let Some(Version { revision, plan, problem, .. }) = &self.current else { return };
        let mut problem = problem.clone();
        match (plan, &self.body) {
            (_, Body::Halted) => return,
            _ if self.runs_at_site => return,
            (Some(plan), Body::Resting(blobs)) => match self.stored.ledger.resume(plan, blobs) {
                Ok(restored) => {
                    let start =
                        || Detector::new(Arc::clone(plan), revision.starts_at.timestamp_micros());
                    self.body = Body::Running(Box::new(restored.unwrap_or_else(start)));
                }
                Err(error @ StateError::Newer(_)) => {
                    self.refusal = Some(format!("cannot load {:?}: {error}", revision.name));
                }
                Err(error) => problem = Some(format!("{error}; {START_AFRESH}")),
            },
            _ => {}
        }
        if let Body::Running(detector) = &mut self.body {
            detector.set_gaps(self.gaps.clone());
            detector.set_salt(revision.id.cast_unsigned());
            self.stored.shelf.iter().for_each(|shelf| detector.set_shelf(shelf.clone()));
        }
        let waiting = plan.as_deref().filter(|plan| self.forwards || !plan.is_stateless());
        self.outlook.tables = waiting.map(waits::logged).unwrap_or_default();
        let is_guarded = problem.is_none() && !self.forwards;
        self.outlook.guard = plan.as_deref().filter(|_| is_guarded).and_then(Guard::of);
        // A broken rule may have passed over changes.
        self.must_reread |= self.update.problem.is_some() && problem.is_none();
        self.look_out();
        self.set_problem(problem);
    }

    fn set_problem(&mut self, problem: Option<String>) {
        let problem = problem.or_else(|| self.failing.values().next().cloned());
        if self.update.problem != problem {
            let rule = self.current.as_ref().map(|version| version.revision.name.as_str());
            match &problem {
                Some(why) => tracing::warn!(rule, why, "a rule is broken"),
                None => tracing::info!(rule, "a rule works again"),
            }
            (self.update.problem, self.is_dirty) = (problem, true);
        }
    }

    /// Judges a page, which comes with the sieve of its changes. With `now`, the log has been read to that time.
    pub fn apply(
        &mut self,
        page: &Page,
        sieve: &mut Sieve<'_>,
        now: Option<Time>,
        work: &mut Work,
    ) -> Result<(), Error> {
        if self.runs_at_site {
            now.inspect(|now| self.pass_to(*now + 1, &mut work.commit));
            return Ok(());
        }
        self.guarded(|rule| rule.judge(page, sieve, now, work))
    }

    /// A fault of ours in one rule must not stop the shard's others.
    fn guarded(&mut self, work: impl FnOnce(&mut Rule) -> Result<(), Error>) -> Result<(), Error> {
        self.has_run = true;
        catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|_| {
            self.body = Body::Halted;
            self.set_problem(Some(format!("Watchword failed while running it; {START_AFRESH}")));
            Ok(())
        })
    }

    fn judge(
        &mut self,
        page: &Page,
        sieve: &mut Sieve<'_>,
        now: Option<Time>,
        work: &mut Work,
    ) -> Result<(), Error> {
        let is_watched = self.watches(page);
        let after = |mark: i64| {
            if is_watched { page.marks.partition_point(|other| *other <= mark) } else { 0 }
        };
        let (mut from, end) = (after(self.born_after), after(i64::MAX));
        loop {
            let next = self.pending.front().map(|version| &version.revision);
            let next = next.filter(|next| {
                now.is_some() || page.marks.last().is_some_and(|last| *last > next.starts_after)
            });
            let to = next.map_or(end, |next| after(next.starts_after)).max(from);
            // The revision's own moment is not known to be read unless the whole log is.
            let until =
                next.map_or(now, |next| now.map(|now| now.min(next.starts_at.timestamp_micros())));
            let following = page.changes.get(to).filter(|_| to < end);
            let until = until.map(|until| following.map_or(until, |it| until.min(it.written)));
            let has_next = next.is_some();
            let sieve = Some(&mut *sieve).filter(|_| from == 0 && to == page.changes.len());
            if let Some(number) = work.page.filter(|_| from < to) {
                self.note_plan((number, page.marks[from]), &mut work.commit.noted);
            }
            self.run((&page.changes[from..to], sieve), (until, to == end), work)?;
            work.commit.noted.fit(work.room_for_notes);
            match self.pending.pop_front_if(|_| has_next) {
                Some(version) => self.switch(version, &mut work.commit),
                None => break,
            }
            from = to;
        }
        self.note_omissions(page, &mut work.commit);
        self.look_out();
        self.note_wait(&work.writers[1]);
        Ok(())
    }

    fn run(
        &mut self,
        (changes, sieve): (&[Arc<Change>], Option<&mut Sieve<'_>>),
        (until, ends_page): (Option<Time>, bool),
        work: &mut Work,
    ) -> Result<(), Error> {
        let text = self.current.as_ref().map(|version| &version.revision.exact);
        let is_superseded = text.is_some() && self.pending().any(|next| Some(&next.exact) != text);
        work.evaluator.patience.iter_mut().for_each(|it| it.is_superseded = is_superseded);
        self.miss_unfit_tables();
        if let (Some(version), Body::Running(detector)) = (&self.current, &mut self.body) {
            detector.set_silences(work.silences.of(&version.revision.name, detector.plan()));
            if work.room_for_notes > 0 {
                detector.keep_trace();
            }
        }
        self.seed(work)?;
        let now = until.or(changes.last().map(|change| change.written));
        let may_pass = now.map_or(Ok(true), |now| self.catch_up(now, work))?;
        let until = until.filter(|_| may_pass && self.failing.is_empty());
        let Work { resumed_at, evaluator, commit, writers, is_in_order, ends_turn, .. } = work;
        let Some(version) = &self.current else { return Ok(()) };
        let Body::Running(detector) = &mut self.body else {
            let seen = changes.iter().filter(|change| version.sees(&change.table, change.op));
            let seen = Vec::from_iter(seen);
            seen.iter().for_each(|change| self.pass_over(change));
            if let count @ 1.. = seen.len() {
                let message = format!("{count} changes were not judged, as the rule cannot run");
                self.list_error(message, commit);
            }
            return Ok(());
        };
        detector.resume(*resumed_at);
        detector.set_paused(version.revision.paused);
        self.outlook
            .passed_until
            .take()
            .map_or(Ok(()), |time| detector.advance(time, evaluator))?;
        // What a transaction that has ended lets go must not overtake its own rows.
        let [before, after] = [0, 1].map(|at| writers[at].caution(&self.outlook.tables));
        let is_clear = *is_in_order && !detector.has_deferred();
        detector.heed(if is_clear { after } else { before }, evaluator)?;
        match sieve {
            Some(sieve) => detector.push_sifted(sieve, evaluator)?,
            None => detector.push(changes, evaluator)?,
        }
        if ends_page && *ends_turn {
            detector.heed(after, evaluator)?;
        }
        until.map_or(Ok(()), |until| detector.advance(until, evaluator))?;
        evaluator.meter.charge(FIRING * detector.firings().try_into().unwrap_or(u32::MAX))?;
        self.take_output(commit);
        Ok(())
    }

    /// Rests the rule until it is next compiled.
    fn break_down(&mut self, why: String) {
        self.rest();
        self.current
            .iter_mut()
            .for_each(|version| (version.plan, version.problem) = (None, Some(why.clone())));
        self.set_problem(Some(why));
    }

    fn switch(&mut self, version: Version, commit: &mut Commit) {
        self.note_start(&version.revision, &mut commit.noted);
        let is_same =
            self.current.as_ref().is_some_and(|old| old.revision.exact == version.revision.exact);
        self.failing.retain(|query, _| version.tables.iter().any(|name| **name == **query));
        if version.revision.resets {
            self.abandon(version.revision.starts_at.timestamp_micros(), commit);
            (self.body, self.stored.ledger) = (Body::Resting(Saved::new()), Ledger::void());
            self.update.steps.clear();
        } else if !is_same {
            self.rest();
        }
        (self.update.revision, self.update.has_switched) = (version.revision.id, true);
        self.is_dirty = true;
        self.current = Some(version);
        self.wake();
    }
}
