//! A small pool of connections that are opened on demand and replaced when they break.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};

use super::connect::{Connector, Session};
use super::{Error, install};

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];
type Idle = Arc<Mutex<Vec<Arc<Connection>>>>;

pub(super) struct Pool {
    connector: Arc<Connector>,
    settings: &'static str,
    installs: bool,
    permits: Arc<Semaphore>,
    idle: Idle,
}

struct Connection {
    session: Session,
    prepared: Mutex<HashMap<&'static str, Statement>>,
}

/// A connection on loan.
pub(super) struct Lease {
    connection: Arc<Connection>,
    /// Set while a transaction or a stream is open. If the lease is dropped then, the connection
    /// is closed, which rolls back.
    pub unfinished: bool,
    idle: Idle,
    _permit: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(
        connector: Arc<Connector>,
        size: usize,
        settings: &'static str,
        installs: bool,
    ) -> Pool {
        let permits = Arc::new(Semaphore::new(size));
        Pool { connector, settings, installs, permits, idle: Idle::default() }
    }

    pub async fn get(&self) -> Result<Lease, Error> {
        let permit = self.permits.clone().acquire_owned().await;
        let permit = permit.map_err(|error| Error::Connection(error.to_string()))?;
        let reused = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let connection = match reused {
            Some(connection) if !connection.session.client.is_closed() => connection,
            broken => {
                let mut session = self.connector.open().await?;
                // A restore always comes with a new connection, so this is where to notice one.
                if self.installs {
                    install::ensure(&mut session.client).await?;
                }
                session.client.batch_execute(self.settings).await?;
                if broken.is_some() {
                    let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
                    idle.retain(|other| !other.session.client.is_closed());
                }
                Arc::new(Connection { session, prepared: Mutex::default() })
            }
        };
        Ok(Lease { connection, unfinished: false, idle: self.idle.clone(), _permit: permit })
    }
}

impl Lease {
    pub fn client(&self) -> &Client {
        &self.connection.session.client
    }

    /// Prepares `sql` once for each connection.
    pub async fn prepared(&self, sql: &'static str) -> Result<Statement, Error> {
        let cache = || self.connection.prepared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(statement) = cache().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client().prepare(sql).await?;
        cache().insert(sql, statement.clone());
        Ok(statement)
    }

    pub async fn query(&self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>, Error> {
        Ok(self.client().query(&self.prepared(sql).await?, params).await?)
    }

    pub async fn query_one(&self, sql: &'static str, params: Params<'_>) -> Result<Row, Error> {
        Ok(self.client().query_one(&self.prepared(sql).await?, params).await?)
    }

    /// Runs `sql`, which opens a transaction.
    pub async fn begin(&mut self, sql: &str) -> Result<(), Error> {
        self.unfinished = true;
        Ok(self.client().batch_execute(sql).await?)
    }

    /// Runs `sql`, which ends the transaction.
    pub async fn end(&mut self, sql: &str) -> Result<(), Error> {
        self.client().batch_execute(sql).await?;
        self.unfinished = false;
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.unfinished {
            self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(self.connection.clone());
        }
    }
}
