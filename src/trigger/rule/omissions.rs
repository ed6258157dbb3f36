//! The rows that are not in the log, as far as they concern a rule.

use super::{Body, Rule};
use crate::source::{Cause, Omission};
use crate::trigger::commit::Commit;
use crate::trigger::page::Page;

impl Rule {
    /// Lists what was lost. A step has seen the rows that a trigger judged for it.
    pub(super) fn note_omissions(&mut self, page: &Page, commit: &mut Commit) {
        for (mark, Omission { table, op, cause, .. }) in &page.omissions {
            match (cause, &self.body, &self.current) {
                _ if *mark <= self.born_after => {}
                (Cause::Lost(why), _, Some(version)) if version.sees(table, *op) => {
                    self.list_error(format!("{} on {table}: {why}", op.name()), commit);
                }
                (Cause::Filtered(count), Body::Running(detector), _) => {
                    for step in detector.plan().steps_on(table, *op) {
                        self.update.steps[step].0 += count;
                        self.has_counted = true;
                    }
                }
                _ => {}
            }
        }
    }
}
