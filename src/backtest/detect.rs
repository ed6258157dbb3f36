//! A backtest as a job for the runner: a detector on the clock of the rows, and no actions.

use std::iter::Peekable;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use watchword_engine::Time;
use watchword_engine::detect::{self, Replay};

use super::bands::Bands;
use super::tally::Tally;
use super::{Backtests, Summary, Task};
use crate::firing::{Firing, Origin};
use crate::postgres::PgPool;
use crate::runner::{Job, Pace, Progress, Turn};
use crate::source::{Content, Demand, Evaluator, Item, Replayed};
use crate::store::{backtests, clock, reason};

const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;
/// Firings past either of these are counted and not stored.
const STORED_FIRINGS: u64 = 50_000;
const STORED_BYTES: usize = 64 << 20;
const STORED_AT_ONCE: usize = 2000;
const MOST_WAITING: usize = 1_000_000;
const PUBLISH_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Detecting {
    task: Arc<Task>,
    pool: PgPool,
    evaluator: Evaluator,
    cancel: CancellationToken,
    /// It starts with the first row that has a time.
    replay: Option<Replay>,
    /// The time of the last row that had one.
    clock: Option<Time>,
    /// Rows with no time that come before any with one are set aside at a time of their own.
    untimed: Option<Replay>,
    now: Time,
    tally: Tally,
    bands: Bands,
    /// Firings on their way to the store, with their size, and the size of all so far.
    unsent: (Vec<String>, usize),
    stored_bytes: usize,
    progress: watch::Sender<Summary>,
    published: Instant,
    is_done: bool,
}

impl Job for Detecting {
    type Error = anyhow::Error;

    fn demand(&self) -> Demand {
        Demand::default()
    }

    async fn judge(&mut self, turn: Turn, pace: Pace) -> Result<bool> {
        let mut rows = turn.items.into_iter().peekable();
        block_in_place(|| {
            while rows.peek().is_some() {
                self.push(&mut rows)?;
            }
            if turn.watermark == Some(Replayed::END) { self.finish() } else { Ok(()) }
        })?;
        Ok(pace.commits(self.unsent.1 >= BATCH_BYTES))
    }

    fn commit(
        &mut self,
        _: Progress,
    ) -> Result<Option<impl Future<Output = Result<()>> + Send + use<>>> {
        let ((bodies, _), pool, task) =
            (std::mem::take(&mut self.unsent), self.pool.clone(), self.task.clone());
        let before = self.tally.summary.stored as i64 - bodies.len() as i64;
        let bands = self.is_done.then(|| self.bands.take()).into_iter().flatten();
        let bands = Vec::from_iter(
            bands.map(|band| (json!(band.key).to_string(), json!(band).to_string())),
        );
        Ok((!bodies.is_empty() || !bands.is_empty()).then_some(async move {
            let added = backtests::add_bands(&pool, &task.id, &bands).await;
            added.map_err(|error| anyhow!("its bands cannot be stored: {}", reason(&error)))?;
            for (bodies, after) in
                bodies.chunks(STORED_AT_ONCE).zip((before..).step_by(STORED_AT_ONCE))
            {
                let added = backtests::add_firings(&pool, &task.id, after, bodies).await;
                added
                    .map_err(|error| anyhow!("its firings cannot be stored: {}", reason(&error)))?;
            }
            Ok(())
        }))
    }

    fn is_done(&self) -> bool {
        self.is_done
    }
}

impl Detecting {
    pub fn new(
        all: &Backtests,
        task: Arc<Task>,
        rows: u64,
        progress: watch::Sender<Summary>,
        cancel: &CancellationToken,
    ) -> Self {
        let mut tally = Tally::new(!task.is_timeless());
        tally.total = rows;
        task.from.into_iter().chain(task.to.map(|to| to - 1)).for_each(|time| tally.cover(time));
        Self {
            pool: all.pool.clone(),
            evaluator: Evaluator::for_backtest(all.sources.clone(), cancel.clone()),
            cancel: cancel.clone(),
            replay: task.from.map(|from| Replay::new(task.rule.compiled.plan.clone(), from)),
            clock: task.from,
            untimed: None,
            now: clock::now().timestamp_micros(),
            tally,
            bands: Bands::default(),
            unsent: (Vec::new(), 0),
            stored_bytes: 0,
            progress,
            published: Instant::now(),
            is_done: false,
            task,
        }
    }

