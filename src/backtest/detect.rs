//! The detector's part of a backtest, which has a thread to itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use chrono::Utc;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use ulid::Ulid;
use watchword_engine::detect::{Database, Firing, Interrupted, Replay};
use watchword_engine::{Time, rfc3339};

use super::read::Merge;
use super::tally::Tally;
use super::{Summary, Task};
use crate::source::Sources;
use crate::source::database;

const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;
/// Firings past either of these are counted and not stored.
const STORED_FIRINGS: u64 = 50_000;
const STORED_BYTES: usize = 64 << 20;
const MOST_WAITING: usize = 1_000_000;
const PUBLISH_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Detecting {
    task: Arc<Task>,
    source: Asking,
    tally: Tally,
    /// Firings on their way to the store, with their size, and the size of all so far.
    unsent: (Vec<String>, usize),
    stored_bytes: usize,
    firings: mpsc::Sender<Vec<String>>,
    progress: watch::Sender<Summary>,
    published: Instant,
}

impl Detecting {
    pub fn new(
        task: Arc<Task>,
        sources: Sources,
        firings: mpsc::Sender<Vec<String>>,
        progress: watch::Sender<Summary>,
        cancel: &CancellationToken,
    ) -> Self {
        Self {
            tally: Tally::new(!task.is_timeless()),
            task,
            source: Asking { sources, cancel: cancel.clone() },
            unsent: (Vec::new(), 0),
            stored_bytes: 0,
            firings,
            progress,
            published: Instant::now(),
        }
    }

    pub fn run(mut self, mut rows: Merge) -> Result<()> {
        let Task { from, to, .. } = *self.task;
        let (mut replay, mut clock) = (None, from);
        // Rows with no time that come before any with one are set aside at a time of their own.
        let now = Utc::now().timestamp_micros();
        let plan = self.task.rule.compiled.plan.clone();
        let mut untimed = Replay::new(plan.clone(), now);
        let mut batch = Vec::with_capacity(BATCH_ROWS);
        from.into_iter().chain(to.map(|to| to - 1)).for_each(|time| self.tally.cover(time));
        while let Some(first) = rows.peek()? {
            self.tally.total = rows.total();
            let is_timed = clock.or(first).is_some();
            let mut bytes = 0;
            while batch.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(time) = rows.peek()?.filter(|time| is_timed || time.is_none())
            {
                clock = clock.max(time);
                let Some((change, size)) = rows.take(clock.unwrap_or(now)) else { break };
                batch.push(change);
                bytes += size;
            }
            let start = from.or(first).unwrap_or(now);
            let replay = match is_timed {
                true => replay.get_or_insert_with(|| Replay::new(plan.clone(), start)),
                false => &mut untimed,
            };
            replay.push(&batch, &mut self.source)?;
            if let (Some(first), Some(clock)) = (batch.first(), clock) {
                [first.written, clock].into_iter().for_each(|time| self.tally.cover(time));
            }
            self.tally.summary.rows += batch.len() as u64;
            batch.clear();
            self.run_to(replay, clock.unwrap_or(now - 1))?;
            ensure!(
                replay.waiting_events() <= MOST_WAITING,
                "more than {MOST_WAITING} rows wait for a later one of their times; give a \
                 shorter period with from and to"
            );
        }
        if let Some(mut replay) = replay.or_else(|| Some(Replay::new(plan, from?))) {
            let end = to.map_or_else(|| replay.horizon(), |to| to - 1);
            self.run_to(&mut replay, end)?;
        }
        self.send()?;
        self.progress.send_replace(Summary { progress: 1.0, ..self.tally.summarize() });
        Ok(())
    }

    fn run_to(&mut self, replay: &mut Replay, time: Time) -> Result<()> {
        loop {
            ensure!(!self.source.cancel.is_cancelled(), "it was cancelled");
            let has_arrived = replay.run_to(time, &mut self.source)?;
            let output = replay.take_output();
            // With `from`, a row's other times may lie before the period, which is no fault.
            self.tally.note(&output, self.task.from.is_none());
            output.firings.iter().try_for_each(|firing| self.record(firing))?;
            if self.published.elapsed() >= PUBLISH_EVERY {
                self.send()?;
                self.progress.send_replace(self.tally.summarize());
                self.published = Instant::now();
            }
            if has_arrived {
                return Ok(());
            }
        }
    }

    fn record(&mut self, firing: &Firing) -> Result<()> {
        self.tally.add(firing, firing.key(&self.task.rule.compiled.plan));
        if self.tally.summary.stored >= STORED_FIRINGS || self.stored_bytes >= STORED_BYTES {
            return Ok(());
        }
        let body = self.body(firing).to_string();
        self.tally.summary.stored += 1;
        self.stored_bytes += body.len();
        self.unsent.1 += body.len();
        self.unsent.0.push(body);
        if self.unsent.1 >= BATCH_BYTES { self.send() } else { Ok(()) }
    }

    fn body(&self, firing: &Firing) -> Value {
        let rule = &self.task.rule.compiled;
        let report = firing.report(&rule.plan);
        let mut terms = Vec::new();
        for term in &rule.terms {
            let shown = json!({"term": term.term, "tah": term.tah, "tah_version": term.tah_version, "exact": term.exact});
            let took_part = term.step.is_none_or(|step| report.steps.contains(&step));
            terms.extend((took_part && !terms.contains(&shown)).then_some(shown));
        }
        let mut body = json!({
            "id": Ulid::generate().to_string(),
            "rule": null,
            "rule_version": null,
            "key": report.key,
            "certainty": if firing.is_maybe { "maybe" } else { "yes" },
            "throttled": firing.throttled,
            "paused": false,
            "fired_at": rfc3339(firing.at),
            "span": [rfc3339(report.span.0), rfc3339(report.span.1)],
        });
        body["events"] = report.events.into();
        (body["intervals"], body["relations"], body["terms"]) =
            (report.intervals.into(), report.relations.into(), terms.into());
        body
    }

    fn send(&mut self) -> Result<()> {
        let (bodies, _) = std::mem::take(&mut self.unsent);
        if !bodies.is_empty() {
            self.firings.blocking_send(bodies).map_err(|_| anyhow!("it was cancelled"))?;
        }
        Ok(())
    }
}

/// Asks the source outside the lanes that slow live rules share.
struct Asking {
    sources: Sources,
    cancel: CancellationToken,
}

impl Database for Asking {
    fn compute(
        &mut self,
        sql: &str,
        input: &str,
        zone: &str,
    ) -> Result<Result<Vec<Option<String>>, String>, Interrupted> {
        let computed = self.cancel.run_until_cancelled(self.sources.compute(sql, input, zone));
        match Handle::current().block_on(computed) {
            Some(Ok(values)) => Ok(Ok(values)),
            Some(Err(database::Error::Statement { message, .. })) => Ok(Err(message)),
            Some(Err(other)) => Err(Interrupted(other.to_string())),
            None => Err(Interrupted("the backtest was cancelled".into())),
        }
    }
}
