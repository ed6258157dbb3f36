//! Actions in an export, which names their secrets in `hidden` and holds none.

use serde_json::Value;

use super::{Members, given};
use crate::catalog::hierarchy::{decode, encode};
use crate::definitions::Error;
use crate::definitions::action::{Action, Reader};

pub(super) fn export(mut action: Action, reader: Reader) -> sqlx::Result<Members> {
    let (is_signed, hidden) = (action.is_signed(), action.hide_secrets(reader));
    let mut body = members(&action)?;
    if is_signed == Some(false) {
        body.insert("secret".into(), Value::Null);
    }
    body.retain(|name, _| !matches!(name.as_str(), "parameters" | "writes"));
    if !hidden.is_empty() {
        body.insert("hidden".into(), hidden.into());
    }
    Ok(body)
}

/// Makes an exported action one to put. Gives the secrets that it left out and this server lacks.
pub(super) fn import(body: &mut Members, before: Option<&Action>) -> Result<Vec<String>, Error> {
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
    // No action runs without its URL, so that is never among those that are only warned of.
    let url = hidden.iter().filter_map(Value::as_str).filter(|field| *field == "url");
    if let Err(why) = Action::from_request(body.clone(), before)
        && let Some(field) =
            lacking.iter().map(String::as_str).chain(url).find(|field| why.contains(field))
    {
        return Err(Error::Invalid(format!("{why}; no export holds the {field}")));
    }
    Ok(lacking)
}

fn members(action: &Action) -> sqlx::Result<Members> {
    Ok(given(decode(&encode(action)?)?))
}
