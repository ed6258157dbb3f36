//! Connections of sqlx, borrowed for a purpose. sqlx's own pool could not share a budget, or let
//! each connection find its server.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use sqlx::postgres::{PgQueryResult, PgRow, PgStatement, PgTransactionManager, PgTypeInfo};
use sqlx::{Connection, Either, Execute, Executor, PgConnection, Postgres, SqlSafeStr, SqlStr};
use sqlx_core::describe::Describe;
use sqlx_core::transaction::TransactionManager;
use tokio::time::timeout;

use super::address::CONNECT_TIMEOUT;
use super::lender::{self, Kind, Loan};
use super::{Address, Purpose};
use crate::task::boxed;

const TRUSTED_FOR: Duration = Duration::from_millis(100);

/// Clones share their connections.
#[derive(Clone)]
pub struct PgPool {
    kind: Arc<Kind>,
    purpose: Purpose,
}

/// A connection on loan.
pub struct PgLease {
    /// Taken only by `drop`.
    loan: Option<Loan>,
    /// Whether it is known to be whole, with nothing under way. If not, that is tested when it goes back.
    is_settled: bool,
}

/// A transaction that is rolled back when it is dropped.
pub struct PgTransaction(PgLease);

impl PgPool {
    /// `settings` are made on each new connection.
    pub fn new(address: &Address, purpose: Purpose, settings: &'static str) -> PgPool {
        // A user's statement has a limit of its own, and we never walk away from it.
        let more = if purpose == Purpose::Actions { "" } else { include_str!("abandoned.sql") };
        let open = move |address: Arc<Address>| async move {
            address.connect::<PgConnection>(&format!("{settings};\n{more}")).await
        };
        PgPool { kind: Kind::new(Arc::new(address.clone()), false, open), purpose }
    }

    /// The same connections, for other work.
    pub fn for_purpose(&self, purpose: Purpose) -> PgPool {
        PgPool { kind: self.kind.clone(), purpose }
    }

    #[boxed]
    pub async fn acquire(&self) -> sqlx::Result<PgLease> {
        loop {
            let loan = self.kind.lend(self.purpose).await.map_err(io::Error::other)?;
            // These try again by themselves, so they can save the test of one that was just in use.
            let retries = matches!(self.purpose, Purpose::Shards | Purpose::Claims);
            let is_trusted = retries && loan.idle_for < TRUSTED_FOR;
            let mut lease = PgLease { loan: Some(loan), is_settled: false };
            if is_trusted {
                return Ok(lease);
            }
            match timeout(CONNECT_TIMEOUT, lease.ping()).await {
                Ok(Ok(())) => return Ok(lease),
                Ok(Err(_)) => lease.close(),
                Err(_) => {
                    lease.close();
                    let why = format!("no answer within {} seconds", CONNECT_TIMEOUT.as_secs());
                    return Err(io::Error::new(io::ErrorKind::TimedOut, why).into());
                }
            }
        }
    }

    pub async fn begin(&self) -> sqlx::Result<PgTransaction> {
        self.begin_with("BEGIN").await
    }

    pub async fn begin_with(&self, sql: impl SqlSafeStr) -> sqlx::Result<PgTransaction> {
        let sql = sql.into_sql_str();
        let mut tx = PgTransaction(self.acquire().await?);
        PgTransactionManager::begin(&mut tx, Some(sql)).await?;
        Ok(tx)
    }
}

impl PgLease {
    /// Gives it back after work that succeeded, which saves a test.
    pub fn release(mut self) {
        self.is_settled = true;
    }

    fn close(mut self) {
        self.loan.take().into_iter().for_each(|mut loan| loan.is_spoilt = true);
    }
}

impl Drop for PgLease {
    fn drop(&mut self) {
        let Some(mut loan) = self.loan.take() else { return };
        // Or else a connection stays as large as its largest statement.
        loan.get_mut::<PgConnection>().shrink_buffers();
        if self.is_settled {
            return;
        }
        loan.disown();
        loan.is_spoilt = true;
        // This also sends a rollback that is queued, and reads what a statement has left unread.
        lender::spawn(async move {
            let answer = timeout(CONNECT_TIMEOUT, loan.get_mut::<PgConnection>().ping()).await;
            loan.is_spoilt = !matches!(answer, Ok(Ok(())));
            drop(loan);
        });
    }
}

impl PgTransaction {
    pub async fn commit(mut self) -> sqlx::Result<()> {
        PgTransactionManager::commit(&mut self).await?;
        self.0.is_settled = true;
        Ok(())
    }

    pub async fn rollback(mut self) -> sqlx::Result<()> {
        PgTransactionManager::rollback(&mut self).await?;
        self.0.is_settled = true;
        Ok(())
    }
}

impl Drop for PgTransaction {
    fn drop(&mut self) {
        PgTransactionManager::start_rollback(self);
    }
}

impl Deref for PgLease {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        self.loan.as_ref().expect("a lease has its loan until it is dropped").get()
    }
}

impl DerefMut for PgLease {
    fn deref_mut(&mut self) -> &mut PgConnection {
        self.loan.as_mut().expect("a lease has its loan until it is dropped").get_mut()
    }
}

impl Deref for PgTransaction {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.0
    }
}

impl DerefMut for PgTransaction {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.0
    }
}

impl fmt::Debug for PgPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a pool for {:?}", self.purpose)
    }
}

/// Each statement borrows a connection.
impl<'p> Executor<'p> for &'p PgPool {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E: 'q + Execute<'q, Postgres>>(
        self,
        query: E,
    ) -> BoxStream<'e, sqlx::Result<Either<PgQueryResult, PgRow>>>
    where
        'p: 'e,
    {
        Box::pin(sqlx_core::try_stream! {
            let mut lease = self.acquire().await?;
            let mut results = lease.fetch_many(query);
            while let Some(result) = results.try_next().await? {
                r#yield!(result);
            }
            drop(results);
            lease.release();
            Ok(())
        })
    }

    fn fetch_optional<'e, 'q: 'e, E: 'q + Execute<'q, Postgres>>(
        self,
        query: E,
    ) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
    where
        'p: 'e,
    {
        Box::pin(async move {
            let mut lease = self.acquire().await?;
            let row = lease.fetch_optional(query).await?;
            lease.release();
            Ok(row)
        })
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        types: &'e [PgTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<PgStatement>>
    where
        'p: 'e,
    {
        Box::pin(async move { self.acquire().await?.prepare_with(sql, types).await })
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<Postgres>>>
    where
        'p: 'e,
    {
        Box::pin(async move { self.acquire().await?.describe(sql).await })
    }
}
