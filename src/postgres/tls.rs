//! What a URL's TLS parameters mean. They are read once, and handed to both drivers.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use sqlx::postgres::{PgConnectOptions, PgSslMode};

/// Gives sqlx's options with the mode and the certificates settled, and the same for tokio-postgres.
/// `parameter` looks a setting up by its names in a URL, or else by its environment variable.
pub(super) fn set_up(
    mut options: PgConnectOptions,
    is_socket: bool,
    parameter: impl Fn(&[&str], &str) -> Option<String>,
) -> Result<(PgConnectOptions, ClientConfig), String> {
    let root = parameter(&["sslrootcert", "ssl-root-cert", "ssl-ca"], "PGSSLROOTCERT");
    // As in libpq, where sqlx by itself would differ.
    let mode = match options.get_ssl_mode() {
        _ if is_socket => PgSslMode::Disable,
        PgSslMode::Allow => PgSslMode::Prefer,
        PgSslMode::Require if root.is_some() => PgSslMode::VerifyCa,
        mode => mode,
    };
    options = options.ssl_mode(mode);
    let mut roots = None;
    if matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull) {
        let (store, pem) = trusted(root.as_deref())?;
        // sqlx adds the public authorities that it has built in, and cannot be told not to.
        (roots, options) = (Some(store), options.ssl_root_cert_from_pem(pem.into()));
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        roots,
        check_name: matches!(mode, PgSslMode::VerifyFull),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let chain = parameter(&["sslcert", "ssl-cert"], "PGSSLCERT");
    match (chain, parameter(&["sslkey", "ssl-key"], "PGSSLKEY")) {
        (None, None) => Ok((options, builder.with_no_client_auth())),
        (Some(chain), Some(key)) => {
            let (chain, key) = (pem(&chain)?, pem(&key)?);
            let der = PrivateKeyDer::from_pem_slice(&key).or(Err("sslkey holds no private key"))?;
            let config = builder.with_client_auth_cert(certificates(&chain)?, der);
            let options = options.ssl_client_cert_from_pem(chain).ssl_client_key_from_pem(key);
            Ok((options, config.map_err(|error| error.to_string())?))
        }
        _ => Err("sslcert and sslkey must be given together".into()),
    }
}

/// The root certificates that `sslrootcert` names, or else the system's, and the same as PEM.
fn trusted(setting: Option<&str>) -> Result<(RootCertStore, String), String> {
    let found = match setting {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(setting) => certificates(&pem(setting)?)?,
    };
    let (mut store, mut pem) = (RootCertStore::empty(), String::new());
    for root in found.into_iter().filter(|root| store.add(root.clone()).is_ok()) {
        let root = STANDARD.encode(root);
        pem += &format!("-----BEGIN CERTIFICATE-----\n{root}\n-----END CERTIFICATE-----\n");
    }
    if store.is_empty() {
        return Err("no root certificate was found; name one with sslrootcert".into());
    }
    Ok((store, pem))
}

/// A setting is a file's name or the PEM text itself.
fn pem(setting: &str) -> Result<Vec<u8>, String> {
    if setting.trim_start().starts_with("-----BEGIN") {
        return Ok(setting.into());
    }
    std::fs::read(setting).map_err(|error| format!("{setting}: {error}"))
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let read: Result<_, _> = CertificateDer::pem_slice_iter(pem).collect();
    read.map_err(|error| format!("a certificate is not valid PEM: {error}"))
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
