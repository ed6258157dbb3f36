//! What an apply has changed, as the difference between two exports.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use utoipa::ToSchema;

use super::export::text;
use super::{Members, secrets};
use crate::definitions::action::Reader;
use crate::definitions::change::{Outcome, Warning};
use crate::definitions::kind::{Key, Kind};
use crate::definitions::stored::Stored;
use crate::keyring::Keyring;
use crate::source::columns::Lists;

#[derive(Serialize, ToSchema)]
pub struct Applied {
    dry_run: bool,
    changes: Vec<Change>,
    /// How many definitions stay as they were.
    unchanged: usize,
    /// What is stored and was not in the body. It stays.
    unlisted: Vec<Key>,
    warnings: Vec<Warning>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DefinitionChange)]
struct Change {
    #[serde(flatten)]
    of: Key,
    /// `create`, `update` or `delete`.
    change: &'static str,
    /// As in an export, and for a rule with its `exact`. So a change of a secret does not show.
    #[schema(value_type = Option<Object>)]
    before: Option<Members>,
    #[schema(value_type = Option<Object>)]
    after: Option<Members>,
    /// For a rule, each `{"term", "tah", "exact", "share"}` as it is afterwards.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    terms: Vec<serde_json::Value>,
}

impl Applied {
    pub(super) fn new(
        keyring: &Keyring,
        stored: &Stored,
        outcome: Outcome,
        unlisted: Vec<Key>,
        dry_run: bool,
    ) -> sqlx::Result<Applied> {
        let rule = |source: &str, exact: &str| {
            let mut body = text(source);
            body.insert("exact".into(), exact.into());
            body
        };
        let (mut before, mut put) =
            (stored.export(keyring, Reader::File)?, outcome.stored.export(keyring, Reader::File)?);
        for (name, row) in &stored.rules {
            before.rules.insert(name.clone(), rule(&row.definition.source, &row.definition.exact));
        }
        for (name, (source, exact, _)) in &outcome.changed_rules {
            put.rules.insert(name.clone(), rule(source, exact));
        }
        for (name, action) in &outcome.changed_actions {
            put.actions.insert(name.clone(), secrets::export(action.clone(), Reader::File)?);
        }
        let before = BTreeMap::from_iter(before.into_bodies());
        let mut after = before.clone();
        after.extend(put.into_bodies());
        for key in &outcome.deleted {
            after.remove(key);
        }

        let (mut changes, mut unchanged) = (Vec::new(), 0);
        for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            let (before, after) = (before.get(key).cloned(), after.get(key).cloned());
            let has_new_secret =
                key.kind == Kind::Action && outcome.changed_actions.contains_key(&key.name);
            let change = match (&before, &after) {
                // An export passes over a source that lists nothing.
                (None, Some(lists)) if key.kind == Kind::Source => {
                    if *lists == Lists::default().members() {
                        unchanged += 1;
                        continue;
                    }
                    "update"
                }
                (None, _) => "create",
                (_, None) => "delete",
                _ if before != after || has_new_secret => "update",
                _ => {
                    unchanged += 1;
                    continue;
                }
            };
            let of_rule = outcome.changed_rules.get(&key.name).filter(|_| key.kind == Kind::Rule);
            let terms = of_rule.into_iter().flat_map(|(.., terms)| terms).map(|it| {
                serde_json::json!({"term": it.term, "tah": it.tah, "exact": it.exact, "share": it.share})
            });
            changes.push(Change { of: key.clone(), change, before, after, terms: terms.collect() });
        }
        Ok(Applied { dry_run, changes, unchanged, unlisted, warnings: outcome.warnings })
    }
}
