//! The rows that a trigger left out, as far as they concern a rule.

use super::{Body, Rule};
use crate::trigger::changes::Page;
use crate::trigger::commit::Commit;

impl Rule {
    /// A step has seen the rows that a trigger judged for it.
    pub(super) fn count_filtered(&mut self, page: &Page) {
        let Body::Running(detector) = &self.body else { return };
        for (_, table, op, count) in page.filtered.iter().filter(|own| own.0 > self.born_after) {
            for step in detector.plan().steps_on(table, *op) {
                self.update.steps[step].0 += count;
                self.is_dirty = true;
            }
        }
    }

    /// Lists the statements that were filtered for an earlier text, and that this one has to judge.
    pub(super) fn note_misfiltered(&mut self, page: &Page, commit: &mut Commit) {
        for (seq, table, op, count) in &page.filtered {
            let is_late = (self.born_after + 1..=self.refiltered_after).contains(seq);
            if is_late && self.current.as_ref().is_some_and(|own| own.sees(table, *op)) {
                let message = format!(
                    "{} on {table}: {count} rows were not judged, as they failed the conditions that \
                     the rule had when they were written, and it was changed before they were committed",
                    op.name()
                );
                self.list_error(message, commit);
            }
        }
    }
}
