//! Loading a rule's state, and what of it a commit stores.

use std::sync::Arc;

use tokio::task::block_in_place;
use watchword_engine::detect::{KeyRange, Ledger, Obsolete, Restorer, Save, Saved, StateError};
use watchword_engine::{Detector, Plan};

use super::{Body, Rule};
use crate::postgres::PgPool;
use crate::source::SILENCE;
use crate::store::progress::Update;
use crate::store::state::{self, Loaded};
use crate::store::within;
use crate::trigger::commit::Commit;
use crate::trigger::version::Version;

/// How a rule stands to its stored state.
#[derive(Default)]
pub(super) struct Stored {
    ledger: Ledger,
    /// The state is large, and is read once there is a plan to read it into.
    is_unread: bool,
    /// The changes since the last save are not known.
    pub is_outdated: bool,
}

impl Stored {
    /// Also gives the blobs that the rule rests on until it has a plan.
    pub fn of(loaded: Loaded) -> (Stored, Saved) {
        match loaded {
            Loaded::Whole(blobs) => (Stored::default(), blobs),
            Loaded::Large => (Stored { is_unread: true, ..Stored::default() }, Saved::new()),
        }
    }

    /// The detector of a resting rule, unless it has no blobs.
    pub fn restore(
        &mut self,
        plan: &Arc<Plan>,
        blobs: &Saved,
    ) -> Result<Option<Detector>, StateError> {
        let mut restorer = Restorer::new(Arc::clone(plan));
        blobs.iter().try_for_each(|blob| restorer.feed(blob))?;
        let (detector, ledger) = restorer.finish()?.unzip();
        self.ledger = ledger.unwrap_or_default();
        Ok(detector)
    }
}

impl Rule {
    /// Takes up a revision. With the first, a large state is read.
    pub async fn take_up(&mut self, version: Version, pool: &PgPool) -> sqlx::Result<()> {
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

    /// Adds to the commit what has changed since the last one.
    pub fn save(&mut self, commit: &mut Commit) {
        let is_outdated = std::mem::take(&mut self.stored.is_outdated);
        if !std::mem::take(&mut self.has_run) && !self.is_dirty && !is_outdated {
            return;
        }
        if let (Some(forwarded), Some(gaps)) = (&mut commit.forwarded, &self.update.gaps) {
            forwarded.gaps = gaps.missed().cloned().collect();
        }
        let held = self.held();
        let save = match &mut self.body {
            Body::Running(detector) if is_outdated => {
                self.stored.ledger.checkpoint(detector, KeyRange::ALL)
            }
            Body::Running(detector) => self.stored.ledger.save(detector),
            Body::Resting(blobs) if is_outdated => {
                Save { obsolete: Obsolete::All, checkpoint: blobs.clone(), ..Save::default() }
            }
            Body::Resting(_) | Body::Halted => Save::default(),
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
            let [partial_matches, waiting_events, learning_keys] =
                [0, 1, 2].map(|at| Some(held?[at]));
            commit.updates.push(Update {
                partial_matches,
                waiting_events,
                learning_keys,
                ..counted
            });
        }
        if !save.is_empty() {
            commit.state.push((self.update.rule, save));
        }
    }
}
