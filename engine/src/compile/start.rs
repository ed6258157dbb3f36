//! What a rule can know at its start of the time before it.

use super::Compiler;
use super::draft::{Branch, RowOf, Tree};
use crate::Op;
use crate::diagnostic::{Fallible, Fault};
use crate::plan::{Form, Origin, Source, StepId};

impl<'a> Compiler<'a> {
    pub(super) fn check_start(&mut self, root: &Tree<'a>) -> Fallible<()> {
        // Only a row's own time says where it belongs among the others.
        let untimed = Vec::from_iter((0..self.steps.len()).filter(|id| {
            let draft = &self.steps[*id];
            let is_query = matches!(draft.row, RowOf::Table { table, .. } if table.query.is_some());
            matches!(draft.step.source, Source::Rows { .. })
                && draft.step.occurs_at.is_none()
                && !is_query
        }));
        if let Some(step) = untimed.iter().find(|id| self.steps[**id].step.windows().count() > 0) {
            let (what, hint) = match self.steps[*step].step.learns() {
                true => ("UNUSUAL starts empty, and knows", "to have it learn from the table"),
                false => ("PREV and OVER start empty, and know", "to fill them from the table"),
            };
            let message = format!("{what} only the rows that are written from now on");
            let hint = format!("{hint}, add {}", self.occurs_at(*step));
            self.warnings
                .push(Fault::new("empty_history", self.steps[*step].span, message).hint(hint));
        }
        for (id, draft) in self.steps.iter().enumerate() {
            let is_past_unknown = matches!(&draft.step.source, Source::Rows { ops, .. } if !ops.contains(&Op::Insert));
            if is_past_unknown
                && draft.step.learns()
                && !untimed.contains(&id)
                && !self.readings.has(id)
            {
                let message =
                    "UNUSUAL starts empty, as a table does not record its past updates and deletes";
                let warning = Fault::new("empty_history", draft.span, message);
                self.warnings
                    .push(warning.hint("to have it learn from today's rows, watch INSERT too"));
            }
        }
        if self.options.lead_in.is_none() || self.rule.alert.is_some() {
            return Ok(());
        }
        if let Some(step) = untimed.into_iter().find(|step| !self.readings.has(*step)) {
            let name = self.name_of(step);
            let message =
                format!("start = existing needs to know when each row of {name} occurred");
            return Err(Fault::new("needs_time", self.steps[step].span, message)
                .hint(format!("add {}", self.occurs_at(step))));
        }
        self.options.lead_in = Some(self.longest(root).ok_or_else(|| {
            let message = "start = existing needs to know how far back a match can have begun";
            Fault::new("needs_within", root.span, message)
                .hint("add WITHIN and the longest time that a match may take")
        })?);
        Ok(())
    }

    fn occurs_at(&self, step: StepId) -> String {
        let column = match self.steps[step].row {
            RowOf::Table { table, .. } => table.time_column(),
            _ => None,
        };
        let name = column.map(|column| crate::syntax::quote_name(&column.name));
        format!(
            "OCCURS AT {}",
            name.as_deref().unwrap_or("and a column that holds each row's time")
        )
    }

    /// The most time that a match takes, if that has a bound.
    fn longest(&self, tree: &Tree<'a>) -> Option<i64> {
        tree.within.or_else(|| match &tree.branch {
            Branch::Step(step) => match (&self.steps[*step].inner, &self.steps[*step].operands) {
                (Some(inner), _) => self.longest(inner),
                (_, Some(operands)) => {
                    let is_read = |origin: &Origin| matches!(origin, Origin::While { .. });
                    match operands.form {
                        Form::Lasts(length) => Some(length),
                        Form::Start => Some(0),
                        _ => {
                            operands.tracks.iter().all(|it| is_read(&it.track.origin)).then_some(0)
                        }
                    }
                }
                _ => Some(0),
            },
            Branch::Or(parts) => {
                parts.iter().try_fold(0, |most, it| Some(self.longest(it)?.max(most)))
            }
            Branch::Wait { body, duration, .. } => {
                Some(self.longest(body)?.saturating_add(*duration))
            }
            _ => None,
        })
    }
}
