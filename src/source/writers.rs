//! The transactions that have written to watched tables and are yet to be read, and which deadlines
//! wait for them. Times are on the home database's clock.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use watchword_engine::detect::Caution;
use watchword_engine::{Time, sources};

use super::Deadline;

/// What a transaction gets on a table that no absence rests on, as when a window is about to close.
const MOMENT: i64 = 1_000_000;
/// Between two looks at the same transactions.
const PAUSES: (i64, i64) = (1_000, 100_000);

/// What one look at a database found, or the looks at all of a site's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Writers {
    /// All that was written before this has been given, except by those in `open`.
    pub until: Time,
    pub looked_at: Time,
    pub open: Vec<Writer>,
}

/// One transaction, on one table.
#[derive(Clone, Serialize, Deserialize)]
pub struct Writer {
    /// As the detector calls it, with its source.
    pub table: Arc<str>,
    /// It wrote nothing there before this.
    pub since: Time,
    /// Its id and when it was first seen. `None` once it has committed, and the next read has it.
    pub running: Option<(i64, Time)>,
}

/// A table of a rule that has triggers.
pub struct Logged {
    pub table: Arc<str>,
    /// How long a deadline waits for its writers, if an absence rests on it.
    pub max_wait: Option<i64>,
}

impl Logged {
    /// Whether we read it from this source, which may be a site on the way to its own.
    pub fn comes_from(&self, source: &str) -> bool {
        sources::first(sources::of_table(&self.table).0.unwrap_or(sources::HOME)).0 == source
    }
}

impl Writers {
    /// For when all that was written before `until` has been given.
    pub fn none(until: Time) -> Writers {
        Writers { until, looked_at: until, open: Vec::new() }
    }

    /// What holds of the sources of both.
    pub fn and(mut self, other: &Writers) -> Writers {
        self.open.extend_from_slice(&other.open);
        let (until, looked_at) = (self.until.min(other.until), self.looked_at.min(other.looked_at));
        Writers { until, looked_at, ..self }
    }

    fn of<'w>(&'w self, logged: &'w Logged) -> impl Iterator<Item = &'w Writer> {
        self.open.iter().filter(|writer| writer.table == logged.table)
    }

    /// Adds what a rule on this table has to heed.
    pub fn restrain(&self, logged: &Logged, caution: &mut Caution) {
        let mut waits_from = self.until;
        for Writer { since, running, .. } in self.of(logged) {
            let patience = logged.max_wait.unwrap_or(MOMENT);
            if running.is_none_or(|(_, seen)| self.looked_at < seen + patience) {
                waits_from = waits_from.min(*since);
                continue;
            }
            caution.has_given_up = true;
            // Each deadline gets all of its own wait.
            if let Some(max_wait) = logged.max_wait {
                waits_from = waits_from.min((self.looked_at - max_wait).max(*since));
                caution.doubts_from = caution.doubts_from.min(*since);
            }
        }
        caution.waits_from = caution.waits_from.min(waits_from);
    }

    /// A transaction that has held up an absence at `deadline` for more than a moment.
    pub fn lingering(&self, logged: &Logged, deadline: Time) -> Option<i64> {
        let earlier = self.of(logged).filter(|it| it.since < deadline && logged.max_wait.is_some());
        let mut running = earlier.filter_map(|writer| writer.running);
        running.find(|(_, seen)| self.looked_at >= seen + MOMENT).map(|(xid, _)| xid)
    }

    /// Whether a look is to be made at `now`.
    pub fn need_a_look(&self, source: &str, deadlines: &[Deadline], now: Time) -> bool {
        self.next_look(source, deadlines, now).is_some_and(|at| at <= now)
    }

    /// When a look could next let one of these deadlines pass. Looks take the server's locks, so they
    /// grow rarer as a wait goes on.
    pub fn next_look(&self, source: &str, deadlines: &[Deadline], now: Time) -> Option<Time> {
        let of_one = |deadline: &Deadline| {
            let mut tables = deadline.tables.iter().filter(|it| it.comes_from(source)).peekable();
            if tables.peek().is_some() && deadline.at > self.until {
                return Some(deadline.at);
            }
            let earlier = tables.flat_map(|it| self.of(it)).filter(|it| it.since < deadline.at);
            let seen = earlier.map(|it| it.running.map_or(self.looked_at, |(_, seen)| seen)).min();
            Some(self.looked_at + ((self.looked_at - seen?) / 4).clamp(PAUSES.0, PAUSES.1))
        };
        deadlines.iter().filter(|deadline| deadline.at <= now).filter_map(of_one).min()
    }
}
