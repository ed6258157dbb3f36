//! What a rule needs of the rows that its tables hold, beside their changes.

use watchword_tah::Baseline;

use super::{Form, Holds, Origin, Plan, Source, StepId, Window};
use crate::change::Op;
use crate::syntax::join;
use crate::time::SECOND;

impl Plan {
    /// What the `WHILE` asks whose rows are a step's.
    pub(crate) fn holds(&self, step: StepId) -> Option<&Holds> {
        if let Origin::While { holds, .. } = self.origin(step)? { Some(holds) } else { None }
    }

    /// Whether a `WHILE` may have to be judged, or reported, with no new row of its key.
    pub(crate) fn is_live(&self, step: StepId) -> bool {
        self.holds(step).is_some_and(|holds| {
            let can_change = !holds.clocks.is_empty() || holds.has_subquery;
            can_change || self.is_alert() || self.longest_window(step).is_some()
        })
    }

    /// How long an interval of a step's rows has to last before something fires, or 0.
    pub(crate) fn lasts(&self, step: StepId) -> i64 {
        match self.steps[step].track.map(|(event, _)| &self.intervals[event].form) {
            Some(Form::Lasts(length)) => *length,
            Some(Form::Alert(alert)) => alert.lasts,
            _ => 0,
        }
    }

    pub(crate) fn longest_window(&self, step: StepId) -> Option<i64> {
        let length = |(_, window): (_, &Window)| match window {
            Window::Over(_, length) => Some(*length),
            Window::Previous(..) | Window::Expected { .. } => None,
        };
        self.steps[step].windows().filter_map(length).max()
    }

    /// How many rows back `PREV` reads.
    pub(crate) fn deepest_previous(&self, step: StepId) -> usize {
        let depth =
            |(_, it): (_, &Window)| if let Window::Previous(_, back) = it { *back } else { 0 };
        self.steps[step].windows().map(depth).max().unwrap_or(0)
    }

    /// If a step starts with its table's earlier rows, how far back in time they matter.
    pub(crate) fn reach(&self, step: StepId) -> Option<i64> {
        let it = &self.steps[step];
        let Source::Rows { table, ops, statement: false } = &it.source else { return None };
        let replayed = if self.is_alert() { Some(self.lasts(step)) } else { self.options.lead_in };
        let is_needed = replayed.is_some() || it.windows().next().is_some();
        let has_past = it.occurs_at.is_some() && self.tables[*table].table.query.is_none();
        (is_needed && has_past && ops.contains(&Op::Insert) && self.sorts_events())
            .then(|| replayed.unwrap_or(0).saturating_add(self.longest_window(step).unwrap_or(0)))
    }

    /// How much further back than that `UNUSUAL` learns from them.
    pub(crate) fn memory(&self, step: StepId) -> i64 {
        if self.steps[step].learns() { Baseline::MEMORY * SECOND } else { 0 }
    }

    /// Changes with any edit after which every key has to be judged again.
    pub(crate) fn basis(&self) -> u32 {
        let live = (0..self.steps.len()).filter(|step| self.is_live(*step));
        let texts = live.filter_map(|id| {
            let (step, holds) = (&self.steps[id], self.holds(id)?);
            let parts = [&step.conditions, &holds.condition, &holds.until];
            let parts = parts.map(|all| join(all.iter().map(|part| &part.text), " AND "));
            let notes = join(step.notes.iter().map(|note| &note.id), ", ");
            let (lasts, window) = (self.lasts(id), self.longest_window(id).unwrap_or(0));
            Some(format!(
                "{} {notes} {lasts} {window} {}",
                parts.join(";"),
                self.options.zone.name()
            ))
        });
        crc32fast::hash(join(texts, "\n").as_bytes())
    }
}
