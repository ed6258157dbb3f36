//! Where changes come from: the [contract](Source) that the runner reads by, and its kinds.
//!
//! [`Sources`] is the facilitator. It knows every registered database and site, and sends each
//! question to the one that can answer it.

mod ask;
pub mod capture;
pub mod clock;
pub mod columns;
mod contract;
pub mod database;
mod definition;
mod evaluator;
mod hold;
mod lanes;
mod log;
mod meter;
mod poll;
mod position;
mod query;
mod replay;
pub mod site;
mod writers;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use watchword_engine::Time;
use watchword_engine::sources::HOME;

pub use ask::Reading;
pub use contract::{
    Abilities, Batch, Cause, Content, Deadline, Demand, Interest, Item, Omission, Source, Unlogged,
    Watermark,
};
use definition::Address;
pub use definition::Definition;
pub use evaluator::{Evaluator, Patience};
pub use hold::{HELD, Hold};
pub use log::Tap;
pub use meter::{Cost, Limit};
pub use position::{LogPosition, PollPosition, Position, SitePosition};
pub use query::{Outcome, Query};
pub use replay::Replayed;
pub use writers::{Logged, Writer, Writers};

use crate::keyring::{self, Keyring, Secrets};
use crate::postgres::{self, Error, PgPool, Purpose};
use crate::setting;
use crate::source::database::Database;
use crate::source::site::Site;
use crate::store::sources::StoredSource;
use crate::store::{self, sources};
use crate::task::{boxed, lock};

/// How long another source gets for what takes milliseconds.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// Covers a busy table at the source, and at a site also its own sources.
pub const INSTALLING: Duration = Duration::from_secs(20);
/// A statement of a shard that is not answered in this time has lost its connection.
pub const SILENCE: Duration = Duration::from_secs(60);

/// Clones share their connections.
#[derive(Clone)]
pub struct Sources {
    pool: PgPool,
    home: Database,
    keyring: Keyring,
    hold: Hold,
    known: Arc<Mutex<HashMap<String, Registered>>>,
    lanes: Arc<lanes::BySource>,
    queries: Arc<query::Shared>,
}

/// A source as it is defined, and the way to it.
#[derive(Clone)]
pub struct Registered {
    pub name: String,
    pub definition: Definition,
    pub link: Link,
}

#[derive(Clone)]
pub enum Link {
    /// With connections for SQL actions.
    Database(Database, PgPool),
    Site(Site),
}

impl Sources {
    pub fn new(pool: PgPool, home: Database, keyring: Keyring) -> Self {
        Self {
            pool,
            home,
            keyring,
            hold: Hold::default(),
            known: Arc::default(),
            lanes: Arc::default(),
            queries: Arc::default(),
        }
    }

    pub fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    /// With the secrets that this process can open as text.
    pub fn definition(&self, stored: &StoredSource) -> Result<Definition, Error> {
        Ok(self.keyring.open(Definition::of(stored)?))
    }

    /// While `hold` is on, every source but the home database is as if it were down.
    pub fn under(self, hold: Hold) -> Self {
        Self { hold, ..self }
    }

    /// To our own tables.
    pub fn pool(&self) -> &PgPool {
        &self.pool
    }

    pub fn hold(&self) -> &Hold {
        &self.hold
    }

    pub fn home(&self) -> &Database {
        &self.home
    }

    /// A source as it is defined now, if there is one of that name.
    #[boxed]
    pub async fn find(&self, name: &str) -> Result<Option<Registered>, Error> {
        let Some(stored) = sources::get(&self.pool, name).await.map_err(of_store)? else {
            lock(&self.known).remove(name);
            return Ok(None);
        };
        let definition = self.definition(&stored)?;
        let known = lock(&self.known).get(name).filter(|it| it.definition == definition).cloned();
        if known.is_some() {
            return Ok(known);
        }
        let found = self.open(name, definition).await?;
        lock(&self.known).insert(name.into(), found.clone());
        Ok(Some(found))
    }

