//! A mail's settings.

use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::template::{self, Format, is_template};
use crate::setting::{Setting, server_url, text};

pub const SUBJECT: &str = "Watchword: {{ rule or 'invoked by hand' }}";
pub const BODY: &str = "{% for arg in args %}{{ arg }}\n{% endfor %}\n\
    {% for event in events %}{{ event.time }} {{ event.op }} {{ event.table }} {{ event.new or event.old }}\n{% endfor %}";

/// The same two for a digest.
pub const DIGEST_SUBJECT: &str = "Watchword: {{ count }} firing{{ 's' if count != 1 }} of \
    {{ firings | map(attribute='rule') | unique | join(', ') }}";
pub const DIGEST_BODY: &str = "{% for firing in firings %}{{ firing.fired_at }} {{ firing.rule }}\n\
    {% for arg in firing.args %}{{ arg }}\n{% endfor %}\
    {% for event in firing.events %}{{ event.op }} {{ event.table }} {{ event.new or event.old }}\n{% endfor %}\n{% endfor %}\
    {% if count > firings | length %}And {{ count - firings | length }} more.\n{% endif %}";

/// A mail, sent over TLS unless `plaintext` is set.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Email {
    /// `smtp://HOST:587`, which must offer STARTTLS, or `smtps://HOST:465`.
    pub url: Setting,
    /// Use `smtp://` with no TLS, for a relay that is close by.
    #[serde(default)]
    pub plaintext: bool,
    pub username: Option<String>,
    /// Left out, the stored one is kept; null removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Setting>,
    pub from: String,
    /// Each is a mailbox, or a template that gives one bare address.
    pub to: Vec<String>,
    /// A template. Line breaks become spaces.
    pub subject: Option<String>,
    /// A template. The default lists the arguments and the rows.
    pub body: Option<String>,
    /// Whether the body is HTML.
    #[serde(default)]
    pub html: bool,
}

impl Email {
    pub(super) fn validate(&self) -> Result<(), String> {
        self.url.validate("url", |url| self.parse_url(url))?;
        match (&self.username, &self.password) {
            (Some(_), Some(password)) => password.validate("password", text)?,
            (None, None) => {}
            _ => return Err("username and password: give both, or set both to null".into()),
        }
        if self.plaintext && self.password.is_some() {
            return Err("plaintext: a password is sent only over TLS".into());
        }
        mailbox("from", &self.from)?;
        if self.to.is_empty() {
            return Err("to: must hold at least one address".into());
        }
        for to in &self.to {
            match is_template(to) {
                true => template::check("to", to, Format::Text)?,
                false => drop(mailbox("to", to)?),
            }
        }
        template::check("subject", self.subject.as_deref().unwrap_or(SUBJECT), Format::Text)?;
        template::check("body", self.body.as_deref().unwrap_or(BODY), self.format().0)
    }

    pub fn parse_url(&self, url: &str) -> Result<Url, String> {
        server_url(url, if self.plaintext { &["smtp"] } else { &["smtp", "smtps"] })
    }

    pub fn format(&self) -> (Format, ContentType) {
        match self.html {
            true => (Format::Markup, ContentType::TEXT_HTML),
            false => (Format::Text, ContentType::TEXT_PLAIN),
        }
    }
}

pub fn mailbox(field: &str, text: &str) -> Result<Mailbox, String> {
    let parsed = text.parse().ok().filter(|_| !text.contains(char::is_control));
    parsed.ok_or_else(|| {
        format!("{field}: {text:?} is not a mailbox such as \"Ops <ops@example.com>\"")
    })
}
