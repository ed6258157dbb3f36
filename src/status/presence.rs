//! Tells the other processes, through the database, that this one is alive and how it is doing.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use sqlx::PgConnection;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::health::Health;
use crate::store::agents::{self, Identity};
use crate::store::{self, Store, clock};

const BEAT_EVERY: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(10);

pub struct Presence {
    database: Store,
    /// Its own, as the others take its end for ours.
    conn: Option<PgConnection>,
    identity: Identity,
    health: Health,
    /// The schema's newest migration when we started.
    migration: i64,
}

impl Presence {
    /// Makes the first report.
    pub async fn announce(database: Store, kinds: Vec<String>, health: Health) -> Result<Self> {
        let failed = |error| anyhow!("cannot register this process: {}", store::reason(&error));
        let identity = Identity {
            id: ulid::Ulid::generate().to_string(),
            kinds,
            host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: clock::read(&database.pool).await.map_err(failed)?,
        };
        let mut presence = Self { database, conn: None, identity, health, migration: 0 };
        presence.migration = presence.beat().await.map_err(failed)?;
        Ok(presence)
    }

    pub fn id(&self) -> &str {
        &self.identity.id
    }

    /// Reports until `stop`. Fails if a newer Watchword changes the schema under us.
    pub async fn run(mut self, stop: CancellationToken) -> Result<()> {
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
        if let Some(conn) = &mut self.conn {
            let _ = timeout(BEAT_EVERY, agents::leave(conn, &self.identity.id)).await;
        }
        Ok(())
    }

    /// Takes the connection out, so that any failure drops it.
    async fn beat(&mut self) -> sqlx::Result<i64> {
        let mut conn = match self.conn.take() {
            Some(conn) => conn,
            None => self.database.connect().await?,
        };
        let migration = agents::beat(&mut conn, &self.identity, &self.health.troubles()).await?;
        self.conn = Some(conn);
        Ok(migration)
    }
}
