//! Decides when a rule fires too fast. Time is an input, in microseconds.
//!
//! No count tells a busy table from a rule that feeds itself through an outside system. So a rule
//! whose writes keep coming during its own attempts is tried: its deliveries are held. Somebody
//! else's next write ends the hold. A loop starves, and starts again when the deliveries do.

use serde::{Deserialize, Serialize};

const MILLISECOND: i64 = 1000;
const SECOND: i64 = 1000 * MILLISECOND;

/// A silence this long ends a run of rounds.
const QUIET: i64 = 2 * SECOND;
/// A run is watched once it has lasted this long, and twice as long after each hold that it passes.
const SUSTAINED: i64 = 10 * SECOND;
const MOST_DOUBLINGS: u32 = 6;
/// The rounds in a row that must echo an attempt before each hold.
const ECHOES: u32 = 10;
/// How long a hold waits for the attempts under way to end.
const DRAIN: i64 = 1500 * MILLISECOND;
/// The silence is longer than any pause within a run, so that no rhythm of writes fits it.
const HOLD: i64 = DRAIN + QUIET;
/// The fewest holds in a row that must starve a rule.
const STRIKES: i64 = 2;
/// Those holds' silences must add up to this many usual gaps, as a slow writer often pauses by chance.
const SILENT_GAPS: i64 = 24;
/// A stop ends at the first silence, or after this long.
const LONGEST_STOP: i64 = 60 * SECOND;

/// A cascade that branches would take for ever to reach `max_depth`. So from this depth on, a rule
/// may fire as often in `DEEP_PERIOD` as `DEEP_CHAINS` chains of the full depth do.
pub const DEEP: i16 = 8;
const DEEP_CHAINS: u32 = 100;
const DEEP_PERIOD: i64 = 300 * SECOND;

/// A rule's limit on how fast it acts.
#[derive(Debug, Clone, Copy)]
pub enum MaxRate {
    None,
    /// Only a loop, or a cascade that is both deep and wide, is stopped.
    Auto,
    /// So many firings in so many microseconds.
    Fixed(u32, i64),
}

/// What a rule's recent firings amount to. It is stored as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Brake {
    rate: Budget,
    deep: Budget,
    run: Run,
}

/// When all that was spent will have been earned back, in nanoseconds.
#[derive(Default, Serialize, Deserialize)]
struct Budget(i128);

/// Rounds that follow each other closely. A round is one commit of firings, however many.
#[derive(Default, Serialize, Deserialize)]
struct Run {
    last: i64,
    /// When counting began: at the run's start, or when it was last found not to feed itself.
    since: i64,
    rounds: i64,
    /// The average time between rounds.
    gap: i64,
    echoes: u32,
    passes: u32,
    strikes: i64,
    held_at: Option<i64>,
    stopped_at: Option<i64>,
}

/// How a round stands to the rule's own attempts.
#[derive(Clone, Copy)]
pub struct Timing {
    /// When its last write was made.
    pub written: i64,
    /// When the rule's attempts last ended, which is now if some have not.
    pub busy_until: i64,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Go,
    /// The rule's deliveries must not start until then.
    Hold(i64),
    /// The hold ends early.
    Release,
    Stop,
}

impl Brake {
    /// Whether one more firing fits in a fixed rate, which may be spent all at once.
    pub fn admit(&mut self, now: i64, count: u32, per: i64) -> bool {
        self.rate.spend(now, count, per)
    }

    /// Whether one more firing at [`DEEP`] or beyond fits.
    pub fn admit_deep(&mut self, now: i64, max_depth: i16) -> bool {
        self.deep.spend(now, DEEP_CHAINS * u32::from(max_depth.unsigned_abs()), DEEP_PERIOD)
    }

    /// Whether a round now needs its [`Timing`], which costs a query.
    pub fn is_watching(&self, now: i64) -> bool {
        let run = &self.run;
        let is_due = now - run.since >= SUSTAINED << run.passes.min(MOST_DOUBLINGS);
        !run.is_over(now) && run.stopped_at.is_none() && (is_due || run.strikes > 0)
    }

    /// Takes one round of firings that outside writes caused.
    pub fn round(&mut self, now: i64, timing: Option<Timing>) -> Verdict {
        let run = &mut self.run;
        if run.is_over(now) {
            *run = Run { since: now, ..Run::default() };
        }
        run.last = now;
        if run.stopped_at.is_some() {
            return Verdict::Stop;
        }
        let Some(Timing { written, busy_until }) = timing else {
            run.rounds += 1;
            run.gap = (now - run.since) / run.rounds;
            return Verdict::Go;
        };
        // A receiver may answer first and write just after.
        let is_echo = written <= busy_until.saturating_add(run.gap / 4);
        match run.held_at {
            None if is_echo => run.echoes += 1,
            None => run.acquit(now),
            Some(start) if is_echo && now < start + DRAIN => {}
            Some(start) if is_echo && written >= start + HOLD => {
                (run.held_at, run.strikes) = (None, run.strikes + 1);
            }
            Some(_) => {
                run.acquit(now);
                run.passes += 1;
                return Verdict::Release;
            }
        }
        if run.strikes >= STRIKES && run.strikes * QUIET >= SILENT_GAPS * run.gap {
            run.stopped_at = Some(now);
            Verdict::Stop
        } else if run.echoes >= ECHOES {
            (run.held_at, run.echoes) = (Some(now), 0);
            Verdict::Hold(now + HOLD)
        } else {
            Verdict::Go
        }
    }
}

