//! Email over SMTP.

use std::collections::HashMap;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use lettre::message::header::{HeaderName, HeaderValue};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Tls, TlsParameters};
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Tokio1Executor};

use super::message::{Failure, Message, within};
use crate::definitions::action::email::{BODY, Email, SUBJECT, mailbox};
use crate::definitions::action::template::{Format, is_template};
use crate::period::Period;
use crate::setting::text;
use crate::task::lock;

const MAX_SUBJECT: usize = 500;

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
        let reply = within(timeout, transport.send(mail)).await?.map_err(|error| {
            let status = error.status().map(u16::from);
            // This mail or mailbox is refused. A wrong password is worth trying again.
            let is_final = matches!(status, Some(550..=559));
            Failure { status, is_final, ..format!("the mail was not sent: {error}").into() }
        })?;
        Ok(reply.code().into())
    }

    fn compose(&self, message: &Message) -> Result<lettre::Message, String> {
        let from = mailbox("from", &self.from)?;
        let subject =
            message.render("subject", self.subject.as_deref().unwrap_or(SUBJECT), Format::Text)?;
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
                    let address = message.render("to", to, Format::Text)?;
                    let parsed = address
                        .parse::<Address>()
                        .ok()
                        .filter(|_| !address.contains(char::is_control));
                    parsed.ok_or_else(|| format!("to: {address:?} is not one mail address"))?.into()
                }
                false => mailbox("to", to)?,
            });
        }
        let body = message.render("body", self.body.as_deref().unwrap_or(BODY), format)?;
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
            let password = password.resolve("password", text)?;
            builder = builder.credentials(Credentials::new(username.clone(), password));
        }
        Ok(builder.build())
    }
}

impl Trust {
    fn of(&self, host: &str) -> Result<TlsParameters, String> {
        let mut known = lock(&self.0);
        if let Some(parameters) = known.get(host) {
            return Ok(parameters.clone());
        }
        let parameters = TlsParameters::new(host.into())
            .map_err(|error| format!("cannot set up TLS: {error}"))?;
        Ok(known.entry(host.into()).or_insert(parameters).clone())
    }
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
    let encoded = Vec::from_iter(chars.chunks(9).map(word)).join("\r\n ");
    HeaderValue::dangerous_new_pre_encoded(name, line, encoded)
}
