//! Every stored definition, in the form that an export gives it.

use std::collections::BTreeMap;

use serde_json::Value;
use sqlx::PgConnection;

use super::{Bodies, Definitions, FORMAT, Members, given, secrets};
use crate::catalog::hierarchy::decode;
use crate::definitions::Registry;
use crate::definitions::action::{Action, Reader};
use crate::definitions::stored::Stored;
use crate::keyring::Keyring;
use crate::maps::IntoMap;
use crate::source::columns::Lists;
use crate::source::site::PART;
use crate::store;
use crate::store::named::Named;
use crate::store::tahs::StoredTah;
use crate::task::boxed;

impl Registry {
    /// The definitions of one moment.
    pub async fn export(&self, reader: Reader) -> sqlx::Result<Definitions> {
        Stored::load(&mut *store::snapshot(&self.pool).await?).await?.export(self.keyring(), reader)
    }
}

impl Stored {
    #[boxed]
    pub(super) async fn load(db: &mut PgConnection) -> sqlx::Result<Stored> {
        fn by_name<T: Named>(rows: Vec<T>) -> BTreeMap<String, T> {
            rows.into_iter().map(|row| (row.name().into(), row)).into_map()
        }
        const ALL: i64 = i64::MAX;
        let mut rules = store::rules::list(&mut *db, None, ALL).await?;
        rules.retain(|rule| !rule.name.starts_with(PART));
        let mut sources = store::sources::list(&mut *db, None, ALL).await?;
        sources.retain(|source| Lists::of(source) != Lists::default());
        Ok(Stored {
            sources: by_name(sources),
            actions: by_name(store::actions::list(&mut *db, None, ALL).await?),
            profiles: by_name(store::profiles::list(&mut *db, None, ALL).await?),
            tahs: by_name(store::tahs::list(&mut *db, None, ALL).await?),
            concepts: by_name(store::concepts::list(&mut *db, None, ALL).await?),
            events: by_name(store::events::list(&mut *db, None, ALL).await?),
            rules: by_name(rules),
            ..Stored::default()
        })
    }

    pub(super) fn export(&self, keyring: &Keyring, reader: Reader) -> sqlx::Result<Definitions> {
        fn each<T>(
            rows: &BTreeMap<String, T>,
            body: impl Fn(&T) -> sqlx::Result<Members>,
        ) -> sqlx::Result<Bodies> {
            let mut bodies = BTreeMap::new();
            for (name, row) in rows {
                bodies.insert(name.clone(), body(row)?);
            }
            Ok(bodies)
        }
        Ok(Definitions {
            format: Some(FORMAT),
            sources: each(&self.sources, |row| Ok(Lists::of(row).members()))?,
            actions: each(&self.actions, |row| {
                secrets::export(Action::opened(row, keyring)?, reader)
            })?,
            profiles: each(&self.profiles, |row| Ok(given(decode(&row.controls)?)))?,
            tahs: each(&self.tahs, tah)?,
            concepts: each(&self.concepts, |row| Ok(given(decode(&row.definition)?)))?,
            events: each(&self.events, |row| Ok(text(&row.source)))?,
            rules: each(&self.rules, |row| Ok(text(&row.definition.source)))?,
        })
    }
}

pub(super) fn text(source: &str) -> Members {
    Members::from_iter([("source".into(), source.into())])
}

fn tah(stored: &StoredTah) -> sqlx::Result<Members> {
    let mut body = given(decode(&stored.content.definition)?);
    for (name, value) in [("instance_of", &stored.template), ("arguments", &stored.arguments)] {
        body.extend(value.as_deref().map(|value| (name.into(), value.into())));
    }
    if let Some(tree) = &stored.content.tree {
        let mut root = decode(tree)?;
        drop_derived(&mut root);
        body.insert("root".into(), root);
    }
    Ok(body)
}

/// Counts belong to one database on one day. A parent's categories follow from its children's, and
/// would have to be edited along with them.
fn drop_derived(node: &mut Value) {
    let Some(node) = node.as_object_mut() else { return };
    let below = node.get("children").and_then(Value::as_array).into_iter().flatten();
    let below: Value =
        below.filter_map(|child| child["values"].as_array()).flatten().cloned().collect();
    node.retain(|name, value| match name.as_str() {
        "values" if *value == below => false,
        "rows" | "re" | "basis" => false,
        "children" => value.as_array().is_some_and(|children| !children.is_empty()),
        _ => !value.is_null(),
    });
    let children = node.get_mut("children").and_then(Value::as_array_mut);
    children.into_iter().flatten().for_each(drop_derived);
}
