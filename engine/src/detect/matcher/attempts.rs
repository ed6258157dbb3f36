//! The attempts of one key, oldest first. Most keys have one, which takes no allocation.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use super::attempt::Attempt;
use super::wakes::Wake;

pub(in crate::detect) enum Attempts {
    One(Attempt),
    Many(VecDeque<Attempt>),
}

impl Default for Attempts {
    #[inline]
    fn default() -> Attempts {
        Attempts::Many(VecDeque::new())
    }
}

impl Attempts {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Attempts::One(_) => 1,
            Attempts::Many(all) => all.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &Attempt> {
        let (older, newer) = match self {
            Attempts::One(only) => (std::slice::from_ref(only), &[][..]),
            Attempts::Many(all) => all.as_slices(),
        };
        older.iter().chain(newer)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Attempt> {
        let (older, newer) = match self {
            Attempts::One(only) => (std::slice::from_mut(only), &mut [][..]),
            Attempts::Many(all) => all.as_mut_slices(),
        };
        older.iter_mut().chain(newer)
    }

    /// The place of the attempt with this id, or else where it would stand.
    #[inline]
    pub fn search(&self, id: u64) -> Result<usize, usize> {
        match self {
            Attempts::One(only) if only.id == id => Ok(0),
            Attempts::One(only) => Err(usize::from(only.id < id)),
            // Attempts mostly end in the order in which they began.
            Attempts::Many(all) => match all.front() {
                Some(oldest) if oldest.id == id => Ok(0),
                Some(oldest) if oldest.id < id => all.binary_search_by_key(&id, |it| it.id),
                _ => Err(0),
            },
        }
    }

    /// The place of the attempt that a wake is for, unless that is stale.
    #[inline]
    pub(super) fn woken_by(&self, wake: Wake) -> Option<usize> {
        let all = match self {
            Attempts::One(only) => return (only.wake == wake.time).then_some(0),
            Attempts::Many(all) => all,
        };
        let (oldest, newest) = (all.front()?.id, all.back()?.id);
        let first = oldest + u64::from(wake.attempt.wrapping_sub(oldest as u32));
        let ids = (0..).map(|high: u64| first + (high << 32)).take_while(|id| *id <= newest);
        ids.filter_map(|id| self.search(id).ok()).find(|at| all[*at].wake == wake.time)
    }

    #[inline(always)]
    pub fn push(&mut self, attempt: Attempt) {
        match self {
            Attempts::Many(all) if all.capacity() == 0 => *self = Attempts::One(attempt),
            _ => self.queue().push_back(attempt),
        }
    }

    /// Adds an attempt, or replaces the one with its id.
    pub fn put(&mut self, attempt: Attempt) {
        match self.search(attempt.id) {
            Ok(at) => self[at] = attempt,
            Err(at) if at == self.len() => self.push(attempt),
            Err(at) => self.queue().insert(at, attempt),
        }
    }

    fn queue(&mut self) -> &mut VecDeque<Attempt> {
        loop {
            match self {
                Attempts::Many(all) => return all,
                Attempts::One(_) => {
                    let all = Attempts::Many(VecDeque::with_capacity(2));
                    if let Attempts::One(only) = std::mem::replace(self, all) {
                        self.push(only);
                    }
                }
            }
        }
    }

    /// Removes the attempts that have no threads. If there is only one, `place` may say which.
    #[inline]
    pub fn remove_ended(&mut self, place: Option<usize>) {
        match self {
            Attempts::One(only) if only.threads.is_empty() => *self = Attempts::default(),
            Attempts::One(_) => {}
            Attempts::Many(all) => {
                match place {
                    Some(0) => drop(all.pop_front()),
                    Some(at) => drop(all.remove(at)),
                    None => all.retain(|attempt| !attempt.threads.is_empty()),
                }
                if all.is_empty() {
                    *self = Attempts::default();
                } else if all.capacity() > 4 * all.len() + 16 {
                    all.shrink_to(2 * all.len());
                }
            }
        }
    }

    pub fn shrink_to_fit(&mut self) {
        let Attempts::Many(all) = self else { return };
        match all.len() {
            1 => *self = all.pop_front().map_or_else(Attempts::default, Attempts::One),
            _ => all.shrink_to_fit(),
        }
    }
}

impl Index<usize> for Attempts {
    type Output = Attempt;

    #[inline]
    fn index(&self, at: usize) -> &Attempt {
        match self {
            Attempts::One(only) => &std::slice::from_ref(only)[at],
            Attempts::Many(all) => &all[at],
        }
    }
}

impl IndexMut<usize> for Attempts {
    #[inline]
    fn index_mut(&mut self, at: usize) -> &mut Attempt {
        match self {
            Attempts::One(only) => &mut std::slice::from_mut(only)[at],
            Attempts::Many(all) => &mut all[at],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wake_finds_its_attempt_among_those_whose_ids_end_alike() {
        let ids = [u64::from(u32::MAX), (1 << 32) + 5, (2 << 32) + 5, (7 << 32) + 1];
        let mut attempts = Attempts::default();
        (1..).zip(ids).for_each(|(wake, id)| attempts.put(Attempt { wake, ..Attempt::new(id) }));
        for at in 0..ids.len() {
            let wake = attempts[at].wake_in(1).unwrap();
            assert_eq!(attempts.woken_by(wake), Some(at));
            assert_eq!(attempts.woken_by(Wake { time: 9, ..wake }), None);
        }
    }
}
