//! A connection of tokio-postgres, and the login that both drivers use on an encrypted line.

use std::collections::HashMap;
use std::future::{Ready, poll_fn, ready};
use std::io;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::mpsc;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, TlsConnect};
use tokio_postgres::{
    AsyncMessage, Client, Config, Connection, NoTls, Notification, SimpleQueryMessage, Statement,
};
use tokio_rustls::client::TlsStream;
use tokio_util::task::AbortOnDropHandle;

use super::dial::{Driver, Failure, Login, Peer, tcp};
use super::error::cause;
use super::tls::Security;
use super::{certificate, lender};
use crate::task::spawn;

/// Dropping it closes the socket, even in the middle of a result.
pub struct Session {
    pub client: Client,
    pub security: Security,
    pub(super) statements: Mutex<HashMap<&'static str, Statement>>,
    notifications: tokio::sync::Mutex<mpsc::UnboundedReceiver<Notification>>,
    driver: AbortOnDropHandle<()>,
}

pub(super) trait Line: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Line for T {}

impl Session {
    fn new<S: Line + 'static, T: Line + 'static>(
        (client, mut connection): (Client, Connection<S, T>),
        security: Security,
    ) -> Session {
        let (notify, notifications) = mpsc::unbounded_channel();
        let driver = AbortOnDropHandle::new(spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(notification) = message {
                    let _ = notify.send(notification);
                }
            }
        }));
        let (statements, notifications) = (Mutex::default(), notifications.into());
        Session { client, security, statements, notifications, driver }
    }

    /// The next one, or `None` once the connection has ended.
    pub async fn notification(&self) -> Option<Notification> {
        self.notifications.lock().await.recv().await
    }
}

impl Driver for Session {
    async fn plain(peer: &Peer, login: &Login<'_>) -> Result<Session, Failure> {
        let mut config = config(login);
        config.ssl_mode(SslMode::Disable);
        Ok(match peer {
            Peer::Tcp(at) => {
                let security =
                    if at.ip().is_loopback() { Security::Local } else { Security::Plain };
                Session::new(config.connect_raw(tcp(*at).await?, NoTls).await?, security)
            }
            Peer::Unix(dir, port) => {
                let socket = UnixStream::connect(dir.join(format!(".s.PGSQL.{port}"))).await?;
                Session::new(config.connect_raw(socket, NoTls).await?, Security::Local)
            }
        })
    }

    async fn encrypted(
        line: TlsStream<TcpStream>,
        security: Security,
        login: &Login<'_>,
    ) -> Result<Session, Failure> {
        let binding = Binding::of(&line);
        Ok(Session::new(binding.log_in(line, login).await?, security))
    }

    async fn text(&mut self, sql: &str) -> Result<Option<String>, Failure> {
        // A simple query, as a prepared one may not survive a pooler.
        Ok(self.client.simple_query(sql).await?.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
            _ => None,
        }))
    }
}

impl lender::Connection for Session {
    fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        // With no client left, the driver says goodbye and ends.
        let Session { driver, .. } = *self;
        Box::pin(async move { drop(driver.await) })
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Failure {
        match error.as_db_error() {
            Some(db) => Failure::of_server(db.code().code(), db.message()),
            None if error.is_closed() => Failure::Away(cause(&error)),
            None => Failure::Refused(cause(&error), None),
        }
    }
}

fn config(Login { address, password }: &Login) -> Config {
    let mut config = Config::new();
    config.user(&address.user).dbname(&address.database).application_name(&address.application);
    config.password(password.unwrap_or_default()).channel_binding(address.tls.binding);
    let options = address.all_options();
    if !options.is_empty() {
        config.options(options);
    }
    config
}

/// What ties a login to the certificate that was shown, so that it is no use to a go-between.
pub(super) struct Binding(Option<Vec<u8>>);

/// A line that is encrypted already, as the driver wants to see it.
pub(super) struct Bound<S>(S, Binding);

impl Binding {
    pub fn of(line: &TlsStream<TcpStream>) -> Binding {
        Binding(
            line.get_ref().1.peer_certificates().and_then(|all| certificate::binding(all.first()?)),
        )
    }

    pub async fn log_in<S: Line>(
        self,
        line: S,
        login: &Login<'_>,
    ) -> Result<(Client, Connection<S, Bound<S>>), Failure> {
        let mut config = config(login);
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        Ok(config.connect_raw(line, self).await?)
    }
}

impl<S: Line> TlsConnect<S> for Binding {
    type Stream = Bound<S>;
    type Error = io::Error;
    type Future = Ready<io::Result<Bound<S>>>;

    fn connect(self, line: S) -> Self::Future {
        ready(Ok(Bound(line, self)))
    }
}

impl<S: Line> tokio_postgres::tls::TlsStream for Bound<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.1.0.clone().map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

impl<S: Line> AsyncRead for Bound<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, into)
    }
}

impl<S: Line> AsyncWrite for Bound<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
