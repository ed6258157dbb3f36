//! Checks definitions against all that a change set leads to, and records who uses what. That goes
//! for those that it puts, and for those that it touches, whose meaning may change with them.

use std::collections::BTreeMap;

use ulid::Ulid;
use watchword_engine::compile::Compiled;

use super::plan::Draft;
use super::write::Staging;
use super::{Refreshed, Warning};
use crate::catalog::hierarchy::concept;
use crate::catalog::{self, Resolver, Review, warning};
use crate::definitions::action::{Action, cycle};
use crate::definitions::kind::{Key, Kind};
use crate::definitions::{Error, stream, uses};
use crate::keyring::Secrets;
use crate::source::capture;
use crate::source::site::PART;
use crate::store::dispatches::Part;
use crate::store::needs::{self, Need};
use crate::store::rules::{self, StoredRule};
use crate::store::{actions, agents, locks, sources};
use crate::task::boxed;

const TAKES_ROWS: &str = "must take one argument and be no query";

impl Staging<'_> {
    #[boxed]
    pub async fn link(&mut self, resolver: &mut Resolver) -> Result<(), Error> {
        let plan = self.plan;
        let loses_terms = plan.deleted.iter().any(Key::gives_terms);
        if !self.changed.is_empty() || loses_terms || plan.drafts.values().any(Draft::is_compiled) {
            plan.load(&mut self.edit.tx, resolver).await?;
        }
        let touched = self.touched(resolver).await?;
        for (key, draft) in &plan.drafts {
            let used = self.link_draft(key, draft, resolver).await;
            if let Some(used) = used.map_err(|error| error.within(key))? {
                uses::record(&mut self.edit.tx, key, &used).await?;
            }
        }
        for (key, is_direct) in touched {
            if let Some(used) = self.link_touched(&key, is_direct, resolver).await? {
                uses::record(&mut self.edit.tx, &key, &used).await?;
            }
        }
        Ok(())
    }

    /// What is not in the set, and uses something that has changed (`true`) or a rival of that.
    async fn touched(&mut self, resolver: &mut Resolver) -> Result<BTreeMap<Key, bool>, Error> {
        let mut affected = BTreeMap::new();
        let mut touched = BTreeMap::new();
        for key in &self.changed {
            // Its zone has changed, which the rules on it follow.
            if key.kind == Kind::Source {
                let all = rules::list(&mut *self.edit.tx, None, i64::MAX).await?;
                let on = all
                    .iter()
                    .filter(|it| it.definition.is_on(&key.name) && !it.name.starts_with(PART));
                touched.extend(on.map(|rule| (Kind::Rule.named(&rule.name), false)));
                continue;
            }
            let has_moved = self.moved.contains(&key.name);
            for rival in uses::rivals(&resolver.catalog, key, has_moved) {
                affected.entry(rival).or_insert(false);
            }
            affected.insert(key.clone(), true);
        }
        for (key, has_changed) in affected {
            for user in self.other_users(&key).await? {
                // An action is not to blame for a caller that no longer compiles.
                if (key.kind, user.kind) == (Kind::Action, Kind::Rule)
                    && let Some(rule) = rules::get(&mut *self.edit.tx, &user.name).await?
                    && rule.problem.is_none()
                    && let Err(catalog::Error::Refused(_)) =
                        resolver.compile(&rule.definition.source).await
                {
                    continue;
                }
                *touched.entry(user).or_insert(false) |= has_changed;
            }
        }
        Ok(touched)
    }

    /// Those of its users that are not in the set.
    async fn other_users(&mut self, key: &Key) -> Result<Vec<Key>, Error> {
        let mut users = uses::users(&mut self.edit.tx, key).await?;
        users.retain(|user| !self.plan.covers(user));
        Ok(users)
    }

    /// Gives what it uses, or `None` if that stays as it is.
    #[boxed]
    async fn link_draft(
        &mut self,
        key: &Key,
        draft: &Draft,
        resolver: &mut Resolver,
    ) -> Result<Option<Vec<Key>>, Error> {
        let name = key.name.as_str();
        Ok(match draft {
            Draft::Source(source) => {
                let (row, relisted) = self.edit.put_source((**source).clone()).await?;
                self.outcome.stored.sources.insert(name.into(), row);
                self.relisted.extend(relisted);
                None
            }
            Draft::Columns(source, _) => {
                let (plan, tx) = (self.plan, &mut *self.edit.tx);
                locks::resource(tx, sources::KIND, name).await?;
                // Again, as credentials may have been pinned since the plan was made.
                let pins = source.pin(tx, &source.definition.lists()).await?;
                let is_put = |rule: &str| plan.covers(&Kind::Rule.named(rule));
                self.relisted.extend(self.edit.list_columns(source, pins, &is_put).await?);
                let row = sources::get(&mut *self.edit.tx, name).await?;
                self.outcome.stored.sources.extend(row.map(|row| (name.into(), row)));
                None
            }
            Draft::Action(action) => Some(self.link_action(key, action).await?),
            Draft::Profile(_) | Draft::Tah { .. } => None,
            Draft::Concept(concept, _) => {
                Some(uses::of_terms(&concept::compile(resolver, concept).await?))
            }
            Draft::Event(text) => match resolver.check_event(name, text).await {
                Err(catalog::Error::Refused(_)) if self.plan.unchanged.contains(key) => None,
                events => Some(uses::of_event(&events?)),
            },
            Draft::Stream(settings) => {
                let row = stream::put(&mut self.edit.tx, name, settings).await?;
                self.outcome.stored.streams.insert(name.into(), row);
                if let Some(relay) = &settings.relay {
                    stream::check_relay(relay, self.action(relay).await?)
                        .map_err(Error::Invalid)?;
                }
                Some(settings.relay.iter().map(|relay| Kind::Action.named(relay)).collect())
            }
            Draft::Rule(text) => {
                let before = rules::get(&mut *self.edit.tx, name).await?;
                match self.compile_rule(key, text, resolver).await {
                    Err(Error::Refused(_)) if self.plan.unchanged.contains(key) => {
                        self.leave_broken(key, before.and_then(|rule| rule.problem))
                    }
                    compiled => {
                        Some(self.stage_rule(key, text, before, compiled?, resolver).await?)
                    }
                }
            }
            Draft::Part(install) => {
                // Its actions and TAHs are the parent's.
                let mut resolver = Resolver::new(self.plan.registry.sources.clone());
                let compiled = resolver.compile(&install.text).await?;
                let mut used = uses::of_rule(&compiled);
                used.retain(|key| key.kind != Kind::Action);
                let compiled = Compiled { terms: install.terms.clone(), ..compiled };
                let (id, life) = (install.part.clone(), Ulid::generate().to_string());
                let part = Some(Part { id, life, sends: install.sends });
                let before = rules::get(&mut *self.edit.tx, name).await?;
                self.edit.put_rule(name, &install.text, before, part, compiled, &resolver).await?;
                Some(used)
            }
            Draft::Pause(paused) => self.edit.set_paused(name, *paused).await.map(|()| None)?,
        })
    }

    /// One that does not compile is noted as `faulty`, so that all of those can be named at once.
    async fn link_touched(
        &mut self,
        key: &Key,
        is_direct: bool,
        resolver: &mut Resolver,
    ) -> Result<Option<Vec<Key>>, Error> {
        let name = key.name.as_str();
        let concept =
            resolver.catalog.concepts.iter().find(|concept| concept.name == name).cloned();
        let used = match (key.kind, concept, resolver.catalog.events.get(name).cloned()) {
            (Kind::Rule, ..) => return self.refresh_rule(key, is_direct, resolver).await,
            (Kind::Concept, Some(concept), _) => {
                concept::compile(resolver, &concept).await.map(|compiled| uses::of_terms(&compiled))
            }
            (Kind::Event, _, Some(text)) => {
                resolver.check_event(name, &text).await.map(|events| uses::of_event(&events))
            }
            _ => return Ok(None),
        };
        match used {
            Err(catalog::Error::Refused(diagnostics)) => {
                self.faulty.push((key.clone(), diagnostics));
                Ok(None)
            }
            used => Ok(Some(used?)),
        }
    }

    async fn refresh_rule(
        &mut self,
        key: &Key,
        is_direct: bool,
        resolver: &mut Resolver,
    ) -> Result<Option<Vec<Key>>, Error> {
        let Some(rule) = rules::get(&mut *self.edit.tx, &key.name).await? else { return Ok(None) };
        let text = rule.definition.source.clone();
        let compiled = match self.compile_rule(key, &text, resolver).await {
            Err(Error::Refused(_)) if rule.problem.is_some() => {
                return Ok(self.leave_broken(key, rule.problem));
            }
            Err(Error::Refused(diagnostics)) => {
                self.faulty.push((key.clone(), diagnostics));
                return Ok(None);
            }
            other => other.map_err(|error| error.within(key))?,
        };
        let (before, after) = (rule.definition.exact.clone(), compiled.exact.clone());
        if is_direct || before != after {
            self.outcome.refreshed.push(Refreshed { rule: key.name.clone(), before, after });
        }
        let used = self.stage_rule(key, &text, Some(rule), compiled, resolver).await;
        used.map(Some).map_err(|error| error.within(key))
    }

    /// A rule that is broken already does not stand in the way.
    fn leave_broken(&mut self, key: &Key, problem: Option<String>) -> Option<Vec<Key>> {
        let message = format!("it is broken, and stays as it is: {}", problem.unwrap_or_default());
        self.outcome.warnings.push(Warning::plain(key, message));
        None
    }

    /// Also refuses a wrong number of arguments, and warns of a cycle.
    #[boxed]
    async fn compile_rule(
        &mut self,
        key: &Key,
        text: &str,
        resolver: &mut Resolver,
    ) -> Result<Compiled, Error> {
        let mut compiled = resolver.compile_alone(text).await?;
        if !compiled.objections.is_empty()
            && !self.is_excused(key, text, &compiled, resolver).await?
        {
            return Err(Error::Refused(compiled.objections));
        }
        let calls: Vec<_> = compiled.plan.actions().collect();
        for &(name, given) in &calls {
            let wanted = self.action(name).await?.and_then(|action| action.arguments());
            let Some(wanted) = wanted.filter(|wanted| *wanted != given) else { continue };
            // A set that holds only the action cannot change its calls along with it.
            if self.plan.set.basis.is_none() && self.plan.covers(&Kind::Action.named(name)) {
                return Err(Error::Conflict(format!(
                    "the number of arguments would be {wanted}, and the rule {:?} gives {given}; \
                     repeat the request with ?force=true and then put the rule",
                    key.name
                )));
            }
            let message = format!(
                "the number of arguments for the action {name} must be {wanted}, not {given}"
            );
            let hint = "give one for each of its parameters $1, $2 and so on";
            return Err(Error::Refused(vec![warning("argument_count", message, hint)]));
        }
        let starts: Vec<_> = calls.into_iter().map(|(name, _)| name).collect();
        let (actions, watches) = (&self.outcome.changed_actions, capture::needs(&compiled.plan));
        let cycle = cycle::find(&mut self.edit.tx, actions, &starts, &watches).await?;
        compiled.warnings.extend(cycle);
        Ok(compiled)
    }

    /// Whether it is the stored rule, and that is open to the same objections already.
    async fn is_excused(
        &mut self,
        key: &Key,
        text: &str,
        compiled: &Compiled,
        resolver: &Resolver,
    ) -> Result<bool, Error> {
        let stored = rules::get(&mut *self.edit.tx, &key.name).await?;
        let Some(stored) = stored.filter(|it| it.definition.source == text) else {
            return Ok(false);
        };
        let known = Review::new(resolver.sources()).objections(&stored.definition).await;
        Ok(compiled.objections.iter().all(|new| known.iter().any(|old| old.code == new.code)))
    }

    /// Hands a rule to the edit, and stores the TAHs that it needed generated.
    async fn stage_rule(
        &mut self,
        key: &Key,
        text: &str,
        before: Option<StoredRule>,
        compiled: Compiled,
        resolver: &Resolver,
    ) -> Result<Vec<Key>, Error> {
        let used = uses::of_rule(&compiled);
        for tah in &resolver.generated {
            let (name, stored) = (&tah.named.name, &mut self.outcome.stored.tahs);
            if compiled.terms.iter().any(|term| term.tah == *name) && !stored.contains_key(name) {
                stored.insert(name.clone(), tah.store(&mut self.edit.tx).await?);
                self.outcome.generated.push(tah.clone());
            }
        }
        let (exact, terms) = (compiled.exact.clone(), compiled.terms.clone());
        let warnings = compiled.warnings.clone();
        if self.edit.put_rule(&key.name, text, before, None, compiled, resolver).await? {
            self.outcome.changed_rules.insert(key.name.clone(), (text.into(), exact, terms));
            self.outcome.warnings.extend(warnings.into_iter().map(|each| Warning::new(key, each)));
        }
        Ok(used)
    }

    /// Keeps every query's `then` an action that exists and takes rows, from either end.
    async fn link_action(&mut self, key: &Key, action: &Action) -> Result<Vec<Key>, Error> {
        let users = self.other_users(key).await?;
        if let Some(query) =
            users.iter().find(|user| user.kind == Kind::Action && !action.takes_rows())
        {
            return Err(Error::Conflict(format!("the {query} hands it rows, so it {TAKES_ROWS}")));
        }
        if let Some(then) = action.then() {
            let missing = || format!("then: there is no action {then:?}; put that first");
            if !self.action(then).await?.ok_or_else(|| Error::Invalid(missing()))?.takes_rows() {
                return Err(Error::Invalid(format!("then: the action {then:?} {TAKES_ROWS}")));
            }
        }
        let tx = &mut *self.edit.tx;
        if let Some(source) = action.source()
            && sources::get(&mut *tx, source).await?.is_none()
        {
            return Err(Error::Invalid(format!("source: there is no source {source:?}")));
        }
        let callers = users.into_iter().filter(|user| user.kind == Kind::Rule);
        let callers: Vec<_> = callers.map(|rule| rule.name).collect();
        if action.arguments().is_some() && !callers.is_empty() {
            let watches = rules::watches_of(&mut *tx, &callers).await?;
            let cycle =
                cycle::find(tx, &self.outcome.changed_actions, &[&key.name], &watches).await?;
            self.outcome.warnings.extend(cycle.map(|cycle| Warning::new(key, cycle)));
        }
        self.warn_of_needs(key, action).await?;
        Ok(uses::of_action(action))
    }

    /// Warns of each key and variable that the action needs and a running action agent lacks.
    async fn warn_of_needs(&mut self, key: &Key, action: &Action) -> sqlx::Result<()> {
        let need = |need| Need { need, kind: actions::KIND.into(), name: key.name.clone() };
        let sealed = self.plan.registry.keyring().seal(action.clone())?;
        let all = Vec::from_iter(sealed.needs().into_iter().map(need));
        if all.is_empty() {
            return Ok(());
        }
        for unmet in needs::unmet(all, &agents::live(&mut *self.edit.tx).await?) {
            let message =
                format!("{}, so it leaves this action's deliveries waiting", unmet.cause());
            self.outcome
                .warnings
                .push(Warning::new(key, warning(unmet.code(), message, &unmet.hint())));
        }
        Ok(())
    }

    /// The action of a name, as the set leaves it.
    async fn action(&mut self, name: &str) -> sqlx::Result<Option<Action>> {
        match self.plan.deleted.contains(&Kind::Action.named(name)) {
            true => Ok(None),
            false => Action::find(&mut self.edit.tx, &self.outcome.changed_actions, name).await,
        }
    }
}
