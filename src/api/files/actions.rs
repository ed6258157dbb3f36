//! Actions in an export, which names their secrets in `hidden` and holds none.

use serde_json::Value;

use super::Members;
use super::stored::members;
use crate::api::problem::Problem;
use crate::definitions::action::Action;

pub(super) fn export(mut action: Action) -> Result<Members, Problem> {
    let hidden = action.hide_secrets();
    let mut body = members(&action)?;
    body.retain(|name, _| !matches!(name.as_str(), "parameters" | "writes"));
    if !hidden.is_empty() {
        body.insert("hidden".into(), hidden.into());
    }
    Ok(body)
}

/// The action, and the secrets that its export left out and that this server does not have.
pub(super) fn import(
    mut body: Members,
    before: Option<&Action>,
) -> Result<(Action, Vec<String>), Problem> {
    let hidden = body.get("hidden").and_then(Value::as_array).cloned().unwrap_or_default();
    let stored = before.map(members).transpose()?.unwrap_or_default();
    let stored = Value::from(stored);
    let is_same_kind = body.get("kind") == stored.get("kind");
    let mut lacking = Vec::new();
    for field in hidden.iter().filter_map(Value::as_str) {
        let is_lacking = match field.strip_prefix("headers.") {
            Some(header) => {
                let mut known = stored["headers"].as_object().into_iter().flatten();
                let is_known = known.any(|(name, _)| name.eq_ignore_ascii_case(header));
                let headers = body.get_mut("headers").and_then(Value::as_object_mut);
                let masked = headers.filter(|all| all.get(header).is_some_and(Action::is_masked));
                masked.filter(|_| !is_known).and_then(|all| all.shift_remove(header)).is_some()
            }
            None => !body.contains_key(field) && (!is_same_kind || stored[field].is_null()),
        };
        lacking.extend(is_lacking.then(|| field.to_owned()));
    }
    let action = Action::from_request(body, before).map_err(|why| {
        match lacking.iter().find(|field| why.contains(*field)) {
            Some(field) => format!("{why}; no export holds the {field}"),
            None => why,
        }
    });
    Ok((action.map_err(Problem::invalid)?, lacking))
}
