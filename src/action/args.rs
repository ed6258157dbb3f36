//! Arguments that a query computes when the action first runs.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::value::RawValue;
use sqlx::{AssertSqlSafe, PgPool};
use tokio::sync::Semaphore;

use super::Period;
use crate::store::firings::ArgQuery;
use crate::store::queue::{self, Claim};
use crate::store::{Database, reason};

const CONNECTIONS: u32 = 8;
/// So that one action's slow queries leave connections for the others.
const CONNECTIONS_PER_ACTION: usize = 2;

pub struct Computer {
    pool: PgPool,
    turns: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Computer {
    pub fn new(database: &Database) -> Self {
        Self { pool: database.separate_pool(CONNECTIONS), turns: Mutex::default() }
    }

    /// The delivery's arguments as a JSON array. Results are stored before anything is sent, so
    /// that every attempt sends the same.
    pub async fn complete<'a>(
        &self,
        claim: &'a Claim,
        limit: Period,
    ) -> Result<Cow<'a, str>, String> {
        let Some(queries) = &claim.queries else { return Ok(Cow::Borrowed(&claim.args)) };
        let unreadable = |error| format!("cannot read the delivery's arguments: {error}");
        let queries: Vec<ArgQuery> = serde_json::from_str(queries).map_err(unreadable)?;
        let mut args: Vec<Box<RawValue>> = serde_json::from_str(&claim.args).map_err(unreadable)?;

        let turns = self.turns(&claim.action);
        let _turn = turns.acquire().await;
        for query in &queries {
            let failed =
                |why: &str| format!("cannot compute argument {}: {why}", query.position + 1);
            let json = self.run(query, limit).await.map_err(|error| failed(&reason(&error)))?;
            *args
                .get_mut(query.position)
                .ok_or_else(|| failed("the call has no such argument"))? =
                RawValue::from_string(json.unwrap_or_else(|| "null".into()))
                    .map_err(|_| failed("the result is not JSON"))?;
        }
        let args = serde_json::to_string(&args).map_err(unreadable)?;
        match queue::keep_args(&self.pool, &claim.lease, &args).await {
            Ok(true) => Ok(Cow::Owned(args)),
            Ok(false) => Err("another agent has taken the delivery".into()),
            Err(error) => Err(format!("cannot store the computed arguments: {}", reason(&error))),
        }
    }

    async fn run(&self, query: &ArgQuery, limit: Period) -> sqlx::Result<Option<String>> {
        let begin = format!(
            "BEGIN READ ONLY; SET LOCAL search_path TO DEFAULT; SET LOCAL statement_timeout = {}",
            limit.duration().as_millis()
        );
        let mut tx = self.pool.begin_with(AssertSqlSafe(begin)).await?;
        // The text is a rule's own, and the row's values are bound.
        let result = sqlx::query_scalar(AssertSqlSafe(query.sql.as_str()))
            .persistent(false)
            .bind(&query.input)
            .fetch_one(&mut *tx)
            .await?;
        // Rolling back also undoes any setting that the query changed.
        tx.rollback().await?;
        Ok(result)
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
