//! The settings of a message to NATS.

use async_nats::ConnectOptions;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::template::{self, Format};
use crate::setting::{Setting, server_url, text};

/// A JSON message to a subject that a JetStream stream takes.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Nats {
    /// `nats://HOST:4222`, or `tls://` to insist on TLS.
    pub url: Setting,
    pub subject: String,
    /// A template. The default is a webhook's body.
    pub body: Option<String>,
    pub username: Option<String>,
    /// With no `username`, a token. Left out, the stored one is kept; null removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Setting>,
    /// The text of a `.creds` file. Left out, the stored one is kept; null removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Setting>,
}

impl Nats {
    pub(super) fn validate(&self) -> Result<(), String> {
        self.url.validate("url", parse_url)?;
        let is_word = |word: &str| {
            !word.is_empty()
                && !word
                    .contains(|c: char| c.is_whitespace() || c.is_control() || "*>{}".contains(c))
        };
        if !self.subject.split('.').all(is_word) {
            return Err(
                "subject: must be words joined by dots, with no space, wildcard or template".into(),
            );
        }
        match &self.password {
            Some(password) => password.validate("password", text)?,
            None if self.username.is_some() => {
                return Err("password: must be given with a username".into());
            }
            None => {}
        }
        if let Some(credentials) = &self.credentials {
            credentials
                .validate("credentials", |text| with_credentials(ConnectOptions::new(), text))?;
        }
        self.body.as_ref().map_or(Ok(()), |body| template::check("body", body, Format::Json))
    }
}

pub fn with_credentials(options: ConnectOptions, text: &str) -> Result<ConnectOptions, String> {
    options.credentials(text).map_err(|_| "must be the text of a .creds file".into())
}

pub fn parse_url(text: &str) -> Result<Url, String> {
    server_url(text, &["nats", "tls"])
}
