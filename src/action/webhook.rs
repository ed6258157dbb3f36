//! Webhooks, as the Standard Webhooks specification has them.

use std::error::Error;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, Utc};
use hmac::{Hmac, Mac};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use sha2::Sha256;
use url::Url;

use super::Options;
use super::failure::{Cause, Failure, within};
use crate::definitions::action::webhook::{parse_secret, parse_url};
use crate::definitions::action::{Guard, Webhook};
use crate::period::Period;
use crate::setting::Setting;
use crate::store::queue::Exchange;

/// The status decides. The reply is read so that its start can be shown, and the connection used again.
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

/// A request, but for the headers that every one has.
pub struct Post<'a> {
    pub url: Url,
    pub headers: HeaderMap,
    pub id: &'a str,
    pub body: String,
    /// The status with which the receiver says that this body will never do, if it has one.
    pub final_status: Option<StatusCode>,
}

impl Post<'_> {
    /// Slack, PagerDuty and Alertmanager all ask that a 400 is not sent again.
    pub fn for_a_service(self) -> Self {
        Post { final_status: Some(StatusCode::BAD_REQUEST), ..self }
    }
}

impl Client {
    /// One with a JSON body, to an address that the guard allows.
    pub fn post_to<'a>(
        &self,
        url: &Setting,
        id: &'a str,
        body: String,
    ) -> Result<Post<'a>, String> {
        let url = url.resolve("url", |text| {
            parse_url(text).and_then(|url| self.guard.check(&url).map(|()| url))
        })?;
        let headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        Ok(Post { url, headers, id, body, final_status: None })
    }

    /// Makes one attempt, and notes the answer in `exchange`.
    pub async fn send(
        &self,
        Post { url, headers, id, body, final_status }: Post<'_>,
        timeout: Period,
        exchange: &mut Exchange,
    ) -> Result<(), Failure> {
        let request = self.http.post(url).headers(headers).header("webhook-id", id).body(body);
        let mut response = within(timeout, request.send()).await?.map_err(describe)?;
        let (status, mut reply) = (response.status(), Vec::new());
        let asked = response.headers().get(RETRY_AFTER);
        let retry_after = asked.and_then(|value| retry_after(value.to_str().ok()?, Utc::now()));
        let _ = tokio::time::timeout(REPLY_TIME, read(&mut response, &mut reply)).await;
        exchange.status = Some(status.as_u16());
        exchange.reply = (!reply.is_empty()).then(|| String::from_utf8_lossy(&reply).into_owned());
        let cause = match status.as_u16() {
            200..300 => return Ok(()),
            _ if Some(status) == final_status => Cause::Final,
            410 => Cause::Gone,
            400 | 409 | 413 | 422 => Cause::Delivery,
            502 | 503 => Cause::Unreachable,
            _ => Cause::Receiver,
        };
        let note = if status.is_redirection() { "; redirects are not followed" } else { "" };
        Err(Failure { reason: format!("the receiver answered {status}{note}"), cause, retry_after })
    }
}

impl Webhook {
    pub(super) fn post<'a>(
        &self,
        client: &Client,
        id: &'a str,
        body: String,
    ) -> Result<Post<'a>, String> {
        let mut post = client.post_to(&self.url, id, body)?;
        self.headers.resolve(&mut post.headers)?;
        // The receiver checks it against the time of day, whatever our database's clock says.
        let timestamp = Utc::now().timestamp();
        post.headers.insert("webhook-timestamp", timestamp.into());
        let mut signatures = Vec::new();
        for (field, secret) in self.secrets() {
            signatures.push(sign(secret.resolve(field, parse_secret)?, id, timestamp, &post.body));
        }
        if !signatures.is_empty() {
            let all = signatures.join(" ").try_into().map_err(|_| "cannot sign the request")?;
            post.headers.insert("webhook-signature", all);
        }
        Ok(post)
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

async fn read(response: &mut Response, into: &mut Vec<u8>) {
    while into.len() < REPLY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        into.extend(chunk);
    }
}

/// The root cause, without the URL, which may be a secret.
fn describe(error: reqwest::Error) -> Failure {
    let (what, whose) = match error.is_connect() {
        true => ("cannot connect to the receiver", Cause::Unreachable),
        false => ("the request failed", Cause::Receiver),
    };
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    whose.because()(format!("{what}: {cause}"))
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
