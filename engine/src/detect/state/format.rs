//! The stored form: a version byte, a `Role`, a `Blob` and its `Extra` in postcard's encoding, and a
//! CRC-32 of all that. The encoding goes by position, so any change here but a new variant at the end
//! of an enum needs a new version.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use watchword_tah::{Days, Expected, Today};

use super::StateError;
use super::range::{Bucketed, KeyRange};
use crate::change::{Op, Stamp, Writer};
use crate::detect::event::Uncertain;
use crate::detect::interval::{Group, GroupId, Slot};
use crate::detect::life::Life;
use crate::detect::matcher::thread::Cell;
use crate::detect::nearby::{Neighbour, Place};
use crate::detect::reorder::Seen;
use crate::row::Layout;
use crate::time::Time;
use crate::value::key::Key;

pub(super) const VERSION: u8 = 2;

/// What a blob is to those before it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Role {
    /// It changes them. Version 1 has no role, and reads as changes to the empty state.
    Changes,
    /// It replaces what they say of these keys.
    Checkpoint(KeyRange),
    /// It has more of the checkpoint before it.
    Continuation,
}

impl Role {
    /// By the first bytes of a blob, unless those are damaged or of another version.
    pub fn of_head(head: &[u8]) -> Option<Role> {
        postcard::from_bytes(head.strip_prefix(&[VERSION])?).ok()
    }

    /// Of the blob at `place` among those of one checkpoint, or of changes.
    pub fn of_slice(checkpoint: Option<KeyRange>, place: usize) -> Role {
        match (checkpoint, place) {
            (None, _) => Role::Changes,
            (Some(range), 0) => Role::Checkpoint(range),
            (Some(_), _) => Role::Continuation,
        }
    }
}

/// Records refer to events, events to changes and changes to layouts, each by its place in the blob.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Blob<'t> {
    pub header: Header,
    pub layouts: Vec<Layout>,
    #[serde(borrow)]
    pub changes: Vec<Change<'t>>,
    pub events: Vec<Event>,
    pub records: Vec<Record>,
    #[serde(skip)]
    pub extra: Extra,
}

/// It is stored after the rest, and version 1 has none.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Extra {
    /// By the place of their change.
    pub writers: BTreeMap<usize, Arc<Writer>>,
    /// See [`Plan::basis`](crate::Plan::basis).
    pub basis: u32,
    /// See [`Plan::retention`](crate::Plan::retention).
    pub retention: u32,
    /// What each slot of a `Remembered` is of: a step's note by its id, or its count.
    pub slots: Vec<(usize, Option<String>)>,
    pub quiet_until: Option<Time>,
    /// The places of the queries that have had a result.
    pub results: Vec<usize>,
}

