//! Which of the matches that complete at one moment fire, and what that does to the rest.

use std::collections::BTreeSet;

use super::attempt::{Attempt, Complete};
use super::attempts::Attempts;
use super::thread::{Thread, rank};
use crate::detect::event::Trail;
use crate::plan::{Matcher, Report};

/// Leaves in `complete` the matches that fire, oldest start first. Attempts that it changes are
/// added to `touched` by their place, and those that it ends are left with no threads.
pub(super) fn select(
    matcher: &Matcher,
    complete: &mut Vec<Complete>,
    attempts: &mut Attempts,
    touched: &mut Vec<usize>,
) {
    complete.sort_by(|a, b| a.id.cmp(&b.id).then_with(|| rank(&a.trail, &b.trail)));
    match matcher.report {
        Report::Each | Report::Once => {
            complete.dedup_by_key(|it| it.id);
            for Complete { id, .. } in complete.iter() {
                if let Ok(at) = attempts.search(*id) {
                    attempts[at].threads.clear();
                }
            }
            if matcher.report == Report::Once {
                use_up(complete, attempts, touched);
            }
        }
        Report::Latest => {
            complete.retain(|thread| !thread.spent);
            // The sort is stable, so within an attempt the best match stays first.
            complete.sort_by_key(|it| (it.trail.last_position(), std::cmp::Reverse(it.id)));
            complete.dedup_by_key(|thread| thread.trail.last_position());
            complete.sort_by_key(|it| it.id);
            spend_twins(matcher, complete, attempts, touched, |trail| vec![trail.last_position()]);
        }
        Report::All => {
            complete.retain(|thread| !thread.spent);
            complete.dedup_by(|a, b| a.trail.positions().eq(b.trail.positions()));
            spend_twins(matcher, complete, attempts, touched, |trail| trail.positions().collect());
        }
    }
}

/// Under `once` a row fires once. A thread that holds a fired row stays, as it may still beat its
/// attempt's other threads, but it will not fire.
fn use_up(complete: &mut Vec<Complete>, attempts: &mut Attempts, touched: &mut Vec<usize>) {
    if complete.len() == 1 && attempts.iter().all(|attempt| attempt.threads.is_empty()) {
        return complete.retain(|only| !only.spent);
    }
    let mut used = BTreeSet::new();
    complete.retain(|thread| {
        let fires =
            !thread.spent && !thread.trail.positions().any(|position| used.contains(&position));
        if fires {
            used.extend(
                thread.trail.iter().filter(|event| event.has_row()).map(|event| event.position),
            );
        }
        fires
    });
    let (Some(first), Some(last)) = (used.first(), used.last()) else { return };
    for (at, attempt) in
        attempts.iter_mut().enumerate().take_while(|(_, attempt)| attempt.id <= *last)
    {
        let holds_used =
            |trail: &Trail| trail.positions().take_while(|p| p >= first).any(|p| used.contains(&p));
        if spend(attempt, holds_used) {
            touched.push(at);
            if attempt.threads.iter().all(|thread| thread.spent) {
                attempt.threads.clear();
            }
        }
    }
}

/// A thread with the `identity` of a firing could complete at a deadline without another event,
/// and would be the same firing again.
fn spend_twins(
    matcher: &Matcher,
    fired: &[Complete],
    attempts: &mut Attempts,
    touched: &mut Vec<usize>,
    identity: impl Fn(&Trail) -> Vec<u64>,
) {
    let last = fired.iter().map(|thread| thread.trail.last_position()).max();
    let Some(last) = last.filter(|_| matcher.has_waits) else { return };
    let fired: BTreeSet<_> = fired.iter().map(|thread| identity(&thread.trail)).collect();
    for (at, attempt) in
        attempts.iter_mut().enumerate().take_while(|(_, attempt)| attempt.id <= last)
    {
        if spend(attempt, |trail| fired.contains(&identity(trail))) {
            touched.push(at);
        }
    }
}

fn spend(attempt: &mut Attempt, test: impl Fn(&Trail) -> bool) -> bool {
    let fresh = attempt.threads.iter_mut().filter(|thread| !thread.spent && test(&thread.trail));
    fresh.map(|thread| thread.spent = true).count() > 0
}

/// Under `latest`, a thread loses to one of a later attempt that has the same future.
pub(super) fn drop_outdated(matcher: &Matcher, attempts: &mut Attempts, touched: &mut Vec<usize>) {
    let mut seen = foldhash::HashSet::default();
    for at in (0..attempts.len()).rev() {
        let attempt = &mut attempts[at];
        let before = attempt.threads.len();
        attempt.threads.retain(|thread: &mut Thread| seen.insert(thread.signature(matcher)));
        if attempt.threads.len() < before {
            touched.push(at);
        }
    }
}
