//! Connections for users' SQL, shared so that one slow action leaves some for the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use sqlx::{AssertSqlSafe, PgPool, PgTransaction};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Period;
use crate::store::Database;

const CONNECTIONS: u32 = 16;
const CONNECTIONS_PER_ACTION: usize = 4;

pub struct Connections {
    pub pool: PgPool,
    free: Arc<Semaphore>,
    turns: Mutex<HashMap<String, Arc<Semaphore>>>,
}

/// The right to use one connection.
pub struct Turn {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Connections {
    pub fn new(database: &Database) -> Self {
        Self {
            pool: database.separate_pool(CONNECTIONS),
            free: Arc::new(Semaphore::new(CONNECTIONS as usize)),
            turns: Mutex::default(),
        }
    }

    /// Waits here and not in the pool, where a long wait would count as a failed attempt.
    pub async fn turn(&self, action: &str) -> Turn {
        let own = self.turns(action).acquire_owned().await.ok();
        Turn { _permits: [own, self.free.clone().acquire_owned().await.ok()] }
    }

    fn turns(&self, action: &str) -> Arc<Semaphore> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, semaphore| Arc::strong_count(semaphore) > 1);
        turns
            .entry(action.to_owned())
            .or_insert_with(|| Arc::new(Semaphore::new(CONNECTIONS_PER_ACTION)))
            .clone()
    }
}

/// Starts a transaction in which names mean what they do to the database's users.
///
/// The server ends it if we fall silent, so a frozen agent does not keep the application's rows
/// locked. That happens before its lease runs out.
pub async fn begin(
    pool: &PgPool,
    limit: Period,
    more: &str,
) -> sqlx::Result<PgTransaction<'static>> {
    let begin = format!(
        "BEGIN; SET LOCAL search_path TO DEFAULT; SET LOCAL statement_timeout = {}; \
         SET LOCAL idle_in_transaction_session_timeout = '6s'; {more}",
        limit.duration().as_millis()
    );
    pool.begin_with(AssertSqlSafe(begin)).await
}