    pub async fn get(&self, name: &str) -> Result<Registered, Error> {
        self.find(name).await?.ok_or_else(|| Error::Refused(format!("there is no source {name:?}")))
    }

    /// Makes the way to a source. A database is not connected to until it is asked something.
    #[boxed]
    pub async fn open(&self, name: &str, definition: Definition) -> Result<Registered, Error> {
        // Like a lock, it says nothing of the work, which therefore waits.
        if definition.needs().iter().any(|need| keyring::is_key(need)) {
            return Err(Error::Busy(format!(
                "the secrets of the source {name} are encrypted under a key that this process lacks; \
                 `watchword status` says how to mend that"
            )));
        }
        if name != HOME && self.hold.is_on() {
            return Err(Error::Connection(format!("the source {name} is not used, as {HELD}")));
        }
        let refused = |why: String| Error::Refused(format!("the source {name}: {why}"));
        let link = match definition.address().map_err(refused)? {
            None => Link::Database(self.home.clone(), self.pool.clone()),
            Some(Address::Database(url)) => {
                let address = postgres::Address::parse(&url)?;
                let address = if definition.read_only { address.for_reading() } else { address };
                let actions = store::pool(&address, Purpose::Actions);
                Link::Database(Database::open(&address, !definition.read_only), actions)
            }
            Some(Address::Site(url)) => {
                let credentials = definition.credentials.as_ref();
                let credentials = credentials.map(|it| it.resolve("credentials", setting::text));
                let credentials = credentials.transpose().map_err(refused)?;
                let site = definition.site.as_deref();
                let site = Site::connect(&url, credentials.as_deref(), site.unwrap_or(name));
                Link::Site(within(name, PATIENCE, site).await?.of(definition.installation.clone()))
            }
        };
        Ok(Registered { name: name.into(), definition, link })
    }

    /// Connections for SQL actions in a source, and its `zone`.
    pub async fn writable(&self, name: &str) -> Result<(PgPool, Option<String>), Error> {
        let Registered { link, definition, .. } = self.get(name).await?;
        match link {
            Link::Database(_, pool) if !definition.read_only => Ok((pool, definition.zone)),
            _ => Err(Error::Refused(format!("{name} is a site or read_only, and takes no SQL"))),
        }
    }

    /// What a database that is this source of ours has written in it.
    pub async fn claim_of(&self, name: &str) -> Result<String, Error> {
        Ok(format!("{}/{name}", sources::installation(&self.pool).await.map_err(of_store)?))
    }
}

impl Registered {
    pub fn database(&self) -> Result<&Database, Error> {
        match &self.link {
            Link::Database(source, _) => Ok(source),
            Link::Site(_) => {
                Err(Error::Refused(format!("{} is a site, and no database", self.name)))
            }
        }
    }

    /// Its database, if our triggers and log are installed there.
    pub fn with_log(&self) -> Option<&Database> {
        self.database().ok().filter(|_| !self.definition.read_only)
    }

    pub fn site(&self) -> Result<&Site, Error> {
        match &self.link {
            Link::Site(site) => Ok(site),
            Link::Database(..) => Err(Error::Refused(format!("{} is no site", self.name))),
        }
    }

    pub async fn clock(&self) -> Result<Time, Error> {
        match &self.link {
            Link::Database(source, _) => within(&self.name, PATIENCE, source.clock()).await,
            Link::Site(site) => within(&self.name, PATIENCE, site.clock()).await,
        }
    }
}

/// Gives up on a source that has frozen, and names one that cannot be reached.
pub async fn within<T>(
    name: &str,
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    if name == HOME {
        return work.await;
    }
    let why = match tokio::time::timeout(limit, work).await {
        Ok(Err(Error::Connection(why))) => why,
        Ok(other) => return other,
        Err(_) => format!("no answer within {} seconds", limit.as_secs()),
    };
    Err(Error::Connection(format!("the source {name} cannot be reached: {why}")))
}

pub fn of_store(error: sqlx::Error) -> Error {
    Error::Connection(format!("the home database is not available: {}", store::reason(&error)))
}