impl Blob<'_> {
    pub fn encode(&self, role: Role) -> Vec<u8> {
        // Writing to memory cannot fail; if it did, the version byte alone would read as damaged.
        let mut bytes = postcard::to_extend(&(role, self, &self.extra), vec![VERSION])
            .unwrap_or_else(|_| vec![VERSION]);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<(Role, Blob<'_>), StateError> {
        match (bytes.first(), bytes.split_last_chunk()) {
            (Some(&version), _) if version > VERSION => Err(StateError::Newer(version)),
            (_, Some((checked @ [version @ 1..=VERSION, body @ ..], sum)))
                if crc32fast::hash(checked).to_le_bytes() == *sum =>
            {
                let decoded = match version {
                    1 => postcard::from_bytes(body).map(|blob| (Role::Changes, blob)),
                    _ => postcard::from_bytes(body)
                        .map(|(role, blob, extra)| (role, Blob { extra, ..blob })),
                };
                decoded.map_err(|_| StateError::Damaged)
            }
            _ => Err(StateError::Damaged),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Header {
    /// The plan's shape, in which steps and matchers have their numbers.
    pub shape: String,
    pub clock: Time,
    pub position: u64,
    pub seen: Option<Seen>,
    pub seeded: Vec<(usize, String)>,
    /// Whether `WHILE` has had the rows that were there at the start.
    pub has_seeded_readings: bool,
}

/// Changes and threads come by the million, so they borrow their text and keep short lists inline.
#[derive(Serialize, Deserialize)]
pub(super) struct Change<'t> {
    pub table: &'t str,
    pub op: Op,
    pub written: Time,
    pub stamp: Stamp,
    pub depth: i16,
    /// The number of rows, for a statement.
    pub statement: Option<u64>,
    #[serde(borrow)]
    pub old: SmallVec<[Row<&'t str>; 1]>,
    #[serde(borrow)]
    pub new: SmallVec<[Row<&'t str>; 1]>,
}

/// A layout and the text of each field.
pub(super) type Row<Text> = (usize, Vec<Option<Text>>);

/// Events, oldest first.
pub(super) type Trail = SmallVec<[usize; 2]>;

/// Each note's id, with its value's text or its error.
pub(super) type Notes = Vec<(String, Result<Option<String>, String>)>;

/// A change, and the steps that see it with their notes.
pub(super) type Arrival = (usize, Vec<(usize, Notes)>);

#[derive(Serialize, Deserialize)]
pub(super) struct Event {
    pub step: usize,
    pub position: u64,
    pub time: Time,
    pub began: (u64, Time),
    pub change: Option<usize>,
    /// They stand earlier in the blob.
    pub inner: Trail,
    pub notes: Notes,
    pub uncertain: Option<Uncertain>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Thread {
    pub cells: SmallVec<[Cell; 1]>,
    pub trail: Trail,
    pub spent: bool,
    pub is_maybe: bool,
}

/// One piece of state as it now is. `None`, or nothing to keep, means that it is gone.
#[derive(Serialize, Deserialize)]
pub(super) enum Record {
    Partition {
        matcher: usize,
        key: Key,
        gates_and_counts: Option<(u64, Vec<(usize, u32)>)>,
    },
    Attempt {
        matcher: usize,
        key: Key,
        id: u64,
        threads: SmallVec<[Thread; 1]>,
    },
    /// Adds entries to a window's history, then keeps the newest `keep`.
    History {
        step: usize,
        note: String,
        key: Key,
        added: Vec<(Time, Option<String>)>,
        keep: usize,
    },
    Throttle {
        key: Key,
        since: Option<Time>,
    },
    /// The moment, the change, and whether it has fired.
    Timer {
        step: usize,
        key: Key,
        timer: Option<(Time, usize, bool)>,
    },
    Waiting {
        time: Time,
        arrival: u64,
        event: Option<Arrival>,
    },
    Nearby {
        place: Place,
        row: Option<Neighbour>,
    },
    Group {
        id: GroupId,
        group: Option<Group<usize>>,
    },
    Queued {
        slot: Slot,
        interval: Option<usize>,
    },
    Held {
        turn: (Time, u64),
        event: Option<Held>,
    },
    /// With the changes of a site's match, each after the place of its step.
    Deferred {
        place: (Time, u64),
        row: Option<(Arrival, Vec<(usize, usize)>)>,
    },
    /// Under `WHILE`, the identities of the rows that the `History` before it added.
    HistoryRows {
        step: usize,
        note: String,
        key: Key,
        rows: Vec<u64>,
    },
    /// The event, its row's identity, and when it is judged again.
    Reading {
        step: usize,
        key: Key,
        reading: Option<(usize, Option<u64>, Option<Time>)>,
    },
    Alert {
        id: (Key, bool),
        life: Option<Life<usize>>,
    },
    Result {
        table: usize,
        key: Key,
        row: Option<Row<String>>,
    },
    /// With its earlier days unless those stay, and what was expected of its last value.
    Baseline {
        step: usize,
        note: String,
        key: Key,
        series: Option<Box<Series>>,
    },
    /// What `PREV` and counts remember of a key.
    Remembered {
        key: Key,
        memo: Option<Box<[u8]>>,
    },
    /// A timer whose row is on the shelf. A `Timer` says when it is gone.
    Shelved {
        step: usize,
        key: Key,
        moment: Time,
        number: u64,
        kilobytes: u16,
        layout: usize,
    },
}

type Series = (Today, Option<Days>, Option<Expected>);

impl Bucketed for Record {
    fn bucket(&self) -> u8 {
        match self {
            Record::Partition { key, .. }
            | Record::Attempt { key, .. }
            | Record::History { key, .. }
            | Record::HistoryRows { key, .. }
            | Record::Baseline { key, .. }
            | Record::Reading { key, .. }
            | Record::Alert { id: (key, _), .. }
            | Record::Result { key, .. }
            | Record::Throttle { key, .. }
            | Record::Timer { key, .. }
            | Record::Shelved { key, .. }
            | Record::Remembered { key, .. }
            | Record::Group { id: (_, key), .. }
            | Record::Queued { slot: ((_, key), ..), .. } => key.bucket(),
            Record::Waiting { arrival: number, .. }
            | Record::Nearby { place: (_, number, _), .. }
            | Record::Deferred { place: (_, number), .. }
            | Record::Held { turn: (_, number), .. } => number.bucket(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Held {
    pub step: usize,
    pub key: Key,
    pub trail: Trail,
    pub began: Option<(u64, Time)>,
    pub end: Time,
    pub is_maybe: bool,
}
