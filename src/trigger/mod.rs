//! The trigger agent: holds leases on its share of the shards, and runs each.

mod balance;
mod barriers;
mod commit;
mod dispatch;
mod error;
pub mod inspect;
pub mod listing;
mod page;
pub mod questions;
mod record;
mod rule;
mod schema;
mod shard;
mod silences;
mod version;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::record::{Recorder, Records};
use crate::definitions::Registry;
use crate::health::Reporter;
use crate::postgres::{PgPool, Purpose};
use crate::source::Sources;
use crate::source::site::Site;
use crate::store::handover::Handover;
use crate::store::shards::{self, LEASE, Lease};
use crate::store::{self, Store, agents};
use crate::task::{lock, repeat};

const RENEW_EVERY: Duration = Duration::from_secs(1);
const SPLIT_EVERY: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A shard that takes this long over a turn is reported.
const STALLED_AFTER: Duration = Duration::from_secs(15);

pub struct Agent {
    name: String,
    database: Store,
    registry: Registry,
    context: Context,
}

/// What a shard works with.
#[derive(Clone)]
struct Context {
    pool: PgPool,
    sources: Sources,
    /// This process's link to its parent.
    site: Option<Site>,
    /// The number of the latest barrier.
    barriers: watch::Sender<i64>,
    records: Records,
    handover: Handover,
}

/// When a shard last finished a turn, or why it could not and whether that is the agent's failure.
#[derive(Clone)]
struct Pulse(Arc<Mutex<Result<Instant, (String, bool)>>>);

impl Pulse {
    fn set(&self, state: Result<Instant, (String, bool)>) {
        *lock(&self.0) = state;
    }

    /// What is wrong, and whether that is the agent's failure. A rule that has a shard of its own
    /// may be slow, but a shared shard waits on nothing.
    fn trouble(&self, lease: Lease) -> Option<(String, bool)> {
        match &*lock(&self.0) {
            Ok(at) if at.elapsed() <= STALLED_AFTER => None,
            Ok(at) => {
                let seconds = at.elapsed().as_secs();
                Some((format!("its detector has stalled for {seconds} seconds"), lease.is_shared))
            }
            Err(trouble) => Some(trouble.clone()),
        }
    }
}

type Running = HashMap<Lease, (AbortOnDropHandle<()>, Pulse, Arc<Recorder>)>;

impl Agent {
    pub fn new(
        name: &str,
        database: &Store,
        registry: Registry,
        site: Option<Site>,
        max_trace: usize,
    ) -> Self {
        let (pool, sources) =
            (database.pool.for_purpose(Purpose::Shards), registry.sources().clone());
        let (barriers, records) = (watch::Sender::default(), Records::new(max_trace));
        let handover = database.handover.clone();
        let context = Context { pool, sources, site, barriers, records, handover };
        Self { name: name.into(), database: database.clone(), registry, context }
    }

    /// Runs until `stop`, and its leases end with the heartbeat's connection.
    /// Work that is not committed then is simply done again by the next agent.
    pub async fn run(self, health: Reporter, stop: CancellationToken) {
        let mut running = Running::new();
        let lead = async {
            loop {
                let Err(error) = self.lead(&mut running, &health).await;
                health.failing(&store::reason(&error));
                sleep(RETRY_AFTER).await;
            }
        };
        let Context { sources, records, .. } = &self.context;
        tokio::select! {
            () = stop.cancelled() => {}
            () = questions::answer(&self.database.pool, sources, &self.name, records) => {}
            () = lead => {}
            () = repeat(SPLIT_EVERY, "cannot split a shard", || self.registry.spread()) => {}
        }
    }

    async fn lead(
        &self,
        running: &mut Running,
        health: &Reporter,
    ) -> sqlx::Result<std::convert::Infallible> {
        let Context { sources, barriers, .. } = &self.context;
        let [mut of_shards, mut of_barriers] = [shards::CHANNEL, store::barriers::CHANNEL]
            .map(|channel| sources.home().listen(channel));
        loop {
            let held = store::within(LEASE, self.take_share()).await?;
            let ended = running.extract_if(|lease, it| !held.contains(lease) || it.0.is_finished());
            // Their records are there to be taken up until the new leases have started.
            let ended = Vec::from_iter(ended.map(|(_, (_, _, recorder))| recorder));
            for lease in held {
                running.entry(lease).or_insert_with(|| {
                    let pulse = Pulse(Arc::new(Mutex::new(Ok(Instant::now()))));
                    let recorder = self.context.records.start(lease.id);
                    let shard =
                        shard::run(self.context.clone(), lease, pulse.clone(), recorder.clone());
                    (AbortOnDropHandle::new(tokio::spawn(shard)), pulse, recorder)
                });
            }
            drop(ended);
            report(running, health);
            let mut renewal = pin!(sleep(RENEW_EVERY));
            loop {
                let number = tokio::select! {
                    () = &mut renewal => None,
                    _ = of_shards.heard() => None,
                    number = of_barriers.heard() => number.parse::<i64>().ok(),
                };
                let Some(barrier) = number else { break };
                barriers.send_modify(|known| *known = barrier.max(*known));
            }
        }
    }

    /// Takes and gives up leases towards an even spread, and gives those that are ours.
    async fn take_share(&self) -> sqlx::Result<Vec<Lease>> {
        let mut own = self.database.own().await?;
        let conn = &mut *own.conn;
        // A notification is only a hint: it is lost with its connection.
        let latest = store::barriers::latest(&mut *conn).await?;
        self.context.barriers.send_if_modified(|known| std::mem::replace(known, latest) != latest);
        let agents = agents::offer(&mut *conn, &self.name, LEASE).await?;
        let moves = balance::plan(&self.name, &agents, &shards::survey(&mut *conn).await?);
        if !moves.give_up.is_empty() {
            shards::give_up(&mut *conn, &self.name, &moves.give_up).await?;
        }
        let held = shards::hold(conn, &self.name, &moves.take, LEASE).await?;
        own.keep();
        Ok(held)
    }
}

fn report(running: &Running, health: &Reporter) {
    let (mut failure, mut troubles) = (None, Vec::new());
    for (lease, (_, pulse, _)) in running {
        let Some((why, is_failure)) = pulse.trouble(*lease) else { continue };
        if is_failure {
            failure = Some(format!("shard {}: {why}", lease.id));
        }
        troubles.push(health.trouble(Some(lease.id), why));
    }
    health.report(failure.as_deref(), troubles);
}
