//! Answers the detector's questions from the source, without letting slow rules crowd out the rest.

use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use watchword_engine::detect::{Database, Interrupted};

use crate::source::Sources;
use crate::source::database;

/// Rules whose last query was slow share these, and leave the other connections free.
static SLOW_LANES: Semaphore = Semaphore::const_new(2);
const SLOW: Duration = Duration::from_millis(500);
/// Enough to halve a batch down to one row. After so many in a row, a query is given a rest.
const MOST_TIMEOUTS: u32 = 11;
const REST: Duration = Duration::from_secs(5);
const TIMED_OUT: &str = "57014";

pub struct Evaluator {
    sources: Sources,
    is_slow: bool,
    timeouts: u32,
    /// When the last query ended.
    last: Instant,
}

impl Evaluator {
    pub fn new(sources: Sources) -> Self {
        Self { sources, is_slow: false, timeouts: 0, last: Instant::now() }
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }
}

impl Database for Evaluator {
    fn compute(
        &mut self,
        sql: &str,
        input: &str,
        zone: &str,
    ) -> Result<Result<Vec<Option<String>>, String>, Interrupted> {
        if self.timeouts >= MOST_TIMEOUTS && self.last.elapsed() < REST {
            return Ok(Err("not tried, as the rule's queries keep running out of time".into()));
        }
        let run = async {
            let _lane = if self.is_slow { SLOW_LANES.acquire().await.ok() } else { None };
            let began = Instant::now();
            (self.sources.compute(sql, input, zone).await, began.elapsed())
        };
        let (result, took) = block_in_place(|| Handle::current().block_on(run));
        let timed_out =
            matches!(&result, Err(database::Error::Statement { code, .. }) if code == TIMED_OUT);
        self.timeouts = if timed_out { self.timeouts + 1 } else { 0 };
        (self.is_slow, self.last) = (took > SLOW, Instant::now());
        match result {
            Ok(values) => Ok(Ok(values)),
            Err(database::Error::Statement { message, .. }) => Ok(Err(message)),
            Err(other) => Err(Interrupted(other.to_string())),
        }
    }
}
