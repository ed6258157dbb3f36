//! Registering and deleting sources.

use watchword_engine::compile::{NoTable, TableName};
use watchword_engine::sources::HOME;

use super::columns::Relisted;
use super::{Edit, Error, Registry};
use crate::catalog::hierarchy::encode;
use crate::keyring::Secrets;
use crate::postgres::{self, Purpose};
use crate::source::columns::Lists;
use crate::source::database::{Claimant, Pin};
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
        definition.refuse_sealed(None).map_err(Error::Invalid)?;
        if let Some(stored) = sources::get(&self.pool, name).await? {
            definition.keep_secrets(&self.sources.definition(&stored)?);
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

    /// Finds the columns that a file lists for a source. There are none for a site, which keeps its own.
    pub(super) async fn check_columns(
        &self,
        name: &str,
        lists: &Lists,
    ) -> Result<Option<(Registered, Vec<Pin>)>, Error> {
        let missing = format!(
            "there is no source {name:?}; files hold only its lists of columns, so put it first"
        );
        let mut source = self.sources.find(name).await?.ok_or(Error::Invalid(missing))?;
        source.definition.set_lists(lists.clone());
        source.definition.validate(name).map_err(Error::Invalid)?;
        if source.database().is_err() {
            return Ok(None);
        }
        let pins = within(name, INSTALLING, source.pin(&self.pool, lists)).await?;
        Ok(Some((source, pins)))
    }

    /// Removes what we ran at a source that has been deleted. As it may hang, this takes only the
    /// source's own lock.
    pub(super) async fn leave_source(&self, deleted: &StoredSource) {
        let name = deleted.name.as_str();
        let leave = async {
            let target = self.sources.open(name, self.sources.definition(deleted)?).await?;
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
    /// Stores a source that [`Registry::check_source`] has reached, and gives its lists if they change.
    pub(super) async fn put_source(
        &mut self,
        mut target: Registered,
    ) -> Result<(StoredSource, Option<Relisted>), Error> {
        let (name, registry) = (target.name.clone(), self.registry.clone());
        let users = uses::lock_users(&mut self.tx, KIND, &name).await?;
        let stored = sources::get(&mut *self.tx, &name).await?;
        let before = stored.as_ref().map(|it| registry.sources.definition(it)).transpose()?;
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
        if let (Some(user), Some(before)) =
            (users.first(), before.as_ref().filter(|_| name != HOME))
        {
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
        // A misspelt column is refused before anything is claimed.
        let pins = match target.database() {
            Ok(_) => Some(target.pin(&mut *self.tx, &target.definition.lists()).await?),
            Err(_) => None,
        };
        if is_logged && name != HOME {
            registry.sources.claim(&name, target.database()?).await?;
        }
        target.definition.set_lists(Lists::of_pins(pins.as_deref().unwrap_or_default()));
        // Sealing gives another text each time, which would be a new version.
        let stored = match stored.filter(|_| before.as_ref() == Some(&target.definition)) {
            Some(same) => same,
            None => {
                let sealed = registry.keyring().seal(target.definition.clone());
                let sealed = sealed.map_err(sqlx::Error::Io)?;
                sources::put(&mut self.tx, &name, (&encode(&sealed)?, &sealed.needs())).await?
            }
        };
        let Some(pins) = pins else { return Ok((stored, None)) };
        Ok((stored, self.list_columns(&target, pins, &|_| false).await?))
    }
}
