//! Tells a copy of the home database from the original, and holds the copy until it is confirmed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::sleep;

use crate::postgres::PgPool;
use crate::source::Hold;
use crate::source::database::{Check, Level};
use crate::store::{self, Store, home};

const EVERY: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(10);

pub(super) const HINT: &str = "if it takes the original's place, run `watchword restore confirm`; \
    if it is for testing, leave it so, or first point its actions and sources elsewhere";

pub(super) fn message(why: &str) -> String {
    format!(
        "the database {why}, so webhooks, mail, NATS, other sources and sites are held, and nothing is lost"
    )
}

/// One process's view of its home database.
#[derive(Clone)]
pub struct Whereabouts {
    database: Store,
    /// Those by which it reaches the database.
    pub addresses: Arc<[String]>,
    pub hold: Hold,
}

impl Whereabouts {
    /// It comes before anything is sent.
    pub async fn find(
        database: &Store,
        addresses: Vec<String>,
        confirms: bool,
    ) -> anyhow::Result<Self> {
        let failed =
            |error| anyhow!("cannot tell if the database is a copy: {}", store::reason(&error));
        let why = home::arrive(&database.pool, &addresses).await.map_err(failed)?;
        let (addresses, hold) = (addresses.into(), Hold::new(why.is_some()));
        let found = Self { database: database.clone(), addresses, hold };
        match why {
            Some(_) if confirms => drop(found.confirm().await.map_err(failed)?),
            Some(why) => tracing::error!("restored: {}; {HINT}", message(&why)),
            None if confirms => tracing::warn!(
                "--confirm-restore has nothing to confirm; take it out, or it will confirm a copy too"
            ),
            None => {}
        }
        Ok(found)
    }

    /// Gives whether anything was held.
    pub async fn confirm(&self) -> sqlx::Result<bool> {
        let was_held = home::confirm(&self.database.pool, &self.addresses).await?;
        self.hold.lift();
        Ok(was_held)
    }

    /// Runs for as long as it is polled. The agents report an outage themselves.
    pub async fn follow(self) {
        loop {
            let _ = store::within(SILENCE, self.look()).await;
            sleep(EVERY).await;
        }
    }

    async fn look(&self) -> sqlx::Result<()> {
        let mut own = self.database.own().await?;
        if !self.hold.is_on() {
            home::stay(&mut *own.conn, &self.addresses).await?;
        } else if home::held_because(&mut *own.conn).await?.is_none() {
            self.hold.lift();
        }
        own.keep();
        Ok(())
    }
}

/// What `doctor` says of a database that is held, or would be by a process at these addresses.
pub async fn examine(pool: &PgPool, addresses: &[String]) -> sqlx::Result<Option<Check>> {
    let why = home::verdict(pool, addresses).await?;
    Ok(why.map(|why| Check::new(Level::Warning, "restored", &message(&why), HINT)))
}
