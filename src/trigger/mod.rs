//! The trigger agent: holds leases on shards, runs each, and has capture tended.

mod changes;
mod commit;
mod firing;
mod rule;
mod shard;
mod version;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sqlx::PgPool;
use sqlx::postgres::PgListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use ulid::Ulid;

use crate::health::Reporter;
use crate::notification::Source;
use crate::rules::{Error, Registry};
use crate::store::shards::{self, Lease};
use crate::store::{self, Database};

/// A frozen agent's shards are taken over after this long, and a dead one's at once.
const LEASE: Duration = Duration::from_secs(6);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const TEND_EVERY: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// The shared shard waits on nothing slow, so this long without a turn is a fault.
const STALLED_AFTER: Duration = Duration::from_secs(15);
const CONNECTIONS: u32 = 8;

pub struct Agent {
    name: String,
    pool: PgPool,
    source: Source,
    registry: Registry,
}

/// When a shard last finished a turn, or why it could not.
#[derive(Clone)]
struct Pulse(Arc<Mutex<Result<Instant, String>>>);

impl Pulse {
    fn set(&self, state: Result<Instant, String>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = state;
    }

    fn trouble(&self, lease: Lease) -> Option<String> {
        match &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Ok(at) => (lease.is_shared && at.elapsed() > STALLED_AFTER)
                .then(|| "the detector has stalled".into()),
            Err(why) => Some(why.clone()),
        }
    }
}

type Running = HashMap<Lease, (AbortOnDropHandle<()>, Pulse)>;

impl Agent {
    pub fn new(database: &Database, source: Source, registry: Registry) -> Self {
        Self {
            name: Ulid::generate().to_string(),
            pool: database.separate_pool(CONNECTIONS),
            source,
            registry,
        }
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
        listener.listen(shards::CHANNEL).await?;
        loop {
            let held = timeout(LEASE, shards::hold(&mut listener, &self.name, LEASE)).await;
            let held = held.map_err(|_| store::no_answer(LEASE))??;
            running.retain(|lease, (task, _)| held.contains(lease) && !task.is_finished());
            for lease in held {
                running.entry(lease).or_insert_with(|| {
                    let pulse = Pulse(Arc::new(Mutex::new(Ok(Instant::now()))));
                    let shard =
                        shard::run(self.pool.clone(), self.source.clone(), lease, pulse.clone());
                    (AbortOnDropHandle::new(tokio::spawn(shard)), pulse)
                });
            }
            match running.iter().find_map(|(lease, (_, pulse))| pulse.trouble(*lease)) {
                Some(why) => health.failing(&why),
                None => health.working(),
            }
            if let Ok(notified) = timeout(RENEW_EVERY, listener.try_recv()).await {
                notified?;
            }
        }
    }

    async fn tend(&self) {
        let mut last = None;
        loop {
            let error = self.registry.tend_capture().await.err().as_ref().map(Error::to_string);
            if let Some(error) = error.as_ref().filter(|_| error != last) {
                tracing::warn!(error, "cannot check the triggers or prune the log; trying again");
            }
            last = error;
            sleep(TEND_EVERY).await;
        }
    }
}
