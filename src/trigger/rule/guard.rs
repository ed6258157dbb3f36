//! Spares a rule that keeps nothing the pages that have no row for it. A table may have thousands of those.

use watchword_engine::Time;
use watchword_engine::detect::{Guard, Sieve, TurnedAway};

use super::{Body, Rule, Work};
use crate::trigger::page::Page;

impl Rule {
    /// Whether it has a guard, or will once it has started.
    pub fn is_guarded(&self) -> bool {
        self.versions().all(|version| version.plan.as_deref().and_then(Guard::of).is_some())
    }

    /// Does all that [`Rule::apply`] would, if that is only to count the rows. Gives whether it has.
    pub fn turn_away(
        &mut self,
        page: &Page,
        sieve: &mut Sieve<'_>,
        now: Option<Time>,
        work: &mut Work,
    ) -> bool {
        let (Some(guard), Body::Running(_)) = (&self.outlook.guard, &self.body) else {
            return false;
        };
        let first = page.marks.first().copied();
        let is_usual = self.pending.is_empty()
            && !self.outlook.needs_rows
            && self.outlook.deadline.is_none()
            && page.is_for_all()
            && first.is_none_or(|mark| mark > self.born_after);
        let Some(TurnedAway { rows, until }) = is_usual.then(|| guard.turn_away(sieve)).flatten()
        else {
            return false;
        };
        if let Some(place) = work.page.zip(first) {
            self.note_plan(place, &mut work.commit.noted);
        }
        self.outlook.passed_until = self.outlook.passed_until.max(until).max(now);
        self.update.steps.resize(1, (0, 0));
        self.update.steps[0].0 += rows;
        self.has_counted |= rows > 0;
        self.note_omissions(page, &mut work.commit);
        self.raise_tally(&mut work.tallies);
        true
    }
}
