//! Webhooks, as the Standard Webhooks specification has them.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use chrono::{DateTime, Utc};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use url::Url;
use utoipa::ToSchema;

use super::attempt::{Failure, Message};
use super::template::{self, Format};
use super::{Guard, Options};
use crate::period::Period;
use crate::setting::Setting;

/// The status decides. The body is read only so that the connection can be used again.
const REPLY_BYTES: usize = 64 * 1024;
const REPLY_TIME: Duration = Duration::from_secs(1);

const OUR_HEADERS: &[&str] = &[
    "webhook-id",
    "webhook-timestamp",
    "webhook-signature",
    "content-length",
    "transfer-encoding",
    "connection",
    "host",
];

/// Stands for a header's value in replies. Put back, it keeps that value.
pub(super) const HIDDEN: &str = "********";
/// Any other header may carry a credential.
const PLAIN_HEADERS: &[&str] = &["accept", "content-type", "user-agent"];

/// An HTTP POST, signed as the Standard Webhooks specification says.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    url: Setting,
    /// `whsec_` and base64. Left out, the stored one is kept; null removes it. Without one,
    /// requests are not signed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) secret: Option<Setting>,
    /// A second secret to sign with while receivers move to `secret`. Null removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) previous_secret: Option<Setting>,
    /// Values come back as `********`, which keeps the stored value when it is put. Left out,
    /// the stored headers that may hold a secret are kept.
    #[serde(default)]
    headers: BTreeMap<String, Setting>,
    /// A template, whose values are escaped for the `Content-Type` in `headers`, or else for JSON.
    body: Option<String>,
}

/// An HTTP client that reaches only what its guard allows.
pub struct Client {
    http: reqwest::Client,
    guard: Guard,
}

impl Client {
    pub fn new(options: &Options) -> reqwest::Result<Self> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("watchword/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .dns_resolver(options.guard.clone());
        // A proxy resolves names out of the guard's sight, so none is taken from the environment.
        let builder = match &options.webhook_proxy {
            Some(proxy) => builder.proxy(reqwest::Proxy::all(proxy.clone())?),
            None => builder.no_proxy(),
        };
        Ok(Self { http: builder.build()?, guard: options.guard.clone() })
    }
}

