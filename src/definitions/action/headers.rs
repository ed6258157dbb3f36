//! The request headers of an action, any of which may hold a credential.

use std::collections::BTreeMap;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::webhook::no_template;
use crate::setting::{MASK, Setting};

const OURS: &[&str] = &[
    "webhook-id",
    "webhook-timestamp",
    "webhook-signature",
    "content-length",
    "transfer-encoding",
    "connection",
    "host",
];

/// Any other header may carry a credential.
const PLAIN: &[&str] = &["accept", "content-type", "user-agent"];

/// Values come back as `********`, which keeps the stored value when it is put. Left out, the
/// stored headers that may hold a secret are kept.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
#[schema(as = ActionHeaders)]
pub struct Headers(pub(super) BTreeMap<String, Setting>);

impl Headers {
    pub(super) fn validate(&self) -> Result<(), String> {
        let mut seen = Vec::new();
        for (name, value) in &self.0 {
            let parsed = header_name(name)?;
            if seen.contains(&parsed) {
                return Err(format!("headers: {name} is given twice"));
            }
            seen.push(parsed);
            value.validate(&format!("headers.{name}"), |text| header_value(no_template(text)?))?;
        }
        Ok(())
    }

    /// Adds them to those of a request.
    pub fn resolve(&self, into: &mut HeaderMap) -> Result<(), String> {
        for (name, value) in &self.0 {
            into.insert(
                header_name(name)?,
                value.resolve(&format!("headers.{name}"), header_value)?,
            );
        }
        Ok(())
    }

    /// Takes over those that may hold a secret.
    pub(super) fn keep(&mut self, before: &Self) {
        self.0 = before.0.clone();
        self.0.retain(|name, _| !is_plain(name));
    }

    /// Undoes the masking of their values.
    pub(super) fn restore(&mut self, before: Option<&Self>) -> Result<(), String> {
        for (name, value) in &mut self.0 {
            if matches!(value, Setting::Text(text) if text == MASK) {
                let kept = before.and_then(|before| before.get(name)).cloned();
                *value = kept.ok_or_else(|| {
                    format!("headers.{name}: there is no stored value to keep; give one")
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, name: &str) -> Option<&Setting> {
        self.0.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Those that may hold a secret.
    pub(super) fn secrets(&mut self) -> Vec<(&String, &mut Setting)> {
        self.0.iter_mut().filter(|(name, _)| !is_plain(name)).collect()
    }
}

fn is_plain(header: &str) -> bool {
    PLAIN.contains(&header.to_ascii_lowercase().as_str())
}

fn header_name(name: &str) -> Result<HeaderName, String> {
    match HeaderName::try_from(name) {
        Ok(parsed) if OURS.contains(&parsed.as_str()) => {
            Err(format!("headers: {name} is set by Watchword"))
        }
        Ok(parsed) => Ok(parsed),
        Err(_) => Err(format!("headers: {name:?} is not a header name")),
    }
}

fn header_value(text: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| "must hold no line breaks or control characters")?;
    value.set_sensitive(true);
    Ok(value)
}
