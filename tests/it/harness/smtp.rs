//! An SMTP server on loopback, with a certificate of its own.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use mailin::{Action, AuthMechanism, Handler, Response, Session, SessionBuilder, response};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::Identity;

/// With TLS it wants the user `ops` with the password `hunter2`.
#[derive(Clone, Copy, PartialEq)]
pub enum Security {
    None,
    StartTls,
    Tls,
}

#[derive(Clone, Default)]
pub struct Mail {
    /// The name that the client greeted with.
    pub sender: String,
    pub recipients: Vec<String>,
    pub data: Vec<u8>,
}

/// It refuses `nobody@` for good, `busy@` for now, and `crowded@` with 552 until it has got a mail.
pub struct Smtp {
    pub url: String,
    /// A PEM file, for `SSL_CERT_FILE`.
    pub certificate: NamedTempFile,
    received: Arc<Mutex<Vec<Mail>>>,
    _task: AbortOnDropHandle<()>,
}

impl Smtp {
    pub async fn start(security: Security) -> Self {
        let Identity { certificate, acceptor: tls, .. } = Identity::new();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if security == Security::Tls { "smtps" } else { "smtp" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let received = Arc::<Mutex<_>>::default();
        let inbox = Inbox { received: received.clone(), mail: Mail::default() };
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, security, tls.clone(), inbox.clone()));
            }
        });
        Self { url, certificate, received, _task: AbortOnDropHandle::new(task) }
    }

    pub fn received(&self) -> Vec<Mail> {
        self.received.lock().unwrap().clone()
    }
}

async fn serve(
    mut stream: TcpStream,
    security: Security,
    tls: TlsAcceptor,
    inbox: Inbox,
) -> std::io::Result<()> {
    let mut builder = SessionBuilder::new("test");
    match security {
        Security::None => &mut builder,
        Security::StartTls => builder.enable_auth(AuthMechanism::Plain).enable_start_tls(),
        Security::Tls => builder.enable_auth(AuthMechanism::Plain).insecure_enable_plaintext_auth(),
    };
    let mut session = builder.build(Ipv4Addr::LOCALHOST.into(), inbox);
    let mut greeting = session.greeting().buffer()?;
    if security != Security::Tls {
        stream.write_all(&std::mem::take(&mut greeting)).await?;
        if converse(&mut stream, &mut session).await? != Action::UpgradeTls {
            return Ok(());
        }
        session.tls_active();
    }
    let mut stream = tls.accept(stream).await?;
    stream.write_all(&greeting).await?;
    converse(&mut stream, &mut session).await.map(drop)
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    session: &mut Session<Inbox>,
) -> std::io::Result<Action> {
    let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
    while stream.read_until(b'\n', &mut line).await? > 0 {
        let reply = session.process(&std::mem::take(&mut line));
        if reply.action != Action::NoReply {
            stream.write_all(&reply.buffer()?).await?;
        }
        if matches!(reply.action, Action::Close | Action::UpgradeTls) {
            return Ok(reply.action);
        }
    }
    Ok(Action::Close)
}

#[derive(Clone)]
struct Inbox {
    received: Arc<Mutex<Vec<Mail>>>,
    mail: Mail,
}

impl Handler for Inbox {
    fn auth_plain(&mut self, _: &str, user: &str, password: &str) -> Response {
        if (user, password) == ("ops", "hunter2") {
            response::AUTH_OK
        } else {
            response::INVALID_CREDENTIALS
        }
    }

    fn mail(&mut self, _: std::net::IpAddr, domain: &str, _: &str) -> Response {
        self.mail.sender = domain.into();
        response::OK
    }

    fn rcpt(&mut self, to: &str) -> Response {
        match to.split('@').next() {
            Some("nobody") => response::NO_MAILBOX,
            Some("busy") => response::OUT_OF_SPACE,
            Some("crowded") if self.received.lock().unwrap().is_empty() => {
                Response::custom(552, "Too many".into())
            }
            _ => {
                self.mail.recipients.push(to.into());
                response::OK
            }
        }
    }

    fn data(&mut self, line: &[u8]) -> std::io::Result<()> {
        self.mail.data.extend_from_slice(line);
        Ok(())
    }

    fn data_end(&mut self) -> Response {
        self.received.lock().unwrap().push(std::mem::take(&mut self.mail));
        response::OK
    }
}
