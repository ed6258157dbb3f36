//! Loading a rule's state, and what of it a commit stores.

use std::sync::Arc;

use serde_json::Value;
use tokio::task::block_in_place;
use watchword_engine::detect::{Ledger, Save, Saved};

use super::{Body, Rule, Work};
use crate::postgres::PgPool;
use crate::source::SILENCE;
use crate::store::progress::Update;
use crate::store::rules::StoredRule;
use crate::store::shelf::Shelf;
use crate::store::state::{self, Loaded};
use crate::store::within;
use crate::trigger::listing::Request;
use crate::trigger::version::Version;

/// How a rule stands to its stored state.
#[derive(Default)]
pub(super) struct Stored {
    pub ledger: Ledger,
    /// The state is large, and is read once there is a plan to read it into.
    is_unread: bool,
    /// If one of its revisions may have timers.
    pub shelf: Option<Arc<Shelf>>,
}

impl Stored {
    /// Also gives the blobs that the rule rests on until it has a plan.
    pub fn of(loaded: Loaded) -> (Stored, Saved) {
        match loaded {
            Loaded::Whole(blobs) => (Stored::default(), blobs),
            Loaded::Large => (Stored { is_unread: true, ..Stored::default() }, Saved::new()),
        }
    }
}

impl Rule {
    /// Takes up a revision. With the first, a large state is read.
    pub async fn take_up(&mut self, version: Version, pool: &PgPool) -> sqlx::Result<()> {
        if self.stored.shelf.is_none() && version.plan.as_ref().is_none_or(|it| it.has_timers()) {
            self.stored.shelf = Some(Shelf::open(pool, self.update.rule, SILENCE).await?.into());
        }
        if self.stored.is_unread {
            self.body = self.read_state(&version, pool).await?;
            self.stored.is_unread = false;
        }
        block_in_place(|| self.add(version));
        Ok(())
    }

    /// Only a rule that cannot run holds all its blobs. Waking it then says what is wrong.
    async fn read_state(&mut self, version: &Version, pool: &PgPool) -> sqlx::Result<Body> {
        let id = self.update.rule;
        let is_to_run = version.revision.id == self.update.revision && !self.runs_at_site;
        if let Some(plan) = version.plan.clone().filter(|_| is_to_run)
            && let Ok(Some((detector, ledger))) = state::restore(pool, id, plan, SILENCE).await?
        {
            self.stored.ledger = ledger;
            return Ok(Body::Running(Box::new(detector)));
        }
        Ok(Body::Resting(within(SILENCE, state::blobs(pool, id)).await?))
    }

    pub fn stored_bytes(&self) -> usize {
        self.stored.ledger.bytes()
    }

    /// Whether it has caught up with the rule's text as that now is.
    pub fn is(&self, now: &StoredRule) -> bool {
        self.versions().all(|version| version.revision.exact == now.definition.exact)
    }

    /// `None` unless it runs, and hides all that is to be hidden by now.
    pub fn page(&self, Request { rule, listing, .. }: &Request) -> Option<Value> {
        let Body::Running(detector) = &self.body else { return None };
        let may_show = detector.plan().hides_as_much_as(rule.definition.known.tables());
        may_show.then(|| listing.of(detector).ok())?
    }

    /// Adds to the commit what has changed since the last one.
    pub fn save(&mut self, Work { commit, tallies, .. }: &mut Work) {
        self.is_dirty |= self.is_untallied(tallies);
        if !std::mem::take(&mut self.has_run) && !self.is_dirty && !self.stored.ledger.is_behind() {
            return;
        }
        if let (Some(forwarded), Some(gaps)) = (&mut commit.forwarded, &self.update.gaps) {
            forwarded.gaps = gaps.missed().cloned().collect();
        }
        let held = self.held();
        let save = match &mut self.body {
            Body::Running(detector) => self.stored.ledger.save(detector),
            Body::Resting(blobs) => self.stored.ledger.save_aside(blobs),
            Body::Halted => Save::default(),
        };
        if std::mem::take(&mut self.is_dirty) || !save.is_empty() {
            let Update { rule, revision, steps, problem, waits_for, .. } = &self.update;
            let standing = Update {
                rule: *rule,
                revision: *revision,
                steps: steps.clone(),
                problem: problem.clone(),
                waits_for: waits_for.clone(),
                ..Update::default()
            };
            let counted = std::mem::replace(&mut self.update, standing);
            let [partial_matches, waiting_events, learning_keys, remembered_keys] =
                [0, 1, 2, 3].map(|at| Some(held?[at]));
            commit.updates.push(Update {
                partial_matches,
                waiting_events,
                learning_keys,
                remembered_keys,
                tally: self.join_tally(tallies),
                ..counted
            });
        }
        if !save.is_empty() {
            commit.state.push((self.update.rule, save));
        }
    }
}
