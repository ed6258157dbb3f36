//! A webhook's settings.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit};
use rand::Rng;
use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use url::Url;
use utoipa::ToSchema;

use super::Headers;
use super::template::{self, Format};
use crate::setting::Setting;

/// The least that the Standard Webhooks specification allows.
const SHORTEST_SECRET: usize = 24;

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
    #[serde(default)]
    pub headers: Headers,
    /// A template, whose values are escaped for the `Content-Type` in `headers`, or else for JSON.
    pub body: Option<String>,
}

impl Webhook {
    pub(super) fn validate(&self, before: Option<&Self>) -> Result<(), String> {
        check_url(&self.url)?;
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
        self.headers.validate()?;
        self.body.as_ref().map_or(Ok(()), |body| template::check("body", body, self.format()?))
    }

    pub fn format(&self) -> Result<Format, String> {
        match self.headers.get(CONTENT_TYPE.as_str()) {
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

pub(super) fn check_url(url: &Setting) -> Result<(), String> {
    url.validate("url", |text| {
        let url = parse_url(no_template(text)?)?;
        match url.username().is_empty() && url.password().is_none() {
            true => Ok(()),
            false => {
                Err(r#"must hold no password or user; use an Authorization header, or {"env": …}"#
                    .into())
            }
        }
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

pub(super) fn no_template(text: &str) -> Result<&str, String> {
    match template::is_template(text) {
        true => {
            Err("is not a template, so {{ … }} would be sent as it is; put values in the body"
                .into())
        }
        false => Ok(text),
    }
}
