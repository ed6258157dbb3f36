//! Connections for users' SQL, shared so that slow actions leave some for the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use sqlx::AssertSqlSafe;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::period::Period;
use crate::postgres::{PgPool, PgTransaction, Purpose};
use crate::source::Sources;
use crate::store::{Store, USERS_PATH};
use crate::task::lock;

/// How many an action may hold beyond its first.
const MORE_PER_ACTION: usize = 3;

pub struct Connections {
    pub pool: PgPool,
    pub sources: Sources,
    free: Arc<Semaphore>,
    /// How many all actions together may hold beyond their first. The rest are for those that hold none.
    more: Arc<Semaphore>,
    shares: Mutex<HashMap<String, Arc<Share>>>,
}

/// What one action may still take.
struct Share {
    first: Arc<Semaphore>,
    more: Arc<Semaphore>,
}

/// The right to use one connection.
pub struct Turn {
    _permits: [Option<OwnedSemaphorePermit>; 3],
    _share: Arc<Share>,
}

impl Connections {
    pub fn new(store: &Store, sources: Sources) -> Self {
        Self {
            pool: store.pool_for_actions(),
            sources,
            free: Arc::new(Semaphore::new(Purpose::Actions.limit())),
            more: Arc::new(Semaphore::new(Purpose::Actions.limit() / 3)),
            shares: Mutex::default(),
        }
    }

    /// Waits here and not in the pool, where a long wait would count as a failed attempt.
    pub async fn turn(&self, action: &str) -> Turn {
        let share = self.share(action);
        let (of_action, shared) = tokio::select! {
            biased;
            first = take(&share.first) => (first, None),
            more = async { (take(&share.more).await, take(&self.more).await) } => more,
        };
        Turn { _permits: [take(&self.free).await, of_action, shared], _share: share }
    }

    fn share(&self, action: &str) -> Arc<Share> {
        let mut shares = lock(&self.shares);
        shares.retain(|_, share| Arc::strong_count(share) > 1);
        let new = || Share {
            first: Arc::new(Semaphore::new(1)),
            more: Arc::new(Semaphore::new(MORE_PER_ACTION)),
        };
        shares.entry(action.to_owned()).or_insert_with(|| Arc::new(new())).clone()
    }
}

async fn take(from: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
    from.clone().acquire_owned().await.ok()
}

/// Starts a transaction in which names mean what they do to the database's users.
///
/// The server ends it if we fall silent, so a frozen agent does not keep the application's rows
/// locked. That happens before its lease runs out.
pub async fn begin(pool: &PgPool, limit: Period, more: &str) -> sqlx::Result<PgTransaction> {
    let begin = format!(
        "BEGIN; {USERS_PATH}; SET LOCAL statement_timeout = {}; \
         SET LOCAL idle_in_transaction_session_timeout = '6s'; SET LOCAL lock_timeout = {}; {more}",
        limit.duration().as_millis(),
        // It ends first, so that a lock is not taken for a slow statement.
        limit.duration().as_millis().div_ceil(2)
    );
    pool.begin_with(AssertSqlSafe(begin)).await
}
