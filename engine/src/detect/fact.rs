//! What the detector notes down for a [trace](super::trace) as it goes. A note is a few words and
//! references: nothing is judged or put into words for it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::event::{Event, Notes, Trail};
use super::life::Reason;
use crate::change::Change;
use crate::limits::TRACE_ENTRIES;
use crate::plan::{NodeId, Occasion, StepId, Steps};
use crate::time::Time;
use crate::value::key::Key;

/// One fact of a *turn*, which is all that follows from one row, time event or deadline.
#[derive(Clone)]
pub(super) struct Entry {
    pub begins_turn: bool,
    /// Whether it is its turn's first verdict, and so counts among the events that are kept.
    pub counts: bool,
    /// About how much memory it holds, once it is in a trace.
    pub bytes: u32,
    /// In time of arrival.
    pub at: Time,
    /// Empty also where the detector had no need to work it out.
    pub key: Key,
    pub subject: Subject,
    pub fact: Fact,
}

/// The event that a fact is about.
#[derive(Clone)]
pub(super) enum Subject {
    None,
    /// A row that nothing else holds as an event.
    Row {
        step: StepId,
        time: Time,
        change: Arc<Change>,
        notes: Notes,
    },
    Event(Arc<Event>),
}

#[derive(Clone)]
pub(super) enum Fact {
    /// It met its step's own condition.
    Met,
    Failed,
    /// It is listed among the late events or the errors.
    Listed {
        is_late: bool,
        message: Box<str>,
    },
    Timer {
        moment: Option<Time>,
        was_set: bool,
        is_set: bool,
    },
    /// A key's latest row was judged for a `WHILE`.
    Reading {
        holds: bool,
        is_new: bool,
        /// Whether its alert had yet to fire.
        was_pending: bool,
        open: Edge,
    },
    /// Its key has a later row.
    Superseded,
    /// A row of a `WHILE` has gone.
    Gone(Edge),
    /// An event of `FROM … TO`.
    Bound(StepId, Edge),
    /// An interval was the oldest at `max_partial`.
    IntervalDropped,
    /// An event of `VALID`.
    Gate(Edge),
    Invalid,
    /// It is this occurrence of the step, which `{…}` leaves out.
    Uncounted(StepId, u32),
    /// None of the key's `open` partial matches took it, and it began none.
    Unwanted {
        matcher: usize,
        steps: Steps,
        open: usize,
    },
    /// A condition that reads several events failed. A long trail is not kept.
    Refused {
        check: Check,
        trail: Option<Trail>,
        now: Time,
    },
    Partial(Progress),
    Fired {
        /// The id that the host has given it.
        id: Option<[u8; 16]>,
        occasion: Option<Occasion>,
        /// Why its alert has resolved.
        reason: Option<Reason>,
    },
    /// Why a match did not fire.
    Unfired(&'static str),
}

/// Whether something was open before an event, and whether it is after.
pub(super) type Edge = [bool; 2];

#[derive(Clone, Copy)]
pub(super) enum Check {
    Step(StepId),
    /// Of a matcher.
    Node(usize, NodeId),
    Within(i64),
}

/// What became of `count` partial matches of one key. The rest is of the first.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub matcher: usize,
    pub became: Became,
    pub count: usize,
    /// The rule's clock.
    pub now: Time,
    /// Those that the event was one of. Empty at a deadline.
    pub steps: Steps,
    pub outlook: Outlook,
}

/// What a partial match waits for: after an event, or until a deadline.
#[derive(Clone, Copy, Default)]
pub(super) struct Outlook {
    pub wanted: Steps,
    pub unwanted: Steps,
    pub until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Became {
    Began,
    Moved,
    /// It goes on in fewer ways.
    Narrowed,
    Completed,
    /// An event came that must not.
    Broken,
    /// Its wait ended, and a condition failed then.
    Refused,
    /// A window of this length ran out.
    Expired(i64),
    /// `report` lets another match stand for it.
    Displaced,
    /// Its valid interval ended.
    Invalidated,
    Dropped,
}

/// The latest entries since the output was last taken.
#[derive(Default)]
pub struct Facts {
    pub(super) entries: VecDeque<Entry>,
    /// How many more came before them.
    pub(super) lost: usize,
    pub(super) is_on: bool,
    /// In a replay, entries are dated by the rule's clock, and every failure is noted.
    pub(super) is_replay: bool,
    /// The latest time of arrival.
    pub(super) arrived: Time,
    at: Time,
    has_entry: bool,
    has_verdict: bool,
}

impl Facts {
    /// Hands over the entries, and goes on with none.
    pub(super) fn take(&mut self) -> Facts {
        let (entries, lost) = (std::mem::take(&mut self.entries), std::mem::take(&mut self.lost));
        self.has_entry = false;
        Facts { entries, lost, ..*self }
    }

