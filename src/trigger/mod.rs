//! The trigger agent: holds leases on its share of the shards, runs each, and has capture tended.

mod balance;
mod behind;
mod changes;
mod commit;
mod firing;
mod grace;
mod merge;
mod rule;
mod shard;
mod version;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sqlx::PgPool;
use sqlx::postgres::PgListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::definitions::{Error, Registry};
use crate::health::Reporter;
use crate::postgres::Purpose;
use crate::source::Sources;
use crate::source::site::Site;
use crate::store::shards::{self, Lease};
use crate::store::{self, Store, agents};

/// A frozen agent's shards are taken over after this long, and a dead one's at once.
const LEASE: Duration = Duration::from_secs(6);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const TEND_EVERY: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A shard that takes this long over a turn is reported.
const STALLED_AFTER: Duration = Duration::from_secs(15);
/// A statement of a shard that is not answered in this time has lost its connection.
const SILENCE: Duration = Duration::from_secs(60);

pub struct Agent {
    name: String,
    pool: PgPool,
    registry: Registry,
    site: Option<Site>,
    hurry: watch::Sender<()>,
}

/// What a shard works with.
struct Context {
    pool: PgPool,
    sources: Sources,
    /// This process's link to its parent.
    site: Option<Site>,
    /// Changes when someone waits for the shards that merge feeds.
    hurried: watch::Receiver<()>,
}

/// When a shard last finished a turn, or why it could not.
#[derive(Clone)]
struct Pulse(Arc<Mutex<Result<Instant, String>>>);

impl Pulse {
    fn set(&self, state: Result<Instant, String>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = state;
    }

    /// What is wrong, and whether that is the agent's failure. A rule that has a shard of its own
    /// may be slow, but a shared shard waits on nothing.
    fn trouble(&self, lease: Lease) -> Option<(String, bool)> {
        match &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Ok(at) if at.elapsed() <= STALLED_AFTER => None,
            Ok(at) => {
                let seconds = at.elapsed().as_secs();
                Some((format!("its detector has stalled for {seconds} seconds"), lease.is_shared))
            }
            Err(why) => Some((why.clone(), true)),
        }
    }
}

type Running = HashMap<Lease, (AbortOnDropHandle<()>, Pulse)>;

impl Agent {
    pub fn new(name: &str, database: &Store, registry: Registry, site: Option<Site>) -> Self {
        let pool = database.pool_for(Purpose::Shards);
        Self { name: name.into(), pool, registry, site, hurry: watch::Sender::default() }
    }

    /// Runs until `stop`. Work that is not committed then is simply done again by the next agent.
    pub async fn run(self, health: Reporter, stop: CancellationToken) {
        let mut running = Running::new();
        let lead = async {
            loop {
                let Err(error) = self.lead(&mut running, &health).await;
                health.failing(&store::reason(&error));
                sleep(RETRY_AFTER).await;
            }
        };
        tokio::select! {
            () = stop.cancelled() => {}
            () = lead => {}
            () = self.tend() => {}
            () = self.tend_sources() => {}
        }
        drop(running);
        // Closing the connection that the leases name frees them.
        let _ = timeout(Duration::from_secs(1), self.pool.close()).await;
    }

    async fn lead(
        &self,
        running: &mut Running,
        health: &Reporter,
    ) -> sqlx::Result<std::convert::Infallible> {
        let mut listener = PgListener::connect_with(&self.pool).await?;
        store::within(LEASE, listener.listen(shards::CHANNEL)).await?;
        loop {
            let held = store::within(LEASE, self.take_share(&mut listener)).await?;
            running.retain(|lease, (task, _)| held.contains(lease) && !task.is_finished());
            for lease in held {
                running.entry(lease).or_insert_with(|| {
                    let pulse = Pulse(Arc::new(Mutex::new(Ok(Instant::now()))));
                    let shard = shard::run(self.context(), lease, pulse.clone());
                    (AbortOnDropHandle::new(tokio::spawn(shard)), pulse)
                });
            }
            report(running, health);
            if let Ok(notified) = timeout(RENEW_EVERY, listener.try_recv()).await {
                notified?;
                self.hurry.send_replace(());
            }
        }
    }

    /// Takes and gives up leases towards an even spread, and gives those that are ours.
    async fn take_share(&self, conn: &mut PgListener) -> sqlx::Result<Vec<Lease>> {
        let agents = agents::offer(&mut *conn, &self.name, LEASE).await?;
        let moves = balance::plan(&self.name, &agents, &shards::survey(&mut *conn).await?);
        if !moves.give_up.is_empty() {
            shards::give_up(&mut *conn, &self.name, &moves.give_up).await?;
        }
        shards::hold(conn, &self.name, &moves.take, LEASE).await
    }

    fn context(&self) -> Context {
        let (pool, sources) = (self.pool.clone(), self.registry.sources().clone());
        Context { pool, sources, site: self.site.clone(), hurried: self.hurry.subscribe() }
    }

    /// Apart from the home database, which one that hangs must not hold up.
    async fn tend_sources(&self) {
        loop {
            // Only the home database can fail this, and `tend` says so.
            let _ = self.registry.tend_sources().await;
            sleep(TEND_EVERY).await;
        }
    }

    async fn tend(&self) {
        let mut last = None;
        loop {
            let tended = self.registry.tend_capture().await.and(self.registry.spread().await);
            let error = tended.err().as_ref().map(Error::to_string);
            if let Some(error) = error.as_ref().filter(|_| error != last) {
                tracing::warn!(
                    error,
                    "cannot tend the triggers, the log or the shards; trying again"
                );
            }
            last = error;
            sleep(TEND_EVERY).await;
        }
    }
}

fn report(running: &Running, health: &Reporter) {
    let (mut failure, mut troubles) = (None, Vec::new());
    for (lease, (_, pulse)) in running {
        let Some((why, is_failure)) = pulse.trouble(*lease) else { continue };
        if is_failure {
            failure = Some(format!("shard {}: {why}", lease.id));
        }
        troubles.push(health.trouble(Some(lease.id), why));
    }
    health.report(failure.as_deref(), troubles);
}
