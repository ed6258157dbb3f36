//! Reads a database's URL, once, into the settings of both drivers.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::sync::Notify;
use tokio_postgres::config::SslMode;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::budget::CONNECT_TIMEOUT;
use super::error::{Error, cause};
use super::tls;

/// The settings of every connection to a source.
pub(super) const SESSION: &str = include_str!("session.sql");

/// Where a database is, and how to log in to it.
#[derive(Clone)]
pub struct Address {
    options: PgConnectOptions,
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    /// The host and the port, with no secret in them.
    place: String,
}

/// A connection outside any pool. Dropping it closes the socket, even in the middle of a result.
pub struct Session {
    pub client: Client,
    /// Signalled by a notification, and when the connection ends.
    pub notified: Arc<Notify>,
    _driver: AbortOnDropHandle<()>,
}

/// Checks a URL's form, without reading the certificates that it names. sqlx fills in what it leaves
/// out, from the `PG` variables and `.pgpass`. An error never holds the password.
pub fn read_url(text: &str) -> Result<(Url, PgConnectOptions), Error> {
    const FORM: &str = "the database URL must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
        with special characters percent-encoded";
    let url = Url::parse(text).map_err(|error| Error::Refused(format!("{FORM}: {error}")))?;
    // An `@` after the host is the end of a password that was cut at a `/`, `?` or `#`. Going on
    // would show its pieces as a port or a database name.
    let cut = url.path().contains('@')
        || url.fragment().is_some()
        || url.query_pairs().any(|(name, _)| name.contains('@'));
    if !matches!(url.scheme(), "postgres" | "postgresql") || url.cannot_be_a_base() || cut {
        return Err(Error::Refused(FORM.into()));
    }
    let options = PgConnectOptions::from_url(&url).map_err(|error| {
        let why = std::error::Error::source(&error).unwrap_or(&error);
        Error::Refused(format!("the database URL has a bad parameter: {why}"))
    })?;
    Ok((url, options))
}

impl Address {
    pub fn parse(text: &str) -> Result<Address, Error> {
        let (url, options) = read_url(text)?;
        let parameter = |names: &[&str], variable: &str| {
            let given = url.query_pairs().filter(|(name, _)| names.contains(&name.as_ref())).last();
            given.map(|(_, value)| value.into_owned()).or_else(|| std::env::var(variable).ok())
        };
        let host = match options.get_socket() {
            Some(directory) => directory.to_string_lossy().into_owned(),
            None => options.get_host().trim_matches(['[', ']']).to_owned(),
        };
        let is_socket = options.get_socket().is_some() || host.starts_with('/');
        let name = options.get_application_name().unwrap_or("watchword").to_owned();
        let (password, options) =
            (password(&options), options.application_name(&name).disable_statement_logging());
        let (options, tls) = tls::set_up(options, is_socket, parameter)
            .map_err(|why| Error::Refused(format!("cannot set up TLS for the database: {why}")))?;

        let mut config = Config::new();
        config
            .host(&host)
            .port(options.get_port())
            .user(options.get_username())
            .application_name(name)
            .keepalives_idle(Duration::from_secs(10))
            .keepalives_interval(Duration::from_secs(5))
            .keepalives_retries(3)
            .tcp_user_timeout(Duration::from_secs(25))
            .ssl_mode(match options.get_ssl_mode() {
                PgSslMode::Disable => SslMode::Disable,
                PgSslMode::Prefer => SslMode::Prefer,
                _ => SslMode::Require,
            });
        let ip = parameter(&["hostaddr"], "PGHOSTADDR").and_then(|ip| ip.parse().ok());
        if let Some(ip) = ip.filter(|_| !is_socket) {
            config.hostaddr(ip);
        }
        if let Some(database) = options.get_database() {
            config.dbname(database);
        }
        if let Some(settings) = options.get_options() {
            config.options(settings);
        }
        if let Some(password) = password {
            config.password(password);
        }
        let place = format!("{host}:{}", options.get_port());
        Ok(Address { options, config, tls: MakeRustlsConnect::new(tls), place })
    }

    pub fn for_sqlx(&self) -> &PgConnectOptions {
        &self.options
    }

    /// The error for a connection that could not be made.
    pub fn unreachable(&self, why: impl Display) -> Error {
        Error::Connection(format!("cannot connect to PostgreSQL at {}: {why}", self.place))
    }

    pub(super) fn silent(&self) -> Error {
        self.unreachable(format!("no answer within {} seconds", CONNECT_TIMEOUT.as_secs()))
    }

    pub async fn open(&self) -> Result<Session, Error> {
        let session = self.open_without_settings().await?;
        session.client.batch_execute(SESSION).await?;
        Ok(session)
    }

    pub async fn open_without_settings(&self) -> Result<Session, Error> {
        let connecting = self.config.connect(self.tls.clone());
        let (client, mut connection) = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .map_err(|_| self.silent())?
            .map_err(|error| self.unreachable(cause(&error)))?;
        let notified = Arc::new(Notify::new());
        let notify = notified.clone();
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) =
                std::future::poll_fn(|cx| connection.poll_message(cx)).await
            {
                if let AsyncMessage::Notification(_) = message {
                    notify.notify_one();
                }
            }
            drop(connection);
            notify.notify_one();
        }));
        Ok(Session { client, notified, _driver: driver })
    }
}

/// sqlx shows the password that it found only as part of a URL.
fn password(options: &PgConnectOptions) -> Option<Vec<u8>> {
    let url = options.clone().host("host").username("user").to_url_lossy();
    Some(percent_decode_str(url.password()?).collect())
}
