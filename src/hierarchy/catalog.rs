//! Tells the compiler of every stored TAH.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use sqlx::PgConnection;
use watchword_engine::compile::{Catalog, NamedTah};

use super::decode;
use super::definition::Definition;
use crate::store::tahs::{self, Content};

/// The versions that were current at the last call, by id. Checking a large tree is slow.
static PARSED: Mutex<BTreeMap<String, NamedTah>> = Mutex::new(BTreeMap::new());

/// Puts every stored TAH in the catalog.
pub async fn fill_catalog(tx: &mut PgConnection, catalog: &mut Catalog) -> sqlx::Result<()> {
    let cache = || PARSED.lock().unwrap_or_else(PoisonError::into_inner);
    let ids = tahs::ids(&mut *tx).await?;
    let cached = |id: &String| Some((id.clone(), cache().get(id)?.clone()));
    let mut parsed: BTreeMap<_, _> = ids.iter().filter_map(cached).collect();
    let new: Vec<_> = ids.iter().filter(|id| !parsed.contains_key(*id)).map(|id| &**id).collect();
    if !new.is_empty() {
        for stored in tahs::by_ids(&mut *tx, &new).await? {
            parsed.insert(stored.id, named(&stored.name, stored.version, &stored.content)?);
        }
    }
    catalog.tahs = ids.iter().filter_map(|id| parsed.get(id).cloned()).collect();
    *cache() = parsed;
    Ok(())
}

pub(super) fn named(name: &str, version: i32, content: &Content) -> sqlx::Result<NamedTah> {
    let Definition { profile, context, .. } = decode(&content.definition)?;
    Ok(NamedTah {
        name: name.into(),
        version,
        table: content.of_table.clone(),
        columns: content.of_columns.clone(),
        profile,
        context,
        tree: Arc::new(decode(content.tree.as_deref().unwrap_or_default())?),
    })
}
