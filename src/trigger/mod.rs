//! The trigger agent: holds leases on its share of the shards, and runs each.

mod balance;
mod barriers;
mod burst;
mod commit;
mod costs;
mod crew;
mod dispatch;
mod error;
pub mod inspect;
pub mod listing;
mod page;
mod pulse;
pub mod questions;
mod record;
mod rule;
mod schema;
mod shard;
mod silences;
mod version;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use self::crew::Crew;
use self::pulse::Pulse;
use self::record::{Recorder, Records};
use crate::definitions::Registry;
use crate::health::Reporter;
use crate::postgres::{PgPool, Purpose};
use crate::source::Sources;
use crate::source::site::Site;
use crate::store::handover::Handover;
use crate::store::shards::{self, Held, LEASE, Lease};
use crate::store::{self, Store, agents};
use crate::task::{repeat, spawn};

const RENEW_EVERY: Duration = Duration::from_secs(1);
const SPLIT_EVERY: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(500);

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
    crew: Crew,
    records: Records,
    handover: Handover,
}

type Running = HashMap<Lease, (AbortOnDropHandle<()>, Pulse, Arc<Recorder>, DropGuard)>;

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
        let context =
            Context { pool, sources, site, barriers, crew: Crew::default(), records, handover };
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
            let is_held = |lease: &Lease| held.iter().any(|it| it.lease == *lease);
            let ended = running.extract_if(|lease, it| !is_held(lease) || it.0.is_finished());
            // Their records are there to be taken up until the new leases have started.
            let ended = Vec::from_iter(ended.map(|(_, (_, _, recorder, _))| recorder));
            for held @ &Held { lease, .. } in &held {
                let (_, pulse, ..) = running.entry(lease).or_insert_with(|| {
                    let (pulse, guard) = Pulse::new();
                    let recorder = self.context.records.start(lease.id);
                    let shard =
                        shard::run(self.context.clone(), lease, pulse.clone(), recorder.clone());
                    (AbortOnDropHandle::new(spawn(shard)), pulse, recorder, guard)
                });
                pulse.heed(held);
            }
            drop(ended);
            report(running, &held, health);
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
    async fn take_share(&self) -> sqlx::Result<Vec<Held>> {
        let mut own = self.database.own().await?;
        let conn = &mut *own.conn;
        // A notification is only a hint: it is lost with its connection.
        let latest = store::barriers::latest(&mut *conn).await?;
        self.context.barriers.send_if_modified(|known| std::mem::replace(known, latest) != latest);
        let agents = agents::offer(&mut *conn, &self.name, LEASE).await?;
        let all = shards::survey(&mut *conn).await?;
        let moves = balance::plan(&self.name, &agents, &all);
        if !moves.give_up.is_empty() {
            shards::give_up(&mut *conn, &self.name, &moves.give_up).await?;
        }
        let held = shards::hold(conn, &self.name, &moves.take, LEASE).await?;
        own.keep();
        self.context.crew.count(all.len().max(held.len()));
        Ok(held)
    }
}

fn report(running: &Running, held: &[Held], health: &Reporter) {
    let (mut failure, mut troubles) = (None, Vec::new());
    for held @ Held { lease, .. } in held {
        let trouble = running.get(lease).and_then(|(_, pulse, ..)| pulse.trouble(held));
        let Some((why, is_failure)) = trouble else { continue };
        if is_failure {
            failure = Some(format!("shard {}: {why}", lease.id));
        }
        troubles.push(health.trouble(Some(lease.id), why));
    }
    health.report(failure.as_deref(), troubles);
}
