//! Backtests: a rule's detector over the rows that its tables hold. One runs in the process that
//! was asked, and keeps its results in our tables, where every process finds them.

mod bands;
mod detect;
mod job;
mod tally;
mod trace;
mod tracer;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use ulid::Ulid;
use watchword_engine::Time;
use watchword_engine::compile::{Replayable, replayable};
use watchword_engine::row::{may_read_hidden, without_quoted};

pub use bands::Band;
pub use tally::Summary;

use crate::catalog::Resolver;
use crate::definitions::Error;
use crate::postgres::{PgPool, Purpose};
use crate::source::database::{Database, Wanted};
use crate::source::{Link, Sources};
use crate::store::backtests::{self, Asked, StoredBacktest};
use crate::task::boxed;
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
    /// If it is to tell what became of each row, and to store nothing.
    tracer: Option<tracer::Tracer>,
}

impl Task {
    fn tables(&self) -> impl Iterator<Item = Wanted<'_>> {
        let Task { rule, from, to, tracer, .. } = self;
        let tables = rule.compiled.plan.tables().iter().zip(&rule.times).enumerate();
        tables.map(|(at, (watched, times))| Wanted {
            only: tracer.as_ref().map_or(&[], |tracer| &tracer.only[at]),
            table: &watched.table,
            times,
            zone: rule.zone,
            from: *from,
            to: *to,
        })
    }

    /// Why it failed, without the values in that if the rows' times are made of hidden ones.
    fn discreet(&self, why: String) -> String {
        let reads = |it: Wanted<'_>| it.times.iter().any(|sql| may_read_hidden(sql, &[it.table]));
        if self.tables().any(reads) { without_quoted(&why) } else { why }
    }

    fn is_timeless(&self) -> bool {
        self.rule.times.iter().any(Vec::is_empty)
    }
}

impl Backtests {
    pub fn new(pool: PgPool, sources: Sources, stop: CancellationToken) -> Self {
        let [running, accepted] = [RUNNING.min(Purpose::History.limit()), ACCEPTED]
            .map(|count| Arc::new(Semaphore::new(count)));
        Self { pool, sources, running, accepted, jobs: TaskTracker::new(), stop }
    }

    /// Checks a rule, and starts to replay it over the period from `from` up to `to`.
    #[boxed]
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
        let mut resolver = Resolver::stored(&self.pool, &self.sources).await?;
        // No action runs, so none has to exist yet.
        resolver.catalog.actions = None;
        let rule = resolver.resolve(|catalog| replayable(text, catalog)).await?;
        self.databases(&rule).await?;
        let to = if rule.times.is_empty() { to.or(Some(crate::store::clock::now())) } else { to };
        let asked = Asked {
            source: text.into(),
            exact: rule.compiled.exact.clone(),
            warnings: serde_json::json!(rule.compiled.warnings).to_string(),
            from_time: from,
            to_time: to,
        };
        let [from, to] = [from, to].map(|time| time.map(|time| time.timestamp_micros()));
        let mut task = Task { id: Ulid::generate().to_string(), rule, from, to, tracer: None };
        check_period(&task).map_err(|why| Error::Invalid(why.into()))?;
        if task.rule.has_no_past() {
            let now = crate::store::clock::now().timestamp_micros();
            task.to = Some(task.rule.start_at(now));
        }
        let stored = backtests::create(&self.pool, &task.id, &asked).await?;
        let all = self.clone();
        self.jobs.spawn(async move {
            job::run(&all, task).await;
            drop(place);
            all.sweep().await;
        });
        Ok(stored)
    }

    /// The databases that a rule's rows are replayed from, each with its name.
    async fn databases(&self, rule: &Replayable) -> Result<Vec<(String, Database)>, Error> {
        let tables = rule.compiled.plan.tables().iter();
        let names = tables.map(|watched| watched.table.source.as_deref().unwrap_or(HOME));
        let mut databases = Vec::new();
        for name in BTreeSet::from_iter(names) {
            let Some(Link::Database(database, ..)) =
                self.sources.find(name).await?.map(|source| source.link)
            else {
                return Err(Error::Invalid(format!(
                    "a backtest cannot read the tables of {name}, as a site sends only results; \
                     backtest the rule at that site"
                )));
            };
            databases.push((name.into(), database));
        }
        Ok(databases)
    }

    pub async fn get(&self, id: &str) -> sqlx::Result<Option<StoredBacktest>> {
        self.fail_silent().await?;
        backtests::get(&self.pool, id).await
    }

    /// Removes old backtests until the service stops, and then waits for those of this process.
    pub async fn run(self) {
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
