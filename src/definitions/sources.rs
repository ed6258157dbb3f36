//! Registering and deleting sources.

use watchword_engine::compile::{NoTable, TableName};
use watchword_engine::sources::HOME;

use super::{Edit, Error, Registry};
use crate::postgres::{self, Purpose};
use crate::source::database::Claimant;
use crate::source::{Definition, INSTALLING, Link, PATIENCE, Registered, within};
use crate::store::sources::{self, KIND, StoredSource};
use crate::store::{locks, rules, uses};

impl Registry {
    /// Reaches a source as it would be defined, and checks the tables that it would poll.
    pub(super) async fn check_source(
        &self,
        name: &str,
        mut definition: Definition,
    ) -> Result<Registered, Error> {
        if let Some(stored) = sources::get(&self.pool, name).await? {
            definition.keep_secrets(&Definition::of(&stored)?);
        }
        definition.validate(name).map_err(Error::Invalid)?;
        let reach = async {
            let mut target = self.sources.open(name, definition).await?;
            match &mut target.link {
                Link::Site(site) => {
                    within(name, PATIENCE, site.stream()).await?;
                    target.definition.installation =
                        Some(within(name, PATIENCE, site.identify()).await?);
                }
                Link::Database(source, _) if name != HOME && !target.definition.read_only => {
                    within(name, INSTALLING, source.admit()).await?;
                }
                Link::Database(..) => {}
            }
            target.clock().await.map(|_| target)
        };
        let target = reach.await.map_err(|error| match error {
            postgres::Error::Connection(why) if name != HOME => {
                Error::Invalid(format!("url: {why}"))
            }
            other => other.into(),
        })?;
        for text in target.definition.poll.keys() {
            let invalid = |why: String| Error::Invalid(format!("poll.{text}: {why}"));
            let table = TableName::parse(text).filter(|table| table.source.is_none());
            let table =
                table.ok_or_else(|| invalid("write table or schema.table, as in SQL".into()))?;
            match target.describe(target.database()?, &[table], false).await?.pop() {
                Some(Ok(table)) if table.polled.is_some() => {}
                Some(Err(NoTable::Unwatchable(why))) => return Err(invalid(why)),
                Some(Ok(_)) => {
                    return Err(invalid("write its schema too, as that is not public".into()));
                }
                _ => return Err(invalid("no table has this name".into())),
            }
        }
        Ok(target)
    }

    /// Removes what we ran at a source that has been deleted. As it may hang, this takes only the
    /// source's own lock.
    pub(super) async fn leave_source(&self, deleted: &StoredSource) {
        let name = deleted.name.as_str();
        let leave = async {
            let target = self.sources.open(name, Definition::of(deleted)?).await?;
            target.clock().await?;
            let mut tx = self.pool.for_purpose(Purpose::Edits).begin().await?;
            locks::resource(&mut tx, KIND, name).await?;
            if self.sources.find(name).await?.is_some() {
                return Ok(());
            }
            self.sources.reconcile(&mut tx, &target).await?;
            if let Some(source) = target.with_log() {
                within(name, PATIENCE, source.release(&self.sources.claim_of(name).await?)).await?;
            }
            Ok::<_, Error>(tx.commit().await?)
        };
        if let Err(error) = leave.await {
            tracing::warn!(source = name, %error, "a deleted source may keep triggers or parts of ours");
        }
    }
}

impl Edit {
    /// Stores a source that [`Registry::check_source`] has reached.
    pub(super) async fn put_source(
        &mut self,
        mut target: Registered,
    ) -> Result<StoredSource, Error> {
        let (name, registry) = (target.name.clone(), self.registry.clone());
        let users = uses::lock_users(&mut self.tx, KIND, &name).await?;
        let before =
            sources::get(&mut *self.tx, &name).await?.as_ref().map(Definition::of).transpose()?;
        let is_logged = target.with_log().is_some();
        if let Some(before) = &before {
            let (old, new) = (before.polled_columns(), target.definition.polled_columns());
            for (schema, table, _) in old.symmetric_difference(&new) {
                if let Some(rule) =
                    rules::first_watching(&mut self.tx, &name, (schema, table)).await?
                {
                    return Err(Error::Conflict(format!(
                        "poll: the rule {rule:?} watches {schema}.{table}, so only its overlap can change; \
                         delete the rule first"
                    )));
                }
            }
        }
        if let (Some(user), Some(before)) = (users.first(), before.filter(|_| name != HOME)) {
            let claim = Claimant::Other(registry.sources.claim_of(&name).await?);
            let is_same = before.is_like(&target.definition)
                && (!is_logged || target.database()?.claimant().await? == claim);
            if !is_same {
                return Err(Error::Conflict(format!(
                    "the {} {:?} uses the source {name}, so it must stay the same database or site, \
                     read in the same way",
                    user.kind, user.name
                )));
            }
        }
        if is_logged {
            let source = target.database()?.clone();
            // A misspelt column is refused before anything is claimed.
            source.find_columns(&target.definition.exclude_columns).await?;
            if name != HOME {
                registry.sources.claim(&name, &source).await?;
            }
            self.exclude_columns((&name, &source), &target.definition.exclude_columns).await?;
            let excluded = source.excluded().await?;
            target.definition.exclude_columns = excluded.into_iter().map(|(_, sql)| sql).collect();
        }
        let text = crate::catalog::hierarchy::encode(&target.definition)?;
        Ok(sources::put(&mut self.tx, &name, &text).await?)
    }
}
