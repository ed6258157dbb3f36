//! Turns a detector's output into firings, notices and counts.

use std::sync::Arc;

use watchword_engine::Time;
use watchword_engine::detect::{Notice, Output, Reason};

use super::{Body, Rule};
use crate::firing::{Alerts, Firing, Origin};
use crate::store::progress::NewNotice;
use crate::trigger::commit::{Commit, Forwarded, Found};
use crate::trigger::version::Version;

impl Rule {
    /// Adds what the detector has found to the commit, and to the rule's counts.
    pub(super) fn take_output(&mut self, commit: &mut Commit) {
        let (Body::Running(detector), Some(version)) = (&mut self.body, &self.current) else {
            return;
        };
        let Output {
            firings,
            mut notices,
            late,
            errors,
            dropped,
            steps,
            unread,
            alerts,
            mut facts,
            ..
        } = detector.take_output();
        let (rule, update) = (self.update.rule, &mut self.update);
        self.is_dirty |= !firings.is_empty()
            || !notices.is_empty()
            || !alerts.is_empty()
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
        if !alerts.is_empty() {
            let of_rule =
                commit.alerts.entry(rule).or_insert_with(|| Alerts::of(&version.revision.name));
            of_rule.add(alerts.values(), detector.plan());
        }
        for found in &firings {
            match &mut commit.forwarded {
                Some(Forwarded { are_matches: true, changes, .. }) => {
                    changes.extend(found.as_match().map(Into::into))
                }
                Some(Forwarded { changes, .. }) => {
                    changes.extend(found.changes().into_iter().cloned())
                }
                None => {
                    let origin = Origin::Rule(&version.revision);
                    let (firing, mut errors) = Firing::new(found, detector.plan(), origin);
                    found.name(firing.id(), &mut facts);
                    update.errors += errors.len() as u64;
                    notices.append(&mut errors);
                    let changes = found.changes().into_iter().map(|it| Arc::as_ptr(it).addr());
                    let (at, changes) = (found.at, changes.collect());
                    commit.firings.push(Found { firing, rule, at, changes });
                }
            }
        }
        commit.noted.add_facts(rule, detector.plan(), facts);
        for notice in notices {
            let event = Some(notice.event(detector.plan()))
                .filter(|it| !it.is_null())
                .map(|it| it.to_string());
            let Notice { kind, step, message, .. } = notice;
            commit.notices.push(NewNotice { rule, kind, step, message, event });
        }
        if dropped > 0 {
            let or_keys = if detector.remembered_keys() > 0 { " or remembered keys" } else { "" };
            let message = format!(
                "max_partial was reached, and the {dropped} oldest partial matches{or_keys} were dropped"
            );
            commit.notices.push(NewNotice::error(rule, message));
        }
        if self.gaps.add_all(&unread) {
            self.gaps_changed();
        }
    }

    /// Resolves its alerts, as it is about to start afresh.
    pub(super) fn abandon(&mut self, at: Time, commit: &mut Commit) {
        let Some(Version { revision, plan, .. }) = &mut self.current else { return };
        if plan.as_ref().is_some_and(|plan| !plan.is_alert()) {
            return;
        }
        let alerts =
            commit.alerts.entry(revision.rule).or_insert_with(|| Alerts::of(&revision.name));
        alerts.close(Reason::RuleReset);
        revision.paused = false;
        if let Body::Running(detector) = &mut self.body {
            detector.abandon(at, Reason::RuleReset);
        }
        self.take_output(commit);
    }

    pub(super) fn list_error(&mut self, message: String, commit: &mut Commit) {
        commit.notices.push(NewNotice::error(self.update.rule, message));
        (self.update.errors, self.is_dirty) = (self.update.errors + 1, true);
    }
}
