//! Decides when a rule fires too fast. Time is an input, in microseconds.
//!
//! No count tells a busy table from a rule that feeds itself through an outside system, so by
//! default we try it: the rule's actions are held for a moment. Other people's writes go on
//! meanwhile. A loop starves, and starts again when the actions do.

use serde::{Deserialize, Serialize};

const MILLISECOND: i64 = 1000;
const SECOND: i64 = 1000 * MILLISECOND;

/// A silence this long ends a run of rounds.
const QUIET: i64 = 2 * SECOND;
/// A run is first tried once it has lasted this long, and again after twice as long each time.
const SUSTAINED: i64 = 15 * SECOND;
const MOST_DOUBLINGS: u32 = 5;
/// The rounds that a run needs before each hold, and the longest average gap between them.
const ROUNDS: i64 = 20;
const SLOWEST: i64 = 500 * MILLISECOND;
/// Under a hundredth of the time between trials. It doubles with that, for loops that echo late.
const SHORTEST_HOLD: i64 = 100 * MILLISECOND;
/// Longer than any pause within a run, so that no rhythm of writes can fit every hold.
const LAST_HOLD: i64 = QUIET + 250 * MILLISECOND;
/// The holds in a row, each three times as long, that must starve a rule.
const STRIKES: u32 = 3;
/// A stop ends at the first silence, or after this long.
const LONGEST_STOP: i64 = 60 * SECOND;

/// A rule's limit on how fast it acts.
#[derive(Debug, Clone, Copy)]
pub enum MaxRate {
    None,
    /// Only a loop is stopped.
    Auto,
    /// So many firings in so many microseconds.
    Fixed(u32, i64),
}

/// What a rule's recent firings amount to. It is stored as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Brake {
    /// Under a fixed rate, when all that was spent will have been earned back, in nanoseconds.
    repaid_at: i128,
    run: Run,
}

/// Rounds that follow each other closely. A round is one commit of firings, however many.
#[derive(Default, Serialize, Deserialize)]
struct Run {
    last: i64,
    /// When counting began: at the run's start, or after its last hold.
    since: i64,
    rounds: i64,
    passes: u32,
    strikes: u32,
    hold: Option<(i64, i64)>,
    stopped_at: Option<i64>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Go,
    /// The rule's actions must start nothing until then.
    Hold(i64),
    Stop,
}

impl Brake {
    /// Whether one more firing fits in a fixed rate, which may be spent all at once.
    pub fn admit(&mut self, now: i64, count: u32, per: i64) -> bool {
        let (now, per) = (i128::from(now) * 1000, i128::from(per) * 1000);
        let repaid_at = self.repaid_at.clamp(now, now + per) + per / i128::from(count);
        let fits = repaid_at <= now + per;
        if fits {
            self.repaid_at = repaid_at;
        }
        fits
    }

    /// Takes one round of firings that outside writes caused.
    pub fn round(&mut self, now: i64) -> Verdict {
        let run = &mut self.run;
        let awake_since = run.hold.map_or(run.last, |(_, end)| end);
        if now - awake_since > QUIET || run.stopped_at.is_some_and(|at| now - at > LONGEST_STOP) {
            *run = Run { since: now, ..Run::default() };
        }
        run.last = now;
        if let Some((start, end)) = run.hold {
            // Attempts that were under way may still echo in the first half.
            if now < start.midpoint(end) {
                return Verdict::Go;
            }
            (run.passes, run.strikes) =
                if now < end { (run.passes + 1, 0) } else { (run.passes, run.strikes + 1) };
            (run.hold, run.since, run.rounds) = (None, now, 0);
        }
        if run.strikes >= STRIKES {
            run.stopped_at.get_or_insert(now);
            return Verdict::Stop;
        }
        run.rounds += 1;
        let (lasted, gap) = (now - run.since, (now - run.since) / run.rounds);
        let is_due = run.strikes > 0 || lasted >= SUSTAINED << run.passes.min(MOST_DOUBLINGS);
        if !is_due || run.rounds < ROUNDS || gap > SLOWEST {
            return Verdict::Go;
        }
        let length = (SHORTEST_HOLD << run.passes.min(2)).max(4 * gap) * 3_i64.pow(run.strikes);
        let end = now + if run.strikes + 1 == STRIKES { length.max(LAST_HOLD) } else { length };
        run.hold = Some((now, end));
        Verdict::Hold(end)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    const HOUR: i64 = 3600 * SECOND;

    /// When a loop whose every generation takes `lap` is stopped.
    fn stop_of_loop(lap: i64) -> Option<i64> {
        let (mut brake, mut now) = (Brake::default(), 0);
        while now < HOUR {
            now = lap
                + match brake.round(now) {
                    Verdict::Go => now,
                    Verdict::Hold(end) => end,
                    Verdict::Stop => {
                        assert_eq!(
                            brake.round(now + QUIET),
                            Verdict::Stop,
                            "stragglers are stopped too"
                        );
                        assert_eq!(
                            brake.round(now + 2 * QUIET + 1),
                            Verdict::Go,
                            "a silence ends the stop"
                        );
                        return Some(now);
                    }
                };
        }
        None
    }

    #[test]
    fn a_loop_is_stopped_once_it_is_sustained() {
        for (lap, seconds) in [(1, 17), (20, 18), (100, 24), (450, 56)] {
            assert_eq!(
                stop_of_loop(lap * MILLISECOND).map(|at| at / SECOND),
                Some(seconds),
                "{lap} ms"
            );
        }
        assert_eq!(stop_of_loop(SECOND), None);
    }

    #[test]
    fn writes_that_do_not_wait_for_actions_are_never_stopped() {
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        for mean in [5, 30, 100, 300, 500] {
            for (burst, rest) in
                [(i64::MAX, 0), (20, 300), (20, 1500), (21, 1000), (150, 1900), (3000, 1000)]
            {
                let (mut brake, mut now) = (Brake::default(), 0);
                for round in 1..200_000 {
                    assert_ne!(brake.round(now), Verdict::Stop, "{mean} ms, {burst} at a time");
                    now += (-random.gen_range(1e-9..1.0_f64).ln() * (mean * MILLISECOND) as f64)
                        as i64;
                    now += if round % burst == 0 { rest * MILLISECOND } else { 0 };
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
}
