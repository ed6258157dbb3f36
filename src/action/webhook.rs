//! Webhooks, as the Standard Webhooks specification has them.

use std::error::Error;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, Utc};
use hmac::{Hmac, Mac};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{RequestBuilder, Response, StatusCode};
use sha2::Sha256;

use super::Options;
use super::message::{Failure, Message, within};
use crate::definitions::action::webhook::{header_name, header_value, parse_secret, parse_url};
use crate::definitions::action::{Guard, Webhook};
use crate::period::Period;

/// The status decides. The body is read only so that the connection can be used again.
const REPLY_BYTES: usize = 64 * 1024;
const REPLY_TIME: Duration = Duration::from_secs(1);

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
        let response = within(timeout, request.send()).await?.map_err(describe)?;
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
            is_passing: false,
        })
    }

    fn request(&self, client: &Client, message: &Message<'_>) -> Result<RequestBuilder, String> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in &self.headers {
            let field = format!("headers.{name}");
            headers.insert(header_name(name)?, value.resolve(&field, header_value)?);
        }
        let body = match &self.body {
            Some(body) => message.render("body", body, self.format()?)?,
            None => message.json(),
        };
        let url = self.url.resolve("url", |text| {
            parse_url(text).and_then(|url| client.guard.check(&url).map(|()| url))
        })?;
        // The receiver checks it against the time of day, whatever our database's clock says.
        let timestamp = Utc::now().timestamp();
        let mut request = client
            .http
            .post(url)
            .headers(headers)
            .header("webhook-id", message.id)
            .header("webhook-timestamp", timestamp);
        let mut signatures = Vec::new();
        for (field, secret) in self.secrets() {
            let key = secret.resolve(field, parse_secret)?;
            signatures.push(sign(key, message.id, timestamp, &body));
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
