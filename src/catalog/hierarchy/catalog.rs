//! Tells the compiler of every stored TAH and concept.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use sqlx::PgConnection;
use watchword_engine::compile::{Catalog, NamedTah, Template};

use super::concept::Meaning;
use super::decode;
use super::definition::Definition;
use crate::maps::IntoMap;
use crate::store::concepts;
use crate::store::tahs::{self, Content};
use crate::task::lock;

/// The versions that were current at the last call, by id. Checking a large tree is slow.
static PARSED: Mutex<BTreeMap<String, Parsed>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
enum Parsed {
    Tree(NamedTah),
    Template(Template),
}

/// Puts every stored TAH and concept in the catalog.
pub async fn fill_catalog(tx: &mut PgConnection, catalog: &mut Catalog) -> sqlx::Result<()> {
    let ids = tahs::ids(&mut *tx).await?;
    let cached = |id: &String| Some((id.clone(), lock(&PARSED).get(id)?.clone()));
    let mut parsed = ids.iter().filter_map(cached).into_map();
    let new: Vec<_> = ids.iter().filter(|id| !parsed.contains_key(*id)).map(|id| &**id).collect();
    if !new.is_empty() {
        for stored in tahs::by_ids(&mut *tx, &new).await? {
            let found = match stored.content.tree {
                Some(_) => Parsed::Tree(named(&stored.name, stored.version, &stored.content)?),
                None => {
                    let (name, definition) = (stored.name, stored.content.definition);
                    let parameters =
                        decode::<Definition>(&definition)?.parameters.unwrap_or_default();
                    Parsed::Template(Template { name, parameters, definition })
                }
            };
            parsed.insert(stored.id, found);
        }
    }
    (catalog.tahs, catalog.templates, catalog.concepts) = Default::default();
    for found in ids.iter().filter_map(|id| parsed.get(id).cloned()) {
        match found {
            Parsed::Tree(named) => catalog.tahs.push(named),
            Parsed::Template(template) => catalog.templates.push(template),
        }
    }
    *lock(&PARSED) = parsed;
    for stored in concepts::list(tx, None, i64::MAX).await? {
        let meaning: Meaning = decode(&stored.definition)?;
        catalog.concepts.push(meaning.named(stored.name, stored.version, stored.of_table));
    }
    Ok(())
}

/// A stored tree as the compiler wants it.
pub(super) fn named(name: &str, version: i32, content: &Content) -> sqlx::Result<NamedTah> {
    let Definition { zone, profile, context, .. } = decode(&content.definition)?;
    Ok(NamedTah {
        name: name.into(),
        version,
        table: content.of_table.clone(),
        columns: content.of_columns.clone(),
        per: content.of_groups.clone(),
        zone,
        profile,
        context,
        tree: Arc::new(decode(content.tree.as_deref().unwrap_or_default())?),
    })
}
