//! Our tables in the home database. Fixed SQL lives here, one named function a statement.

#[macro_use]
mod macros;

pub mod actions;
pub mod agents;
pub mod backtests;
pub mod barriers;
pub mod browse;
pub mod clock;
pub mod concepts;
pub mod deliveries;
pub mod dispatches;
pub mod events;
pub mod feeds;
pub mod filters;
pub mod firings;
mod key;
pub mod locks;
mod migrate;
pub mod named;
pub mod profiles;
pub mod progress;
pub mod queue;
pub mod rules;
pub mod shards;
pub mod sources;
pub mod state;
pub mod status;
pub mod streams;
pub mod tahs;
pub mod tokens;
pub mod uses;

use std::sync::Arc;
use std::time::Duration;

use sqlx::{ConnectOptions, Connection, PgConnection, PgPool};

use crate::postgres::{Address, CONNECT_TIMEOUT, Purpose};

const TRUSTED_FOR: Duration = Duration::from_millis(100);

/// Our sessions behave the same whatever the database or the role sets. Our tables go from empty
/// to large in a moment, so a plan made earlier is not kept.
const SESSION: &str = "SET synchronous_commit = on; \
    SET default_transaction_isolation = 'read committed'; \
    SET TimeZone = 'UTC'; \
    SET search_path = watchword, pg_temp; \
    SET standard_conforming_strings = on; \
    SET plan_cache_mode = force_custom_plan; \
    SET jit = off";

/// The home database, with its schema up to date.
#[derive(Clone)]
pub struct Store {
    /// Connections for short statements.
    pub pool: PgPool,
    address: Arc<Address>,
}

impl Store {
    /// Connects and migrates. An error is one line and never holds the password.
    pub async fn open(address: &Address) -> anyhow::Result<Self> {
        let store =
            Self { pool: pool(address, Purpose::Store), address: Arc::new(address.clone()) };
        // Not through the pool, which would retry and then report only that it timed out.
        let mut conn =
            store.connect().await.map_err(|error| address.unreachable(reason(&error)))?;
        migrate::run(&mut conn).await?;
        let _ = conn.close().await;
        Ok(store)
    }

    /// A connection of one's own, set up like the pool's.
    pub async fn connect(&self) -> sqlx::Result<PgConnection> {
        let connect = async {
            let mut conn = self.address.for_sqlx().connect().await?;
            sqlx::raw_sql(SESSION).execute(&mut conn).await?;
            Ok(conn)
        };
        within(CONNECT_TIMEOUT, connect).await
    }

    /// Another pool at home, so that its work and the rest cannot starve each other.
    pub fn pool_for(&self, purpose: Purpose) -> PgPool {
        pool(&self.address, purpose)
    }
}

/// Refuses tables that this build cannot use. It changes nothing.
pub async fn check_format(address: &Address) -> anyhow::Result<()> {
    migrate::check(&mut address.for_sqlx().connect().await?).await
}

/// Connections with our settings, which are made when they are needed.
pub fn pool(address: &Address, purpose: Purpose) -> PgPool {
    let mut options = purpose.sqlx_pool().after_connect(|conn, _| {
        Box::pin(async move { sqlx::raw_sql(SESSION).execute(conn).await.map(drop) })
    });
    // A shard tries again by itself, so it can save the test of a connection that was just in use.
    if purpose == Purpose::Shards {
        options = options.test_before_acquire(false).before_acquire(|conn, meta| {
            Box::pin(async move {
                if meta.idle_for > TRUSTED_FOR {
                    conn.ping().await?;
                }
                Ok(true)
            })
        });
    }
    options.connect_lazy_with(address.for_sqlx().clone())
}

/// A transaction that sees one moment, and writes nothing.
pub async fn snapshot(pool: &PgPool) -> sqlx::Result<sqlx::PgTransaction<'static>> {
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
        sqlx::Error::PoolTimedOut => "no connection became free in time".to_owned(),
        other => other.to_string(),
    }
}

/// Whether the same call may well succeed later.
pub fn is_transient(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_)
        | sqlx::Error::Tls(_)
        | sqlx::Error::PoolTimedOut
        | sqlx::Error::PoolClosed => true,
        // Connection lost, transaction rolled back, out of resources, shutting down, lock not had.
        sqlx::Error::Database(error) => error.code().is_some_and(|code| {
            ["08", "40", "53", "57", "55P03"].iter().any(|class| code.starts_with(class))
        }),
        _ => false,
    }
}
