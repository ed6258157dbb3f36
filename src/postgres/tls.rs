//! What a URL's TLS parameters mean, and the handshake that they ask for.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::config::ChannelBinding;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::certificate::{Trust, Verifier};
use super::parameters::{Parameters, home_file};

const SYSTEM: &str = "system";
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// How a connection is protected.
#[derive(Clone, Copy)]
pub enum Security {
    /// In the clear, on a Unix socket or on loopback.
    Local,
    Plain,
    /// With whoever answered.
    Encrypted,
    /// A trusted authority has signed the server's certificate.
    Authority,
    /// That certificate also names the host.
    Full,
}

/// A certificate or a key is a file's name or the PEM text itself.
#[derive(Clone)]
pub(super) struct Tls {
    mode: Mode,
    pub binding: ChannelBinding,
    root: Option<String>,
    revoked: Option<String>,
    sends_certificate: bool,
    certificate: Option<String>,
    key: Option<String>,
    /// The lowest and the highest `x` of TLS 1.x.
    versions: (u8, u8),
    sends_name: bool,
    /// Whether the handshake starts without asking, which PostgreSQL takes from version 17 on.
    is_direct: bool,
}

impl Tls {
    pub fn of(given: &Parameters) -> Result<Tls, String> {
        use Mode::*;
        let text = |name| given.get(name).map(String::from);
        let modes = [
            ("disable", Disable),
            ("allow", Allow),
            ("prefer", Prefer),
            ("require", Require),
            ("verify-ca", VerifyCa),
            ("verify-full", VerifyFull),
        ];
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let versions = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
        let flag = |name, no, yes| given.choice(name, &[(no, false), (yes, true)]);
        let is_system = given.get("sslrootcert") == Some(SYSTEM);
        let tls = Tls {
            mode: given.choice("sslmode", &modes)?.unwrap_or(if is_system {
                VerifyFull
            } else {
                Prefer
            }),
            binding: given.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer),
            root: text("sslrootcert"),
            revoked: text("sslcrl"),
            sends_certificate: flag("sslcertmode", "disable", "allow")?.unwrap_or(true),
            certificate: text("sslcert"),
            key: text("sslkey"),
            versions: (
                given.choice("ssl_min_protocol_version", &versions)?.unwrap_or(2),
                given.choice("ssl_max_protocol_version", &versions)?.unwrap_or(3),
            ),
            sends_name: flag("sslsni", "0", "1")?.unwrap_or(true),
            is_direct: flag("sslnegotiation", "postgres", "direct")?.unwrap_or(false),
        };
        if is_system && tls.mode != VerifyFull {
            let why = "with sslrootcert=system and a weak sslmode, anybody's certificate would pass; \
                use sslmode=verify-full";
            return Err(why.into());
        }
        if tls.is_direct && tls.mode < Require {
            return Err("sslnegotiation=direct needs sslmode=require or stronger".into());
        }
        Ok(tls)
    }

    /// The ways to try a server, in order: whether each is encrypted.
    pub fn tries(&self, is_socket: bool) -> Vec<bool> {
        let tries: &[bool] = match self.mode {
            _ if is_socket => &[false],
            Mode::Disable => &[false],
            Mode::Allow => &[false, true],
            Mode::Prefer => &[true, false],
            _ => &[true],
        };
        let may_be_plain = self.binding != ChannelBinding::Require;
        tries.iter().copied().filter(|is_encrypted| *is_encrypted || may_be_plain).collect()
    }

    /// Gives `None` if the server has no TLS.
    pub async fn start(
        &self,
        mut socket: TcpStream,
        host: &str,
    ) -> Result<Option<(TlsStream<TcpStream>, Security)>, String> {
        if !self.is_direct {
            socket.write_all(&SSL_REQUEST).await.map_err(|error| error.to_string())?;
            // One byte only, so that nothing sent in the clear is taken as the server's later.
            match socket.read_u8().await.map_err(|error| error.to_string())? {
                b'S' => {}
                b'N' => return Ok(None),
                _ => return Err("the server answered the request for TLS with an error".into()),
            }
        }
        let set_up = self.trust().and_then(|trust| {
            let security = match (&trust, self.mode) {
                (None, _) => Security::Encrypted,
                (Some(_), Mode::VerifyFull) => Security::Full,
                (Some(_), _) => Security::Authority,
            };
            Ok((self.config(trust, host)?, security))
        });
        let (config, security) = set_up.map_err(|why| format!("cannot set up TLS: {why}"))?;
        // This name is only sent. The verifier has its own, which need not be as well formed.
        let name = ServerName::try_from(host.to_owned());
        let name = name.unwrap_or(std::net::Ipv4Addr::UNSPECIFIED.into());
        let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await;
        Ok(Some((stream.map_err(|error| format!("TLS failed: {error}"))?, security)))
    }

    /// As in libpq, a file of roots is used whatever the mode.
    fn trust(&self) -> Result<Option<Trust>, String> {
        static OF_SYSTEM: LazyLock<Vec<CertificateDer<'static>>> =
            LazyLock::new(|| rustls_native_certs::load_native_certs().certs);
        let roots = match (or_usual(&self.root, "root.crt").as_deref(), self.mode) {
            (Some(SYSTEM), _) | (None, Mode::VerifyFull) => OF_SYSTEM.clone(),
            (Some(root), mode) if mode >= Mode::Require || exists(root) => read_all(root)?,
            (None, Mode::VerifyCa) => Vec::new(),
            _ => return Ok(None),
        };
        if roots.is_empty() {
            return Err("no root certificate was found; name one with sslrootcert".into());
        }
        let revoked = or_usual(&self.revoked, "root.crl").map(|lists| read_all(&lists));
        Trust::new(&roots, &revoked.transpose()?.unwrap_or_default()).map(Some)
    }

    fn config(&self, trust: Option<Trust>, host: &str) -> Result<ClientConfig, String> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = Verifier {
            trust,
            host: (self.mode == Mode::VerifyFull).then(|| host.into()),
            algorithms: provider.signature_verification_algorithms,
        };
        let versions = [(2, &TLS12), (3, &TLS13)].into_iter();
        let versions = versions.filter(|(x, _)| (self.versions.0..=self.versions.1).contains(x));
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&Vec::from_iter(versions.map(|(_, version)| version)))
            .or(Err("the URL allows neither TLS 1.2 nor 1.3"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let chain = or_usual(&self.certificate, "postgresql.crt");
        let mut config = match chain.filter(|chain| self.sends_certificate && exists(chain)) {
            None => builder.with_no_client_auth(),
            Some(chain) => {
                let key = or_usual(&self.key, "postgresql.key").ok_or("sslcert needs an sslkey")?;
                let key = read_all::<PrivateKeyDer>(&key)?.pop();
                let key = key.ok_or("sslkey holds no private key, or an encrypted one")?;
                let key =
                    provider.key_provider.load_private_key(key).map_err(|it| it.to_string())?;
                // The usual way to give a certificate refuses one of version 1.
                let own = SingleCertAndKey::from(CertifiedKey::new(read_all(&chain)?, key));
                builder.with_client_cert_resolver(Arc::new(own))
            }
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }
}

/// The setting, or else libpq's usual file for it.
fn or_usual(setting: &Option<String>, name: &str) -> Option<String> {
    let text = |file: PathBuf| file.to_string_lossy().into_owned();
    setting.clone().or_else(|| home_file(&format!(".postgresql/{name}")).map(text))
}

fn is_pem(setting: &str) -> bool {
    setting.trim_start().starts_with("-----BEGIN")
}

fn exists(setting: &str) -> bool {
    is_pem(setting) || Path::new(setting).exists()
}

fn read_all<T: PemObject>(setting: &str) -> Result<Vec<T>, String> {
    let pem = match is_pem(setting) {
        true => setting.into(),
        false => std::fs::read(setting).map_err(|error| format!("{setting}: {error}"))?,
    };
    let read: Result<_, _> = T::pem_slice_iter(&pem).collect();
    read.map_err(|error| format!("a certificate or key is not valid PEM: {error}"))
}
