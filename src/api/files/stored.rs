//! Every stored definition, and its form in an export.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use sqlx::PgConnection;

use super::{Bodies, Definitions, FORMAT, Kind, Members, actions};
use crate::api::actions::definition;
use crate::api::problem::Problem;
use crate::catalog::hierarchy::decode;
use crate::store;
use crate::store::actions::StoredAction;
use crate::store::concepts::{StoredConcept, StoredProfile};
use crate::store::events::StoredEvent;
use crate::store::rules::StoredRule;
use crate::store::tahs::StoredTah;

pub(super) struct Stored {
    pub actions: BTreeMap<String, StoredAction>,
    pub profiles: BTreeMap<String, StoredProfile>,
    pub tahs: BTreeMap<String, StoredTah>,
    pub concepts: BTreeMap<String, StoredConcept>,
    pub events: BTreeMap<String, StoredEvent>,
    pub rules: BTreeMap<String, StoredRule>,
}

impl Stored {
    pub async fn load(db: &mut PgConnection) -> sqlx::Result<Stored> {
        fn by_name<T>(rows: Vec<T>, name: fn(&T) -> &String) -> BTreeMap<String, T> {
            rows.into_iter().map(|row| (name(&row).clone(), row)).collect()
        }
        const ALL: i64 = i64::MAX;
        let profiles = store::concepts::list_profiles(&mut *db, None, ALL).await?;
        Ok(Stored {
            actions: by_name(store::actions::list(&mut *db, None, ALL).await?, |row| &row.name),
            profiles: by_name(profiles, |row| &row.name),
            tahs: by_name(store::tahs::list(&mut *db, None, ALL).await?, |row| &row.name),
            concepts: by_name(store::concepts::list(&mut *db, None, ALL).await?, |row| &row.name),
            events: by_name(store::events::list(&mut *db, None, ALL).await?, |row| &row.name),
            rules: by_name(own(store::rules::list(db, None, ALL).await?), |row| &row.name),
        })
    }

    /// Each definition, with what is different once it has changed.
    pub fn versions(&self) -> Vec<(Kind, &str, i64, i64)> {
        macro_rules! of {
            ($kind:ident, $rows:ident) => {
                self.$rows.values().map(|row| {
                    let created = row.created_at.timestamp_micros();
                    (Kind::$kind, row.name.as_str(), row.version.into(), created)
                })
            };
        }
        let words = of!(Profile, profiles).chain(of!(Tah, tahs)).chain(of!(Concept, concepts));
        of!(Action, actions)
            .chain(words)
            .chain(of!(Event, events))
            .chain(of!(Rule, rules))
            .collect()
    }

    pub fn export(&self) -> Result<Definitions, Problem> {
        fn each<T>(
            rows: &BTreeMap<String, T>,
            body: impl Fn(&T) -> Result<Members, Problem>,
        ) -> Result<Bodies, Problem> {
            rows.iter().map(|(name, row)| Ok((name.clone(), body(row)?))).collect()
        }
        Ok(Definitions {
            format: Some(FORMAT),
            actions: each(&self.actions, |row| actions::export(definition(row)?))?,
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

pub(super) fn members(value: &impl Serialize) -> Result<Members, Problem> {
    let text = serde_json::to_string(value).map_err(Problem::internal)?;
    Ok(given(decode(&text)?))
}

/// Without the members that say nothing.
fn given(mut members: Members) -> Members {
    members.retain(|_, value| !value.is_null());
    members
}

fn tah(stored: &StoredTah) -> Result<Members, Problem> {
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

/// What a site runs for its parent is neither exported nor pruned.
fn own(mut rules: Vec<store::rules::StoredRule>) -> Vec<store::rules::StoredRule> {
    rules.retain(|rule| !rule.name.starts_with(crate::source::site::PART));
    rules
}
