//! What the commands that talk to a running Watchword share.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use url::Url;

use crate::setting::is_loopback;

#[derive(clap::Args)]
#[group(id = "client")]
pub struct Args {
    /// The address of a running Watchword. The token is read from WATCHWORD_TOKEN
    #[arg(long, env = "WATCHWORD_URL", default_value = "http://127.0.0.1:7878", global = true, value_parser = address)]
    pub url: Url,

    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

fn address(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected an address such as http://127.0.0.1:7878")
}

/// What `WATCHWORD_TOKEN` holds, unless it is blank.
pub fn token() -> Option<String> {
    let token = std::env::var_os("WATCHWORD_TOKEN")?.to_string_lossy().trim().to_owned();
    Some(token).filter(|token| !token.is_empty())
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: Option<String>,
}

/// The server answered with a problem document.
#[derive(Debug, thiserror::Error)]
#[error("{}", body["detail"].as_str().unwrap_or(status.as_str()))]
pub struct Refused {
    pub status: StatusCode,
    pub body: Value,
}

impl Client {
    pub fn new(url: Url, token: Option<String>) -> Result<Self> {
        let builder = reqwest::Client::builder().connect_timeout(Duration::from_secs(5));
        // A proxy from the environment would get the token, and could not reach this machine.
        let http = if is_loopback(&url) { builder.no_proxy() } else { builder }.build()?;
        Ok(Self { http, url, token })
    }

    pub fn from_args(args: &Args) -> Result<Self> {
        Self::new(args.url.clone(), token())
    }

    /// A request to `/v1/` and these segments, each of which may hold any character.
    pub fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            // Dots would be left out, and a call for one thing would become that for all.
            let segments =
                segments.iter().map(|it| if matches!(*it, "." | "..") { "" } else { it });
            path.pop_if_empty().push("v1").extend(segments);
        }
        let request = self.http.request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Sends a request. An answer that is no success is a [`Refused`].
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| {
            let origin = self.url.origin().ascii_serialization();
            if error.is_timeout() && !error.is_connect() {
                return anyhow!("Watchword at {origin} gives no answer");
            }
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow!(
                "cannot reach Watchword at {origin}: {cause}; start `watchword serve`, or give --url"
            )
        })?;
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED if self.token.is_none() => {
                Err(anyhow!("the server needs a token; set WATCHWORD_TOKEN"))
            }
            status => {
                Err(Refused { status, body: response.json().await.unwrap_or_default() }.into())
            }
        }
    }

    /// Sends a request, and reads the answer as JSON.
    pub async fn json(&self, request: RequestBuilder) -> Result<Value> {
        self.send(request).await?.json().await.context("the server's answer is not JSON")
    }

    pub async fn get(&self, segments: &[&str]) -> Result<Value> {
        self.json(self.request(Method::GET, segments)).await
    }
}

/// The diagnostics of a rule that the server has refused.
pub fn diagnostics(error: &anyhow::Error) -> Option<&Value> {
    Some(&error.downcast_ref::<Refused>()?.body["diagnostics"]).filter(|list| list.is_array())
}

/// A string of an answer. What is none is empty, here and in [`items`].
pub fn plain(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The same, made [`safe`].
pub fn text(value: &Value) -> String {
    safe(plain(value))
}

/// Whether it could drive a terminal, or turn the rest of a line round.
pub fn steers(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A text on one line, with nothing that [`steers`]. It may quote a row.
pub fn safe(text: &str) -> String {
    text.replace(steers, " ")
}

/// JSON on one line, in which all that [`steers`] is escaped.
pub fn json(value: &Value) -> String {
    let mut text = String::new();
    for letter in value.to_string().chars() {
        match steers(letter) {
            true => text += &format!("\\u{:04x}", u32::from(letter)),
            false => text.push(letter),
        }
    }
    text
}

/// One of a firing's events, with its row.
pub fn event(event: &Value) -> String {
    let row = if event["new"].is_null() { &event["old"] } else { &event["new"] };
    let row = if row.is_null() { String::new() } else { row.to_string() };
    format!("{} {} {row}", plain(&event["op"]), plain(&event["table"])).trim_end().into()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
