//! A rule that a site runs for its parent, from either end.

use watchword_engine::Time;
use watchword_engine::detect::NoticeKind;

use super::{Body, Rule};
use crate::firing::Firing;
use crate::source::site::dispatch::{Fired, Noted, Standing};
use crate::store::progress::NewNotice;
use crate::trigger::commit::{Commit, Found};

impl Rule {
    /// Takes up the revisions that started before `time`.
    pub fn pass_to(&mut self, time: Time, commit: &mut Commit) {
        while let Some(next) = self.pending.pop_front_if(|next| next.revision.starts_after < time) {
            self.switch(next, commit);
        }
    }

    pub fn adopt(&mut self, fired: Fired, super::Work { commit, silences, .. }: &mut super::Work) {
        let at = fired.at;
        let adopted = self.current.as_ref().and_then(|version| {
            let (plan, revision) = (version.plan.as_ref()?, &version.revision);
            Firing::adopt(fired, plan, revision, &silences.of(&revision.name, plan)).ok()
        });
        match adopted {
            Some(firing) => {
                commit.firings.push(Found { firing, rule: self.update.rule, at, changes: vec![] });
                (self.update.firings, self.is_dirty) = (self.update.firings + 1, true);
            }
            None => self.list_error("a firing from the site could not be read".into(), commit),
        }
    }

    pub fn list(&mut self, Noted { is_late, step, message, event }: Noted, commit: &mut Commit) {
        let (kind, count) = match is_late {
            true => (NoticeKind::Late, &mut self.update.late),
            false => (NoticeKind::Error, &mut self.update.errors),
        };
        (*count, self.is_dirty) = (*count + 1, true);
        commit.notices.push(NewNotice { rule: self.update.rule, kind, step, message, event });
    }

    /// Its partial matches, waiting events, learning keys and remembered keys, if they are known.
    pub(super) fn held(&self) -> Option<[usize; 4]> {
        let Body::Running(detector) = &self.body else { return self.held_at_site };
        let partial_matches = detector.partial_matches() + self.held_for_events;
        Some([
            partial_matches,
            detector.waiting_events(),
            detector.learning_keys(),
            detector.remembered_keys(),
        ])
    }

    /// What a site tells its parent.
    pub fn standing(&self) -> Standing {
        let [partial_matches, waiting_events, learning_keys, remembered_keys] =
            self.held().unwrap_or_default();
        let (problem, steps) = (self.update.problem.clone(), self.update.steps.clone());
        Standing { problem, partial_matches, waiting_events, learning_keys, remembered_keys, steps }
    }

    /// Takes on the counts and problems of the sites that run derived events of it.
    pub fn count_derived_events(&mut self, sites: &[(&str, &Standing)]) {
        let Body::Running(detector) = &self.body else { return };
        let held = sites.iter().map(|(_, standing)| standing.partial_matches).sum();
        self.is_dirty |= std::mem::replace(&mut self.held_for_events, held) != held;
        for (site, standing) in sites {
            for (step, counts) in detector.plan().steps_at(site).zip(&standing.steps) {
                let Some(total) = self.update.steps.get_mut(step) else { continue };
                self.is_dirty |= std::mem::replace(total, *counts) != *counts;
            }
        }
        if !sites.is_empty() && !self.is_broken() {
            let mut problems = sites
                .iter()
                .filter_map(|(site, standing)| Some((site, standing.problem.as_ref()?)));
            self.set_problem(
                problems.next().map(|(site, why)| format!("at the site {site}: {why}")),
            );
        }
    }

    /// Takes on what the site that runs it says.
    pub fn stand_as(&mut self, standing: &Standing) {
        if self.runs_at_site && self.standing() != *standing {
            self.held_at_site = Some([
                standing.partial_matches,
                standing.waiting_events,
                standing.learning_keys,
                standing.remembered_keys,
            ]);
            (self.update.steps, self.is_dirty) = (standing.steps.clone(), true);
            self.set_problem(standing.problem.clone());
        }
    }
}
