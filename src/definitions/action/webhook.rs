//! A webhook's settings.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit};
use rand::Rng;
use reqwest::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use url::Url;
use utoipa::ToSchema;

use super::guard::Guard;
use super::template::{self, Format};
use crate::setting::{MASK, Setting};

const OUR_HEADERS: &[&str] = &[
    "webhook-id",
    "webhook-timestamp",
    "webhook-signature",
    "content-length",
    "transfer-encoding",
    "connection",
    "host",
];

/// The least that the Standard Webhooks specification allows.
const SHORTEST_SECRET: usize = 24;

/// Any other header may carry a credential.
const PLAIN_HEADERS: &[&str] = &["accept", "content-type", "user-agent"];

/// An HTTP POST, signed as the Standard Webhooks specification says.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// Below the role `admin`, its path and query come back as `********`, which keeps them when put.
    pub url: Setting,
    /// `whsec_` and the base64 of 24 bytes or more. Left out, the stored one is kept, or one is
    /// made. With null, requests are not signed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Setting>,
    /// A second secret to sign with while receivers move to `secret`. Null removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_secret: Option<Setting>,
    /// Values come back as `********`, which keeps the stored value when it is put. Left out,
    /// the stored headers that may hold a secret are kept.
    #[serde(default)]
    pub headers: BTreeMap<String, Setting>,
    /// A template, whose values are escaped for the `Content-Type` in `headers`, or else for JSON.
    pub body: Option<String>,
}

impl Webhook {
    pub(super) fn validate(&self, before: Option<&Self>) -> Result<(), String> {
        self.url.validate("url", |text| {
            let url = parse_url(no_template(text)?)?;
            match url.username().is_empty() && url.password().is_none() {
                true => Ok(()),
                false => Err(
                    r#"must hold no password or user; use an Authorization header, or {"env": …}"#
                        .into(),
                ),
            }
        })?;
        for (field, secret) in self.secrets() {
            // A short one that is stored goes on signing, also while receivers move away from it.
            let is_stored = before.is_some_and(|it| it.secrets().any(|(_, old)| old == secret));
            secret.validate(field, |text| match secret_bytes(text)?.len() {
                length @ ..SHORTEST_SECRET if !is_stored => Err(format!(
                    "must hold at least {SHORTEST_SECRET} bytes, and holds {length}; leave it out to \
                     have one made, or use whsec_ and `openssl rand -base64 32`"
                )),
                _ => Ok(()),
            })?;
        }
        if self.secret.is_none() && self.previous_secret.is_some() {
            return Err(
                "previous_secret: needs a secret beside it; set it to null to remove it".into()
            );
        }
        let mut seen = Vec::new();
        for (name, value) in &self.headers {
            let parsed = header_name(name)?;
            if seen.contains(&parsed) {
                return Err(format!("headers: {name} is given twice"));
            }
            seen.push(parsed);
            value.validate(&format!("headers.{name}"), |text| header_value(no_template(text)?))?;
        }
        self.body.as_ref().map_or(Ok(()), |body| template::check("body", body, self.format()?))
    }

    /// Refuses early an address that no attempt would be allowed to reach.
    pub fn check_address(&self, guard: &Guard) -> Result<(), String> {
        self.url.validate("url", |text| guard.check(&parse_url(text)?))
    }

    /// Takes over the headers that may hold a secret.
    pub(super) fn keep_headers(&mut self, before: &Self) {
        self.headers = before.headers.clone();
        self.headers.retain(|name, _| !is_plain(name));
    }

    /// Undoes the masking of their values.
    pub(super) fn restore_headers(&mut self, before: Option<&Self>) -> Result<(), String> {
        for (name, value) in &mut self.headers {
            if matches!(value, Setting::Text(text) if text == MASK) {
                let kept = before.and_then(|before| before.header(name)).cloned();
                *value = kept.ok_or_else(|| {
                    format!("headers.{name}: there is no stored value to keep; give one")
                })?;
            }
        }
        Ok(())
    }

    fn header(&self, name: &str) -> Option<&Setting> {
        self.headers
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    pub fn format(&self) -> Result<Format, String> {
        match self.header(CONTENT_TYPE.as_str()) {
            None => Ok(Format::Json),
            Some(Setting::Text(content_type)) => Format::of(content_type),
            Some(_) => Err("its Content-Type must be given outright".into()),
        }
        .map_err(|reason| format!("body: {reason}"))
    }

    pub fn secrets(&self) -> impl Iterator<Item = (&'static str, &Setting)> {
        let secrets = [("secret", &self.secret), ("previous_secret", &self.previous_secret)];
        secrets.into_iter().filter_map(|(field, secret)| Some((field, secret.as_ref()?)))
    }
}

pub(super) fn generate_secret() -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(rand::rngs::OsRng.r#gen::<[u8; 32]>()))
}

pub fn parse_secret(text: &str) -> Result<Hmac<Sha256>, String> {
    Hmac::new_from_slice(&secret_bytes(text)?).map_err(|error| error.to_string())
}

fn secret_bytes(text: &str) -> Result<Vec<u8>, String> {
    text.strip_prefix("whsec_")
        .and_then(|encoded| BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok())
        .filter(|key| !key.is_empty())
        .ok_or_else(|| {
            "must be whsec_ followed by base64, such as that of `openssl rand -base64 32`".into()
        })
}

pub fn parse_url(text: &str) -> Result<Url, String> {
    match Url::parse(text) {
        // The parser would drop line breaks and tabs without a word.
        _ if text.contains(char::is_control) => Err("must hold no control characters".into()),
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err("must start with http:// or https://".into()),
        Err(error) => Err(format!("must be an http:// or https:// URL ({error})")),
    }
}

fn no_template(text: &str) -> Result<&str, String> {
    match template::is_template(text) {
        true => {
            Err("is not a template, so {{ … }} would be sent as it is; put values in the body"
                .into())
        }
        false => Ok(text),
    }
}

pub(super) fn is_plain(header: &str) -> bool {
    PLAIN_HEADERS.contains(&header.to_ascii_lowercase().as_str())
}

pub fn header_name(name: &str) -> Result<HeaderName, String> {
    match HeaderName::try_from(name) {
        Ok(parsed) if OUR_HEADERS.contains(&parsed.as_str()) => {
            Err(format!("headers: {name} is set by Watchword"))
        }
        Ok(parsed) => Ok(parsed),
        Err(_) => Err(format!("headers: {name:?} is not a header name")),
    }
}

pub fn header_value(text: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| "must hold no line breaks or control characters")?;
    value.set_sensitive(true);
    Ok(value)
}
