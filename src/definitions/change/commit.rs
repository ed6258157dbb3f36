//! Takes a change set through its steps, and commits it.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use watchword_engine::sources::HOME;

use super::plan::Plan;
use super::write::Staging;
use super::{Change, ChangeSet, Options, Outcome, Precondition};
use crate::catalog::Resolver;
use crate::catalog::hierarchy::encode;
use crate::definitions::kind::Kind;
use crate::definitions::{Error, Registry, uses};
use crate::keyring::Secrets;
use crate::source::database::Database;
use crate::store::{actions, named, sources, streams};
use crate::task::boxed;
use crate::{firing, postgres};

const BUSY_PAUSE: Duration = Duration::from_millis(200);
/// How long a reply waits for stored firings to lose the values that it has hidden.
const SWEEPING: Duration = Duration::from_secs(20);

impl Registry {
    /// Carries out a change set of one.
    pub async fn change(
        &self,
        name: &str,
        change: Change,
        options: Options,
        precondition: Precondition,
    ) -> Result<Outcome, Error> {
        let changes = [(change.kind().named(name), change)].into();
        let set = ChangeSet { changes, options, precondition, basis: None };
        self.carry_out(&set).await.map_err(|error| match error {
            Error::In { error, .. } => *error,
            other => other,
        })
    }

    /// Starts again whenever someone else has changed one of the set's definitions meanwhile.
    #[boxed]
    pub(in crate::definitions) async fn carry_out(
        &self,
        set: &ChangeSet,
    ) -> Result<Outcome, Error> {
        loop {
            let mut plan = Box::pin(Plan::make(self, set)).await?;
            if let Some(mut resolver) = Box::pin(plan.check()).await?
                && let Some(outcome) = Box::pin(commit(&plan, &mut resolver)).await?
            {
                return Ok(outcome);
            }
        }
    }
}

/// Gives `None` if the plan is out of date.
async fn commit(plan: &Plan<'_>, resolver: &mut Resolver) -> Result<Option<Outcome>, Error> {
    let give_up = Instant::now() + Database::PATIENCE;
    loop {
        let Some(mut staging) = Staging::begin(plan).await? else { return Ok(None) };
        staging.link(resolver).await?;
        uses::release(&mut staging.edit.tx, &plan.deleted).await?;
        Box::pin(staging.refuse_broken(resolver)).await?;
        staging.outcome.deleted.extend(plan.deleted.iter().cloned());
        if plan.set.options.dry_run {
            return Ok(Some(staging.outcome));
        }
        match staging.commit().await {
            Err(Error::Source(postgres::Error::Busy(_))) if Instant::now() < give_up => {
                sleep(BUSY_PAUSE).await;
            }
            done => return done.map(Some),
        }
    }
}

impl Staging<'_> {
    async fn commit(self) -> Result<Outcome, Error> {
        let Staging { plan, mut edit, mut outcome, relisted, .. } = self;
        // Only now, as deleting a rule holds up its shard, which linking may wait for.
        let mut left_sources = Vec::new();
        for key in &plan.deleted {
            let (tx, table, name) = (&mut *edit.tx, key.kind.plural(), key.name.as_str());
            match key.kind {
                Kind::Source => {
                    left_sources.extend(sources::get(&mut *tx, name).await?);
                    named::delete(tx, table, name).await?;
                }
                Kind::Action => {}
                Kind::Profile | Kind::Tah | Kind::Concept | Kind::Event => {
                    named::delete(tx, table, name).await?
                }
                Kind::Stream => {
                    named::delete(tx, table, name).await?;
                    streams::listings::remove(tx, name).await?;
                }
                Kind::Rule => edit.delete_rule(name).await?,
            }
        }
        let has_rules = !outcome.changed_rules.is_empty()
            || !outcome.refreshed.is_empty()
            || plan.drafts.keys().any(|key| key.kind == Kind::Rule);
        if has_rules {
            edit = edit.write_rules().await?;
        }
        for relisted in &relisted {
            edit.put_into_effect(relisted).await?;
        }
        // Actions come last. Writing one holds up every firing, and a shard that waits to store a
        // firing holds the row that an edit of its rules locks.
        for (name, action) in &outcome.changed_actions {
            let sealed = plan.registry.keyring().seal(action.clone()).map_err(sqlx::Error::Io)?;
            let (text, needs, limits) = (encode(&sealed)?, sealed.needs(), action.limits());
            let row = actions::put(&mut edit.tx, name, (&text, &needs), limits).await?;
            outcome.stored.actions.insert(name.clone(), row);
        }
        for key in plan.deleted.iter().filter(|key| key.kind == Kind::Action) {
            actions::delete(&mut edit.tx, &key.name).await?;
        }
        match has_rules {
            true => edit.commit().await?,
            false => edit.end().await?,
        }
        outcome.has_created = plan.versions.len() < plan.set.changes.len();

        // The notification agent goes on with what is left.
        if !relisted.is_empty() {
            let _ = timeout(SWEEPING, firing::sweep(&plan.registry.pool)).await;
        }
        for source in &left_sources {
            plan.registry.leave_source(source).await;
        }
        // The trigger agent does the same every few seconds, so a failure here loses nothing.
        if plan.deleted.iter().any(|key| key.kind == Kind::Rule)
            && let Err(error) = plan.registry.reconcile(HOME).await
        {
            tracing::warn!(%error, "cannot remove unused triggers yet");
        }
        Ok(outcome)
    }
}
