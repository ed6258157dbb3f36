//! Answers the detector's questions from the source, and rests a rule whose queries keep timing out.

use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use watchword_engine::detect::{Database, Interrupted};

use crate::postgres::Error;
use crate::source::Sources;

/// Enough to halve a batch down to one row. After so many in a row, a query is given a rest.
const MOST_TIMEOUTS: u32 = 11;
const REST: Duration = Duration::from_secs(5);

pub struct Evaluator {
    sources: Sources,
    timeouts: u32,
    /// When the last query ended.
    last: Instant,
    /// Ends a backtest, whose queries get no rest.
    backtest: Option<CancellationToken>,
}

impl Evaluator {
    pub fn new(sources: Sources) -> Self {
        Self { sources, timeouts: 0, last: Instant::now(), backtest: None }
    }

    pub fn for_backtest(sources: Sources, cancel: CancellationToken) -> Self {
        Self { backtest: Some(cancel), ..Self::new(sources) }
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
        if self.backtest.is_none() && self.timeouts >= MOST_TIMEOUTS && self.last.elapsed() < REST {
            return Ok(Err("not tried, as the rule's queries keep running out of time".into()));
        }
        let compute = self.sources.compute(sql, input, zone);
        let cancel = self.backtest.clone().unwrap_or_default();
        let result =
            block_in_place(|| Handle::current().block_on(cancel.run_until_cancelled(compute)));
        let result = result.ok_or_else(|| Interrupted("the backtest was cancelled".into()))?;
        let timed_out = result.as_ref().is_err_and(Error::is_timeout);
        self.timeouts = if timed_out { self.timeouts + 1 } else { 0 };
        self.last = Instant::now();
        match result {
            Ok(values) => Ok(Ok(values)),
            Err(Error::Statement { message, .. }) => Ok(Err(message)),
            Err(other) => Err(Interrupted(other.to_string())),
        }
    }
}
