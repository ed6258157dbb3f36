//! The tables from whose silence a rule concludes something.

use super::{Form, Operator, Plan, Source, StepId, Steps};

impl Plan {
    /// For one of [`Plan::tables`], by its place: whether a write to it can keep an absence, a
    /// `LASTS` or a `DUE` from firing.
    pub fn awaits(&self, table: usize) -> bool {
        let absent = self.matchers.iter().flat_map(|matcher| &matcher.nodes).map(|it| it.absent());
        let lasting = self.intervals.iter().filter(|event| matches!(event.form, Form::Lasts(_)));
        let awaited: Steps = absent.chain(lasting.map(|event| event.inputs())).collect();
        let is_due =
            |source: &Source| matches!(source, Source::Due { table: at, .. } if *at == table);
        awaited.iter().any(|step| self.is_fed_by(step, table))
            || self.steps.iter().any(|step| is_due(&step.source))
    }

    fn is_fed_by(&self, step: StepId, table: usize) -> bool {
        let inputs = match self.steps[step].source {
            Source::Rows { table: at, .. } | Source::Due { table: at, .. } => return at == table,
            Source::Ticks(_) => Steps::NONE,
            Source::Derived { matcher, .. } => self.matchers[matcher].inputs,
            Source::Intervals => {
                self.intervals.iter().filter(|it| it.step == step).map(|it| it.inputs()).collect()
            }
        };
        inputs.iter().any(|input| self.is_fed_by(input, table))
    }

    /// Whether `NOT` stands between steps.
    pub(crate) fn has_absent_gaps(&self) -> bool {
        let mut nodes = self.matchers.iter().flat_map(|matcher| &matcher.nodes);
        nodes.any(|node| {
            !matches!(node.operator, Operator::Wait { .. }) && !node.absent().is_empty()
        })
    }
}
