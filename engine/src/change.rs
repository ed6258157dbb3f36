//! What the detector is fed: committed changes to tables.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::row::Row;
use crate::time::Time;

/// One row, or one statement, written to a table.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The table's name as [`qualified_name`](crate::qualified_name) writes it.
    pub table: Arc<str>,
    /// What was done.
    pub op: Op,
    /// When it arrived, on the clock that [`Detector::advance`](crate::Detector::advance) is given.
    pub written: Time,
    /// How many actions in a row led to it.
    pub depth: i16,
    /// Its [`Circumstances`], which read as the change's own fields.
    pub provenance: Provenance,
    /// The rows that it touched.
    pub rows: Rows,
}

/// What most changes lack. They are held by the million, so this is kept apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Circumstances {
    /// How long before it arrived it was written, if its transaction committed late. It is not stored.
    pub delay: i64,
    /// How the clock of its source stood to the detector's.
    pub stamp: Stamp,
    /// What rules ask of the session that wrote it.
    pub writer: Option<Arc<Writer>>,
}

/// [`Circumstances`] that changes share. The default ones take no memory.
#[derive(Clone, Debug, Default)]
pub struct Provenance(Option<Arc<Circumstances>>);

impl Provenance {
    /// This one, if it has these circumstances, and otherwise a new one.
    pub fn with(&self, circumstances: Circumstances) -> Provenance {
        match *self.circumstances() == circumstances {
            true => self.clone(),
            false => Provenance(
                (circumstances != Circumstances::default()).then(|| circumstances.into()),
            ),
        }
    }

    #[inline]
    fn circumstances(&self) -> &Circumstances {
        const HOME: Stamp = Stamp { clock: 0, offset: 0, error: 0, drift: 0 };
        static NONE: Circumstances = Circumstances { delay: 0, stamp: HOME, writer: None };
        self.0.as_deref().unwrap_or(&NONE)
    }
}

impl From<Stamp> for Provenance {
    fn from(stamp: Stamp) -> Provenance {
        Provenance::default().with(Circumstances { stamp, ..Circumstances::default() })
    }
}

impl PartialEq for Provenance {
    fn eq(&self, other: &Provenance) -> bool {
        self.circumstances() == other.circumstances()
    }
}

impl Deref for Change {
    type Target = Circumstances;

    #[inline]
    fn deref(&self) -> &Circumstances {
        self.provenance.circumstances()
    }
}

impl DerefMut for Change {
    fn deref_mut(&mut self) -> &mut Circumstances {
        Arc::make_mut(self.provenance.0.get_or_insert_default())
    }
}

/// `session_user`, `current_user` and settings by their names. A setting that was not made is `None`.
pub type Writer = BTreeMap<String, Option<String>>;

/// Which clock stamped a change, and how well that clock is known. The default is the home clock.
///
/// Only a rule over several sources, or with `+-`, looks at it. There a change was written within
/// `written ± error`, and an `OCCURS AT t` lies within `t - offset ± error`. Two events of one clock
/// compare exactly, by that clock's own readings, so a new measurement never reorders them. Events
/// of different clocks compare by their bounds, and a match that these leave open is a `maybe`.
///
/// Under `order = arrival` the detector does not sort: merge the sources' changes by `written`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Names the clock, and is stored with partial matches. The home clock is 0.
    pub clock: u64,
    /// How many microseconds that clock is ahead: it read `written + offset`.
    pub offset: i64,
    /// The most that `offset` is wrong by, either way. Partial matches wait for errors of up to
    /// [`limits::CLOCK_ERROR`](crate::limits::CLOCK_ERROR); past it, a `maybe` can be missed.
    pub error: i64,
    /// The most that the clock gains or loses, in parts per million, up to
    /// [`limits::CLOCK_DRIFT`](crate::limits::CLOCK_DRIFT).
    pub drift: u32,
}

/// An operation on a table. It is stored, so variants are only ever added at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Op {
    /// `INSERT` or `COPY`.
    Insert,
    /// `UPDATE`, also one that moves a row to another partition.
    Update,
    /// `DELETE`.
    Delete,
    /// `TRUNCATE`, which has no rows.
    Truncate,
}

/// The rows of a change.
#[derive(Clone, Debug, PartialEq)]
pub enum Rows {
    /// A row event.
    One {
        /// The row before an update or a delete.
        old: Option<Row>,
        /// The row after an insert or an update.
        new: Option<Row>,
    },
    /// A statement event. The rows may be left out where no condition reads them.
    Statement {
        /// How many rows it touched.
        count: u64,
        /// The `DELETED` table.
        old: Vec<Row>,
        /// The `INSERTED` table.
        new: Vec<Row>,
    },
    /// A match of a derived event that a site has detected: its changes, each with the place of its
    /// step among that event's. The change's other fields are those of the last.
    Match(Vec<(usize, Arc<Change>)>),
}

impl Op {
    /// The name that firings show.
    pub fn name(self) -> &'static str {
        match self {
            Op::Insert => "insert",
            Op::Update => "update",
            Op::Delete => "delete",
            Op::Truncate => "truncate",
        }
    }
}

impl Change {
    /// A row event. The operation follows from the rows that are given.
    pub fn of_row(table: Arc<str>, written: Time, old: Option<Row>, new: Option<Row>) -> Change {
        let op = match (&old, &new) {
            (None, Some(_)) => Op::Insert,
            (Some(_), Some(_)) => Op::Update,
            (Some(_), None) => Op::Delete,
            (None, None) => Op::Truncate,
        };
        let (provenance, rows) = (Provenance::default(), Rows::One { old, new });
        Change { table, op, written, depth: 0, provenance, rows }
    }

    /// The same change, as if it had arrived when it was written, at this time.
    pub(crate) fn dated(self, written: Time) -> Change {
        let provenance =
            self.provenance.with(Circumstances { delay: 0, ..Circumstances::clone(&self) });
        Change { written, provenance, ..self }
    }

    #[inline]
    pub(crate) fn old_row(&self) -> Option<&Row> {
        if let Rows::One { old, .. } = &self.rows { old.as_ref() } else { None }
    }

    #[inline]
    pub(crate) fn new_row(&self) -> Option<&Row> {
        if let Rows::One { new, .. } = &self.rows { new.as_ref() } else { None }
    }

    #[inline]
    pub(crate) fn is_statement(&self) -> bool {
        matches!(self.rows, Rows::Statement { .. })
    }
}