impl Webhook {
    /// Makes one attempt, and gives back the status of a receiver that accepted it.
    pub(super) async fn send(
        &self,
        client: &Client,
        message: &Message<'_>,
        timeout: Period,
    ) -> Result<u16, Failure> {
        let request = self.request(client, message)?;
        let response = match tokio::time::timeout(timeout.duration(), request.send()).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return Err(describe(error).into()),
            Err(_) => return Err(Failure::timed_out(timeout)),
        };
        let status = response.status();
        let retry_after = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| retry_after(value.to_str().ok()?, Utc::now()));
        let _ = tokio::time::timeout(REPLY_TIME, drain(response)).await;
        if status.is_success() {
            return Ok(status.as_u16());
        }
        let note = if status.is_redirection() { "; redirects are not followed" } else { "" };
        Err(Failure {
            reason: format!("the receiver answered {status}{note}"),
            status: Some(status.as_u16()),
            retry_after,
            is_final: status == StatusCode::GONE,
        })
    }

    pub(super) fn validate(&self) -> Result<(), String> {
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
            secret.validate(field, parse_secret)?;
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

    pub fn is_signed(&self) -> bool {
        self.secret.is_some()
    }

    /// Masks the values that may be secrets, and gives back their fields.
    pub(super) fn hide_headers(&mut self) -> Vec<String> {
        let mut hidden = Vec::new();
        for (name, value) in &mut self.headers {
            if let Setting::Text(text) = value
                && !is_plain(name)
            {
                *text = HIDDEN.to_owned();
                hidden.push(format!("headers.{name}"));
            }
        }
        hidden
    }

    /// Takes over the headers that may hold a secret.
    pub(super) fn keep_headers(&mut self, before: &Self) {
        self.headers = before.headers.clone();
        self.headers.retain(|name, _| !is_plain(name));
    }

    /// Undoes [`Self::hide_headers`].
    pub(super) fn restore_headers(&mut self, before: Option<&Self>) -> Result<(), String> {
        for (name, value) in &mut self.headers {
            if matches!(value, Setting::Text(text) if text == HIDDEN) {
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

    fn format(&self) -> Result<Format, String> {
        match self.header(CONTENT_TYPE.as_str()) {
            None => Ok(Format::Json),
            Some(Setting::Text(content_type)) => Format::of(content_type),
            Some(Setting::Env { .. }) => Err("its Content-Type must be given outright".into()),
        }
        .map_err(|reason| format!("body: {reason}"))
    }

    fn secrets(&self) -> impl Iterator<Item = (&'static str, &Setting)> {
        let secrets = [("secret", &self.secret), ("previous_secret", &self.previous_secret)];
        secrets.into_iter().filter_map(|(field, secret)| Some((field, secret.as_ref()?)))
    }

    fn request(&self, client: &Client, message: &Message<'_>) -> Result<RequestBuilder, String> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in &self.headers {
            headers.insert(
                header_name(name)?,
                value.resolve(&format!("headers.{name}"), header_value)?,
            );
        }
        let body = match &self.body {
            Some(body) => template::render("body", body, self.format()?, message)?,
            None => message.json(),
        };
        let url = self.url.resolve("url", |text| {
            parse_url(text).and_then(|url| client.guard.check(&url).map(|()| url))
        })?;
        let timestamp = Utc::now().timestamp();
        let mut request = client
            .http
            .post(url)
            .headers(headers)
            .header("webhook-id", message.id)
            .header("webhook-timestamp", timestamp);
        let mut signatures = Vec::new();
        for (field, secret) in self.secrets() {
            signatures.push(sign(
                secret.resolve(field, parse_secret)?,
                message.id,
                timestamp,
                &body,
            ));
        }
        if !signatures.is_empty() {
            request = request.header("webhook-signature", signatures.join(" "));
        }
        Ok(request.body(body))
    }
}

fn sign(mut key: Hmac<Sha256>, id: &str, timestamp: i64, body: &str) -> String {
    key.update(format!("{id}.{timestamp}.").as_bytes());
    key.update(body.as_bytes());
    format!("v1,{}", BASE64_STANDARD.encode(key.finalize().into_bytes()))
}

fn parse_secret(text: &str) -> Result<Hmac<Sha256>, String> {
    text.strip_prefix("whsec_")
        .and_then(|encoded| BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok())
        .filter(|key| !key.is_empty())
        .and_then(|key| Hmac::new_from_slice(&key).ok())
        .ok_or_else(|| {
            "must be whsec_ followed by base64, such as that of `openssl rand -base64 32`".into()
        })
}

fn parse_url(text: &str) -> Result<Url, String> {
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

fn is_plain(header: &str) -> bool {
    PLAIN_HEADERS.contains(&header.to_ascii_lowercase().as_str())
}

fn header_name(name: &str) -> Result<HeaderName, String> {
    match HeaderName::try_from(name) {
        Ok(parsed) if OUR_HEADERS.contains(&parsed.as_str()) => {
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

/// Seconds, or an HTTP date.
fn retry_after(value: &str, now: DateTime<Utc>) -> Option<Duration> {
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - now).to_std().ok(),
    }
}

async fn drain(mut response: Response) {
    let mut read = 0;
    while read < REPLY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        read += chunk.len();
    }
}

/// The root cause, without the URL, which may be a secret.
fn describe(error: reqwest::Error) -> String {
    let what =
        if error.is_connect() { "cannot connect to the receiver" } else { "the request failed" };
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    format!("{what}: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-02-08T21:10:00Z".parse().unwrap();
        assert_eq!(retry_after("7", now), Some(Duration::from_secs(7)));
        assert_eq!(
            retry_after("Sun, 08 Feb 2026 21:12:00 GMT", now),
            Some(Duration::from_secs(120))
        );
        assert_eq!(retry_after("Sun, 08 Feb 2026 21:00:00 GMT", now), None);
        assert_eq!(retry_after("-1", now), None);
    }
}
