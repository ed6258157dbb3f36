//! One backtest from start to end. Reading, detecting and storing overlap, with short queues between.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::detect::Detecting;
use super::{Backtests, Summary, Task, read};
use crate::store::backtests::{self, State};
use crate::store::reason;

const REPORT_EVERY: Duration = Duration::from_millis(500);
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
    let result = tokio::select! {
        result = replay(all, &task, progress, &cancel) => result,
        never = report => never,
    };
    match result {
        Ok(()) => record(State::Done, None).await,
        Err(_) if all.stop.is_cancelled() => {
            record(State::Failed, Some("the server that ran it was stopped; start it again")).await
        }
        Err(error) => record(State::Failed, Some(&error.to_string())).await,
    };
}

/// Returns only once the detector's thread and the source have stopped working.
async fn replay(
    all: &Backtests,
    task: &Arc<Task>,
    progress: watch::Sender<Summary>,
    cancel: &CancellationToken,
) -> Result<()> {
    let Some(_turn) = cancel.run_until_cancelled(all.running.acquire()).await else {
        bail!("it was cancelled");
    };
    let tables = task.rule.compiled.plan.tables().len();
    let mut history = Some(all.source_of(&task.rule).await?.history(tables).await?);
    let (pages, feeds) = read::queues(task);
    let (firings, to_store) = mpsc::channel(2);
    let detecting = Detecting::new(task.clone(), all.sources.clone(), firings, progress, cancel);
    let mut thread = tokio::task::spawn_blocking(move || detecting.run(feeds));
    let mut is_detecting = true;
    let detect = async {
        let ended = (&mut thread).await;
        is_detecting = false;
        ended.map_err(|_| anyhow!("Watchword failed while running it"))?
    };
    let read = async {
        if let Some(history) = &history {
            read::all(history, task, pages).await?;
        }
        history = None;
        Ok(())
    };
    // A reader that fails closes its queues, so its error is looked at before what follows from it.
    let work = async { tokio::try_join!(biased; read, store(all, task, to_store), detect) };
    let result = match cancel.run_until_cancelled(timeout(LONGEST, work)).await {
        Some(Ok(result)) => result.map(drop),
        Some(Err(_)) => Err(anyhow!("it ran for an hour; give a shorter period with from and to")),
        None => Err(anyhow!("it was cancelled")),
    };
    cancel.cancel();
    if let Some(history) = history {
        let _ = history.interrupt().await;
    }
    if is_detecting {
        let _ = thread.await;
    }
    result
}

async fn store(
    all: &Backtests,
    task: &Task,
    mut firings: mpsc::Receiver<Vec<String>>,
) -> Result<()> {
    let mut stored = 0;
    while let Some(bodies) = firings.recv().await {
        let added = backtests::add_firings(&all.pool, &task.id, stored, &bodies).await;
        added.map_err(|error| anyhow!("its firings cannot be stored: {}", reason(&error)))?;
        stored += bodies.len() as i64;
    }
    Ok(())
}
