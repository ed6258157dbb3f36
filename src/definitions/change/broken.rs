//! Refuses a change set that would break definitions outside it, and names them all.

use std::collections::BTreeSet;

use watchword_engine::Diagnostic;
use watchword_engine::compile::{self, Catalog};
use watchword_tah::fold;

use super::write::Staging;
use crate::catalog::hierarchy::concept;
use crate::catalog::{self, Resolver};
use crate::definitions::kind::{Key, Kind};
use crate::definitions::{Error, uses};

impl Staging<'_> {
    /// A fault that a concept or an event had before does not count.
    pub async fn refuse_broken(&mut self, resolver: &Resolver) -> Result<(), Error> {
        let plan = self.plan;
        let (rules, others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.faulty).into_iter().partition(|it| it.0.kind == Kind::Rule);
        let mut broken = rules;
        let meanings = self.changed.iter().chain(&plan.deleted).filter(|key| key.gives_terms());
        let meanings = Vec::from_iter(meanings.cloned());
        let has_events = !meanings.is_empty() && !resolver.catalog.events.is_empty();
        if has_events || !others.is_empty() {
            // No other connection sees what the set has written.
            let mut before = Resolver::stored(&plan.registry.pool, &plan.registry.sources).await?;
            let mut after = resolver.clone();
            (before.generates, after.generates) = (false, false);
            let mut suspects = Vec::from_iter(others.into_iter().map(|(key, _)| key));
            let concepts = suspects.iter().filter(|key| key.gives_terms()).cloned();
            let meanings = Vec::from_iter(meanings.into_iter().chain(concepts));
            suspects.extend(naming(&meanings, [&before.catalog, &after.catalog]));

            let mut seen = BTreeSet::new();
            while let Some(key) = suspects.pop() {
                if plan.covers(&key) || !seen.insert(key.clone()) {
                    continue;
                }
                let mut new = faults(&mut after, &key).await?;
                if !new.is_empty() {
                    let old = faults(&mut before, &key).await?;
                    let place = |it: &Diagnostic| (it.code.clone(), it.line, it.column);
                    new.retain(|fault| old.iter().all(|known| place(known) != place(fault)));
                }
                if !new.is_empty() {
                    let users = uses::users(&mut self.edit.tx, &key).await?;
                    suspects.extend(users.into_iter().filter(|user| user.kind != Kind::Rule));
                    broken.push((key, new));
                }
            }
        }
        Error::refuse_breaking(broken)
    }
}

/// The events that may rest on these TAHs and concepts. The record of uses does not have those, and
/// to compile every event would wait for sources that the set has nothing to do with.
fn naming(meanings: &[Key], [before, after]: [&Catalog; 2]) -> Vec<Key> {
    let mut words = Vec::from_iter(meanings.iter().map(|key| fold(&key.name)));
    for catalog in [before, after] {
        let is_meant = |kind: Kind, name: &str| meanings.contains(&kind.named(name));
        let tahs = catalog.tahs.iter().filter(|tah| is_meant(Kind::Tah, &tah.name));
        words.extend(tahs.flat_map(|tah| tah.tree.terms()).map(fold));
        let concepts = catalog.concepts.iter().filter(|it| is_meant(Kind::Concept, &it.name));
        words.extend(concepts.map(|concept| fold(&concept.term)));
    }
    let names = |text: &str| {
        let text = fold(&text.replace("\"\"", "\""));
        words.iter().any(|word| text.contains(word))
    };
    let events = after.events.iter().filter(|(_, text)| names(text));
    events.map(|(name, _)| Kind::Event.named(name)).collect()
}

/// What is wrong with a concept or an event in one catalog.
async fn faults(resolver: &mut Resolver, key: &Key) -> Result<Vec<Diagnostic>, Error> {
    let Catalog { concepts, events, .. } = &resolver.catalog;
    let concept = concepts.iter().find(|concept| concept.name == key.name).cloned();
    let compiled = match (key.kind, concept, events.get(&key.name).cloned()) {
        (Kind::Concept, Some(concept), _) => concept::compile(resolver, &concept).await.map(drop),
        (Kind::Event, _, Some(text)) => {
            resolver.resolve(|catalog| compile::try_event(&text, catalog)).await
        }
        _ => Ok(()),
    };
    match compiled {
        Err(catalog::Error::Refused(diagnostics)) => Ok(diagnostics),
        // A source that is down says nothing against the change.
        Ok(()) | Err(catalog::Error::Source(_)) => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
}
