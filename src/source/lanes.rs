//! Shares a source's connections among rules' queries, so that slow ones cannot crowd out the quick.
//!
//! Nobody knows that a query is slow until it has been, and one locked table makes many slow at
//! once. So a query first gets a brief try. If that runs out, it waits for one of a few lanes and
//! runs again with the full time. The other connections are never held for longer than a brief try.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use watchword_engine::sources::{self, HOME};

use crate::postgres::{Error, Purpose};
use crate::task::lock;

const BRIEF: Duration = Duration::from_millis(500);
/// The time that a condition's query has.
pub const FULL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct BySource(Mutex<HashMap<String, Arc<Lanes>>>);

struct Lanes {
    /// Queries wait here and not in the pool, where the wait would count as the source's silence.
    any: Semaphore,
    full_time: Semaphore,
    /// Fewer still, so that a query that was slow just once need not wait behind all that always are.
    slow_again: Semaphore,
    /// The queries whose last run was slow. A rule that is loaded again does not start afresh.
    slow: Mutex<HashSet<(Question, String)>>,
}

/// What is asked about a query. Its type may come at once though its values take long.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Question {
    Type,
    Values,
}

impl BySource {
    /// Calls `ask` with the time that `sql` may take, once its source has room for it.
    pub async fn run<T, F: Future<Output = Result<T, Error>>>(
        &self,
        question: Question,
        (sql, full): (&str, Duration),
        ask: impl Fn(Duration) -> F,
    ) -> Result<T, Error> {
        let source = sources::first(sources::of_query(sql).0.unwrap_or(HOME)).0;
        let lanes = lock(&self.0).entry(source.into()).or_default().clone();
        let query = (question, sql.to_owned());
        let was_slow = lock(&lanes.slow).contains(&query);
        let _slow_again = if was_slow {
            Some(lanes.slow_again.acquire().await)
        } else {
            let _connection = lanes.any.acquire().await;
            match ask(BRIEF.min(full)).await {
                Err(error) if error.is_timeout() || matches!(error, Error::Busy(_)) => None,
                answer => return answer,
            }
        };
        let _lane = (lanes.full_time.acquire().await, lanes.any.acquire().await);
        let began = Instant::now();
        let answer = ask(full).await;
        if began.elapsed() > BRIEF {
            lock(&lanes.slow).insert(query);
        } else {
            lock(&lanes.slow).remove(&query);
        }
        answer
    }
}

impl Default for Lanes {
    fn default() -> Self {
        let connections = Purpose::Computing.limit();
        Self {
            any: Semaphore::new(connections),
            full_time: Semaphore::new(connections / 2),
            slow_again: Semaphore::new(connections.div_ceil(4)),
            slow: Mutex::default(),
        }
    }
}
