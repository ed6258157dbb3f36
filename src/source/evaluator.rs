//! Answers the detector's questions from the source. Only an error that a row causes counts against
//! it. After any other the detector is interrupted, and its rule asks again.

use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use watchword_engine::detect::{Database, Interrupted};

use super::meter::Meter;
use crate::postgres::Error;
use crate::source::Sources;
use crate::task::spawn;

/// Enough to halve a batch down to one row. After so many in a row, a query is given a rest.
const MOST_TIMEOUTS: u32 = 11;
const REST: Duration = Duration::from_secs(5);
/// How often a single row may run out of time before it is taken to be the cause: two minutes or more.
const SLOW_TRIES: u32 = 20;
/// How long a query that cannot run is waited for. The log is kept meanwhile, so it must end.
const MENDING: Duration = Duration::from_secs(60 * 60);
/// Patience is whole again after this long with no need for it.
const CALM: Duration = Duration::from_secs(10 * 60);
const BUSY_PAUSE: Duration = Duration::from_millis(500);
/// A query that a rule has no more time for may go on so long, which saves its connection.
const LINGERING: Duration = Duration::from_millis(400);

pub struct Evaluator {
    sources: Sources,
    timeouts: u32,
    /// When the last query ended.
    last: Instant,
    /// A backtest cannot go back, and so waits in place.
    is_backtest: bool,
    pub meter: Meter,
    /// Without it, a query that is too slow or cannot run counts against its rows at once.
    pub patience: Option<Patience>,
}

/// How much a rule has waited lately. It outlives the loading of its shard.
#[derive(Clone, Default)]
pub struct Patience {
    slow_tries: u32,
    refused_since: Option<Instant>,
    last_trouble: Option<Instant>,
    /// An edit waits behind the rows, so nobody is going to mend the query that judges them.
    pub is_superseded: bool,
    /// Whether it has just been interrupted by something that someone has to mend.
    pub is_refused: bool,
}

impl Evaluator {
    pub fn new(sources: Sources) -> Self {
        let (last, meter) = (Instant::now(), Meter::new(CancellationToken::new()));
        Self { sources, timeouts: 0, last, is_backtest: false, meter, patience: None }
    }

    pub fn for_rules(sources: Sources, patience: Patience) -> Self {
        Self { patience: Some(patience), ..Self::new(sources) }
    }

    pub fn for_backtest(sources: Sources, cancel: CancellationToken) -> Self {
        Self { is_backtest: true, meter: Meter::new(cancel), ..Self::new(sources) }
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }
}

impl Patience {
    pub fn has_been_slow(&self) -> bool {
        self.slow_tries > 0
    }

    /// Whether to ask again after an error that may or may not be lasting.
    fn waits_for(&mut self, error: &Error, input: &str) -> bool {
        if self.last_trouble.replace(Instant::now()).is_some_and(|at| at.elapsed() > CALM) {
            (self.slow_tries, self.refused_since) = (0, None);
        }
        if self.is_superseded {
            return false;
        }
        if error.is_timeout() {
            // More rows may just be too many at once, and are asked for in halves.
            let is_one = serde_json::from_str::<[IgnoredAny; 1]>(input).is_ok();
            self.slow_tries = self.slow_tries.saturating_add(is_one.into());
            return is_one && self.slow_tries <= SLOW_TRIES;
        }
        self.is_refused = self.refused_since.get_or_insert_with(Instant::now).elapsed() < MENDING;
        self.is_refused
    }
}

impl Database for Evaluator {
    fn proceed(&mut self) -> Result<(), Interrupted> {
        self.meter.proceed()
    }

    fn compute(
        &mut self,
        sql: &str,
        input: &str,
        zone: &str,
    ) -> Result<Result<Vec<Option<String>>, String>, Interrupted> {
        let is_backtest = self.is_backtest;
        if !is_backtest && self.timeouts >= MOST_TIMEOUTS && self.last.elapsed() < REST {
            return Ok(Err("not tried, as the rule's queries keep running out of time".into()));
        }
        let (limit, began) = (self.meter.before_asking()?, Instant::now());
        let (sources, texts) = (self.sources.clone(), [sql, input, zone].map(String::from));
        let mut compute = Box::pin(async move {
            let [sql, input, zone] = &texts;
            loop {
                match sources.compute(sql, input, zone).await {
                    Err(Error::Busy(_)) if is_backtest => sleep(BUSY_PAUSE).await,
                    answer => return answer,
                }
            }
        });
        let answer = self.meter.stop.run_until_cancelled(async {
            timeout(limit.unwrap_or(Duration::MAX), &mut compute).await
        });
        let answer = block_in_place(|| Handle::current().block_on(answer));
        self.meter.has_asked(began.elapsed());
        let Ok(result) = answer.ok_or_else(Meter::stopped)? else {
            spawn(timeout(LINGERING, compute));
            return Err(self.meter.run_out());
        };
        let timed_out = result.as_ref().is_err_and(Error::is_timeout);
        self.timeouts = if timed_out { self.timeouts + 1 } else { 0 };
        self.last = Instant::now();
        let error = match result {
            Ok(values) => return Ok(Ok(values)),
            Err(error) => error,
        };
        let interrupts = match (&error, &mut self.patience) {
            (Error::Connection(_) | Error::Busy(_), _) => true,
            (Error::Statement { .. }, _) if !timed_out => false,
            (_, Some(patience)) => patience.waits_for(&error, input),
            (_, None) => is_backtest && !timed_out,
        };
        if interrupts {
            return Err(Interrupted(error.to_string()));
        }
        Ok(Err(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_waits_for_a_slow_or_broken_query_but_not_for_ever() {
        let slow = Error::Statement { code: "57014".into(), message: String::new(), hint: None };
        let (broken, mut patience) = (Error::Refused("no such table".into()), Patience::default());
        assert!(!patience.waits_for(&slow, "[[1], [2]]"));
        assert_eq!((0..99).filter(|_| patience.waits_for(&slow, "[[1]]")).count(), 20);
        assert!(patience.waits_for(&broken, "[[1], [2]]"));
        assert!(!Patience { is_superseded: true, ..patience }.waits_for(&broken, "[[1]]"));
    }
}
