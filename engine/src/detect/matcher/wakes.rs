//! When attempts next need the clock, soonest first.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::time::Time;

/// The wake of an attempt that needs no clock.
pub(super) const NEVER: Time = Time::MAX;

/// It is stale unless the attempt still has that time. Every partial match has one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wake {
    pub time: Time,
    /// The low half of the attempt's id.
    pub attempt: u32,
    pub slot: u32,
}

/// Windows and waits of one length end in the order in which they began, so most need no sorting.
#[derive(Default)]
pub(super) struct Wakes {
    in_order: VecDeque<Wake>,
    others: BinaryHeap<Reverse<Wake>>,
}

impl Wakes {
    pub fn of(mut wakes: Vec<Wake>) -> Wakes {
        wakes.sort_unstable_by_key(|wake| wake.time);
        Wakes { in_order: wakes.into(), others: BinaryHeap::new() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.in_order.len() + self.others.len()
    }

    #[inline]
    pub fn push(&mut self, wake: Wake) {
        match self.in_order.back() {
            Some(last) if wake.time < last.time => self.others.push(Reverse(wake)),
            _ => self.in_order.push_back(wake),
        }
    }

    #[inline]
    pub fn first(&self) -> Option<&Wake> {
        self.first_other().or(self.in_order.front())
    }

    #[inline]
    pub fn remove_first(&mut self) {
        match self.first_other() {
            Some(_) => _ = self.others.pop(),
            None => _ = self.in_order.pop_front(),
        }
    }

    #[inline]
    fn first_other(&self) -> Option<&Wake> {
        let Reverse(other) = self.others.peek()?;
        self.in_order.front().is_none_or(|front| other.time < front.time).then_some(other)
    }
}