    /// Replays the next few rows.
    fn push(&mut self, rows: &mut Peekable<impl Iterator<Item = Item>>) -> Result<()> {
        let time_of = |row: &Item| Some(row.time).filter(|time| *time != Replayed::NO_TIME);
        let start = self.clock.or(rows.peek().and_then(time_of));
        let mut batch = Vec::with_capacity(BATCH_ROWS);
        while batch.len() < BATCH_ROWS
            && let Some(row) = rows.next_if(|row| start.is_some() || time_of(row).is_none())
        {
            self.clock = self.clock.max(time_of(&row));
            let Content::Change(mut change) = row.content else { continue };
            let written = self.clock.unwrap_or(self.now);
            if change.written != written {
                Arc::make_mut(&mut change).written = written;
            }
            batch.push(change);
        }
        if let Some(tracer) = self.task.tracer.as_ref().filter(|tracer| tracer.is_alone) {
            tracer.add_alone(&self.task.rule.compiled.plan, &batch);
            return Ok(());
        }
        let kept = if start.is_some() { self.replay.take() } else { self.untimed.take() };
        let plan = &self.task.rule.compiled.plan;
        let mut replay =
            kept.unwrap_or_else(|| Replay::new(plan.clone(), start.unwrap_or(self.now)));
        if self.task.tracer.is_some() {
            replay.keep_trace();
        }
        replay.push(&batch, &mut self.evaluator)?;
        if let (Some(first), Some(clock)) = (batch.first(), self.clock) {
            [first.written, clock].into_iter().for_each(|time| self.tally.cover(time));
        }
        self.tally.summary.rows += batch.len() as u64;
        self.run_to(&mut replay, self.clock.unwrap_or(self.now - 1))?;
        ensure!(
            replay.waiting_events() <= MOST_WAITING,
            "more than {MOST_WAITING} rows wait for a later one of their times; give a \
             shorter period with from and to"
        );
        *(if start.is_some() { &mut self.replay } else { &mut self.untimed }) = Some(replay);
        Ok(())
    }

    /// Lets time run on after the last row.
    fn finish(&mut self) -> Result<()> {
        if let Some(mut replay) = self.replay.take() {
            if self.task.to.is_none() {
                replay.run_out();
            }
            let end = self.task.to.map_or_else(|| replay.horizon(), |to| to - 1);
            self.run_to(&mut replay, end)?;
        }
        self.progress.send_replace(Summary { progress: 1.0, ..self.tally.summarize() });
        self.is_done = true;
        Ok(())
    }

    fn run_to(&mut self, replay: &mut Replay, time: Time) -> Result<()> {
        loop {
            ensure!(!self.cancel.is_cancelled(), "it was cancelled");
            let has_arrived = replay.run_to(time, &mut self.evaluator)?;
            let output = replay.take_output();
            // With `from`, a row's other times may lie before the period, which is no fault.
            self.tally.note(&output, self.task.from.is_none());
            if let Some(tracer) = &self.task.tracer {
                tracer.add_facts(&self.task.rule.compiled.plan, &output.facts);
            } else {
                output.firings.iter().try_for_each(|firing| self.record(firing))?;
                output.samples.into_iter().for_each(|sample| self.bands.add(sample));
            }
            if self.published.elapsed() >= PUBLISH_EVERY {
                self.progress.send_replace(self.tally.summarize());
                self.published = Instant::now();
            }
            if has_arrived {
                return Ok(());
            }
        }
    }

    fn record(&mut self, firing: &detect::Firing) -> Result<()> {
        self.tally.add(firing, firing.key(&self.task.rule.compiled.plan));
        if self.tally.summary.stored >= STORED_FIRINGS || self.stored_bytes >= STORED_BYTES {
            return Ok(());
        }
        let rule = &self.task.rule.compiled;
        let body = Firing::new(firing, &rule.plan, Origin::Backtest(&rule.terms)).0.to_json();
        self.tally.summary.stored += 1;
        self.stored_bytes += body.len();
        self.unsent.1 += body.len();
        self.unsent.0.push(body);
        Ok(())
    }
}
