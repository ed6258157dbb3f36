//! Registering and deleting sources.

use watchword_engine::compile::{NoTable, TableName};
use watchword_engine::sources::HOME;

use super::{Edit, Error, Registry};
use crate::postgres;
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
            let mut open = self.sources.open(name, definition).await?;
            match &mut open.link {
                Link::Site(site) => {
                    within(name, PATIENCE, site.stream()).await?;
                    open.definition.installation =
                        Some(within(name, PATIENCE, site.identify()).await?);
                }
                Link::Database(source, _) if name != HOME && !open.definition.read_only => {
                    within(name, INSTALLING, source.admit()).await?;
                }
                Link::Database(..) => {}
            }
            open.clock().await.map(|_| open)
        };
        let open = reach.await.map_err(|error| match error {
            postgres::Error::Connection(why) if name != HOME => {
                Error::Invalid(format!("url: {why}"))
            }
            other => other.into(),
        })?;
        for text in open.definition.poll.keys() {
            let invalid = |why: String| Error::Invalid(format!("poll.{text}: {why}"));
            let table = TableName::parse(text).filter(|table| table.source.is_none());
            let table =
                table.ok_or_else(|| invalid("write table or schema.table, as in SQL".into()))?;
            match open.describe(open.database()?, &[table], false).await?.pop() {
                Some(Ok(table)) if table.polled.is_some() => {}
                Some(Err(NoTable::Unwatchable(why))) => return Err(invalid(why)),
                Some(Ok(_)) => {
                    return Err(invalid("write its schema too, as that is not public".into()));
                }
                _ => return Err(invalid("no table has this name".into())),
            }
        }
        Ok(open)
    }

    /// Removes what we ran at a source that has been deleted. As it may hang, this takes only the
    /// source's own lock.
    pub(super) async fn leave_source(&self, deleted: &StoredSource) {
        let name = deleted.name.as_str();
        let leave = async {
            let open = self.sources.open(name, Definition::of(deleted)?).await?;
            open.clock().await?;
            let mut tx = self.pool.begin().await?;
            locks::resource(&mut tx, KIND, name).await?;
            if self.sources.find(name).await?.is_some() {
                return Ok(());
            }
            self.sources.reconcile(&mut tx, &open).await?;
            if let (Link::Database(source, _), false) = (&open.link, open.definition.read_only) {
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
    pub(super) async fn put_source(&mut self, mut open: Registered) -> Result<StoredSource, Error> {
        let (name, registry) = (open.name.clone(), self.registry.clone());
        let users = uses::lock_users(&mut self.tx, KIND, &name).await?;
        let before =
            sources::get(&mut *self.tx, &name).await?.as_ref().map(Definition::of).transpose()?;
        let is_logged = matches!(open.link, Link::Database(..)) && !open.definition.read_only;
        if let Some(before) = &before {
            let (old, new) = (before.polled_columns(), open.definition.polled_columns());
            for (schema, table, _) in old.symmetric_difference(&new) {
                if let Some(rule) =
                    rules::first_watching(&mut self.tx, &name, (schema, table)).await?
                {
                    return Err(Error::InUse(format!(
                        "poll: the rule {rule:?} watches {schema}.{table}, so only its overlap can change; \
                         delete the rule first"
                    )));
                }
            }
        }
        if let (Some(user), Some(before)) = (users.first(), before.filter(|_| name != HOME)) {
            let claim = Claimant::Other(registry.sources.claim_of(&name).await?);
            let is_same = before.is_like(&open.definition)
                && (!is_logged || open.database()?.claimant().await? == claim);
            if !is_same {
                return Err(Error::InUse(format!(
                    "the {} {:?} uses the source {name}, so it must stay the same database or site, \
                     read in the same way",
                    user.kind, user.name
                )));
            }
        }
        if is_logged {
            let source = open.database()?.clone();
            // A misspelt column is refused before anything is claimed.
            source.find_columns(&open.definition.exclude_columns).await?;
            if name != HOME {
                registry.sources.claim(&name, &source).await?;
            }
            self.exclude_columns((&name, &source), &open.definition.exclude_columns).await?;
            let excluded = source.excluded().await?;
            open.definition.exclude_columns = excluded.into_iter().map(|(_, sql)| sql).collect();
        }
        let text = crate::catalog::hierarchy::encode(&open.definition)?;
        Ok(sources::put(&mut self.tx, &name, &text).await?)
    }
}
