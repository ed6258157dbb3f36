//! Webhooks, as the Standard Webhooks specification has them.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use chrono::{DateTime, Utc};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use url::Url;

use super::attempt::{Failure, Message};
use super::{Period, Setting};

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

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Webhook {
    pub url: Setting,
    /// Without one, requests carry no signature.
    pub secret: Option<Setting>,
    pub headers: BTreeMap<String, Setting>,
}

pub(super) fn client() -> reqwest::Result<Client> {
    Client::builder()
        .user_agent(concat!("watchword/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .build()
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
            Err(_) => return Err(format!("timed out: no answer within {timeout}").into()),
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
        self.url.validate("url", |text| match parse_url(text)?.password() {
            Some(_) => {
                Err(r#"must hold no password; use an Authorization header, or {"env": …}"#.into())
            }
            None => Ok(()),
        })?;
        if let Some(secret) = &self.secret {
            secret.validate("secret", parse_secret)?;
        }
        let mut seen = Vec::new();
        for (name, value) in &self.headers {
            let parsed = header_name(name)?;
            if seen.contains(&parsed) {
                return Err(format!("headers: {name} is given twice"));
            }
            seen.push(parsed);
            value.validate(&format!("headers.{name}"), header_value)?;
        }
        Ok(())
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
        let body = message.json();
        let timestamp = Utc::now().timestamp();
        let mut request = client
            .post(self.url.resolve("url", parse_url)?)
            .headers(headers)
            .header("webhook-id", message.id)
            .header("webhook-timestamp", timestamp);
        if let Some(secret) = &self.secret {
            let key = secret.resolve("secret", parse_secret)?;
            request = request.header("webhook-signature", sign(key, message.id, timestamp, &body));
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
