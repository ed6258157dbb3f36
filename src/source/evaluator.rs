//! Answers the detector's questions from the source, and rests a rule whose queries keep timing out.

use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::block_in_place;
use watchword_engine::detect::{Database, Interrupted};

use crate::source::Sources;
use crate::source::database;

/// Enough to halve a batch down to one row. After so many in a row, a query is given a rest.
const MOST_TIMEOUTS: u32 = 11;
const REST: Duration = Duration::from_secs(5);

pub struct Evaluator {
    sources: Sources,
    timeouts: u32,
    /// When the last query ended.
    last: Instant,
}

impl Evaluator {
    pub fn new(sources: Sources) -> Self {
        Self { sources, timeouts: 0, last: Instant::now() }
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
        let compute = self.sources.compute(sql, input, zone);
        let result = block_in_place(|| Handle::current().block_on(compute));
        let timed_out = result.as_ref().is_err_and(database::Error::is_timeout);
        self.timeouts = if timed_out { self.timeouts + 1 } else { 0 };
        self.last = Instant::now();
        match result {
            Ok(values) => Ok(Ok(values)),
            Err(database::Error::Statement { message, .. }) => Ok(Err(message)),
            Err(other) => Err(Interrupted(other.to_string())),
        }
    }
}
