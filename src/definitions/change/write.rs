//! Takes the lock, and stores what the compiler reads. All of that is written before any of it is
//! compiled, so definitions may come in any order.

use sqlx::PgConnection;
use watchword_engine::Diagnostic;

use super::Outcome;
use super::plan::{Draft, Plan};
use crate::catalog::Resolver;
use crate::catalog::hierarchy::groups;
use crate::definitions::action::Action;
use crate::definitions::columns::Relisted;
use crate::definitions::kind::{Key, Kind, versions_in_files, versions_of};
use crate::definitions::{Edit, Error, tah};
use crate::source::Definition;
use crate::store::{actions, concepts, events, named, profiles, sources, tahs};

/// A change set under the lock. Dropping it undoes all.
pub(super) struct Staging<'a> {
    pub plan: &'a Plan<'a>,
    pub edit: Edit,
    pub outcome: Outcome,
    /// What has changed in a way that its users may notice.
    pub changed: Vec<Key>,
    /// The TAHs that are new, or are now of other columns or for other people.
    pub moved: Vec<String>,
    pub relisted: Vec<Relisted>,
    /// What it touches and does not compile, but for rules that are broken already.
    pub faulty: Vec<(Key, Vec<Diagnostic>)>,
}

impl<'a> Staging<'a> {
    /// Gives `None` if the plan is out of date.
    pub async fn begin(plan: &'a Plan<'a>) -> Result<Option<Staging<'a>>, Error> {
        let mut edit = plan.registry.begin().await?;
        edit.reset = plan.set.options.reset;
        let has_rule = plan.drafts.values().any(|draft| matches!(draft, Draft::Rule(_)));
        edit.resets_clock = edit.reset && has_rule && plan.set.basis.is_none();
        if let Some(basis) = &plan.set.basis
            && versions_in_files(&mut edit.tx).await? != *basis
        {
            return Err(Error::Outdated);
        }
        if versions_of(&mut edit.tx, plan.set.changes.keys().collect()).await? != plan.versions {
            return Ok(None);
        }
        let outcome = Outcome { warnings: plan.warnings.clone(), ..Outcome::default() };
        let (changed, moved, relisted, faulty) = Default::default();
        let mut staging = Staging { plan, edit, outcome, changed, moved, relisted, faulty };
        for (key, draft) in &plan.drafts {
            staging.write(key, draft).await.map_err(|error| error.within(key))?;
        }
        Ok(Some(staging))
    }

    async fn write(&mut self, key: &Key, draft: &Draft) -> Result<(), Error> {
        let (tx, stored, name) = (&mut *self.edit.tx, &mut self.outcome.stored, key.name.as_str());
        match draft {
            // Storing an action holds up every firing, so that is left for the commit.
            Draft::Action(action) => {
                let row = actions::get(tx, name).await?;
                let keyring = self.plan.registry.keyring();
                let before = row.as_ref().map(|row| Action::opened(row, keyring)).transpose()?;
                if before.as_ref() != Some(&**action) {
                    self.outcome.changed_actions.insert(name.into(), (**action).clone());
                } else {
                    stored.actions.extend(row.map(|row| (name.into(), row)));
                }
                let takes = action.arguments();
                let differs = before.is_some_and(|before| before.arguments() != takes);
                if differs && takes.is_some() && !self.plan.set.options.force {
                    self.changed.push(key.clone());
                }
            }
            Draft::Profile(controls) => {
                let row = match profiles::get(&mut *tx, name).await? {
                    Some(same) if same.controls == *controls => same,
                    _ => profiles::put(tx, name, controls).await?,
                };
                stored.profiles.insert(name.into(), row);
            }
            Draft::Tah { content: None, .. } => {
                stored.tahs.extend(tahs::get(tx, name).await?.map(|row| (name.into(), row)));
            }
            Draft::Tah { content: Some(content), instance_of } => {
                let before = tahs::get(&mut *tx, name).await?;
                // A tree for a set of arguments that was deleted after the plan was made stays so.
                if before.is_none() && !self.plan.set.changes.contains_key(key) {
                    return Ok(());
                }
                let was = before.map(|before| tah::scope(&before.content)).transpose()?;
                if was != Some(tah::scope(content)?) {
                    self.moved.push(name.into());
                }
                let row = tahs::put(tx, name, content, instance_of.as_ref()).await?;
                stored.tahs.insert(name.into(), row);
                self.changed.push(key.clone());
                // The trees that could not be made again.
                for instance in tahs::instances(&mut *tx, name).await? {
                    let instance = Kind::Tah.named(&instance.name);
                    if !self.plan.drafts.contains_key(&instance) {
                        named::delete(tx, Kind::Tah.plural(), &instance.name).await?;
                        self.outcome.deleted.push(instance);
                    }
                }
            }
            Draft::Concept(concept, definition) => {
                let row = match concepts::get(&mut *tx, name).await? {
                    Some(same) if same.definition == *definition => same,
                    _ => {
                        self.changed.push(key.clone());
                        concepts::put(tx, name, &concept.table, definition).await?
                    }
                };
                stored.concepts.insert(name.into(), row);
            }
            Draft::Event(text) => {
                let row = match events::get(&mut *tx, name).await? {
                    Some(same) if same.source == *text => same,
                    _ => {
                        self.changed.push(key.clone());
                        events::put(tx, name, text).await?
                    }
                };
                stored.events.insert(name.into(), row);
            }
            // These act on more than our tables, and are stored when they are linked.
            Draft::Source(source) => {
                let before =
                    sources::get(tx, name).await?.as_ref().map(Definition::of).transpose()?;
                if before.is_some_and(|before| before.zone != source.definition.zone) {
                    self.changed.push(key.clone());
                }
            }
            Draft::Columns(..)
            | Draft::Stream(_)
            | Draft::Rule(_)
            | Draft::Part(_)
            | Draft::Pause(_) => {}
        }
        Ok(())
    }
}

