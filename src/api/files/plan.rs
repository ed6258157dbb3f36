//! Reads the wanted definitions, and works out what to write. This may be slow, and takes no lock.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use watchword_engine::compile::Concept;

use super::changes::Warning;
use super::stored::Stored;
use super::{Definitions, Kind, Members, actions, blame};
use crate::api::AppState;
use crate::api::actions::{check, definition};
use crate::api::extract::{Name, parse};
use crate::api::hierarchies::TahBody;
use crate::api::problem::Problem;
use crate::api::rules::SourceBody;
use crate::catalog::hierarchy::change::Change;
use crate::catalog::hierarchy::concept::{self, Meaning};
use crate::catalog::hierarchy::query::Controls;
use crate::catalog::hierarchy::{encode, template};
use crate::definitions::action::{self, Action, Staged};
use crate::store;
use crate::store::tahs::Content;

pub(super) struct Plan {
    /// What it starts from.
    pub stored: Stored,
    /// Of these three kinds, only the definitions that change.
    pub actions: Staged,
    pub profiles: BTreeMap<String, String>,
    pub tahs: BTreeMap<String, NewTah>,
    /// Of these, all that are wanted, as what they use may change.
    pub concepts: Vec<(Concept, String)>,
    pub events: BTreeMap<String, String>,
    pub rules: BTreeMap<String, String>,
    pub removed: BTreeSet<(Kind, String)>,
    /// Those that are not wanted, and stay.
    pub unlisted: BTreeSet<(Kind, String)>,
    pub warnings: Vec<Warning>,
}

pub(super) struct NewTah {
    pub content: Content,
    /// The template and the arguments.
    pub instance_of: Option<(String, String)>,
}

impl Plan {
    pub async fn make(
        state: &AppState,
        wanted: &Definitions,
        prune: bool,
    ) -> Result<Plan, Problem> {
        let stored = Stored::load(&mut *store::snapshot(&state.pool).await?).await?;
        let rest = stored.versions().into_iter().map(|(kind, name, ..)| (kind, name.to_owned()));
        let rest = rest.filter(|(kind, name)| !wanted.of(*kind).contains_key(name)).collect();
        let (removed, unlisted) = if prune { (rest, [].into()) } else { ([].into(), rest) };
        let mut plan = Plan {
            stored,
            actions: Staged::default(),
            profiles: BTreeMap::new(),
            tahs: BTreeMap::new(),
            concepts: Vec::new(),
            events: BTreeMap::new(),
            rules: BTreeMap::new(),
            removed,
            unlisted,
            warnings: Vec::new(),
        };
        // By name, so a TAH with parameters comes before the trees that were made from it.
        for kind in Kind::ALL {
            for (name, body) in wanted.of(kind) {
                plan.add(state, kind, name, body.clone()).await.map_err(blame(kind, name))?;
            }
        }
        plan.check_hand_overs()?;
        Ok(plan)
    }

    async fn add(
        &mut self,
        state: &AppState,
        kind: Kind,
        name: &str,
        body: Members,
    ) -> Result<(), Problem> {
        let Name(name) = Name::new(name.into())?;
        match kind {
            Kind::Action => self.add_action(state, name, body).await?,
            Kind::Profile => {
                let controls = encode(&parse::<Controls>(body)?)?;
                if self.stored.profiles.get(&name).is_none_or(|old| old.controls != controls) {
                    self.profiles.insert(name, controls);
                }
            }
            Kind::Tah => self.add_tah(state, name, body).await?,
            Kind::Concept => {
                let meaning: Meaning = parse(body)?;
                let concept = concept::locate(&state.sources, &name, &meaning).await?;
                self.concepts.push((concept, encode(&meaning)?));
            }
            Kind::Event => {
                let text = text(body, self.stored.events.get(&name).map(|old| &old.source))?;
                self.events.insert(name, text);
            }
            Kind::Rule => {
                let old = self.stored.rules.get(&name).map(|old| &old.definition.source);
                self.rules.insert(name.clone(), text(body, old)?);
            }
        }
        Ok(())
    }

    async fn add_action(
        &mut self,
        state: &AppState,
        name: String,
        body: Members,
    ) -> Result<(), Problem> {
        let before = self.stored.actions.get(&name).map(definition).transpose()?;
        let (mut action, lacking) = actions::import(body, before.as_ref())?;
        // A query may use terms that come with it, and is checked once those are known.
        if !matches!(action.kind, action::Kind::Query(_)) {
            check::settings(state, &mut *state.pool.begin().await?, &mut action).await?;
        }
        for field in lacking {
            let message = format!(
                "it runs without its {field}, which no export holds; put that once, or write it as \
                 {{\"env\": \"WATCHWORD_SECRET_NAME\"}}"
            );
            self.warnings.push(Warning::plain(Kind::Action, &name, message));
        }
        if before.as_ref() != Some(&action) {
            self.actions.insert(name, action);
        }
        Ok(())
    }

