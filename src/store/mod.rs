//! Our tables in the home database. Fixed SQL lives here, one named function a statement.

#[macro_use]
mod macros;

pub mod actions;
pub mod agents;
pub mod alerts;
pub mod announced;
pub mod backtests;
pub mod barriers;
pub mod browse;
pub mod clock;
pub mod commit;
pub mod concepts;
pub mod deliveries;
pub mod dispatches;
pub mod events;
pub mod fates;
pub mod feeds;
pub mod filters;
pub mod firings;
pub mod groups;
pub mod handover;
pub mod holds;
pub mod home;
pub mod key;
pub mod locks;
mod migrate;
pub mod named;
pub mod needs;
pub mod profiles;
pub mod progress;
pub mod questions;
pub mod queue;
pub mod rules;
pub mod shards;
pub mod shelf;
pub mod silences;
pub mod sources;
pub mod staged;
pub mod state;
pub mod status;
pub mod streams;
pub mod sweep;
pub mod tahs;
pub mod text;
pub mod tokens;
pub mod uses;

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use chrono::{DateTime, Utc};
use tokio::sync::{Mutex, MutexGuard};

pub use migrate::scripts;

use crate::postgres::{Address, PgLease, PgPool, PgTransaction, Purpose};

/// Our sessions behave the same whatever the database or the role sets. Our tables go from empty
/// to large in a moment, so a plan made earlier is not kept. What a flood writes goes to the disk bit
/// by bit, and so does its `VACUUM`: in one burst either would stall every commit of the server.
const SESSION: &str = "SET synchronous_commit = on; SET row_security = on; \
    SET default_transaction_isolation = 'read committed'; \
    SET TimeZone = 'UTC'; \
    SET DateStyle = 'ISO, MDY'; \
    SET extra_float_digits = 2; \
    SET search_path = watchword, pg_temp; \
    SET standard_conforming_strings = on; \
    SET plan_cache_mode = force_custom_plan; \
    SET backend_flush_after = '256kB'; \
    SET vacuum_cost_delay = '1ms'; SET vacuum_cost_limit = 250; \
    SET jit = off";

/// Makes names mean what they do to the database's users, until the transaction ends.
pub const USERS_PATH: &str =
    "SELECT set_config('search_path', current_setting('watchword.path'), true)";

/// Differs once the database or our schema has been made anew, even from a copy of itself.
const IDENTITY: &str = "SELECT concat_ws(' ', d.oid, i.tableoid, i.id, made.xmin)
    FROM watchword.installation i, pg_database d, pg_depend made
    WHERE d.datname = current_database() AND made.classid = 'pg_class'::regclass AND made.objid = i.tableoid
        AND made.refclassid = 'pg_namespace'::regclass";

/// The times that a list is narrowed to: from `since`, and before `until`.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
}

/// The home database, with its schema up to date.
#[derive(Clone)]
pub struct Store {
    /// Connections for short statements.
    pub pool: PgPool,
    pub handover: handover::Handover,
    address: Address,
    own: Arc<Mutex<Option<PgLease>>>,
}

/// A turn on the connection that stands for this process: the others take its end for ours.
pub struct Own<'a> {
    pub conn: PgLease,
    place: MutexGuard<'a, Option<PgLease>>,
}

impl Store {
    /// Connects and migrates. From then on, `address` leads to these tables or nowhere. An error is
    /// one line and never holds the password.
    pub async fn open(address: &Address) -> anyhow::Result<Self> {
        let mut conn = connect(address).await?;
        migrate::run(&mut conn).await?;
        text::learn_encoding(&mut conn).await?;
        address.pin(IDENTITY, sqlx::query_scalar(IDENTITY).fetch_optional(&mut *conn).await?);
        drop(conn);
        Ok(Self {
            pool: pool(address, Purpose::Store),
            handover: Default::default(),
            address: address.clone(),
            own: Arc::default(),
        })
    }

    /// Takes the connection out, so that after any failure the next turn has another.
    pub async fn own(&self) -> sqlx::Result<Own<'_>> {
        let mut place = self.own.lock().await;
        let conn = match place.take() {
            Some(conn) => conn,
            None => pool(&self.address, Purpose::Own).acquire().await?,
        };
        Ok(Own { conn, place })
    }

    /// Connections for the SQL of actions, which may leave settings of its own on them.
    pub fn pool_for_actions(&self) -> PgPool {
        pool(&self.address, Purpose::Actions)
    }
}

impl Own<'_> {
    /// Ends a turn that went well.
    pub fn keep(mut self) {
        *self.place = Some(self.conn);
    }
}

/// Refuses tables that this build cannot use. It changes nothing.
pub async fn check_format(address: &Address) -> anyhow::Result<()> {
    migrate::check(&mut *connect(address).await?).await
}

/// A connection that is closed when it is dropped.
async fn connect(address: &Address) -> anyhow::Result<PgLease> {
    pool(address, Purpose::Own).acquire().await.map_err(|error| anyhow!(reason(&error)))
}

/// Connections with our settings, which are made when they are needed.
pub fn pool(address: &Address, purpose: Purpose) -> PgPool {
    PgPool::new(address, purpose, SESSION)
}

/// A transaction that sees one moment, and writes nothing.
pub async fn snapshot(pool: &PgPool) -> sqlx::Result<PgTransaction> {
    pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY").await
}

/// The error for a database that kept silent for `limit`.
pub fn no_answer(limit: Duration) -> sqlx::Error {
    let message = format!("no answer within {} seconds", limit.as_secs());
    sqlx::Error::Io(std::io::Error::new(std::io::ErrorKind::TimedOut, message))
}

/// Gives up on a database that keeps silent, as a connection can die without a word.
pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(no_answer(limit)))
}

/// What went wrong, without the driver's wrapping.
pub fn reason(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            "the connection to the database was closed".to_owned()
        }
        sqlx::Error::Io(error) => error.to_string(),
        sqlx::Error::Configuration(error) => error.to_string(),
        other => other.to_string(),
    }
}

/// Whether the same call may well succeed later.
pub fn is_transient(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_) => true,
        // Connection lost, transaction rolled back or timed out, out of resources, shutting down, lock not had.
        sqlx::Error::Database(error) => error.code().is_some_and(|code| {
            ["08", "40", "25P03", "25P04", "53", "57", "55P03"]
                .iter()
                .any(|class| code.starts_with(class))
        }),
        _ => false,
    }
}
