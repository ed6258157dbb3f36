//! Our tables in the home database. Fixed SQL lives here, one named function a statement.

pub mod actions;
pub mod agents;
pub mod backtests;
pub mod browse;
pub mod concepts;
pub mod deliveries;
pub mod events;
pub mod filters;
pub mod firings;
mod key;
pub mod locks;
pub mod merges;
mod migrate;
pub mod progress;
pub mod queue;
pub mod rules;
pub mod shards;
pub mod sources;
pub mod state;
pub mod status;
pub mod streams;
pub mod tahs;
#[cfg(test)]
mod tests;
pub mod tokens;
pub mod uses;

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TRUSTED_FOR: Duration = Duration::from_millis(100);
const POOL_SIZE: u32 = 16;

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
    options: PgConnectOptions,
}

impl Store {
    /// Connects and migrates. An error is one line and never holds the password.
    pub async fn open(url: &str) -> anyhow::Result<Self> {
        let options = parse_url(url)?;
        crate::source::database::admit(url).await?;
        let database = Self { pool: pool(&options, POOL_SIZE), options };
        // Not through the pool, which would retry and then report only that it timed out.
        let mut conn = database.connect().await.map_err(|error| {
            anyhow!("cannot connect to PostgreSQL at {}: {}", database.place(), reason(&error))
        })?;
        migrate::run(&mut conn).await?;
        let _ = conn.close().await;
        Ok(database)
    }

    /// A connection of one's own, set up like the pool's.
    pub async fn connect(&self) -> sqlx::Result<PgConnection> {
        let connect = async {
            let mut conn = self.options.connect().await?;
            sqlx::raw_sql(SESSION).execute(&mut conn).await?;
            Ok(conn)
        };
        within(CONNECT_TIMEOUT, connect).await
    }

    /// Another pool, for work that may be slow and must not starve the rest.
    pub fn separate_pool(&self, size: u32) -> PgPool {
        pool(&self.options, size)
    }

    /// Such a pool for work that is quick and tries again by itself. A connection that was in use a
    /// moment ago is not tested first, which saves a round trip.
    pub fn hasty_pool(&self, size: u32) -> PgPool {
        let options = pool_options(size).test_before_acquire(false).before_acquire(|conn, meta| {
            Box::pin(async move {
                if meta.idle_for > TRUSTED_FOR {
                    conn.ping().await?;
                }
                Ok(true)
            })
        });
        options.connect_lazy_with(self.options.clone())
    }

    fn place(&self) -> String {
        match self.options.get_socket() {
            Some(socket) => socket.display().to_string(),
            None => format!("{}:{}", self.options.get_host(), self.options.get_port()),
        }
    }
}

/// Refuses tables that this build cannot use. It changes nothing.
pub async fn check_format(url: &str) -> anyhow::Result<()> {
    migrate::check(&mut parse_url(url)?.connect().await?).await
}

/// An error never holds the password.
pub fn parse_url(text: &str) -> anyhow::Result<PgConnectOptions> {
    const FORM: &str = "the database URL must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
        with special characters percent-encoded";
    let url = url::Url::parse(text).context(FORM)?;
    // An `@` after the host is the end of a password that was cut at a `/`, `?` or `#`. Going on
    // would show its pieces as a port or a database name.
    let cut = url.path().contains('@')
        || url.fragment().is_some()
        || url.query_pairs().any(|(name, _)| name.contains('@'));
    if !matches!(url.scheme(), "postgres" | "postgresql") || url.cannot_be_a_base() || cut {
        bail!(FORM);
    }
    let options = PgConnectOptions::from_url(&url)
        .map_err(|error| anyhow!("the database URL has a bad parameter: {}", reason(&error)))?
        .disable_statement_logging();
    Ok(match options.get_application_name() {
        Some(_) => options,
        None => options.application_name("watchword"),
    })
}

/// Connections to another database, which are made when they are needed.
pub fn pool_at(url: &str, size: u32) -> anyhow::Result<PgPool> {
    Ok(pool(&parse_url(url)?, size))
}

fn pool(options: &PgConnectOptions, size: u32) -> PgPool {
    pool_options(size).connect_lazy_with(options.clone())
}

fn pool_options(size: u32) -> PgPoolOptions {
    PgPoolOptions::new().max_connections(size).acquire_timeout(CONNECT_TIMEOUT).after_connect(
        |conn, _| Box::pin(async move { sqlx::raw_sql(SESSION).execute(conn).await.map(drop) }),
    )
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