impl Plan<'_> {
    /// Loads the catalog as the commit will leave it, from a connection that sees what is written.
    pub async fn load(&self, conn: &mut PgConnection, resolver: &mut Resolver) -> sqlx::Result<()> {
        resolver.load(conn).await?;
        let stays = |kind: Kind, name: &str| !self.deleted.contains(&kind.named(name));
        for (key, draft) in &self.drafts {
            if let Draft::Source(source) = draft {
                resolver.coming_zones.insert(key.name.clone(), source.definition.zone.clone());
            } else if let Draft::Columns(_, pins) = draft {
                resolver.coming_columns.insert(key.name.clone(), pins.clone());
            }
        }
        let catalog = &mut resolver.catalog;
        // No other connection sees these versions yet.
        for tah in catalog.tahs.iter().filter(|tah| !tah.per.is_empty()) {
            if self.drafts.contains_key(&Kind::Tah.named(&tah.name)) {
                let found = groups::load(conn, &tah.name, tah.version).await?;
                catalog
                    .groups
                    .get_or_insert_default()
                    .insert((tah.name.clone(), tah.version), found);
            }
        }
        let spares = catalog.tahs.extract_if(.., |tah| !stays(Kind::Tah, &tah.name));
        resolver.spares = spares.map(|tah| (tah.name.clone(), tah)).collect();
        catalog.templates.retain(|template| stays(Kind::Tah, &template.name));
        catalog.concepts.retain(|concept| stays(Kind::Concept, &concept.name));
        catalog.events.retain(|name, _| stays(Kind::Event, name));
        let actions = catalog.actions.get_or_insert_default();
        actions.retain(|name| !self.covers(&Kind::Action.named(name)));
        let put = self.drafts.keys().filter(|key| key.kind == Kind::Action);
        actions.extend(put.map(|key| key.name.clone()));
        actions.sort();
        Ok(())
    }
}