impl Budget {
    fn spend(&mut self, now: i64, count: u32, per: i64) -> bool {
        let (now, per) = (i128::from(now) * 1000, i128::from(per) * 1000);
        let repaid_at = self.0.clamp(now, now + per) + per / i128::from(count);
        let fits = repaid_at <= now + per;
        if fits {
            self.0 = repaid_at;
        }
        fits
    }
}

impl Run {
    fn is_over(&self, now: i64) -> bool {
        now - self.held_at.map_or(self.last, |start| start + HOLD) > QUIET
            || self.stopped_at.is_some_and(|at| now - at > LONGEST_STOP)
    }

    fn acquit(&mut self, now: i64) {
        *self = Self { last: now, since: now, passes: self.passes, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const START: i64 = 1_000_000 * SECOND;
    const HOUR: i64 = 3600 * SECOND;

    fn round(brake: &mut Brake, now: i64, busy_until: i64) -> Verdict {
        let timing = brake.is_watching(now).then_some(Timing { written: now, busy_until });
        brake.round(now, timing)
    }

    /// The second in which a loop is stopped whose receiver writes each row after `lap` ms.
    fn stop_of_loop(rows: usize, lap: std::ops::RangeInclusive<i64>) -> Option<i64> {
        let mut random = StdRng::seed_from_u64(1);
        let mut lap = || random.gen_range(lap.clone()) * MILLISECOND;
        let (mut brake, mut held_until) = (Brake::default(), 0);
        let mut writes = Vec::from_iter((0..rows).map(|_| START + lap()));
        loop {
            let next = writes.iter_mut().min().filter(|next| **next < START + HOUR)?;
            let now = *next;
            match round(&mut brake, now, now) {
                Verdict::Go => {}
                Verdict::Hold(end) => held_until = end,
                Verdict::Release => held_until = 0,
                Verdict::Stop => {
                    assert_eq!(round(&mut brake, now + QUIET, 0), Verdict::Stop, "a straggler");
                    assert_eq!(round(&mut brake, now + 2 * QUIET + 1, 0), Verdict::Go);
                    return Some((now - START) / SECOND);
                }
            }
            *next = now.max(held_until) + lap();
        }
    }

    #[test]
    fn a_loop_is_stopped_once_it_is_sustained() {
        assert_eq!(stop_of_loop(1, 1..=1), Some(17));
        assert_eq!(stop_of_loop(10, 300..=600), Some(18));
        assert_eq!(stop_of_loop(1, 600..=600), Some(80));
        assert_eq!(stop_of_loop(1, 2100..=2100), None);
    }

    #[test]
    fn a_steady_writer_with_a_quick_receiver_is_never_held() {
        for gap in [10 * MILLISECOND, 400 * MILLISECOND] {
            let mut brake = Brake::default();
            for now in (START..START + HOUR).step_by(gap as usize) {
                assert_eq!(round(&mut brake, now, now - gap + 5 * MILLISECOND), Verdict::Go);
            }
        }
    }

    #[test]
    fn a_hold_ends_with_the_first_write_after_the_attempts() {
        let (mut brake, gap) = (Brake::default(), 100 * MILLISECOND);
        let mut times = (START..START + HOUR).step_by(gap as usize);
        let held = times.find(|now| round(&mut brake, *now, *now) != Verdict::Go).unwrap();
        assert_eq!(round(&mut brake, held + gap, held + gap), Verdict::Go);
        assert_eq!(round(&mut brake, held + 2 * gap, held + gap), Verdict::Release);
    }

    #[test]
    fn writes_that_do_not_wait_for_actions_are_never_stopped() {
        let mut random = StdRng::seed_from_u64(1);
        for mean in [5, 30, 100, 300, 500] {
            for (burst, rest) in
                [(i64::MAX, 0), (20, 300), (20, 1500), (21, 1000), (150, 1900), (3000, 1000)]
            {
                let (mut brake, mut now) = (Brake::default(), START);
                for count in 1..200_000 {
                    // The worst case: its receiver is always busy.
                    let verdict = round(&mut brake, now, now);
                    assert_ne!(verdict, Verdict::Stop, "{mean} ms, {burst} at a time");
                    now += (-random.gen_range(1e-9..1.0_f64).ln() * (mean * MILLISECOND) as f64)
                        as i64;
                    now += if count % burst == 0 { rest * MILLISECOND } else { 0 };
                }
            }
        }
    }

    #[test]
    fn a_fixed_rate_is_spent_at_once_and_earned_back_evenly() {
        let mut brake = Brake::default();
        let mut admitted = |now| (0..100).filter(|_| brake.admit(now, 7, 7 * SECOND)).count();
        assert_eq!([0, SECOND - 1, SECOND, 4 * SECOND, HOUR].map(&mut admitted), [7, 0, 1, 3, 7]);
    }

    #[test]
    fn the_budget_for_deep_firings_grows_with_max_depth() {
        for (max_depth, budget) in [(32, 3200), (1000, 100_000)] {
            let mut brake = Brake::default();
            assert_eq!((0..200_000).filter(|_| brake.admit_deep(0, max_depth)).count(), budget);
        }
    }
}
