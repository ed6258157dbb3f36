//! Who uses what, and the refusal to delete what is in use.

use std::collections::BTreeSet;

use sqlx::PgConnection;
use watchword_engine::align::Listing;
use watchword_engine::compile::{Catalog, Compiled, NamedTah, same_term};
use watchword_engine::sources::first;
use watchword_tah::Shape;

use super::action::Action;
use super::error::Error;
use super::kind::{Key, Kind};
use crate::store::uses;

/// How many users a refusal names in its text.
const NAMED: usize = 10;

/// Records all that `user` now uses.
pub async fn record(tx: &mut PgConnection, user: &Key, used: &[Key]) -> sqlx::Result<()> {
    let used: Vec<_> = used.iter().map(|key| (key.kind.word(), key.name.as_str())).collect();
    uses::replace(tx, user.kind.word(), &user.name, &used).await
}

pub async fn users(tx: &mut PgConnection, key: &Key) -> sqlx::Result<Vec<Key>> {
    Ok(uses::users(tx, key.kind.word(), &key.name).await?.iter().filter_map(Key::of).collect())
}

/// Forgets what these use, as they are about to be deleted. Refuses if anything else uses one.
pub async fn release(tx: &mut PgConnection, deleted: &BTreeSet<Key>) -> Result<(), Error> {
    for key in deleted {
        record(tx, key, &[]).await?;
    }
    for key in deleted {
        let users = uses::users(tx, key.kind.word(), &key.name).await?;
        let mut names: Vec<_> =
            users.iter().take(NAMED).map(|user| format!("{} {:?}", user.kind, user.name)).collect();
        if users.len() > NAMED {
            names.push(format!("and {} more", users.len() - NAMED));
        }
        if !users.is_empty() {
            let why = format!("{key} is used by {}", names.join(", "));
            return Err(Error::Used { why, users });
        }
    }
    Ok(())
}

pub fn of_rule(compiled: &Compiled) -> Vec<Key> {
    let mut used = [of_terms(compiled), of_event(&compiled.events)].concat();
    used.extend(compiled.plan.actions().map(|(name, _)| Kind::Action.named(name)));
    for table in compiled.plan.tables().iter().map(|watched| &watched.table) {
        used.extend(match &table.source {
            Some(path) => Some(Kind::Source.named(first(path).0)),
            None => {
                Listing::of(&table.schema, &table.name).map(|(_, name)| Kind::Stream.named(name))
            }
        });
    }
    used
}

/// The TAHs and concepts that a condition rests on.
pub fn of_terms(compiled: &Compiled) -> Vec<Key> {
    let kind = |is_concept| if is_concept { Kind::Concept } else { Kind::Tah };
    let terms = compiled.terms.iter().map(|term| kind(term.is_concept).named(&term.tah));
    terms.chain(compiled.tahs.iter().map(|name| Kind::Tah.named(name))).collect()
}

/// An event's terms get their meaning in each rule, so it uses only other events.
pub fn of_event(events: &[String]) -> Vec<Key> {
    events.iter().map(|name| Kind::Event.named(name)).collect()
}

pub fn of_action(action: &Action) -> Vec<Key> {
    let then = action.then().map(|name| Kind::Action.named(name));
    then.into_iter().chain(action.source().map(|name| Kind::Source.named(name))).collect()
}

/// The TAHs and concepts that a changed one may now outrank, or tie with. A TAH that has not moved
/// is still of the same thing for the same people, and has no new rivals.
pub fn rivals(catalog: &Catalog, changed: &Key, has_moved: bool) -> Vec<Key> {
    let tahs = |is_rival: &dyn Fn(&NamedTah) -> bool| -> Vec<Key> {
        let rivals = catalog.tahs.iter().filter(|tah| is_rival(tah));
        rivals.map(|tah| Kind::Tah.named(&tah.name)).collect()
    };
    let tah = catalog.tahs.iter().find(|tah| tah.name == changed.name);
    let concept = catalog.concepts.iter().find(|concept| concept.name == changed.name);
    // Any TAH of places may be the one that knows a name, so its rivals are never settled.
    let is_places = |tah: &NamedTah| tah.tree.shape() == Shape::Places;
    match (changed.kind, tah, concept) {
        (Kind::Tah, Some(tah), _) => tahs(&|other| {
            is_places(tah) && is_places(other)
                || has_moved
                    && (other.table.is_none() || other.table == tah.table)
                    && other.columns.iter().any(|column| tah.columns.contains(column))
        }),
        // It also outranks the TAHs of a column that is called as its subject.
        (Kind::Concept, _, Some(concept)) => {
            let others = catalog.concepts.iter().filter(|other| {
                (&other.table, &other.subject) == (&concept.table, &concept.subject)
                    && same_term(&other.term, &concept.term)
            });
            let others = others.map(|other| Kind::Concept.named(&other.name));
            others.chain(tahs(&|tah| tah.columns == [concept.subject.as_str()])).collect()
        }
        _ => Vec::new(),
    }
}
