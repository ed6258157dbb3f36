//! A certificate for 127.0.0.1 that has signed itself.

use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;

pub struct Identity {
    /// A PEM file, which also serves as `SSL_CERT_FILE`.
    pub certificate: NamedTempFile,
    pub key: NamedTempFile,
    pub acceptor: TlsAcceptor,
}

impl Identity {
    pub fn new() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let [certificate, key] = [made.cert.pem(), made.signing_key.serialize_pem()].map(|text| {
            let file = NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            file
        });
        let private = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let config = rustls::ServerConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![made.cert.into()], private).unwrap();
        Self { certificate, key, acceptor: TlsAcceptor::from(Arc::new(config)) }
    }
}
