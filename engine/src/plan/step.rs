//! A step: where its events come from, and what it works out and asks of each.

use std::collections::BTreeSet;

use super::{Aggregate, Condition, Expr, Plan, Query, Said, Schedule, Typed, Words};
use crate::change::Op;
use crate::row::Type;

#[derive(Debug)]
pub(crate) struct Step {
    pub name: String,
    pub source: Source,
    /// Each part with its text. Empty for a step without a key.
    pub key: Vec<(String, Typed)>,
    pub occurs_at: Option<Expr>,
    /// The `+-` of that time.
    pub spread: i64,
    /// The parts of the condition that read this event alone. Those that need no note come first,
    /// then those that need the source, then those that need a window.
    pub conditions: Vec<Condition>,
    /// How many conditions need no note and no time. The source is not asked about rows that fail them.
    pub plain: usize,
    /// How many conditions need no window.
    pub windowless: usize,
    /// `{1, 3-4, 6-}`; empty for every occurrence.
    pub occurrences: Vec<(u32, Option<u32>)>,
    /// The parts that read earlier steps, judged for each partial match.
    pub checks: Vec<Condition>,
    pub notes: Vec<Note>,
    /// How many notes the key, the time or a window needs, even for a row that fails.
    pub needed_notes: usize,
    pub said: Vec<Said>,
    /// The interval event, and the track of it, that its events go to.
    pub track: Option<(usize, usize)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Rows {
        table: usize,
        ops: Vec<Op>,
        statement: bool,
    },
    /// One timer a primary key. `text` is the moment's expression as printed.
    Due {
        table: usize,
        moment: Expr,
        text: String,
        /// Timers that were set on another basis are read from the table again.
        basis: String,
        primary_key: Vec<Typed>,
    },
    Ticks(Schedule),
    /// The matches of an earlier matcher. `rekeyed` ones take this step's key, not their own.
    Derived {
        matcher: usize,
        rekeyed: bool,
    },
    /// An interval event, one of its intervals, or the row that ends one.
    Intervals,
}

/// A value that cannot be read off the row, so it is worked out once and kept with the event.
#[derive(Clone, Debug)]
pub(crate) struct Note {
    /// Names the note in stored state, so that it outlives edits to the rest of the rule.
    pub id: String,
    pub kind: Type,
    pub how: NoteKind,
}

#[derive(Clone, Debug)]
pub(crate) enum NoteKind {
    Computed(Query),
    Window(Window),
}

#[derive(Clone, Debug)]
pub(crate) enum Window {
    Previous(Typed, usize),
    Over(Aggregate, i64),
    /// One end of what is usual for the input. The lower comes first, and the upper right after it.
    Expected {
        input: Typed,
        is_upper: bool,
    },
}

impl Window {
    pub fn input(&self) -> &Typed {
        match self {
            Window::Previous(input, _)
            | Window::Over(Aggregate { input, .. }, _)
            | Window::Expected { input, .. } => input,
        }
    }
}

impl Step {
    pub fn windows(&self) -> impl Iterator<Item = (usize, &Window)> {
        self.notes.iter().enumerate().filter_map(|(index, note)| match &note.how {
            NoteKind::Window(window) => Some((index, window)),
            NoteKind::Computed(_) => None,
        })
    }

    /// Whether it has an `UNUSUAL`.
    pub fn learns(&self) -> bool {
        self.windows().any(|(_, window)| matches!(window, Window::Expected { .. }))
    }

    /// What the `UNUSUAL` with this first note is said of.
    pub fn subject_of(&self, first: usize) -> &str {
        let is_it =
            |said: &&Said| matches!(said.words, Words::Unusual { note, .. } if note == first);
        self.said.iter().find(is_it).map_or("", |said| &said.subject)
    }

    pub fn asks_source(&self) -> bool {
        self.notes.iter().any(|note| matches!(note.how, NoteKind::Computed(_)))
    }

    pub fn is_stateless(&self) -> bool {
        matches!(self.source, Source::Rows { .. })
            && self.occurrences.is_empty()
            && self.windows().next().is_none()
    }

    pub fn shape(&self, plan: &Plan) -> String {
        let source = match &self.source {
            Source::Rows { table, ops, statement } => {
                let ops: Vec<_> = ops.iter().map(|op| op.name()).collect();
                let each = match (statement, &plan.tables[*table].table.polled) {
                    (true, _) => "statements",
                    (_, Some(_)) => "polled rows",
                    _ => "rows",
                };
                format!("{} {each} of {}", ops.join(","), plan.tables[*table].name)
            }
            Source::Due { table, .. } => format!("due {}", plan.tables[*table].name),
            Source::Ticks(_) => "ticks".into(),
            Source::Intervals => "intervals".into(),
            Source::Derived { matcher, .. } => format!("derived {matcher}"),
        };
        let key: Vec<_> = self.key.iter().map(|(text, _)| text.as_str()).collect();
        let counted = if self.occurrences.is_empty() { "" } else { " counted" };
        // A step that can learn from its table starts afresh for a new series, and so does.
        let is_learned =
            |(_, it): &(_, &Window)| matches!(it, Window::Expected { is_upper: false, .. });
        let learned = self.windows().filter(is_learned).filter(|_| self.occurs_at.is_some());
        let learned = BTreeSet::from_iter(learned.map(|(note, _)| self.subject_of(note)));
        let learned = String::from_iter(learned.iter().map(|of| format!(" learns {of:?}")));
        format!("{source} per ({}){counted}{learned}", key.join(", "))
    }
}
