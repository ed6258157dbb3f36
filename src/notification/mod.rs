//! The notification agent: keeps every source's triggers in step with the rules, tells the rules
//! what is wrong with their tables, and prunes the logs. `docs/capture.md` says what is installed.
//!
//! Each source is maintained under a lock that every edit which uses it takes too, so nothing is
//! removed that an edit is about to need.

mod log;
mod problems;

use std::time::Duration;

use futures_util::future::join_all;
use sqlx::PgConnection;
use tokio::time::sleep;
use watchword_engine::sources::HOME;

pub use problems::source_of;

use crate::definitions::{Error, Registry};
use crate::firing;
use crate::postgres::{PgPool, Purpose};
use crate::source::clock::Offset;
use crate::source::database::TableName;
use crate::source::{INSTALLING, PATIENCE, Registered, Sources, capture, within};
use crate::store::sources::{self, KIND, Standing, StoredSource};
use crate::store::{filters, groups, locks, rules, tahs};
use crate::task::repeat;

const EVERY: Duration = Duration::from_secs(3);

pub struct Agent {
    pool: PgPool,
    registry: Registry,
    sources: Sources,
    max_log: i64,
}

impl Agent {
    pub fn new(pool: PgPool, registry: Registry, sources: Sources, max_log: i64) -> Self {
        Self { pool, registry, sources, max_log }
    }

    /// Runs for as long as it is polled. A source that hangs does not hold up the home database.
    pub async fn run(self) {
        let home =
            repeat(EVERY, "cannot maintain the triggers or the log", || self.maintain_home());
        let sweep =
            repeat(EVERY, "cannot hide values in stored firings", || firing::sweep(&self.pool));
        let prune = repeat(EVERY, "cannot remove old versions of TAHs", || self.prune_tahs());
        tokio::join!(home, sweep, prune, self.maintain_others());
    }

    async fn prune_tahs(&self) -> Result<(), Error> {
        let spare = tahs::spare_versions(&self.pool).await?;
        for (name, version) in &spare {
            tahs::find_last_firing(&self.pool, name, *version).await?;
        }
        if !spare.is_empty() {
            let mut edit = self.registry.begin().await?;
            tahs::prune(&mut edit.tx).await?;
            edit.end().await?;
        }
        Ok(groups::prune(&self.pool).await?)
    }

    async fn maintain_home(&self) -> Result<(), Error> {
        let mut edit = self.registry.begin().await?;
        // Left by an edit that failed.
        filters::release(&mut edit.tx).await?;
        self.maintain(&mut edit.tx, &self.sources.get(HOME).await?).await?;
        edit.end().await
    }

    async fn maintain_others(&self) {
        loop {
            // Only the home database can fail here, and its own round says so.
            let all = sources::list(&self.pool, None, i64::MAX).await.unwrap_or_default();
            let others = all.iter().filter(|stored| stored.name != HOME);
            join_all(others.map(|stored| self.note_standing(stored))).await;
            sleep(EVERY).await;
        }
    }

    async fn note_standing(&self, stored: &StoredSource) -> sqlx::Result<()> {
        let (name, mut standing) = (&stored.name, Standing::default());
        let maintained = self.maintain_other(name, &mut standing).await;
        standing.problem = maintained.err().map(|error| error.to_string());
        match (&stored.standing.problem, &standing.problem) {
            (None, Some(why)) => {
                tracing::warn!(source = name, why, "a source cannot be maintained")
            }
            (Some(_), None) => tracing::info!(source = name, "a source works again"),
            _ => {}
        }
        sources::set_standing(&self.pool, name, &standing).await
    }

    async fn maintain_other(&self, name: &str, standing: &mut Standing) -> Result<(), Error> {
        let Some(registered) = self.sources.find(name).await? else { return Ok(()) };
        // Once without the lock, which a source that is down would only keep from edits.
        registered.clock().await?;
        let offset = Offset::measure(self.sources.home(), registered.clock()).await?;
        standing.clock_offset_seconds = Some(offset.ahead() as f64 / 1e6);
        standing.clock_error_seconds = Some(offset.error() as f64 / 1e6);
        if let Some(database) = registered.with_log() {
            within(name, PATIENCE, database.set_max_log(self.max_log)).await?;
            standing.max_log_bytes = Some(self.max_log);
            let health = within(name, PATIENCE, database.health()).await?;
            (standing.log_bytes, standing.is_switched_off) =
                (Some(health.log_bytes), !health.capturing);
        }
        let mut tx = self.pool.for_purpose(Purpose::Upkeep).begin().await?;
        locks::resource_briefly(&mut tx, KIND, name).await?;
        if let Some(registered) = self.sources.find(name).await? {
            self.maintain(&mut tx, &registered).await?;
        }
        Ok(tx.commit().await?)
    }

    async fn maintain(&self, tx: &mut PgConnection, registered: &Registered) -> Result<(), Error> {
        if let Some(database) = registered.with_log() {
            within(&registered.name, PATIENCE, database.resume_capture()).await?;
        }
        let (name, findings) = (&registered.name, self.sources.reconcile(tx, registered).await?);
        if let Some(database) = registered.with_log() {
            within(name, INSTALLING, capture::report_gaps(&self.pool, name, database)).await?;
            problems::report(&self.pool, name, &findings).await?;
            within(name, INSTALLING, log::keep_small(tx, name, database)).await?;
        }
        let watched = rules::tables(&mut *tx).await?.into_iter().filter(|(of, ..)| of == name);
        let watched = watched.map(|(_, schema, name)| TableName { schema, name }).collect();
        Ok(within(name, INSTALLING, registered.follow_columns(tx, &watched)).await?)
    }
}
