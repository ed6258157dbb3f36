//! Email over SMTP.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Tls, TlsParameters};
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Tokio1Executor};
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::attempt::{Failure, Message};
use super::template::{self, Format, is_template};
use crate::period::Period;
use crate::setting::Setting;
use crate::setting::{server_url, text};

const SUBJECT: &str = "Watchword: {{ rule or 'invoked by hand' }}";
const BODY: &str = "{% for arg in args %}{{ arg }}\n{% endfor %}\n\
    {% for event in events %}{{ event.time }} {{ event.op }} {{ event.table }} {{ event.new or event.old }}\n{% endfor %}";
const MAX_SUBJECT: usize = 500;

/// A mail, sent over TLS unless `plaintext` is set.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Email {
    /// `smtp://HOST:587`, which must offer STARTTLS, or `smtps://HOST:465`.
    url: Setting,
    /// Use `smtp://` with no TLS, for a relay that is close by.
    #[serde(default)]
    plaintext: bool,
    username: Option<String>,
    /// Left out, the stored one is kept; null removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) password: Option<Setting>,
    from: String,
    /// Each is a mailbox, or a template that gives one bare address.
    to: Vec<String>,
    /// A template. Line breaks become spaces.
    subject: Option<String>,
    /// A template. The default lists the arguments and the rows.
    body: Option<String>,
    /// Whether the body is HTML.
    #[serde(default)]
    html: bool,
}

/// TLS settings by host, as reading the system's certificates is slow.
#[derive(Default)]
pub struct Trust(Mutex<HashMap<String, TlsParameters>>);

impl Email {
    /// Makes one attempt, and gives back the reply code of a server that took the mail.
    pub(super) async fn send(
        &self,
        trust: &Trust,
        message: &Message<'_>,
        timeout: Period,
    ) -> Result<u16, Failure> {
        let (mail, transport) = (self.compose(message)?, self.transport(trust)?);
        match tokio::time::timeout(timeout.duration(), transport.send(mail)).await {
            Ok(Ok(reply)) => Ok(reply.code().into()),
            Ok(Err(error)) => {
                let status = error.status().map(u16::from);
                Err(Failure {
                    reason: format!("the mail was not sent: {error}"),
                    status,
                    retry_after: None,
                    // This mail or mailbox is refused. A wrong password is worth trying again.
                    is_final: matches!(status, Some(550..=559)),
                })
            }
            Err(_) => Err(Failure::timed_out(timeout)),
        }
    }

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

    fn compose(&self, message: &Message) -> Result<lettre::Message, String> {
        let from = mailbox("from", &self.from)?;
        let subject = template::render(
            "subject",
            self.subject.as_deref().unwrap_or(SUBJECT),
            Format::Text,
            message,
        )?;
        let (format, content_type) = self.format();
        let mut mail = lettre::Message::builder()
            .message_id(Some(format!("<{}@{}>", message.id, from.email.domain())))
            .date(message.time.into())
            .from(from)
            .raw_header(subject_header(&subject))
            // So that no out-of-office reply comes back.
            .raw_header(HeaderValue::new(
                HeaderName::new_from_ascii_str("Auto-Submitted"),
                "auto-generated".into(),
            ))
            .header(content_type);
        for to in &self.to {
            mail = mail.to(match is_template(to) {
                true => {
                    let address = template::render("to", to, Format::Text, message)?;
                    let parsed = address
                        .parse::<Address>()
                        .ok()
                        .filter(|_| !address.contains(char::is_control));
                    parsed.ok_or_else(|| format!("to: {address:?} is not one mail address"))?.into()
                }
                false => mailbox("to", to)?,
            });
        }
        let body = template::render("body", self.body.as_deref().unwrap_or(BODY), format, message)?;
        mail.body(body).map_err(|error| format!("cannot compose the mail: {error}"))
    }

    fn transport(&self, trust: &Trust) -> Result<AsyncSmtpTransport<Tokio1Executor>, String> {
        let url = self.url.resolve("url", |url| self.parse_url(url))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let (tls, port) = match url.scheme() {
            "smtps" => (Tls::Wrapper(trust.of(host)?), 465),
            _ if self.plaintext => (Tls::None, 25),
            _ => (Tls::Required(trust.of(host)?), 587),
        };
        let mut builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(host)
            .port(url.port().unwrap_or(port))
            .tls(tls)
            .timeout(None);
        if let (Some(username), Some(password)) = (&self.username, &self.password) {
            builder = builder.credentials(Credentials::new(
                username.clone(),
                password.resolve("password", text)?,
            ));
        }
        Ok(builder.build())
    }

    fn parse_url(&self, url: &str) -> Result<Url, String> {
        server_url(url, if self.plaintext { &["smtp"] } else { &["smtp", "smtps"] })
    }

    fn format(&self) -> (Format, ContentType) {
        match self.html {
            true => (Format::Markup, ContentType::TEXT_HTML),
            false => (Format::Text, ContentType::TEXT_PLAIN),
        }
    }
}

impl Trust {
    fn of(&self, host: &str) -> Result<TlsParameters, String> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(parameters) = known.get(host) {
            return Ok(parameters.clone());
        }
        let parameters = TlsParameters::new(host.into())
            .map_err(|error| format!("cannot set up TLS: {error}"))?;
        Ok(known.entry(host.into()).or_insert(parameters).clone())
    }
}

fn mailbox(field: &str, text: &str) -> Result<Mailbox, String> {
    let parsed = text.parse().ok().filter(|_| !text.contains(char::is_control));
    parsed.ok_or_else(|| {
        format!("{field}: {text:?} is not a mailbox such as \"Ops <ops@example.com>\"")
    })
}

/// One line that a mail program shows as it is.
fn subject_header(subject: &str) -> HeaderValue {
    let name = HeaderName::new_from_ascii_str("Subject");
    let chars = Vec::from_iter(
        subject.chars().take(MAX_SUBJECT).map(|c| if c.is_control() { ' ' } else { c }),
    );
    let line = String::from_iter(&chars);
    if !line.contains("=?") {
        return HeaderValue::new(name, line);
    }
    // The library would leave this alone, and a mail program would then decode it.
    let word = |chars: &[char]| {
        format!("=?utf-8?b?{}?=", BASE64_STANDARD.encode(String::from_iter(chars)))
    };
    HeaderValue::dangerous_new_pre_encoded(
        name,
        line,
        Vec::from_iter(chars.chunks(9).map(word)).join("\r\n "),
    )
}
