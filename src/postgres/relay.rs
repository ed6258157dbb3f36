//! A connection of sqlx, which cannot be handed a socket or told whom to trust.
//!
//! In the clear it goes straight to the socket that was chosen. An encrypted line is made and logged
//! in to by us, and sqlx reaches it through a port on loopback that takes this one connection.

use std::io;
use std::net::Ipv4Addr;

use futures_util::future::BoxFuture;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, Row};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::client::TlsStream;
use url::Url;

use super::dial::{Driver, Failure, Login, Peer};
use super::lender;
use super::session::Binding;
use super::tls::Security;
use crate::task::spawn;

const BUFFER: usize = 64 << 10;
/// The messages AuthenticationOk and ReadyForQuery.
const WELCOME: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";

impl Driver for PgConnection {
    async fn plain(peer: &Peer, login: &Login<'_>) -> Result<PgConnection, Failure> {
        Ok(options(peer, login)?.connect().await?)
    }

    async fn encrypted(
        mut line: TlsStream<TcpStream>,
        _security: Security,
        login: &Login<'_>,
    ) -> Result<PgConnection, Failure> {
        // Never having been polled, the other driver leaves the line ready for a first query.
        drop(Binding::of(&line).log_in(&mut line, login).await?);
        let door = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let secret = format!("{:032x}", rand::random::<u128>());
        let options = options(&Peer::Tcp(door.local_addr()?), &Login { password: None, ..*login })?;
        let options = options.username(&secret);
        let (connection, mut near) =
            tokio::try_join!(options.connect(), async { Ok(admit(&door, &secret).await?) })?;
        // It ends when either side does.
        spawn(
            async move { copy_bidirectional_with_sizes(&mut near, &mut line, BUFFER, BUFFER).await },
        );
        Ok(connection)
    }

    async fn text(&mut self, sql: &str) -> Result<Option<String>, Failure> {
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(self).await?;
        Ok(rows.first().map(|row| row.try_get_unchecked(0)).transpose()?.flatten())
    }
}

/// Overrules all that sqlx takes from the environment.
fn options(peer: &Peer, Login { address, password }: &Login) -> Result<PgConnectOptions, Failure> {
    // A URL is the only way to give it `options` as they are.
    let mut url = Url::parse("postgres://:-@localhost").map_err(io::Error::other)?;
    url.query_pairs_mut().extend_pairs(address.options.iter().map(|options| ("options", options)));
    let options = PgConnectOptions::from_url(&url)?
        .ssl_mode(PgSslMode::Disable)
        .username(&address.user)
        .password(password.unwrap_or_default())
        .database(&address.database)
        .application_name(&address.application)
        // A pooler would refuse it at the start.
        .extra_float_digits(None)
        .disable_statement_logging();
    Ok(match peer {
        Peer::Tcp(at) => options.hostaddr(at.ip()).port(at.port()),
        Peer::Unix(dir, port) => options.socket(dir).port(*port),
    })
}

/// Takes the first caller that gives `secret` as its user's name.
async fn admit(door: &TcpListener, secret: &str) -> io::Result<TcpStream> {
    loop {
        let (mut caller, _) = door.accept().await?;
        let mut startup = vec![0; caller.read_u32().await?.clamp(4, 1 << 16) as usize - 4];
        caller.read_exact(&mut startup).await?;
        if startup.split(|byte| *byte == 0).any(|word| word.ct_eq(secret.as_bytes()).into()) {
            caller.set_nodelay(true)?;
            caller.write_all(WELCOME).await?;
            return Ok(caller);
        }
    }
}

impl lender::Connection for PgConnection {
    /// Only a statement shows that.
    fn is_closed(&self) -> bool {
        false
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move { drop(Connection::close(*self).await) })
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Failure {
        match error {
            sqlx::Error::Database(db) => {
                Failure::of_server(&db.code().unwrap_or_default(), db.message())
            }
            sqlx::Error::Io(error) => error.into(),
            other => Failure::Refused(other.to_string(), None),
        }
    }
}
