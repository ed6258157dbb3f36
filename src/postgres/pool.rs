//! Connections of tokio-postgres, borrowed for a purpose.

use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};

use super::dial::Failure;
use super::lender::{Kind, Loan};
use super::session::Session;
use super::{Address, Error, Purpose};
use crate::task::{boxed, lock};

/// The settings of every connection to a source.
const SESSION: &str = concat!(include_str!("session.sql"), include_str!("abandoned.sql"));

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];
/// What is done on each new connection before it is lent.
pub type SetUp = for<'a> fn(&'a mut Client) -> BoxFuture<'a, Result<(), Error>>;

pub struct Pool {
    kind: Arc<Kind>,
    purpose: Purpose,
}

/// A connection on loan.
pub struct Lease {
    loan: Loan,
    /// Set while a transaction or a stream is open. If the lease is dropped then, the connection
    /// is closed, which rolls back.
    pub unfinished: bool,
}

impl Address {
    /// A connection of one's own, which is closed when it is dropped.
    pub async fn open(&self) -> Result<Lease, Error> {
        self.open_with(SESSION).await
    }

    pub async fn open_without_settings(&self) -> Result<Lease, Error> {
        self.open_with("").await
    }

    async fn open_with(&self, settings: &'static str) -> Result<Lease, Error> {
        let open =
            move |address: Arc<Address>| async move { address.connect::<Session>(settings).await };
        let kind = Kind::new(Arc::new(self.clone()), false, open);
        Pool { kind, purpose: Purpose::Own }.get().await
    }
}

impl Pool {
    pub fn new(
        address: Arc<Address>,
        purpose: Purpose,
        set_up: Option<SetUp>,
        settings: &'static str,
    ) -> Pool {
        let open = move |address: Arc<Address>| async move {
            let mut session = address.connect::<Session>(SESSION).await?;
            if let Some(set_up) = set_up {
                set_up(&mut session.client).await.map_err(Failure::Unfit)?;
            }
            session.client.batch_execute(settings).await?;
            Ok(session)
        };
        // One stays open, as its lock shows `uninstall` that we are running.
        Pool { kind: Kind::new(address, purpose == Purpose::Quick, open), purpose }
    }

    /// The same connections, for other work.
    pub fn for_purpose(&self, purpose: Purpose) -> Pool {
        Pool { kind: self.kind.clone(), purpose }
    }

    /// Sends nothing to test the connection.
    #[boxed]
    pub async fn get(&self) -> Result<Lease, Error> {
        Ok(Lease { loan: self.kind.lend(self.purpose).await?, unfinished: false })
    }

    /// Whether one more could be had without waiting for another to be given back.
    pub fn has_room(&self) -> bool {
        self.kind.has_room(self.purpose)
    }

    /// Whether someone waits for a connection to be given back.
    pub fn is_exhausted(&self) -> bool {
        self.kind.is_wanted(self.purpose)
    }
}

impl Deref for Lease {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.loan.get()
    }
}

impl Lease {
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn client_mut(&mut self) -> &mut Client {
        &mut self.loan.get_mut::<Session>().client
    }

    /// For one that was opened without them.
    pub async fn with_settings(self) -> Result<Lease, Error> {
        self.client.batch_execute(SESSION).await?;
        Ok(self)
    }

    /// Prepares `sql` once for each connection.
    #[boxed]
    pub async fn prepared(&self, sql: &'static str) -> Result<Statement, Error> {
        if let Some(statement) = lock(&self.statements).get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        lock(&self.statements).insert(sql, statement.clone());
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
        self.loan.is_spoilt = self.unfinished;
    }
}
