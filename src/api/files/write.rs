//! Carries out a plan as one edit. All is written before anything is checked, so the definitions
//! may come in any order, and nothing between the old state and the new has to be sound.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::changes::{Applied, Warning};
use super::plan::Plan;
use super::stored::Stored;
use super::{Kind, Options, blame};
use crate::api::AppState;
use crate::api::problem::Problem;
use crate::catalog::Resolver;
use crate::catalog::hierarchy::{self, concept, query};
use crate::definitions::action;
use crate::definitions::{Edit, Error};
use crate::source::database::{self, Database};
use crate::store;
use crate::store::{concepts, events, locks, tahs, uses};

const BUSY_PAUSE: Duration = Duration::from_millis(200);
/// How many faulty rules are reported at once.
const MOST_FAULTS: usize = 50;

/// Gives `None` if the plan is out of date.
pub(super) async fn carry_out(
    state: &AppState,
    mut plan: Plan,
    options: Options,
) -> Result<Option<Applied>, Problem> {
    let Some(mut resolver) = rehearse(state, &mut plan).await? else { return Ok(None) };
    let (give_up, generated) = (Instant::now() + Database::PATIENCE, resolver.generated.clone());
    loop {
        let Some(mut edit) = begin(state, &plan).await? else { return Ok(None) };
        (edit.reset, edit.patience) = (options.reset, Duration::ZERO);
        resolver.generated.clone_from(&generated);
        load(&mut edit, &plan, &mut resolver).await?;
        stage(&mut edit, &plan, &mut resolver).await?;
        let applied = Applied::of(&mut edit, &plan, options.dry_run).await?;
        if options.dry_run {
            return Ok(Some(applied));
        }
        // A busy table is waited for between tries, so that other edits can go ahead.
        match edit.commit().await {
            Err(Error::Source(database::Error::Busy(_))) if Instant::now() < give_up => {
                sleep(BUSY_PAUSE).await;
                continue;
            }
            done => done?,
        }
        // The trigger agent does the same every few seconds, so a failure here loses nothing.
        if plan.removed.iter().any(|(kind, _)| *kind == Kind::Rule)
            && let Err(error) = state.registry.reconcile(watchword_engine::sources::HOME).await
        {
            tracing::warn!(%error, "cannot remove unused triggers yet");
        }
        return Ok(Some(applied));
    }
}

/// Checks everything against the state that the plan leads to. The lock is held only to learn that
/// state, as default TAHs may have to be generated.
async fn rehearse(state: &AppState, plan: &mut Plan) -> Result<Option<Resolver>, Problem> {
    let Some(mut edit) = begin(state, plan).await? else { return Ok(None) };
    let mut resolver = Resolver::new(state.sources.clone());
    load(&mut edit, plan, &mut resolver).await?;
    drop(edit);
    for (name, old) in plan.stored.tahs.iter().filter(|(name, _)| !plan.stays(Kind::Tah, name)) {
        let content = match (plan.tahs.get(name), &old.template) {
            (Some(new), _) => &new.content,
            (None, Some(template)) if plan.tahs.contains_key(template) => continue,
            (None, _) => &old.content,
        };
        if content.tree.is_some() {
            resolver.spares.insert(name.clone(), hierarchy::named(name, old.version, content)?);
        }
    }
    let spares: Vec<_> = resolver.spares.keys().cloned().collect();

    for (concept, _) in &plan.concepts {
        let checked = concept::compile(&mut resolver, concept).await;
        checked.map_err(blame(Kind::Concept, &concept.name))?;
    }
    for (name, text) in &plan.events {
        resolver.check_event(name, text).await.map_err(blame(Kind::Event, name))?;
    }
    for (name, action) in &plan.actions {
        if let action::Kind::Query(action) = &action.kind {
            let checked = query::check_with(&state.pool, resolver.clone(), &action.query).await;
            checked.map_err(blame(Kind::Action, name))?;
        }
    }
    check_rules(plan, &mut resolver).await?;

    for name in spares.into_iter().filter(|name| !resolver.spares.contains_key(name)) {
        plan.removed.remove(&(Kind::Tah, name));
    }
    resolver.spares.clear();
    Ok(Some(resolver))
}

async fn check_rules(plan: &mut Plan, resolver: &mut Resolver) -> Result<(), Problem> {
    // The rules that were not given are relaxed again, if what they use may have changed.
    let touches_others =
        plan.actions.len() + plan.tahs.len() + plan.concepts.len() + plan.events.len() > 0;
    let unlisted = plan.unlisted.iter().filter(|(kind, _)| touches_others && *kind == Kind::Rule);
    let unlisted = unlisted.filter_map(|(_, name)| plan.stored.rules.get(name));
    plan.rules.extend(unlisted.map(|rule| (rule.name.clone(), rule.definition.source.clone())));

    let (mut faults, mut left_alone) = (Vec::new(), Vec::new());
    for (name, text) in &plan.rules {
        let old = plan.stored.rules.get(name).filter(|old| old.definition.source == *text);
        match (resolver.compile(text).await, old.and_then(|old| old.problem.as_ref())) {
            (Ok(_), _) => {}
            // A rule that is broken already does not stand in the way.
            (Err(Error::Refused(_)), Some(problem)) => {
                let message = format!("it is broken, and stays as it is: {problem}");
                plan.warnings.push(Warning::plain(Kind::Rule, name, message));
                left_alone.push(name.clone());
            }
            (Err(error @ Error::Refused(_)), None) if faults.len() < MOST_FAULTS => {
                faults.push(fault(plan, name, error));
            }
            (Err(Error::Refused(_)), None) => break,
            (Err(other), _) => return Err(fault(plan, name, other)),
        }
    }
    plan.rules.retain(|name, _| !left_alone.contains(name));
    let mut faults = faults.into_iter();
    faults.next().map_or(Ok(()), |first| Err(first.with("others", Vec::from_iter(faults))))
}