    async fn add_tah(
        &mut self,
        state: &AppState,
        name: String,
        mut body: Members,
    ) -> Result<(), Problem> {
        let instance_of = match (body.shift_remove("instance_of"), body.shift_remove("arguments")) {
            (Some(Value::String(template)), Some(Value::String(arguments))) => {
                if !self.tahs.contains_key(&template) && !self.stays(Kind::Tah, &template) {
                    return Err(Problem::invalid(format!(
                        "instance_of: there is no TAH {template:?}; delete this one too"
                    )));
                }
                Some((template, arguments))
            }
            (_, None) => None,
            _ => return Err(Problem::invalid("arguments: give it and `instance_of` as strings")),
        };
        let (definition, root) = parse::<TahBody>(body)?.split()?;
        if let Some((template, arguments)) = &instance_of
            && let Some(parent) = (self.tahs.get(template).map(|new| &new.content)).or(self
                .stored
                .tahs
                .get(template)
                .map(|old| &old.content))
            && !template::is_instance(&definition, parent, arguments)?
        {
            let message = format!("it is left out, as {template} has changed; export it again");
            self.warnings.push(Warning::plain(Kind::Tah, &name, message));
            return Ok(());
        }
        let before = self.stored.tahs.get(&name);
        let change = Change::Put(Box::new((definition, root)));
        let content = change.prepare(&state.pool, &state.sources, &name, before).await?;
        self.removed.remove(&(Kind::Tah, name.clone()));
        let Some(content) = content else {
            self.tahs.remove(&name);
            return Ok(());
        };
        self.warnings.extend(content.warnings.iter().map(|w| Warning::plain(Kind::Tah, &name, w)));
        let mut trees = template::instances(&state.pool, &state.sources, &name, &content).await?;
        for old in self.stored.tahs.values().filter(|old| old.template.as_ref() == Some(&name)) {
            let own = old.name.clone();
            match trees.remove(&own) {
                Some(content) => drop(self.tahs.insert(own, NewTah { content, instance_of: None })),
                None => drop(self.removed.insert((Kind::Tah, own))),
            }
        }
        self.tahs.insert(name, NewTah { content, instance_of });
        Ok(())
    }

    /// Whether it is stored, and will not be removed.
    pub fn stays(&self, kind: Kind, name: &str) -> bool {
        let is_stored = match kind {
            Kind::Action => self.stored.actions.contains_key(name),
            Kind::Profile => self.stored.profiles.contains_key(name),
            Kind::Tah => self.stored.tahs.contains_key(name),
            Kind::Concept => self.stored.concepts.contains_key(name),
            Kind::Event => self.stored.events.contains_key(name),
            Kind::Rule => self.stored.rules.contains_key(name),
        };
        is_stored && !self.removed.contains(&(kind, name.into()))
    }

    /// The stored actions that stay as they are.
    pub fn unchanged_actions(&self) -> Result<Vec<(&String, Action)>, Problem> {
        let stays = |name: &str| self.stays(Kind::Action, name) && !self.actions.contains_key(name);
        let staying = self.stored.actions.iter().filter(|(name, _)| stays(name));
        staying.map(|(name, stored)| Ok((name, definition(stored)?))).collect()
    }

    fn check_hand_overs(&self) -> Result<(), Problem> {
        let unchanged = self.unchanged_actions()?;
        let all = unchanged.iter().map(|(name, action)| (*name, action)).chain(&self.actions);
        let all: BTreeMap<_, _> = all.map(|(name, action)| (name.as_str(), action)).collect();
        for (name, action) in &all {
            let Some(then) = action.then() else { continue };
            check::takes_rows(then, all.get(then).copied()).map_err(blame(Kind::Action, name))?;
        }
        Ok(())
    }
}

/// The stored text, if the new one differs only as editors and git make files differ.
fn text(body: Members, stored: Option<&String>) -> Result<String, Problem> {
    let SourceBody { source } = parse(body)?;
    let is_same = |stored: &&String| stored.trim_end().lines().eq(source.trim_end().lines());
    Ok(stored.filter(is_same).cloned().unwrap_or(source))
}
