//! Where one track stands for one key. Changes wait for the end of their instant.

use serde::{Deserialize, Serialize};

use crate::time::Time;

/// A moment, and the event that made it an interval's start or end.
pub(super) type Edge<E> = (Time, E);

/// It is stored, with each event as its place in the blob, so its form is fixed.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::detect) struct Group<E> {
    pub lines: Vec<Line<E>>,
    /// The instant whose rows are still coming.
    pub instant: Option<Time>,
    /// Whether the rule became valid in that instant.
    pub is_renewed: bool,
    /// Its entry among the wakes.
    #[serde(skip)]
    pub wake: Option<Time>,
}

/// A negated track has the line of the interval that it negates.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::detect) struct Line<E> {
    /// What was open before this instant.
    pub open: Option<Edge<E>>,
    /// What has ended that in this instant,
    pub closer: Option<Edge<E>>,
    /// and what has opened another.
    pub next: Option<Edge<E>>,
    /// The end of the last interval, where that is needed.
    pub since: Option<Edge<E>>,
    /// Identifies the key's latest row.
    pub latest: u64,
    pub has_lasted: bool,
}

impl<E> Default for Line<E> {
    fn default() -> Self {
        Line { open: None, closer: None, next: None, since: None, latest: 0, has_lasted: false }
    }
}

impl<E> Group<E> {
    pub fn new(tracks: usize) -> Self {
        let lines = (0..tracks).map(|_| Line::default()).collect();
        Group { lines, instant: None, is_renewed: false, wake: None }
    }

    /// The same with each event replaced, or `None` if one cannot be.
    pub fn map<F>(&self, mut replace: impl FnMut(&E) -> Option<F>) -> Option<Group<F>> {
        let mut edge = |edge: &Option<Edge<E>>| match edge {
            Some((time, event)) => replace(event).map(|event| Some((*time, event))),
            None => Some(None),
        };
        let lines = self.lines.iter().map(|line| {
            let (open, closer) = (edge(&line.open)?, edge(&line.closer)?);
            let (next, since) = (edge(&line.next)?, edge(&line.since)?);
            Some(Line {
                open,
                closer,
                next,
                since,
                latest: line.latest,
                has_lasted: line.has_lasted,
            })
        });
        let (instant, is_renewed) = (self.instant, self.is_renewed);
        Some(Group { lines: lines.collect::<Option<_>>()?, instant, is_renewed, wake: None })
    }
}

impl<E> Line<E> {
    pub fn is_blank(&self) -> bool {
        self.open.is_none() && self.next.is_none() && self.since.is_none()
    }

    /// What opened the interval that holds after the rows so far.
    pub fn current(&self) -> Option<&E> {
        let open = self.open.as_ref().filter(|_| self.closer.is_none());
        self.next.as_ref().or(open).map(|(_, event)| event)
    }

    /// Opens an interval, unless one is open.
    pub fn raise(&mut self, edge: Edge<E>) {
        if self.current().is_none() {
            self.next = Some(edge);
        }
    }

    /// Ends the open interval. One that opened in this instant has no length, and is dropped.
    pub fn lower(&mut self, edge: Edge<E>) {
        if self.next.take().is_none() && self.open.is_some() {
            self.closer.get_or_insert(edge);
        }
    }
}
