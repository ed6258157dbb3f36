//! Makes a connection as libpq does: which host, encrypted or not, and when to give up. A driver is
//! told the one socket to use, or is handed a line that is secured already.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rand::seq::SliceRandom;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_rustls::client::TlsStream;

use super::address::{Host, Wanted};
use super::tls::Security;
use super::{Address, Error};

pub(super) const REPLACED: &str =
    "the database has been made anew, and Watchword is setting itself up in it";

/// One socket of one host.
pub(super) enum Peer {
    Tcp(SocketAddr),
    /// A directory and a port.
    Unix(PathBuf, u16),
}

/// Who logs in.
pub(super) struct Login<'a> {
    pub address: &'a Address,
    pub password: Option<&'a str>,
}

pub(super) trait Driver: Sized + Send {
    fn plain(peer: &Peer, login: &Login) -> impl Future<Output = Result<Self, Failure>> + Send;

    fn encrypted(
        line: TlsStream<TcpStream>,
        security: Security,
        login: &Login,
    ) -> impl Future<Output = Result<Self, Failure>> + Send;

    /// Runs statements, and gives the first column of their first row, which is text.
    fn text(&mut self, sql: &str) -> impl Future<Output = Result<Option<String>, Failure>> + Send;
}

/// Why there is no connection.
pub(super) enum Failure {
    /// The next host may do.
    Away(String),
    /// The server has no room for another connection of ours.
    Full(String),
    /// The server said no, with this SQLSTATE if it was more than a failure to agree.
    Refused(String, Option<String>),
    /// Of what was done on the new connection.
    Unfit(Error),
}

impl Failure {
    pub fn of_server(code: &str, message: &str) -> Failure {
        // The second is PgBouncer's.
        if code == SqlState::TOO_MANY_CONNECTIONS.code() || message.contains("max_client_conn") {
            Failure::Full(message.into())
        } else if code == SqlState::CANNOT_CONNECT_NOW.code() {
            Failure::Away(message.into())
        } else {
            Failure::Refused(message.into(), Some(code.into()))
        }
    }

    pub fn reason(&self) -> String {
        match self {
            Failure::Away(why) | Failure::Full(why) | Failure::Refused(why, _) => why.clone(),
            Failure::Unfit(error) => error.to_string(),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Away(error.to_string())
    }
}

impl Address {
    /// A connection on which `settings` have been made. With none, nothing is run or set.
    pub(super) async fn connect<D: Driver>(&self, settings: &str) -> Result<D, Failure> {
        let mut connection = self.dial::<D>().await?;
        if settings.is_empty() {
            return Ok(connection);
        }
        // Our own statements run on another path, so the user's is kept for theirs.
        let path = self.schema.as_ref().map_or(
            "pg_catalog.current_setting('search_path')".into(),
            |name| {
                format!(
                    "pg_catalog.quote_ident(E'{}')",
                    name.replace('\\', "\\\\").replace('\'', "''")
                )
            },
        );
        let settings =
            format!("SELECT pg_catalog.set_config('watchword.path', {path}, false); {settings}");
        // A pooler lets a client in, and keeps it waiting while its pool is full.
        let full = |_| {
            Failure::Full(
                "a new connection is not answered, as when a pooler's pool is full".into(),
            )
        };
        timeout(self.timeout, connection.text(&settings)).await.map_err(full)??;
        if let Some((sql, answer)) = self.pinned.get() {
            let gone = [SqlState::UNDEFINED_TABLE, SqlState::INSUFFICIENT_PRIVILEGE];
            let is_same = match timeout(self.timeout, connection.text(sql))
                .await
                .map_err(|_| self.silent())?
            {
                Err(Failure::Refused(_, Some(code)))
                    if gone.contains(&SqlState::from_code(&code)) =>
                {
                    false
                }
                found => found? == *answer,
            };
            if !is_same {
                self.replaced.cancel();
                return Err(Failure::Unfit(Error::Connection(REPLACED.into())));
            }
        }
        Ok(connection)
    }

