//! What only the rule can tell its shard's record: which plan judged which rows, and when it began anew.

use std::sync::Arc;

use watchword_engine::detect::trace::{Place, Record};

use super::{Body, Rule};
use crate::store::rules::Revision;

impl Rule {
    /// The rows from `place` on are about to be judged.
    pub(super) fn note_plan(&mut self, place: Place, noted: &mut Record) {
        let plan = match &self.body {
            Body::Running(detector) => Some(detector.plan()),
            Body::Resting(_) | Body::Halted => None,
        };
        let known = self.noted_plan.as_ref().map(|known| known.as_ref().map(Arc::as_ptr));
        if self.current.is_some() && known != Some(plan.map(Arc::as_ptr)) {
            noted.judge_from(self.update.rule, place, plan.cloned());
            self.noted_plan = Some(plan.cloned());
        }
    }

    /// A revision is about to start.
    pub(super) fn note_start(&self, next: &Revision, noted: &mut Record) {
        let at = next.starts_at.timestamp_micros();
        match self.current {
            None if next.version == 1 => noted.begin(next.rule),
            None => noted.take_over(next.rule, at),
            Some(_) if next.resets => noted.reset(next.rule, at),
            Some(_) => {}
        }
    }
}
