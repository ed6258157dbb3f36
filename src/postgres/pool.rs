//! A pool of connections to a source, opened on demand and closed when they break or lie idle.

use std::sync::Arc;

use deadpool_postgres::{Manager, Object, PoolError, QueueMode, Runtime};
use futures_util::future::BoxFuture;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};
use tokio_util::task::AbortOnDropHandle;

use super::address::SESSION;
use super::budget::{CONNECT_TIMEOUT, IDLE};
use super::error::cause;
use super::{Address, Error, Purpose};

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];
/// What is done on each new connection before it is lent.
pub type SetUp = for<'a> fn(&'a mut Client) -> BoxFuture<'a, Result<(), Error>>;

pub struct Pool {
    connections: deadpool_postgres::Pool,
    address: Arc<Address>,
    set_up: Option<SetUp>,
    settings: &'static str,
    _closer: AbortOnDropHandle<()>,
}

/// A connection on loan.
pub struct Lease {
    /// Taken only by `drop`.
    connection: Option<Object>,
    /// Set while a transaction or a stream is open. If the lease is dropped then, the connection
    /// is closed, which rolls back.
    pub unfinished: bool,
}

impl Pool {
    pub fn new(
        address: Arc<Address>,
        purpose: Purpose,
        set_up: Option<SetUp>,
        settings: &'static str,
    ) -> Pool {
        // This manager sends nothing to test a connection before it is lent again.
        let manager = Manager::new(address.config.clone(), address.tls.clone());
        let connections = deadpool_postgres::Pool::builder(manager)
            .max_size(purpose.limit())
            // The last one returned is lent first, so those that are not needed fall idle.
            .queue_mode(QueueMode::Lifo)
            .create_timeout(Some(CONNECT_TIMEOUT))
            .runtime(Runtime::Tokio1)
            .build()
            .expect("a runtime is named");
        let closer = tokio::spawn(close_idle(connections.clone(), purpose.kept()));
        Pool { connections, address, set_up, settings, _closer: AbortOnDropHandle::new(closer) }
    }

    pub async fn get(&self) -> Result<Lease, Error> {
        let connection = self.connections.get().await.map_err(|error| match error {
            PoolError::Backend(error) => self.address.unreachable(cause(&error)),
            _ => self.address.silent(),
        })?;
        let is_new = Object::metrics(&connection).recycle_count == 0;
        let mut lease = Lease { connection: Some(connection), unfinished: is_new };
        // Not in a hook of the pool, which would lose the kind of the error.
        if let Some(client) = lease.connection.as_mut().filter(|_| is_new) {
            client.batch_execute(SESSION).await?;
            if let Some(set_up) = self.set_up {
                set_up(client).await?;
            }
            lease.end(self.settings).await?;
        }
        Ok(lease)
    }

    /// Whether someone waits for a connection to be given back.
    pub fn is_exhausted(&self) -> bool {
        let status = self.connections.status();
        status.size + status.waiting > status.max_size
    }
}

async fn close_idle(connections: deadpool_postgres::Pool, kept: usize) {
    loop {
        tokio::time::sleep(IDLE / 5).await;
        let mut spare = connections.status().size.saturating_sub(kept);
        connections.retain(|_, metrics| {
            let closes = spare > 0 && metrics.last_used() > IDLE;
            spare -= usize::from(closes);
            !closes
        });
    }
}

impl Lease {
    fn connection(&self) -> &Object {
        self.connection.as_ref().expect("a lease has its connection until it is dropped")
    }

    pub fn client(&self) -> &Client {
        self.connection()
    }

    /// Prepares `sql` once for each connection.
    pub async fn prepared(&self, sql: &'static str) -> Result<Statement, Error> {
        Ok(self.connection().prepare_cached(sql).await?)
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
        if self.unfinished {
            drop(self.connection.take().map(Object::take));
        }
    }
}
