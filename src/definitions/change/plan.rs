//! Works out what a change set would store. This may be slow, and takes no lock.

use std::collections::{BTreeMap, BTreeSet};

use watchword_engine::compile::Concept;
use watchword_engine::sources::HOME;

use super::{Change, ChangeSet, Warning};
use crate::catalog::hierarchy::{concept, encode, template};
use crate::definitions::action::Action;
use crate::definitions::kind::{Key, Kind, Versions, versions_of};
use crate::definitions::{Error, Registry, stream, tah};
use crate::source::Registered;
use crate::source::database::Pin;
use crate::source::site::{Install, PART};
use crate::store::tahs::{self, Content};
use crate::store::{actions, events};
use crate::task::boxed;

/// A definition that is sound in itself.
pub(super) enum Draft {
    Source(Box<Registered>),
    Columns(Box<Registered>, Vec<Pin>),
    Action(Box<Action>),
    /// Its controls as JSON.
    Profile(String),
    /// With no content, the stored one stays.
    Tah {
        content: Option<Content>,
        instance_of: Option<(String, String)>,
    },
    /// With its JSON.
    Concept(Concept, String),
    Event(String),
    Stream(stream::Settings),
    Rule(String),
    Part(Install),
    Pause(bool),
}

pub(super) struct Plan<'a> {
    pub registry: &'a Registry,
    pub set: &'a ChangeSet,
    /// Of the set's definitions, before anything was read. The plan holds while they stay.
    pub versions: Versions,
    pub drafts: BTreeMap<Key, Draft>,
    pub deleted: BTreeSet<Key>,
    /// The actions, events and broken rules that are put as they are stored, and need not compile.
    pub unchanged: BTreeSet<Key>,
    pub warnings: Vec<Warning>,
}

impl<'a> Plan<'a> {
    pub async fn make(registry: &'a Registry, set: &'a ChangeSet) -> Result<Plan<'a>, Error> {
        let keys = set.changes.keys().collect();
        let versions = versions_of(&mut *registry.pool.acquire().await?, keys).await?;
        let (drafts, deleted, unchanged, warnings) = Default::default();
        let mut plan = Plan { registry, set, versions, drafts, deleted, unchanged, warnings };
        for (key, change) in &set.changes {
            let version = plan.versions.get(key).copied();
            if version.is_none() && matches!(change, Change::Delete(_) | Change::Pause(_)) {
                return Err(Error::Missing(key.clone()));
            }
            set.precondition.check(version)?;
            if let Change::Delete(_) = change {
                plan.deleted.insert(key.clone());
            }
        }
        // By name, so a TAH with parameters comes before the trees that were made from it.
        for (key, change) in &set.changes {
            plan.add(key, change).await.map_err(|error| error.within(key))?;
        }
        Ok(plan)
    }

    /// Whether the set itself puts or deletes it.
    pub fn covers(&self, key: &Key) -> bool {
        self.drafts.contains_key(key) || self.deleted.contains(key)
    }

    #[boxed]
    async fn add(&mut self, key: &Key, change: &Change) -> Result<(), Error> {
        let (registry, name) = (self.registry, key.name.as_str());
        let draft = match change {
            Change::Source(definition) => {
                Draft::Source(Box::new(registry.check_source(name, (**definition).clone()).await?))
            }
            Change::Columns(lists) => match registry.check_columns(name, lists).await? {
                Some((source, pins)) => Draft::Columns(Box::new(source), pins),
                None => return Ok(()),
            },
            Change::Action(members) => {
                let before = actions::get(&registry.pool, name).await?;
                let before =
                    before.map(|row| Action::opened(&row, registry.keyring())).transpose()?;
                let action = registry.check_action(members.clone(), before.as_ref()).await?;
                self.unchanged.extend((before.as_ref() == Some(&action)).then(|| key.clone()));
                Draft::Action(Box::new(action))
            }
            Change::Profile(controls) => Draft::Profile(encode(controls)?),
            Change::Tah(change) => return self.add_tah(key, change).await,
            Change::Concept(meaning) => Draft::Concept(
                concept::locate(&registry.sources, name, meaning).await?,
                encode(meaning)?,
            ),
            Change::Event(text) => {
                let same =
                    events::get(&registry.pool, name).await?.filter(|old| old.source == *text);
                self.unchanged.extend(same.map(|_| key.clone()));
                Draft::Event(text.clone())
            }
            Change::Stream(settings) => {
                settings.validate(name).map_err(Error::Invalid)?;
                Draft::Stream(settings.clone())
            }
            Change::Rule(_) if name.starts_with(PART) => {
                return Err(Error::Invalid(format!(
                    "a name that starts with {PART} is kept for what a site runs for its parent"
                )));
            }
            Change::Rule(text) => Draft::Rule(text.clone()),
            Change::BrokenRule(text) => {
                self.unchanged.insert(key.clone());
                Draft::Rule(text.clone())
            }
            Change::Part(install) => Draft::Part(install.clone()),
            Change::Pause(paused) => Draft::Pause(*paused),
            Change::Delete(Kind::Source) if name == HOME => {
                return Err(Error::Conflict(
                    "default is the home database, and cannot be deleted".into(),
                ));
            }
            Change::Delete(_) => return Ok(()),
        };
        self.drafts.insert(key.clone(), draft);
        Ok(())
    }

    /// A TAH with parameters brings a new tree for each set of arguments that it has had.
    async fn add_tah(&mut self, key: &Key, change: &tah::Change) -> Result<(), Error> {
        let Registry { pool, sources, .. } = self.registry;
        let mut instance_of = None;
        if let tah::Change::Put(put) = change
            && let Some((template, arguments)) = &put.instance_of
        {
            if !template::is_instance(&put.definition, &self.template(template).await?, arguments)?
            {
                let message = format!("it is left out, as {template} has changed; export it again");
                self.warnings.push(Warning::plain(key, message));
                return Ok(());
            }
            instance_of = put.instance_of.clone();
        }
        let before = tahs::get(pool, &key.name).await?;
        let content = change.prepare(pool, sources, &key.name, before.as_ref()).await?;
        if let Some(content) = &content {
            self.warnings
                .extend(content.warnings.iter().map(|why| Warning::plain(key, why.clone())));
            for (name, tree) in template::instances(pool, sources, &key.name, content).await? {
                let draft = Draft::Tah { content: Some(tree), instance_of: None };
                self.drafts.insert(Kind::Tah.named(&name), draft);
            }
        } else if before.is_none() {
            return Err(Error::Missing(key.clone()));
        }
        self.drafts.insert(key.clone(), Draft::Tah { content, instance_of });
        Ok(())
    }

    /// A TAH with parameters, as the set leaves it.
    async fn template(&self, name: &str) -> Result<Content, Error> {
        let key = Kind::Tah.named(name);
        if let Some(Draft::Tah { content: Some(content), .. }) = self.drafts.get(&key) {
            return Ok(content.clone());
        }
        match tahs::get(&self.registry.pool, name).await? {
            Some(stored) if !self.deleted.contains(&key) => Ok(stored.content),
            _ => Err(Error::Invalid(format!(
                "instance_of: there is no TAH {name:?}; delete this one too"
            ))),
        }
    }
}