/// A rule that was not given is not at fault itself.
fn fault(plan: &Plan, name: &str, error: Error) -> Problem {
    match error {
        Error::Refused(diagnostics) if plan.unlisted.contains(&(Kind::Rule, name.into())) => {
            Error::WouldBreak { rule: name.into(), diagnostics }.into()
        }
        error => blame(Kind::Rule, name)(error),
    }
}

/// An edit that has written all but the rules and the actions, unless the plan is out of date.
async fn begin(state: &AppState, plan: &Plan) -> Result<Option<Edit>, Problem> {
    let mut edit = state.registry.begin().await?;
    let tx = &mut *edit.tx;
    // These two kinds change without the lock that the edit holds.
    let actions = plan.actions.keys().map(|name| (Kind::Action, name));
    let profiles = plan.profiles.keys().map(|name| (Kind::Profile, name));
    let removed = plan.removed.iter().map(|(kind, name)| (*kind, name));
    let removed = removed.filter(|(kind, _)| matches!(kind, Kind::Action | Kind::Profile));
    for (kind, name) in actions.chain(profiles).chain(removed).collect::<BTreeSet<_>>() {
        locks::resource(tx, kind.word(), name).await?;
    }
    if Stored::load(tx).await?.versions() != plan.stored.versions() {
        return Ok(None);
    }
    for (name, controls) in &plan.profiles {
        concepts::put_profile(tx, name, controls).await?;
    }
    for (name, tah) in &plan.tahs {
        tahs::put(tx, name, &tah.content, tah.instance_of.as_ref()).await?;
    }
    for (concept, definition) in &plan.concepts {
        if plan.stored.concepts.get(&concept.name).is_none_or(|old| old.definition != *definition) {
            concepts::put(tx, &concept.name, &concept.table, definition).await?;
        }
    }
    for (name, text) in &plan.events {
        if plan.stored.events.get(name).is_none_or(|old| old.source != *text) {
            events::put(tx, name, text).await.map_err(blame(Kind::Event, name))?;
        }
    }
    for (kind, name) in &plan.removed {
        match kind {
            Kind::Profile => concepts::delete_profile(tx, name).await?,
            Kind::Tah => tahs::delete(tx, name).await?,
            Kind::Concept => concepts::delete(tx, name).await?,
            Kind::Event => events::delete(tx, name).await?,
            Kind::Action | Kind::Rule => continue,
        }
        uses::replace(tx, kind.word(), name, &[]).await?;
    }
    Ok(Some(edit))
}

async fn load(edit: &mut Edit, plan: &Plan, resolver: &mut Resolver) -> Result<(), Problem> {
    resolver.load(&mut edit.tx).await?;
    let staying = plan.stored.actions.keys().filter(|name| plan.stays(Kind::Action, name));
    let names: BTreeSet<_> = staying.chain(plan.actions.keys()).collect();
    resolver.catalog.actions = Some(names.into_iter().cloned().collect());
    Ok(())
}

/// Records what uses what, and hands the rules and the actions to the edit.
async fn stage(edit: &mut Edit, plan: &Plan, resolver: &mut Resolver) -> Result<(), Problem> {
    for (concept, _) in &plan.concepts {
        let compiled = concept::compile(resolver, concept).await?;
        let used = hierarchy::uses_of(&compiled);
        uses::replace(&mut edit.tx, concepts::KIND, &concept.name, &used).await?;
    }
    for (name, text) in &plan.events {
        edit.note_uses_of_event(name, text, resolver).await?;
    }
    for (name, action) in &plan.actions {
        let then = action.then().map(|then| (store::actions::KIND, then));
        uses::replace(&mut edit.tx, store::actions::KIND, name, then.as_slice()).await?;
    }
    edit.actions.clone_from(&plan.actions);
    for (name, text) in &plan.rules {
        edit.put_loaded(name, text, resolver).await.map_err(|error| fault(plan, name, error))?;
    }
    // Last, as this holds up a rule's shard, which putting a rule may wait for.
    for (kind, name) in &plan.removed {
        match (kind, plan.stored.rules.get(name)) {
            (Kind::Rule, Some(rule)) => edit.delete(rule).await?,
            (Kind::Action, _) => edit.deleted_actions.push(name.clone()),
            _ => {}
        }
    }
    Ok(())
}
