//! Matches of a derived event that a site has detected.

use std::sync::Arc;

use super::eval::Env;
use super::event::{Event, Trail};
use super::fact::{Fact, Subject};
use super::output::{Firing, NoticeKind};
use super::verdict::Match;
use super::{Database, Detector, Interrupted};
use crate::change::{Change, Rows};
use crate::plan::{Plan, Source, StepId};

impl Firing {
    /// The firing as one change for the rule of which this one is [a part](crate::compile::part).
    pub fn as_match(&self) -> Option<Change> {
        let events = self.trail.flattened().into_iter();
        let rows =
            Vec::from_iter(events.filter_map(|event| Some((event.step, event.change.clone()?))));
        let last = Arc::clone(&rows.last()?.1);
        let mut change = Change { rows: Rows::Match(rows), ..(*last).clone() };
        change.writer = None;
        Some(change)
    }
}

impl Detector {
    /// Enters a match into the stream as if this detector had just completed it.
    pub(super) fn enter_site_match(
        &mut self,
        plan: &Plan,
        last: &Change,
        rows: &[(usize, Arc<Change>)],
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        self.pass(plan, last.written, database)?;
        self.begin_turn();
        match self.rebuild(plan, last, rows) {
            Some((step, found)) => {
                self.output
                    .facts
                    .note(&found.key, || (Subject::latest_of(&found.trail), Fact::Met));
                self.derive(plan, step, found);
                self.settle(plan);
            }
            None => {
                let message = "a match from a site does not fit the rule".into();
                self.output.notice(plan, NoticeKind::Error, message, None);
            }
        }
        Ok(())
    }

    fn rebuild(
        &mut self,
        plan: &Plan,
        last: &Change,
        rows: &[(usize, Arc<Change>)],
    ) -> Option<(StepId, Match)> {
        let is_on = |step: StepId, row: &Change| matches!(plan.steps[step].source, Source::Rows { table, .. } if plan.tables[table].name == row.table);
        let matcher =
            plan.matchers.iter().find(|matcher| matcher.inputs.iter().any(|id| is_on(id, last)))?;
        let mut trail = Trail::default();
        for (at, (place, row)) in rows.iter().enumerate() {
            let step = matcher.inputs.iter().nth(*place).filter(|step| is_on(*step, row))?;
            self.position += 1;
            let time = if at + 1 == rows.len() { self.clock } else { row.written.min(self.clock) };
            // The match may have been dated back to when a transaction that committed late wrote it.
            let row = Change { written: row.written.min(last.written), ..(**row).clone() };
            let mut event = Event::new(step, self.position, time, Some(row.into()), Vec::new());
            if plan.uncertainty.is_some() {
                self.bound(plan, &mut event, self.position);
            }
            trail = trail.with(Arc::new(event));
        }
        let newest = trail.iter().next()?;
        let key =
            Env::of(plan, newest).key(plan.steps[newest.step].key.iter().map(|(_, part)| part));
        let found = Match { key: key.ok()?, trail, began: None, end: self.clock, is_maybe: false };
        Some((matcher.feeds?, found))
    }
}
