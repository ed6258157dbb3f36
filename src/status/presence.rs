//! Tells the other processes, through the database, that this one is alive and how it is doing.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::health::{Health, Trouble};
use crate::postgres;
use crate::store::agents::{self, Identity};
use crate::store::{self, Store, clock};

const BEAT_EVERY: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(10);
/// Stands for the agent in a trouble that is the whole process's: a server's limit on connections.
pub(super) const CONNECTIONS: &str = "connections";

pub struct Presence {
    database: Store,
    identity: Identity,
    health: Health,
    /// The schema's newest migration when we started.
    migration: i64,
}

impl Presence {
    /// Makes the first report.
    pub async fn announce(
        database: Store,
        kinds: Vec<String>,
        holdings: Vec<String>,
        health: Health,
    ) -> Result<Self> {
        let failed = |error| anyhow!("cannot register this process: {}", store::reason(&error));
        let identity = Identity {
            id: ulid::Ulid::generate().to_string(),
            kinds,
            holdings,
            host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: clock::read(&database.pool).await.map_err(failed)?,
        };
        let mut presence = Self { database, identity, health, migration: 0 };
        presence.migration = presence.beat().await.map_err(failed)?;
        Ok(presence)
    }

    pub fn id(&self) -> &str {
        &self.identity.id
    }

    /// Reports until `stop`. Fails if a newer Watchword changes the schema under us.
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        while stop.run_until_cancelled(sleep(BEAT_EVERY)).await.is_some() {
            // The agents report an outage themselves.
            if let Some(Ok(Ok(migration))) =
                stop.run_until_cancelled(timeout(SILENCE, self.beat())).await
                && migration > self.migration
            {
                bail!(
                    "a newer Watchword has upgraded the schema watchword (to migration {migration}); \
                     upgrade this program"
                );
            }
        }
        let leave = async { agents::leave(&mut *self.database.own().await?.conn, self.id()).await };
        let _ = timeout(BEAT_EVERY, leave).await;
        Ok(())
    }

    async fn beat(&self) -> sqlx::Result<i64> {
        let (mut own, mut troubles) = (self.database.own().await?, self.health.troubles());
        let shortage = |reason| Trouble { agent: CONNECTIONS.into(), shard: None, reason };
        troubles.extend(postgres::shortages().into_iter().map(shortage));
        let migration = agents::beat(&mut *own.conn, &self.identity, &troubles).await?;
        own.keep();
        Ok(migration)
    }
}