    /// Makes room for what so many rows are likely to give.
    pub(super) fn expect(&mut self, rows: usize) {
        if self.is_on {
            self.entries.reserve((2 * rows).min(TRACE_ENTRIES - self.entries.len()));
        }
    }

    pub(super) fn arrive(&mut self, time: Time) {
        self.arrived = self.arrived.max(time);
    }

    pub(super) fn begin_turn(&mut self, at: Time) {
        (self.at, self.has_entry, self.has_verdict) = (at, false, false);
    }

    /// Gives the entry's number.
    #[inline]
    pub(super) fn note(&mut self, key: &Key, make: impl FnOnce() -> (Subject, Fact)) -> usize {
        if self.is_on {
            self.push(key.clone(), make());
        }
        (self.lost + self.entries.len()).saturating_sub(1)
    }

    fn push(&mut self, key: Key, (subject, fact): (Subject, Fact)) {
        if self.entries.len() == TRACE_ENTRIES {
            self.entries.pop_front();
            self.lost += 1;
        }
        let is_verdict =
            matches!(fact, Fact::Met | Fact::Failed | Fact::Listed { .. } | Fact::Timer { .. });
        let counts = is_verdict && !std::mem::replace(&mut self.has_verdict, true);
        let begins_turn = !std::mem::replace(&mut self.has_entry, true);
        let at = self.at;
        self.entries.push_back(Entry { begins_turn, counts, bytes: 0, at, key, subject, fact });
    }

    /// The last few entries of this turn that are about a key, newest first.
    pub(super) fn latest<'f>(&'f mut self, key: &'f Key) -> impl Iterator<Item = &'f mut Fact> {
        let mut is_in_turn = self.has_entry;
        let latest = self.entries.iter_mut().rev().take(6);
        let latest = latest.take_while(move |it| {
            let goes_on = is_in_turn && !it.begins_turn;
            std::mem::replace(&mut is_in_turn, goes_on)
        });
        latest.filter(move |it| it.key == *key).map(|it| &mut it.fact)
    }

    /// Gives an id to the firing whose entry has this number.
    pub(super) fn name(&mut self, number: usize, given: [u8; 16]) {
        let entry = number.checked_sub(self.lost).and_then(|at| self.entries.get_mut(at));
        if let Some(Entry { fact: Fact::Fired { id, .. }, .. }) = entry {
            *id = Some(given);
        }
    }
}

impl Subject {
    pub fn of(event: Event) -> Subject {
        let time = event.stated();
        match event {
            Event { step, change: Some(change), details, .. } => {
                let notes = details.map_or(Vec::new(), |details| details.notes);
                Subject::Row { step, time, change, notes }
            }
            other => Subject::Event(Arc::new(other)),
        }
    }

    pub fn copy_of(event: &Event) -> Subject {
        Subject::of(event.copy())
    }

    pub fn shared(event: &Arc<Event>) -> Subject {
        Subject::Event(Arc::clone(event))
    }

    pub fn latest_of(trail: &Trail) -> Subject {
        trail.iter().next().map_or(Subject::None, Subject::shared)
    }

    pub fn event(&self) -> Option<Arc<Event>> {
        match self {
            Subject::None => None,
            Subject::Row { step, time, change, notes } => {
                Some(Arc::new(Event::new(*step, 0, *time, Some(change.clone()), notes.clone())))
            }
            Subject::Event(event) => Some(Arc::clone(event)),
        }
    }
}
