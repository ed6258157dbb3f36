//! Measures what one rule costs in a turn, and stops it at its limit or when it is no longer wanted.
//!
//! A cost is processor time, time spent waiting for queries, and what storing firings will take.
//! Time in which the thread was kept from running is nobody's cost.

use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use tokio_util::sync::CancellationToken;
use watchword_engine::detect::Interrupted;

/// What any rule may take for each row of its page, and for each event or deadline that it handles.
const A_ROW: Duration = Duration::from_nanos(500);
const AN_EVENT: Duration = Duration::from_micros(3);
/// The rows of a page are bounded, but any number of deadlines may fall together. So many count.
const DEADLINES: u32 = 1000;
/// A smaller cost is not worth the system call that would confirm it.
const NOTICEABLE: Duration = Duration::from_micros(500);
/// While looks at the clock follow each other as closely as this, up to so many are left out.
const BRISK: Duration = Duration::from_micros(100);
const MOST_SKIPS: u32 = 7;

#[derive(Clone, Copy)]
pub struct Limit {
    /// The most [`Cost::excess`].
    pub excess: Duration,
    pub may_ask: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub time: Duration,
    /// How much of that is beyond what any rule may take for such a page.
    pub excess: Duration,
    /// How much of it went to queries.
    pub asked: Duration,
}

impl Cost {
    pub fn of_asking(time: Duration) -> Cost {
        Cost { time, excess: time, asked: time }
    }
}

pub struct Meter {
    pub stop: CancellationToken,
    /// Whether the rule was stopped by its limit.
    pub is_spent: bool,
    limit: Option<Limit>,
    rows: u32,
    events: u32,
    began: Instant,
    asked: Duration,
    charged: Duration,
    stolen: Duration,
    /// When the thread's processor time was last read, what it was, and the queries' time since.
    reading: (Instant, Duration, Duration),
    looked_at: Instant,
    stride: u32,
    skips: u32,
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

impl Meter {
    pub fn new(stop: CancellationToken) -> Meter {
        let (now, zero) = (Instant::now(), Duration::ZERO);
        Meter {
            stop,
            is_spent: false,
            limit: None,
            rows: 0,
            events: 0,
            began: now,
            asked: zero,
            charged: zero,
            stolen: zero,
            reading: (now, zero, zero),
            looked_at: now,
            stride: 0,
            skips: 0,
        }
    }

    /// Rules are about to judge a page on this thread, one after another.
    pub fn begin_page(&mut self, rows: usize) {
        self.rows = rows.try_into().unwrap_or(u32::MAX);
        self.reading = (Instant::now(), processor_time(), Duration::ZERO);
    }

    pub fn begin_rule(&mut self, limit: Option<Limit>) {
        self.began = Instant::now();
        (self.asked, self.charged, self.stolen) = Default::default();
        (self.limit, self.is_spent, self.events, self.stride, self.skips) = (limit, false, 0, 0, 1);
    }

    pub fn end_rule(&mut self) -> Cost {
        self.limit = None;
        self.cost(Instant::now(), NOTICEABLE)
    }

    /// Called before each event and deadline.
    pub(super) fn proceed(&mut self) -> Result<(), Interrupted> {
        self.events = self.events.saturating_add(1);
        if self.skips > 0 {
            self.skips -= 1;
            return Ok(());
        }
        let now = Instant::now();
        let is_brisk = now - std::mem::replace(&mut self.looked_at, now) < BRISK;
        self.stride = if is_brisk { MOST_SKIPS.min(2 * self.stride + 1) } else { 0 };
        self.skips = self.stride;
        self.left(now).map(drop)
    }

    /// Adds work that the rule is about to cause, unless that takes it over its limit.
    pub fn charge(&mut self, time: Duration) -> Result<(), Interrupted> {
        self.charged += time;
        if time < NOTICEABLE { Ok(()) } else { self.left(Instant::now()).map(drop) }
    }

    /// How long a query may be waited for, if there is a limit.
    pub(super) fn before_asking(&mut self) -> Result<Option<Duration>, Interrupted> {
        match self.limit {
            Some(Limit { may_ask: false, .. }) => Err(self.run_out()),
            _ => self.left(Instant::now()),
        }
    }

    pub(super) fn has_asked(&mut self, time: Duration) {
        (self.asked, self.reading.2) = (self.asked + time, self.reading.2 + time);
    }

    pub(super) fn run_out(&mut self) -> Interrupted {
        self.is_spent = true;
        Interrupted("the rule has had its share of the turn".into())
    }

    pub(super) fn stopped() -> Interrupted {
        Interrupted("it was cancelled".into())
    }

    fn left(&mut self, now: Instant) -> Result<Option<Duration>, Interrupted> {
        if self.stop.is_cancelled() {
            return Err(Meter::stopped());
        }
        let Some(Limit { excess, .. }) = self.limit else { return Ok(None) };
        let left = excess.checked_sub(self.cost(now, excess).excess);
        left.map(Some).ok_or_else(|| self.run_out())
    }

    /// An excess beyond `doubted` is checked against the processor's time.
    fn cost(&mut self, now: Instant, doubted: Duration) -> Cost {
        let allowed =
            A_ROW * self.rows + AN_EVENT * self.events.min(self.rows.saturating_add(DEADLINES));
        let mut time = (now - self.began + self.charged).saturating_sub(self.stolen);
        if time.saturating_sub(allowed) > doubted {
            let ((since, before, asked), used) = (self.reading, processor_time());
            let stolen = (now - since).saturating_sub(asked + used.saturating_sub(before));
            (self.stolen, self.reading) = (self.stolen + stolen, (now, used, Duration::ZERO));
            time = time.saturating_sub(stolen).max(self.asked + self.charged);
        }
        Cost { time, excess: time.saturating_sub(allowed), asked: self.asked }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_stopped_for_what_it_costs_and_not_for_time_that_it_was_not_given() {
        let excess = Duration::from_millis(20);
        let mut meter = Meter::new(CancellationToken::new());
        meter.begin_page(1);
        meter.begin_rule(Some(Limit { excess, may_ask: true }));
        std::thread::sleep(2 * excess);
        assert!((0..9).all(|_| meter.proceed().is_ok()) && meter.before_asking().is_ok());
        assert!(meter.charge(2 * excess).is_err() && meter.is_spent);
        assert!(meter.end_rule().excess > excess);

        meter.begin_rule(Some(Limit { excess, may_ask: false }));
        assert!(meter.before_asking().is_err() && meter.is_spent);
        meter.begin_rule(None);
        (0..100 * DEADLINES).for_each(|_| meter.proceed().unwrap());
        meter.charge(2 * excess).unwrap();
        assert!(meter.end_rule().excess > excess, "many deadlines are no excuse");

        meter.begin_rule(None);
        meter.stop.cancel();
        assert!((0..2).any(|_| meter.proceed().is_err()) && !meter.is_spent);
    }
}
