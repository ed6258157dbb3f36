//! Email over SMTP.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use lettre::Address;
use lettre::message::header::{HeaderName, HeaderValue};
use lettre::transport::smtp;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{ClientId, MailBodyParameter, MailParameter};
use lettre::transport::smtp::response::Response;
use sha2::{Digest, Sha256};

use super::failure::{Cause, Failure, within};
use super::message::Message;
use crate::definitions::action::email::{
    BODY, DIGEST_BODY, DIGEST_SUBJECT, Email, SUBJECT, mailbox,
};
use crate::definitions::action::template::{Format, is_template};
use crate::period::Period;
use crate::setting::text;
use crate::store::queue::Exchange;
use crate::task::{lock, spawn};

const MAX_SUBJECT: usize = 500;
const GOODBYE: Duration = Duration::from_secs(1);

/// TLS settings by host, as reading the system's certificates is slow.
#[derive(Default)]
pub struct Trust(Mutex<HashMap<String, TlsParameters>>);

impl Email {
    /// Its subject and its body.
    pub(super) fn texts(&self, message: &Message) -> Result<[String; 2], Failure> {
        let [subject, body] =
            if message.count.is_some() { [DIGEST_SUBJECT, DIGEST_BODY] } else { [SUBJECT, BODY] };
        Ok([
            message.render("subject", self.subject.as_deref().unwrap_or(subject), Format::Text)?,
            message.render("body", self.body.as_deref().unwrap_or(body), self.format().0)?,
        ])
    }

    /// Makes one attempt for the recipients that `exchange` has not reached. It succeeds once every
    /// recipient has the mail or is refused for good, unless all are refused.
    pub(super) async fn send(
        &self,
        trust: &Trust,
        message: &Message,
        timeout: Period,
        exchange: &mut Exchange,
    ) -> Result<(), Failure> {
        let mail = self.compose(message)?;
        let converse = async {
            let mut server = self.connect(trust).await?;
            let sent = hand_over(&mut server, &mail, exchange).await;
            // Its answer changes nothing, and one that hangs must not have the mail sent again.
            spawn(tokio::time::timeout(GOODBYE, async move { server.abort().await }));
            sent
        };
        within(timeout, converse).await?
    }

    fn compose(&self, message: &Message) -> Result<lettre::Message, Failure> {
        let (from, [subject, body]) = (mailbox("from", &self.from)?, self.texts(message)?);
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
            .header(self.format().1);
        for to in &self.to {
            mail = mail.to(match is_template(to) {
                true => {
                    let address = message.render("to", to, Format::Text)?;
                    let parsed = address
                        .parse::<Address>()
                        .ok()
                        .filter(|_| !address.contains(char::is_control));
                    let why = format!("to: {address:?} is not one mail address");
                    parsed.ok_or_else(|| Cause::Final.because()(why))?.into()
                }
                false => mailbox("to", to)?,
            });
        }
        mail.body(body)
            .map_err(|error| Cause::Final.because()(format!("cannot compose the mail: {error}")))
    }

    async fn connect(&self, trust: &Trust) -> Result<AsyncSmtpConnection, Failure> {
        let url = self.url.resolve("url", |url| self.parse_url(url))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let (at_once, later, port) = match url.scheme() {
            "smtps" => (Some(trust.of(host)?), None, 465),
            _ if self.plaintext => (None, None, 25),
            _ => (None, Some(trust.of(host)?), 587),
        };
        let password = self.password.as_ref().map(|it| it.resolve("password", text)).transpose()?;
        let own = nix::unistd::gethostname().unwrap_or_default();
        let own = ClientId::Domain(own.to_string_lossy().into_owned());
        let address = (host, url.port().unwrap_or(port));
        let server = AsyncSmtpConnection::connect_tokio1(address, None, &own, at_once, None).await;
        let mut server = server.map_err(|error| not_sent(Cause::Unreachable, &error))?;
        let greet = async {
            if let Some(tls) = later {
                server.starttls(tls, &own).await?;
            }
            if let Some((username, password)) = self.username.clone().zip(password) {
                server.auth(DEFAULT_MECHANISMS, &Credentials::new(username, password)).await?;
            }
            Ok(())
        };
        greet.await.map_err(|error| not_sent(Cause::Receiver, &error))?;
        Ok(server)
    }
}

fn not_sent(cause: Cause, error: &smtp::Error) -> Failure {
    cause.because()(format!("the mail was not sent: {error}"))
}

/// The library's own `send` gives up at the first recipient that is refused.
async fn hand_over(
    server: &mut AsyncSmtpConnection,
    mail: &lettre::Message,
    exchange: &mut Exchange,
) -> Result<(), Failure> {
    let (envelope, bytes) = (mail.envelope(), mail.formatted());
    let mut reached = exchange.reached.clone().unwrap_or_default();
    let is_ascii = envelope.to().iter().chain(envelope.from()).all(|it| it.to_string().is_ascii());
    let options = [
        (!is_ascii).then_some(MailParameter::SmtpUtfEight),
        (!bytes.is_ascii()).then_some(MailParameter::Body(MailBodyParameter::EightBitMime)),
    ];
    let from = Mail::new(envelope.from().cloned(), options.into_iter().flatten().collect());
    answered(server.command(from).await, exchange)?;

    let (mut taken, mut refused, mut may_change) = (String::new(), Vec::new(), false);
    for to in envelope.to() {
        // An address may come from a hidden column.
        let mark = BASE64_STANDARD.encode(&Sha256::digest(to.to_string())[..9]) + " ";
        if reached.contains(&mark) {
            continue;
        }
        match answered(server.command(Rcpt::new(to.clone(), Vec::new())).await, exchange) {
            Ok(()) => taken += &mark,
            Err(failure) if exchange.status.is_none_or(|status| status == 421) => {
                return Err(failure);
            }
            Err(failure) => {
                // RFC 5321 asks that 552 count as "too many recipients" here.
                may_change |= failure.cause != Cause::Final || exchange.status == Some(552);
                refused.push(failure.reason.replacen(
                    "the mail was not sent",
                    &format!("{to} was refused"),
                    1,
                ));
            }
        }
    }
    if !taken.is_empty() {
        answered(server.command(Data).await, exchange)?;
        answered(server.message(&bytes).await, exchange)?;
        reached += &taken;
        exchange.reached = Some(reached.clone());
    }
    let refused = Some(refused.join("; ")).filter(|names| !names.is_empty());
    match refused {
        Some(why) if may_change => Err(Cause::Delivery.because()(why)),
        Some(why) if reached.is_empty() => Err(Cause::Final.because()(why)),
        _ => {
            exchange.error = refused;
            Ok(())
        }
    }
}

fn answered(answer: Result<Response, smtp::Error>, exchange: &mut Exchange) -> Result<(), Failure> {
    let code = answer.as_ref().map_or_else(smtp::Error::status, |reply| Some(reply.code()));
    exchange.status = code.map(u16::from);
    exchange.reply = answer.as_ref().ok().map(|it| Vec::from_iter(it.message()).join("\n"));
    let cause =
        if matches!(exchange.status, Some(550..=559)) { Cause::Final } else { Cause::Receiver };
    answer.map(drop).map_err(|error| not_sent(cause, &error))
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
