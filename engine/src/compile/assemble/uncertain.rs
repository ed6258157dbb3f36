//! What changes in a plan when its events have bounds in place of exact times.

use super::{pattern_reads, reads};
use crate::compile::Compiler;
use crate::compile::draft::{Branch, Tree};
use crate::limits;
use crate::plan::{Condition, Gap, Operator, Plan, Steps, Uncertainty};

/// Why a rule's times are uncertain.
#[derive(Clone, Copy)]
pub(super) struct ClockErrors {
    /// The largest `+-`.
    spread: i64,
    has_several_clocks: bool,
}

impl<'a> Compiler<'a> {
    pub(super) fn clock_errors(&self) -> Option<ClockErrors> {
        let timed = self.steps.iter().filter(|draft| draft.step.occurs_at.is_some());
        let spread = timed.map(|draft| draft.step.spread).max().unwrap_or(0);
        let has_several_clocks = self.clocks.len() > 1;
        (spread > 0 || has_several_clocks).then_some(ClockErrors { spread, has_several_clocks })
    }

    /// Lets the parts of each `FOLLOWED-BY` come in either order, for their bounds to judge.
    pub(super) fn allow_either_order(&mut self, root: &mut Tree<'a>) {
        self.unorder_sequences(root);
        for step in 0..self.steps.len() {
            if let Some(mut inner) = self.steps[step].inner.take() {
                self.unorder_sequences(&mut inner);
                self.steps[step].inner = Some(inner);
            }
        }
    }

    fn unorder_sequences(&mut self, tree: &mut Tree<'a>) {
        if let Branch::Then(left, Gap::Anything, right) = &tree.branch
            && let Some(checks) = self.take_checks(left, right)
        {
            tree.conditions.extend(checks);
            if let Branch::Then(left, _, right) =
                std::mem::replace(&mut tree.branch, Branch::And(Vec::new()))
            {
                (tree.branch, tree.is_ordered) = (Branch::And(vec![*left, *right]), true);
            }
        }
        tree.children_mut().into_iter().for_each(|part| self.unorder_sequences(part));
    }

    /// Takes what `right` asks of `left`, to be judged once both are complete. `None` if that would
    /// change its meaning, or `left` ends in a wait; such a sequence follows the sorted order.
    fn take_checks(&mut self, left: &Tree<'a>, right: &Tree<'a>) -> Option<Vec<Condition>> {
        let earlier = self.readable(left);
        let is_stuck = |step: usize| {
            let checks = &self.steps[step].step.checks;
            reads(checks).meets(earlier)
                && (!taken_once(right).has(step) || checks.iter().any(|check| check.is_timed))
        };
        if waits(left) || pattern_reads(right).meets(earlier) || right.inputs().iter().any(is_stuck)
        {
            return None;
        }
        let mut taken = Vec::new();
        for step in right.steps().iter() {
            let checks = &mut self.steps[step].step.checks;
            taken.extend(checks.extract_if(.., |check| check.expr.reads().meets(earlier)));
        }
        Some(taken)
    }
}

/// The steps that every match takes exactly one event of.
fn taken_once(tree: &Tree<'_>) -> Steps {
    match tree.branch {
        Branch::Step(step) => Steps::of(step),
        Branch::Or(_) | Branch::Times(..) | Branch::Run { .. } => Steps::NONE,
        _ => tree.children().into_iter().map(taken_once).collect(),
    }
}

fn waits(tree: &Tree<'_>) -> bool {
    matches!(tree.branch, Branch::Wait { .. }) || tree.children().into_iter().any(waits)
}

impl ClockErrors {
    /// Has partial matches and rows wait for as long as some bounds could still reach them.
    pub fn allow_for(self, plan: &mut Plan) {
        let (error, drift) = match self.has_several_clocks {
            true => (limits::CLOCK_ERROR, i64::from(limits::CLOCK_DRIFT)),
            false => (0, 0),
        };
        let slack = 2 * (self.spread + error);
        let with_windows = |step: &usize| plan.steps[*step].windows().next().is_some();
        let mut neighbours: Steps = (0..plan.steps.len()).filter(with_windows).collect();
        plan.intervals.iter().for_each(|event| neighbours |= event.inputs());
        for matcher in &mut plan.matchers {
            neighbours |= matcher.view;
            for node in &mut matcher.nodes {
                neighbours |= node.absent();
                node.patience = node.patience.map(|_| slack);
                if !matches!(node.operator, Operator::Step(_)) {
                    node.window = node.within;
                    node.within =
                        node.within.map(|most| most + (most / 1_000_000 + 1) * drift + slack);
                }
            }
        }
        if !neighbours.is_empty() {
            plan.options.lateness += self.spread;
        }
        plan.uncertainty = Some(Uncertainty { slack, neighbours });
    }
}
