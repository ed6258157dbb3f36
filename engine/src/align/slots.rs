//! Cuts ordered messages into slots: before a begin, after an end, and around a discrete message.

use std::collections::BTreeMap;
use std::mem::take;

use serde::{Deserialize, Serialize};

use super::{Delivered, Id, Kind, Output};

/// A stretch of time in which the same sources were active.
#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    /// Slots count from 1.
    pub number: i64,
    /// The sources of its messages, sorted.
    pub sources: Vec<String>,
    /// How many messages it has.
    pub size: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Slots {
    closed: i64,
    size: i64,
    /// Each source's last message in the open slot.
    open: BTreeMap<String, i64>,
    before: Vec<Id>,
}

impl Slots {
    pub fn place(&mut self, id: Id, kind: Kind, unmet: Vec<Id>, out: &mut Vec<Output>) {
        if matches!(kind, Kind::Begin | Kind::Discrete) {
            self.cut(out);
        }
        self.size += 1;
        let is_first = self.open.insert(id.source.clone(), id.seq).is_none();
        let follows = if is_first { self.before.clone() } else { Vec::new() };
        out.push(Output::Delivered(Delivered { id, slot: self.closed + 1, follows, unmet }));
        if matches!(kind, Kind::End | Kind::Discrete) {
            self.cut(out);
        }
    }

    /// Two cuts in a row are one, so no slot is empty.
    fn cut(&mut self, out: &mut Vec<Output>) {
        let Some(slot) = self.open() else { return };
        (self.closed, self.size) = (slot.number, 0);
        self.before =
            take(&mut self.open).into_iter().map(|(source, seq)| Id { source, seq }).collect();
        out.push(Output::Closed(slot));
    }

    pub fn open(&self) -> Option<Slot> {
        let sources = self.open.keys().cloned().collect();
        (self.size > 0).then_some(Slot { number: self.closed + 1, sources, size: self.size })
    }
}
