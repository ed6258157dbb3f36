//! Finds the solutions of `INTERVALS`, and of `SIMULTANEOUS` over spans.
//!
//! Convex relations need only the heads of the queues, as in Figures 6 and 8 of Kshemkalyani's
//! "Temporal Predicate Detection Using Synchronized Clocks". Anything else is searched for.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::Live;
use super::decide::{GroupContext, first_edge, is_on_the_clock};
use crate::detect::event::Event;
use crate::limits;
use crate::plan::Network;
use crate::relation::Ends;

/// One interval for each track.
type Solution = Vec<Arc<Event>>;

fn ends(interval: &Event) -> Ends {
    (interval.began().1, interval.time)
}

impl GroupContext<'_> {
    /// Queues the intervals that have just ended, and fires the solutions that they complete.
    pub fn relate(&mut self, network: &Network, group: &Live, mut ended: Vec<(usize, Arc<Event>)>) {
        let within = self.event.within.unwrap_or(i64::MAX);
        let now = is_on_the_clock(self.plan, self.event).then_some(self.now);
        ended.retain(|(_, interval)| now.unwrap_or(interval.time) - first_edge(interval) <= within);
        ended
            .iter()
            .for_each(|(track, interval)| self.queues.push(self.id, *track, interval.clone()));
        if network.needs_search {
            while let Some(solution) = self.earliest(network, &ended) {
                ended.retain(|(track, interval)| !self.is_used(&solution, *track, interval));
                self.fire(solution);
            }
            self.expire(group);
        } else {
            self.expire(group);
            ended.retain(|(track, interval)| {
                self.head(*track).is_some_and(|head| Arc::ptr_eq(&head, interval))
            });
            self.prune(network, ended.into_iter().map(|(track, _)| track).collect());
        }
    }

    fn head(&self, track: usize) -> Option<Arc<Event>> {
        self.queues.of(self.id, track).next().cloned()
    }

    /// Compares each `updated` head with the others, and drops those that are doomed. The heads
    /// that are left are a solution once every queue has one.
    fn prune(&mut self, network: &Network, mut updated: Vec<usize>) {
        let count = self.event.tracks.len();
        let all_heads = |context: &Self| (0..count).map(|track| context.head(track)).collect();
        let mut heads: Vec<Option<Arc<Event>>> = all_heads(self);
        let mut is_checked = false;
        loop {
            while let Some(track) = updated.pop() {
                let Some(newest) = heads[track].clone() else { continue };
                let mut doomed = Vec::new();
                for (other, head) in heads.iter().enumerate().filter(|(other, _)| *other != track) {
                    let Some(head) = head else { continue };
                    doomed.extend(
                        network.dooming[track][other]
                            .holds(ends(&newest), ends(head))
                            .then_some(track),
                    );
                    doomed.extend(
                        network.dooming[other][track]
                            .holds(ends(head), ends(&newest))
                            .then_some(other),
                    );
                }
                doomed.sort_unstable();
                doomed.dedup();
                for track in doomed {
                    heads[track].iter().for_each(|head| {
                        self.queues.remove(&(self.id.clone(), track, head.position))
                    });
                    heads[track] = self.head(track);
                    updated.push(track);
                }
            }
            let Some(solution) = heads.iter().cloned().collect::<Option<Solution>>() else {
                return;
            };
            // The cap, a window or an edit may have brought up heads that were never compared.
            if std::mem::replace(&mut is_checked, true) {
                self.fire(solution);
                heads = all_heads(self);
            }
            updated.extend(0..count);
        }
    }

    /// Of the solutions that have one of the `fresh` intervals, the earliest, track by track.
    fn earliest(&mut self, network: &Network, fresh: &[(usize, Arc<Event>)]) -> Option<Solution> {
        let within = self.event.within.unwrap_or(i64::MAX);
        let fits = |a: usize, x: &Event, b: usize, y: &Event| {
            network.wanted[a][b].holds(ends(x), ends(y))
                && x.time.max(y.time) - first_edge(x).min(first_edge(y)) <= within
        };
        let mut found = Vec::new();
        for (track, interval) in fresh {
            let lists = self.candidates(*track, interval);
            let mut budget = limits::SEARCH;
            let _ = search(&mut Vec::new(), lists, &fits, &mut budget, &mut |solution| {
                found.push(solution.to_vec());
                ControlFlow::Break(())
            });
            self.note_spent(budget);
        }
        found.into_iter().min_by_key(|solution| {
            solution.iter().map(|interval| interval.position).collect::<Vec<_>>()
        })
    }

    /// Fires each way in which a span holds together with known intervals of the other tracks.
    pub fn meet(&mut self, group: &Live, track: usize, span: Arc<Event>) {
        let mut lists = self.candidates(track, &span);
        for (other, line) in group.lines.iter().enumerate() {
            lists[other].extend(self.holding(other, line));
        }
        let fits = |_, x: &Event, _, y: &Event| {
            x.began().1 < y.time && y.began().1 < x.time && self.agree(x, y)
        };
        let (mut found, mut budget) = (Vec::new(), limits::SEARCH);
        let _ = search(&mut Vec::new(), lists, &fits, &mut budget, &mut |solution| {
            found.push(solution.to_vec());
            if found.len() > limits::FIRINGS {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        self.note_spent(budget);
        found.into_iter().for_each(|solution| self.emit(solution));
        self.queues.push(self.id, track, span);
        self.expire(group);
    }

    /// Every track's queue, and for `track` this interval alone.
    fn candidates(&self, track: usize, interval: &Arc<Event>) -> Vec<Vec<Arc<Event>>> {
        let list = |other| match other == track {
            true => vec![interval.clone()],
            false => self.queues.of(self.id, other).cloned().collect(),
        };
        (0..self.event.tracks.len()).map(list).collect()
    }

    fn note_spent(&mut self, budget: usize) {
        if budget == 0 {
            let message = format!(
                "the search for a solution gave up after {} tries; a shorter WITHIN leaves fewer intervals to try",
                limits::SEARCH
            );
            self.output.error(self.plan, message, None);
        }
    }

    /// Whether a solution has this interval, in its own track or in another of the same definition.
    pub fn is_used(&self, solution: &[Arc<Event>], track: usize, interval: &Event) -> bool {
        let wanted = &self.event.tracks[track];
        self.event.tracks.iter().zip(solution).any(|(other, used)| {
            (&other.definition, other.is_negated) == (&wanted.definition, wanted.is_negated)
                && (used.began(), used.time) == (interval.began(), interval.time)
        })
    }

    /// Uses a solution's intervals up.
    fn fire(&mut self, solution: Solution) {
        let tracks = &self.event.tracks;
        for (track, this) in tracks.iter().enumerate() {
            let mut used = vec![solution[track].position];
            let twins = tracks.iter().zip(&solution).filter(|(other, _)| {
                other.step != this.step && other.definition == this.definition
            });
            if let Some(last) = twins.map(|(_, twin)| twin.position).max() {
                // The tracks of one definition get an interval at neighbouring positions.
                let near = self
                    .queues
                    .of(self.id, track)
                    .take_while(|queued| queued.position <= last + tracks.len() as u64);
                used.extend(
                    near.filter(|queued| self.is_used(&solution, track, queued))
                        .map(|queued| queued.position),
                );
            }
            used.into_iter()
                .for_each(|position| self.queues.remove(&(self.id.clone(), track, position)));
        }
        self.emit(solution);
    }
}

/// Visits, earliest first, each choice of one interval from each list in which every two `fit`.
/// Each choice narrows the lists after it, and costs `budget` as much as those are long.
fn search(
    chosen: &mut Solution,
    mut lists: Vec<Vec<Arc<Event>>>,
    fits: &dyn Fn(usize, &Event, usize, &Event) -> bool,
    budget: &mut usize,
    visit: &mut dyn FnMut(&[Arc<Event>]) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let first = chosen.len();
    if lists.is_empty() {
        return visit(chosen);
    }
    // A list of one leaves no choice, so it narrows the others before any of them is tried.
    for only in 0..lists.len() {
        let [settled] = &lists[only][..] else { continue };
        let settled = settled.clone();
        for (at, list) in lists.iter_mut().enumerate().filter(|(at, _)| *at != only) {
            list.retain(|candidate| fits(first + only, &settled, first + at, candidate));
        }
    }
    if lists.iter().any(Vec::is_empty) {
        return ControlFlow::Continue(());
    }
    for interval in &lists[0] {
        *budget = budget.saturating_sub(1 + lists[1..].iter().map(Vec::len).sum::<usize>());
        if *budget == 0 {
            return ControlFlow::Break(());
        }
        let narrowed = (first + 1..).zip(&lists[1..]).map(|(track, list)| {
            list.iter()
                .filter(|candidate| fits(first, interval, track, candidate))
                .cloned()
                .collect()
        });
        chosen.push(interval.clone());
        search(chosen, narrowed.collect(), fits, budget, visit)?;
        chosen.pop();
    }
    ControlFlow::Continue(())
}
