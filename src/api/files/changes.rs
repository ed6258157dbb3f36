//! What an apply has changed, as the difference between two exports.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use utoipa::ToSchema;

use super::plan::Plan;
use super::stored::{Stored, text};
use super::{Kind, Members, actions};
use crate::api::problem::Problem;
use crate::api::rules::{Diagnostic, shown};
use crate::definitions::Edit;

#[derive(Serialize, ToSchema)]
pub(super) struct Applied {
    dry_run: bool,
    changes: Vec<Change>,
    /// How many definitions stay as they were.
    unchanged: usize,
    /// What is stored and was not in the body. It stays.
    unlisted: Vec<Named>,
    warnings: Vec<Warning>,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = DefinitionName)]
struct Named {
    kind: Kind,
    name: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DefinitionChange)]
struct Change {
    #[serde(flatten)]
    of: Named,
    /// `create`, `update` or `delete`.
    change: &'static str,
    /// As in an export, and for a rule with its `exact`. So a change of a secret does not show.
    #[schema(value_type = Option<Object>)]
    before: Option<Members>,
    #[schema(value_type = Option<Object>)]
    after: Option<Members>,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = DefinitionWarning)]
pub(super) struct Warning {
    #[serde(flatten)]
    of: Named,
    message: String,
    /// For a rule, the same with its place in the text.
    diagnostic: Option<Diagnostic>,
}

impl Warning {
    pub fn plain(kind: Kind, name: &str, message: impl Into<String>) -> Warning {
        Warning { of: Named { kind, name: name.into() }, message: message.into(), diagnostic: None }
    }
}

impl Applied {
    /// From an edit that is ready to commit.
    pub async fn of(edit: &mut Edit, plan: &Plan, dry_run: bool) -> Result<Applied, Problem> {
        let mut before = plan.stored.export()?;
        let mut after = Stored::load(&mut edit.tx).await?.export()?;
        let mut warnings = plan.warnings.clone();
        after.actions.retain(|name, _| plan.stays(Kind::Action, name));
        for (name, action) in &plan.actions {
            after.actions.insert(name.clone(), actions::export(action.clone())?);
        }
        let mut exact: BTreeMap<_, _> =
            plan.stored.rules.iter().map(|(name, rule)| (name, &rule.definition.exact)).collect();
        for (name, body) in &mut before.rules {
            body.insert("exact".into(), exact[name].as_str().into());
        }
        for (name, definition) in edit.staged() {
            after.rules.insert(name.clone(), text(&definition.source));
            exact.insert(name, &definition.exact);
            for warning in definition.warnings.iter() {
                let diagnostic = shown([warning.clone()]).pop();
                let plain = Warning::plain(Kind::Rule, name, &warning.message);
                warnings.push(Warning { diagnostic, ..plain });
            }
        }
        for (name, body) in &mut after.rules {
            body.insert("exact".into(), exact.get(name).map(|exact| exact.as_str()).into());
        }

        let (mut changes, mut unchanged) = (Vec::new(), 0);
        for kind in Kind::ALL {
            let (before, after) = (before.of(kind), after.of(kind));
            for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                let (before, after) = (before.get(name).cloned(), after.get(name).cloned());
                let has_new_secret = kind == Kind::Action && plan.actions.contains_key(name);
                let change = match (&before, &after) {
                    (None, _) => "create",
                    (_, None) => "delete",
                    _ if before != after || has_new_secret => "update",
                    _ => {
                        unchanged += 1;
                        continue;
                    }
                };
                changes.push(Change {
                    of: Named { kind, name: name.clone() },
                    change,
                    before,
                    after,
                });
            }
        }
        let unlisted = plan.unlisted.iter().cloned().map(|(kind, name)| Named { kind, name });
        Ok(Applied { dry_run, changes, unchanged, unlisted: unlisted.collect(), warnings })
    }
}
