//! Which of the values that a plan works out come from hidden columns.

use super::{Argument, Expr, Note, NoteKind, Plan, Source, StepId};
use crate::row::{Table, Type, may_read_hidden};

impl Plan {
    /// The table whose changes carry this name.
    pub fn table(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|watched| *watched.name == *name).map(|watched| &watched.table)
    }

    /// Whether a value is made of a hidden one.
    pub(crate) fn hides(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Column { step, name, .. } => self.tables_of(*step).any(|it| it.withholds(name)),
            Expr::Note { step, index } => match &self.steps[*step].notes[*index] {
                Note { how: NoteKind::Window(window), .. } => self.hides(&window.input().expr),
                note @ Note { how: NoteKind::Computed(query), kind, .. } => {
                    query.inputs.iter().any(|input| self.hides(&input.expr))
                        || kind.may_hold_a_credential() && self.names_hidden(note)
                }
            },
            Expr::Json(inner, operator) => {
                let is_named = || operator.keys().any(|key| self.names_credential(key));
                self.hides(inner) || is_named() && !self.reveals(inner)
            }
            other => other.parts().into_iter().any(|part| self.hides(part)),
        }
    }

    /// Whether a value is made only of columns that are listed as ones to show whole.
    pub(crate) fn reveals(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Column { step, name, .. } => self.tables_of(*step).all(|it| it.reveals(name)),
            Expr::Note { step, index } => self.reveals_note(&self.steps[*step].notes[*index]),
            other => other.parts().into_iter().all(|part| self.reveals(part)),
        }
    }

    /// Whether the source may meet a hidden value while it computes a note.
    pub(crate) fn computes_from_hidden(&self, note: &Note) -> bool {
        let NoteKind::Computed(query) = &note.how else { return false };
        let has_hidden = |expr: &Expr| match expr {
            Expr::Transition { step, .. } => {
                self.tables_of(*step).any(|table| table.hidden_columns().next().is_some())
            }
            other => self.hides(other),
        };
        query.inputs.iter().any(|input| has_hidden(&input.expr)) || self.names_hidden(note)
    }

    /// Whether an argument of `DO` may carry a hidden value.
    pub(crate) fn sends_hidden(&self, argument: &Argument) -> bool {
        argument.inputs().iter().any(|input| match &input.expr {
            Expr::Transition { step, columns, .. } => {
                self.tables_of(*step).any(|it| columns.iter().any(|name| it.withholds(name)))
            }
            other => {
                let reads_json = other.has(&|part| matches!(part, Expr::Json(..)));
                self.hides(other) || input.kind == Type::Json || reads_json
            }
        })
    }

    /// Whether its text names a credential, as a JSON key or in a subquery.
    fn names_hidden(&self, note: &Note) -> bool {
        self.names_credential(&note.id) && !self.reveals_note(note)
    }

    fn names_credential(&self, text: &str) -> bool {
        may_read_hidden(text, &Vec::from_iter(self.tables.iter().map(|watched| &watched.table)))
    }

    fn reveals_note(&self, note: &Note) -> bool {
        match &note.how {
            NoteKind::Window(window) => self.reveals(&window.input().expr),
            NoteKind::Computed(query) => {
                !query.inputs.is_empty() && query.inputs.iter().all(|it| self.reveals(&it.expr))
            }
        }
    }

    /// The tables that a step's rows may be of. The row that closes an interval has none of its own.
    fn tables_of(&self, step: StepId) -> impl Iterator<Item = &Table> {
        let all = match self.steps[step].source {
            Source::Rows { table, .. } | Source::Due { table, .. } => &self.tables[table..=table],
            _ => &self.tables,
        };
        all.iter().map(|watched| &watched.table)
    }
}
