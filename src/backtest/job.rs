//! One backtest from start to end. The runner replays its tables, while this reports and watches over it.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::detect::Detecting;
use super::tracer::MOST_ROWS;
use super::{Backtests, Summary, Task};
use crate::runner::{self, Merge};
use crate::source::database::History;
use crate::source::{Replayed, SILENCE, within};
use crate::store::backtests::{self, State};
use crate::store::reason;
use crate::task::spawn;

const REPORT_EVERY: Duration = Duration::from_millis(500);
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(60 * 60);

pub(super) async fn run(all: &Backtests, task: Task) {
    let (task, cancel) = (Arc::new(task), all.stop.child_token());
    let (progress, summary) = watch::channel(Summary::default());
    let record = async |state, problem: Option<&str>| {
        let summary = serde_json::json!(*summary.borrow()).to_string();
        let updated = backtests::update(&all.pool, &task.id, &summary, state, problem).await;
        updated.unwrap_or_else(|error| {
            tracing::warn!(reason = reason(&error), "cannot record how a backtest stands");
            true
        })
    };
    let report = async {
        loop {
            sleep(REPORT_EVERY).await;
            if !record(State::Running, None).await {
                cancel.cancel();
            }
        }
    };
    // A task of its own, as the detector does not yield.
    let replay = spawn(replay(all.clone(), task.clone(), progress, cancel.clone()));
    let result = tokio::select! {
        result = AbortOnDropHandle::new(replay) => {
            result.unwrap_or_else(|_| Err(anyhow!("Watchword failed while running it")))
        }
        never = report => never,
    };
    match result {
        Ok(()) => record(State::Done, None).await,
        Err(_) if all.stop.is_cancelled() => {
            record(State::Failed, Some("the server that ran it was stopped; start it again")).await
        }
        Err(error) => record(State::Failed, Some(&task.discreet(error.to_string()))).await,
    };
}

/// Returns only once the detector and the databases have stopped working.
pub(super) async fn replay(
    all: Backtests,
    task: Arc<Task>,
    progress: watch::Sender<Summary>,
    cancel: CancellationToken,
) -> Result<()> {
    let Some(_turn) = cancel.run_until_cancelled(all.running.acquire()).await else {
        bail!("it was cancelled");
    };
    let mut histories = Vec::new();
    for (name, database) in all.databases(&task.rule).await? {
        let tables = task.tables().filter(|wanted| wanted.source() == name).count();
        let history = within(&name, SILENCE, database.history(tables, Duration::ZERO)).await?;
        histories.push((name, Arc::new(history)));
    }
    let open = Vec::from_iter(histories.iter().map(|(_, history)| Arc::downgrade(history)));
    let ((say_why, mut why), watched, stop) = (oneshot::channel(), open.clone(), cancel.clone());
    let _watchdog = AbortOnDropHandle::new(spawn(async move {
        let _ = say_why.send(match timeout(LONGEST, give_way(watched)).await {
            Ok(Err(error)) => error,
            Err(_) => anyhow!("it ran for an hour; give a shorter period with from and to"),
        });
        stop.cancel();
    }));
    let mut work = pin!(async {
        let (merge, rows) = merge(&task, histories).await?;
        if task.tracer.is_some() && rows > MOST_ROWS {
            bail!("they are {rows}, and it reads at most {MOST_ROWS}; ask for a key or a time");
        }
        let mut job = Detecting::new(&all, task.clone(), rows, progress, &cancel);
        runner::run(merge, &mut job).await
    });
    let result = cancel.run_until_cancelled(&mut work).await;
    for history in open.iter().filter_map(Weak::upgrade) {
        let _ = history.interrupt().await;
    }
    match (result, why.try_recv()) {
        (Some(Ok(())), _) => Ok(()),
        (_, Ok(error)) | (Some(Err(error)), _) => Err(error),
        (None, _) => bail!("it was cancelled"),
    }
}

/// A source for each table, and how many rows they have. At one time, the table that the rule
/// names first goes first.
async fn merge(task: &Task, histories: Vec<(String, Arc<History>)>) -> Result<(Merge, u64)> {
    let (mut merge, mut total) = (Merge::default(), 0);
    for (place, wanted) in task.tables().enumerate() {
        let name = wanted.source();
        let (_, history) =
            histories.iter().find(|(of, _)| of == name).context("a source has gone")?;
        let cursor = task.tables().take(place).filter(|other| other.source() == name).count();
        let (source, rows) = Replayed::open(history, cursor, &wanted).await?;
        merge.add(name, Box::new(source), None);
        total += rows;
    }
    Ok((merge, total))
}

/// Fails when a migration waits for a history, as that would hold up the application behind it.
async fn give_way(histories: Vec<Weak<History>>) -> Result<Infallible> {
    let open = || histories.iter().filter_map(Weak::upgrade);
    let mut in_the_way = FuturesUnordered::from_iter(open().map(|history| history.give_way()));
    let keep_alive = async {
        loop {
            sleep(KEEP_ALIVE).await;
            try_join_all(open().map(async |history| history.keep_alive().await)).await?;
        }
    };
    tokio::select! {
        Some(error) = in_the_way.next() => Err(error.into()),
        result = keep_alive => result,
    }
}
