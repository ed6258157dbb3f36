//! Refuses patterns whose cost has no bound, and warns about those that are probably not meant.

use super::Compiler;
use super::draft::{Branch, RowOf, Tree};
use crate::diagnostic::Fault;
use crate::plan::{self, Report, StepId};

impl<'a> Compiler<'a> {
    pub(super) fn lint(&mut self, root: &Tree<'a>) {
        if !is_bounded(root) {
            if self.options.report == Report::All {
                let message = "report = all needs WITHIN, or its partial matches would never end";
                let hint = "add WITHIN 1 hour, or use report = each";
                self.faults.push(Fault::new("needs_within", root.span, message).hint(hint));
            } else if root.gates.is_empty() || root.gates.iter().any(|gate| gate.closes.is_none()) {
                let message =
                    "this pattern has no bound in time, so a partial match may wait for ever";
                let hint = "add WITHIN and the longest time that a match may take";
                self.warnings.push(Fault::new("no_time_bound", root.span, message).hint(hint));
            }
        }
        if matches!(self.options.report, Report::Once | Report::Each)
            && let Some(run) = trailing_run(root)
        {
            let message = "a pattern fires as soon as it can, so this repeat stops at its minimum";
            let hint = "write n TIMES step for a count, or add the step that ends the run";
            self.warnings.push(Fault::new("trailing_repeat", run.span, message).hint(hint));
        }
        if let Some(step) = root.step()
            && let [(nth @ 2.., Some(last))] = self.steps[step].step.occurrences[..]
            && nth == last
        {
            let name = self.name_of(step);
            let message =
                format!("{{{nth}}} is occurrence number {nth} of {name}, so this fires only once");
            let hint = format!(
                "to fire for every {nth} events, write {nth} TIMES before the step, in place of {{{nth}}}"
            );
            self.warnings.push(Fault::new("lone_occurrence", root.span, message).hint(hint));
        }
        self.lint_keys(root);
    }

    /// `PER id` over two tables pairs rows that only happen to have the same number.
    fn lint_keys(&mut self, root: &Tree<'a>) {
        let primary_key =
            |step: StepId| match (self.steps[step].row, &self.steps[step].step.key[..]) {
                (
                    RowOf::Table { table, .. },
                    [(_, plan::Typed { expr: plan::Expr::Column { name, .. }, .. })],
                ) => (table.primary_key == [name.as_str()]).then_some((step, table, name)),
                _ => None,
            };
        let keys: Vec<_> = root.inputs().iter().filter_map(primary_key).collect();
        let Some((_, first, column)) = keys.first() else { return };
        if let Some((step, other, _)) =
            keys.iter().find(|(_, table, name)| table != first && name == column)
        {
            let (a, b) = (&first.name, &other.name);
            let message = format!(
                "{column} is the primary key of both {a} and {b}, so unrelated rows may pair up"
            );
            let hint =
                format!("give the step on {b} its own PER, with the column that refers to {a}");
            self.warnings
                .push(Fault::new("shared_primary_key", self.steps[*step].span, message).hint(hint));
        }
    }
}

/// Whether every partial match ends within a known time.
fn is_bounded(tree: &Tree<'_>) -> bool {
    tree.within.is_some()
        || match &tree.branch {
            Branch::And(_)
            | Branch::Then(..)
            | Branch::Times(2.., _)
            | Branch::Run { many: true, .. } => false,
            _ => tree.children().into_iter().all(is_bounded),
        }
}

fn trailing_run<'t, 'a>(tree: &'t Tree<'a>) -> Option<&'t Tree<'a>> {
    match &tree.branch {
        // A condition on the run, or a wait after it, can make a longer one fire.
        _ if !tree.conditions.is_empty() => None,
        Branch::Run { many: true, .. } => Some(tree),
        Branch::Then(_, _, right) => trailing_run(right),
        Branch::Or(parts) | Branch::And(parts) => parts.iter().find_map(trailing_run),
        _ => None,
    }
}
