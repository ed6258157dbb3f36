//! Turns a URL into connections, with the meaning that sqlx gives the same URL.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::sync::Notify;
use tokio_postgres::config::SslMode;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::error::{Error, cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Connector {
    config: Config,
    tls: MakeRustlsConnect,
    /// Where the server is, with no secret in it.
    address: String,
}

/// An open connection. Dropping it closes the socket, even in the middle of a result.
pub(super) struct Session {
    pub client: Client,
    /// Signalled by a notification, and when the connection ends.
    pub notified: Arc<Notify>,
    _driver: AbortOnDropHandle<()>,
}

impl Connector {
    pub fn new(url: &str) -> Result<Connector, Error> {
        let invalid = |why: String| Error::Refused(format!("the database URL is not valid: {why}"));
        let url = Url::parse(url).map_err(|error| invalid(error.to_string()))?;
        if !matches!(url.scheme(), "postgres" | "postgresql") {
            return Err(invalid("it must start with postgres://".into()));
        }
        let options = PgConnectOptions::from_url(&url).map_err(|e| invalid(e.to_string()))?;
        let host = match options.get_socket() {
            Some(directory) => directory.to_string_lossy().into_owned(),
            None => options.get_host().trim_matches(['[', ']']).to_owned(),
        };
        let mode = if host.starts_with('/') { PgSslMode::Disable } else { options.get_ssl_mode() };
        let mut config = Config::new();
        config
            .host(&host)
            .port(options.get_port())
            .user(options.get_username())
            .application_name(options.get_application_name().unwrap_or("watchword"))
            .keepalives_idle(Duration::from_secs(10))
            .keepalives_interval(Duration::from_secs(5))
            .keepalives_retries(3)
            .tcp_user_timeout(Duration::from_secs(25))
            .ssl_mode(match mode {
                PgSslMode::Disable => SslMode::Disable,
                PgSslMode::Allow | PgSslMode::Prefer => SslMode::Prefer,
                _ => SslMode::Require,
            });
        if let Some(address) = parameter(&url, &["hostaddr"], "PGHOSTADDR") {
            config.hostaddr(address.parse().map_err(|e| invalid(format!("hostaddr: {e}")))?);
        }
        if let Some(database) = options.get_database() {
            config.dbname(database);
        }
        if let Some(settings) = options.get_options() {
            config.options(settings);
        }
        if let Some(password) = password(&options) {
            config.password(password);
        }
        let tls = tls(&url, mode)
            .map_err(|why| Error::Refused(format!("cannot set up TLS for the database: {why}")))?;
        let address = format!("{host}:{}", options.get_port());
        Ok(Connector { config, tls: MakeRustlsConnect::new(tls), address })
    }

    pub async fn open(&self) -> Result<Session, Error> {
        let session = self.open_bare().await?;
        session.client.batch_execute(include_str!("sql/session.sql")).await?;
        Ok(session)
    }

    /// A connection on which nothing has been set.
    pub async fn open_bare(&self) -> Result<Session, Error> {
        let failed = |why: String| {
            Error::Connection(format!("cannot connect to PostgreSQL at {}: {why}", self.address))
        };
        let connecting = self.config.connect(self.tls.clone());
        let (client, mut connection) = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .map_err(|_| failed(format!("no answer within {} seconds", CONNECT_TIMEOUT.as_secs())))?
            .map_err(|error| failed(cause(&error)))?;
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

/// sqlx also looks in `PGPASSWORD` and `.pgpass`, but shows what it found only as part of a URL.
fn password(options: &PgConnectOptions) -> Option<String> {
    let url = options.clone().host("host").username("user").to_url_lossy();
    let (decoded, _) = url::form_urlencoded::parse(url.password()?.as_bytes()).next()?;
    Some(decoded.into_owned())
}

fn parameter(url: &Url, names: &[&str], variable: &str) -> Option<String> {
    let given = url.query_pairs().filter(|(name, _)| names.contains(&name.as_ref())).last();
    given.map(|(_, value)| value.into_owned()).or_else(|| std::env::var(variable).ok())
}

/// A setting is a file's name or the PEM text itself.
fn pem(setting: &str) -> Result<Vec<u8>, String> {
    if setting.trim_start().starts_with("-----BEGIN") {
        return Ok(setting.into());
    }
    std::fs::read(setting).map_err(|error| format!("{setting}: {error}"))
}

fn certificates(setting: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let read: Result<_, _> = CertificateDer::pem_slice_iter(&pem(setting)?).collect();
    read.map_err(|error| format!("a certificate is not valid PEM: {error}"))
}

fn tls(url: &Url, mode: PgSslMode) -> Result<ClientConfig, String> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let root = parameter(url, &["sslrootcert", "ssl-root-cert", "ssl-ca"], "PGSSLROOTCERT");
    // As in libpq, `require` with a root certificate means `verify-ca`.
    let verify = matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull)
        || matches!(mode, PgSslMode::Require) && root.is_some();
    let mut roots = RootCertStore::empty();
    if verify {
        roots.add_parsable_certificates(match root.as_deref() {
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(setting) => certificates(setting)?,
        });
        if roots.is_empty() {
            return Err("no root certificate was found; name one with sslrootcert".into());
        }
    }
    let verifier = Verifier {
        roots: verify.then_some(roots),
        check_name: matches!(mode, PgSslMode::VerifyFull),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let certificate = parameter(url, &["sslcert", "ssl-cert"], "PGSSLCERT");
    match (certificate, parameter(url, &["sslkey", "ssl-key"], "PGSSLKEY")) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_slice(&pem(&key)?)
                .map_err(|_| "sslkey holds no private key")?;
            builder
                .with_client_auth_cert(certificates(&certificate)?, key)
                .map_err(|e| e.to_string())
        }
        _ => Err("sslcert and sslkey must be given together".into()),
    }
}

/// Checks as much of the server's certificate as `sslmode` asks for.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
            if self.check_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
