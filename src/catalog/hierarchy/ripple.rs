//! Relaxes rules again after a save: those that use the thing saved, and those that use a rival
//! of it, which it may now outrank or tie with.

use watchword_engine::compile::{Catalog, Concept, NamedTah, same_term};
use watchword_tah::Shape;

use super::{Error, KIND, fill_catalog};
use crate::definitions::{Edit, Refreshed};
use crate::store::concepts;

/// After a TAH was saved. One that is still of the same thing for the same people has no new rivals.
pub async fn of_tah(edit: &mut Edit, name: &str, has_moved: bool) -> Result<Vec<Refreshed>, Error> {
    let mut catalog = Catalog::default();
    fill_catalog(&mut edit.tx, &mut catalog).await?;
    let own = catalog.tahs.iter().find(|tah| tah.name == name);
    // Any TAH of places may be the one that knows a name, so its rivals are never settled.
    let is_places = |tah: &NamedTah| tah.tree.shape() == Shape::Places;
    let is_rival = |other: &&NamedTah| {
        own.is_some_and(|own| {
            is_places(own) && is_places(other)
                || has_moved
                    && (other.table.is_none() || other.table == own.table)
                    && other.columns.iter().any(|column| own.columns.contains(column))
        })
    };
    let rivals = catalog.tahs.iter().filter(is_rival).map(|tah| (KIND, tah.name.as_str()));
    refresh(edit, (KIND, name), rivals.collect()).await
}

/// After a concept was saved. It also outranks the TAHs of a column that is called as its subject.
pub async fn of_concept(
    edit: &mut Edit,
    catalog: &Catalog,
    own: &Concept,
) -> Result<Vec<Refreshed>, Error> {
    let others = catalog.concepts.iter().filter(|other| {
        (&other.table, &other.subject) == (&own.table, &own.subject)
            && same_term(&other.term, &own.term)
    });
    let tahs = catalog.tahs.iter().filter(|tah| tah.columns == [own.subject.as_str()]);
    let rivals = others.map(|other| (concepts::KIND, other.name.as_str()));
    let rivals = rivals.chain(tahs.map(|tah| (KIND, tah.name.as_str())));
    refresh(edit, (concepts::KIND, &own.name), rivals.collect()).await
}

async fn refresh(
    edit: &mut Edit,
    own: (&str, &str),
    rivals: Vec<(&str, &str)>,
) -> Result<Vec<Refreshed>, Error> {
    let mut all = edit.refresh(own.0, own.1).await?;
    for (kind, name) in rivals {
        if (kind, name) != own {
            let theirs = edit.refresh(kind, name).await?;
            all.extend(theirs.into_iter().filter(|rule| rule.before != rule.after));
        }
    }
    all.sort_by(|a, b| a.rule.cmp(&b.rule));
    all.dedup_by(|a, b| a.rule == b.rule);
    Ok(all)
}