    async fn dial<D: Driver>(&self) -> Result<D, Failure> {
        let mut hosts = Vec::from_iter(&self.hosts);
        if self.shuffles {
            hosts.shuffle(&mut rand::thread_rng());
        }
        let mut reasons = Vec::new();
        for wanted in self.wanted {
            reasons.clear();
            for &host in &hosts {
                match self.dial_host(host, *wanted).await {
                    Err(Failure::Away(why)) if hosts.len() > 1 => {
                        reasons.push(format!("{host}: {why}"))
                    }
                    Err(Failure::Away(why)) => reasons.push(why),
                    done => return done,
                }
            }
        }
        Err(Failure::Away(reasons.join(", and ")))
    }

    async fn dial_host<D: Driver>(&self, host: &Host, wanted: Wanted) -> Result<D, Failure> {
        let peers = match host.ip {
            Some(ip) => vec![Peer::Tcp((ip, host.port).into())],
            None if host.name.starts_with('/') => vec![Peer::Unix((&host.name).into(), host.port)],
            None => {
                let found = timeout(self.timeout, lookup_host((&*host.name, host.port))).await;
                found.map_err(|_| self.silent())??.map(Peer::Tcp).collect()
            }
        };
        let mut last = Failure::Away("its name has no address".into());
        for peer in peers {
            let attempt = async { check(self.log_in(host, &peer).await?, wanted).await };
            match timeout(self.timeout, attempt).await.unwrap_or_else(|_| Err(self.silent())) {
                Err(failure @ Failure::Away(_)) => last = failure,
                done => return done,
            }
        }
        Err(last)
    }

    async fn log_in<D: Driver>(&self, host: &Host, peer: &Peer) -> Result<D, Failure> {
        let password = self.password(host);
        let login =
            Login { address: self, password: password.as_ref().ok().and_then(Option::as_deref) };
        let (tries, mut reasons) = (self.tls.tries(matches!(peer, Peer::Unix(..))), Vec::new());
        for &is_encrypted in &tries {
            let outcome = match peer {
                Peer::Tcp(at) if is_encrypted => {
                    match self.tls.start(tcp(*at).await?, &host.name).await {
                        Ok(Some((line, security))) => D::encrypted(line, security, &login).await,
                        Ok(None) if tries.len() > 1 => continue,
                        Ok(None) => Err(Failure::Refused(
                            "the server has no TLS, which the URL requires".into(),
                            None,
                        )),
                        Err(why) => Err(Failure::Refused(why, None)),
                    }
                }
                _ => D::plain(peer, &login).await,
            };
            match outcome {
                Err(Failure::Refused(why, code)) => {
                    reasons.push(why);
                    // The other way could change only whether we are let in.
                    if code.is_some_and(|code| !code.starts_with("28") && !code.starts_with("08")) {
                        break;
                    }
                }
                done => return done,
            }
        }
        if tries.is_empty() {
            reasons.push(
                "channel_binding=require needs TLS, which this connection cannot have".into(),
            );
        }
        reasons.extend(password.err());
        reasons.dedup();
        Err(Failure::Refused(reasons.join(", and "), None))
    }

    fn silent(&self) -> Failure {
        Failure::Away(format!("no answer within {} seconds", self.timeout.as_secs()))
    }
}

async fn check<D: Driver>(mut connection: D, wanted: Wanted) -> Result<D, Failure> {
    const READ_ONLY: &str = "SELECT pg_catalog.current_setting('transaction_read_only')";
    const STANDBY: &str = "SELECT pg_catalog.pg_is_in_recovery()::pg_catalog.text";
    let (sql, answer, otherwise) = match wanted {
        Wanted::Any => return Ok(connection),
        Wanted::ReadWrite => (READ_ONLY, "off", "read-only"),
        Wanted::ReadOnly => (READ_ONLY, "on", "not read-only"),
        Wanted::Primary => (STANDBY, "false", "a standby"),
        Wanted::Standby => (STANDBY, "true", "not a standby"),
    };
    match connection.text(sql).await?.as_deref() == Some(answer) {
        true => Ok(connection),
        false => Err(Failure::Away(format!("it is {otherwise}, against target_session_attrs"))),
    }
}

/// A socket that notices within half a minute that its peer is gone.
pub(super) async fn tcp(at: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(at).await?;
    stream.set_nodelay(true)?;
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(10));
    let probes = probes.with_interval(Duration::from_secs(5)).with_retries(3);
    SockRef::from(&stream).set_tcp_keepalive(&probes)?;
    #[cfg(target_os = "linux")]
    SockRef::from(&stream).set_tcp_user_timeout(Some(Duration::from_secs(25)))?;
    Ok(stream)
}
