//! Turns a detector's output into firings, deliveries, notices and counts.

use watchword_engine::Plan;
use watchword_engine::detect::{Notice, NoticeKind, Output};

use super::commit::{Commit, Forwarded};
use crate::firing::{Firing, Origin};
use crate::store::progress::{NewNotice, Update};
use crate::store::rules::Revision;

/// Adds a rule's output to the commit and to its counts. Gives whether there was any.
pub(super) fn record(
    output: Output,
    revision: &Revision,
    plan: &Plan,
    update: &mut Update,
    commit: &mut Commit,
) -> bool {
    let Output { firings, mut notices, late, errors, dropped, steps, .. } = output;
    let is_any = !firings.is_empty()
        || !notices.is_empty()
        || dropped > 0
        || steps.iter().any(|step| *step != (0, 0));
    update.steps.resize(steps.len(), (0, 0));
    for (total, (seen, passed)) in update.steps.iter_mut().zip(steps) {
        *total = (total.0 + seen, total.1 + passed);
    }
    update.firings += firings.len() as u64;
    update.late += late;
    update.errors += errors;
    update.dropped += dropped;
    for firing in &firings {
        if let Some(Forwarded { are_matches, changes }) = &mut commit.forwarded {
            match are_matches {
                true => changes.extend(firing.as_match().map(Into::into)),
                false => changes.extend(firing.changes().into_iter().cloned()),
            }
            continue;
        }
        let (built, mut errors) = Firing::new(firing, plan, Origin::Rule(revision));
        update.errors += errors.len() as u64;
        notices.append(&mut errors);
        commit.firings.push((firing.at, revision.rule, built));
    }
    commit.notices.extend(notices.iter().map(|notice| new_notice(notice, revision)));
    if dropped > 0 {
        let message = format!(
            "max_partial was reached, and the {dropped} oldest partial matches were dropped"
        );
        commit.notices.push(NewNotice {
            rule: revision.rule,
            kind: NoticeKind::Error,
            step: None,
            message,
            event: None,
        });
    }
    is_any
}

fn new_notice(notice: &Notice, revision: &Revision) -> NewNotice {
    let event =
        Some(notice.event()).filter(|event| !event.is_null()).map(|event| event.to_string());
    NewNotice {
        rule: revision.rule,
        kind: notice.kind,
        step: notice.step.clone(),
        message: notice.message.clone(),
        event,
    }
}
