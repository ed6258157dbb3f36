//! Backtests: a rule's detector over the rows that its tables hold. One runs in the process that
//! was asked, and keeps its results in our tables, where every process finds them.

mod detect;
mod job;
mod read;
mod tally;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::PgPool;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use ulid::Ulid;
use watchword_engine::Time;
use watchword_engine::compile::{Replayable, replayable};

pub use tally::Summary;

use crate::catalog::Resolver;
use crate::definitions::Error;
use crate::source::database::Database;
use crate::source::{Link, Sources};
use crate::store::backtests::{self, Asked, StoredBacktest};
use watchword_engine::sources::HOME;

/// How many run at once in a process, and how many it takes on, with those that wait.
const RUNNING: usize = 2;
const ACCEPTED: usize = 50;
/// A backtest whose process has not reported for this long has failed.
const SILENCE: Duration = Duration::from_secs(15);
const KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);
const KEPT_COUNT: i64 = 200;
const KEPT_BYTES: i64 = 512 << 20;
const SWEEP_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Backtests {
    pool: PgPool,
    sources: Sources,
    running: Arc<Semaphore>,
    accepted: Arc<Semaphore>,
    jobs: TaskTracker,
    stop: CancellationToken,
}

/// What to replay.
struct Task {
    id: String,
    rule: Replayable,
    from: Option<Time>,
    to: Option<Time>,
}

impl Task {
    fn is_timeless(&self) -> bool {
        self.rule.times.iter().any(Vec::is_empty)
    }
}

impl Backtests {
    pub fn new(pool: PgPool, sources: Sources, stop: CancellationToken) -> Self {
        let [running, accepted] = [RUNNING, ACCEPTED].map(|count| Arc::new(Semaphore::new(count)));
        Self { pool, sources, running, accepted, jobs: TaskTracker::new(), stop }
    }

    /// Checks a rule, and starts to replay it over the period from `from` up to `to`.
    pub async fn start(
        &self,
        text: &str,
        from: Option<DateTime<Utc>>,
        to: Option<DateTime<Utc>>,
    ) -> Result<StoredBacktest, Error> {
        let place = self.accepted.clone().try_acquire_owned().map_err(|_| {
            let why = format!("{ACCEPTED} backtests are under way; wait for some, or delete them");
            Error::Unavailable(why)
        })?;
        let mut resolver = Resolver::new(self.sources.clone());
        resolver.load(&mut *self.pool.acquire().await?).await?;
        // No action runs, so none has to exist yet.
        resolver.catalog.actions = None;
        let rule = resolver.resolve(|catalog| replayable(text, catalog)).await?;
        self.source_of(&rule).await?;
        let to = if rule.times.is_empty() { to.or(Some(Utc::now())) } else { to };
        let asked = Asked {
            source: text.into(),
            exact: rule.compiled.exact.clone(),
            warnings: serde_json::json!(rule.compiled.warnings).to_string(),
            from_time: from,
            to_time: to,
        };
        let [from, to] = [from, to].map(|time| time.map(|time| time.timestamp_micros()));
        let task = Task { id: Ulid::generate().to_string(), rule, from, to };
        check_period(&task).map_err(|why| Error::Invalid(why.into()))?;
        let stored = backtests::create(&self.pool, &task.id, &asked).await?;
        let own = self.clone();
        self.jobs.spawn(async move {
            job::run(&own, task).await;
            drop(place);
            own.sweep().await;
        });
        Ok(stored)
    }

    /// Rows are replayed from one snapshot, which only one database can give.
    async fn source_of(&self, rule: &Replayable) -> Result<Database, Error> {
        let tables = rule.compiled.plan.tables().iter();
        let mut names =
            BTreeSet::from_iter(tables.map(|own| own.table.source.as_deref().unwrap_or(HOME)));
        let open = self.sources.find(names.pop_first().unwrap_or(HOME)).await?;
        match open.filter(|open| names.is_empty() && !open.definition.read_only).map(|open| open.link) {
            Some(Link::Database(source, _)) => Ok(source),
            _ => Err(Error::Invalid(
                "a backtest reads one database, so its rule cannot span sources, or use a site or a \
                 read_only source".into(),
            )),
        }
    }

    pub async fn get(&self, id: &str) -> sqlx::Result<Option<StoredBacktest>> {
        self.fail_silent().await?;
        backtests::get(&self.pool, id).await
    }

    /// Removes old backtests until the service stops, and then waits for those of this process.
    pub async fn tend(self) {
        let sweep = async {
            loop {
                self.sweep().await;
                tokio::time::sleep(SWEEP_EVERY).await;
            }
        };
        self.stop.run_until_cancelled(sweep).await;
        self.jobs.close();
        self.jobs.wait().await;
    }

    async fn fail_silent(&self) -> sqlx::Result<()> {
        let why = "the server that ran it has died or lost the database; start it again";
        backtests::fail_silent(&self.pool, SILENCE, why).await
    }

    async fn sweep(&self) {
        let sweep = async {
            self.fail_silent().await?;
            backtests::prune(&self.pool, KEPT_FOR, KEPT_COUNT, KEPT_BYTES).await
        };
        if let Err(error) = sweep.await {
            let reason = crate::store::reason(&error);
            tracing::warn!(reason, "old backtests were not removed; trying again later");
        }
    }
}

fn check_period(task: &Task) -> Result<(), &'static str> {
    match (task.from, task.to) {
        (Some(from), Some(to)) if from >= to => Err("`from` must be before `to`"),
        (None, _) if task.rule.times.is_empty() => {
            Err("this rule reads no table, so its backtest needs `from` to say when it starts")
        }
        (Some(_), _) | (_, Some(_)) if task.is_timeless() => {
            Err("`from` and `to` need a rule with OCCURS AT, which says when each row happened")
        }
        _ => Ok(()),
    }
}
