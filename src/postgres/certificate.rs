//! Judges a server's certificate as libpq does. rustls alone knows only the web's kind, and the
//! recipes in PostgreSQL's manual make others: of version 1, marked as an authority, or named only
//! by their common name.

use std::net::IpAddr;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, ServerName, SignatureVerificationAlgorithm,
    UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::Certificate;
use x509_cert::crl::CertificateList;
use x509_cert::der::oid::db::rfc4519::CN;
use x509_cert::der::oid::db::rfc5280 as known;
use x509_cert::der::oid::db::rfc5912 as signed;
use x509_cert::der::{AnyRef, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

/// The most authorities above a certificate that rustls cannot judge.
const DEPTH: u8 = 4;

/// What the URL's files hold.
#[derive(Debug)]
pub(super) struct Trust {
    /// Those that signed themselves. A chain must end in one.
    roots: Vec<Read>,
    /// The others, which only help to get there.
    links: Vec<Read>,
    revoked: Vec<CertificateList>,
}

#[derive(Clone, Debug)]
struct Read {
    der: CertificateDer<'static>,
    parts: Certificate,
}

/// Checks as much of the server's certificate as the URL asks for.
#[derive(Debug)]
pub(super) struct Verifier {
    pub trust: Option<Trust>,
    pub host: Option<String>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn new(
        certificates: &[CertificateDer],
        revoked: &[CertificateRevocationListDer],
    ) -> Result<Trust, String> {
        let read = certificates.iter().filter_map(|der| Read::new(der).ok());
        let (roots, links) = read.partition(|it| it.is_named_by(it));
        let revoked: Result<_, _> =
            revoked.iter().map(|it| CertificateList::from_der(it)).collect();
        let revoked = revoked.or(Err("sslcrl is not a revocation list of version 2"))?;
        Ok(Trust { roots, links, revoked })
    }

    /// Gives whether an authority that may be above it limits the names that it vouches for.
    fn check(
        &self,
        own: &Read,
        sent: &[Read],
        now: UnixTime,
        all: Algorithms,
    ) -> Result<bool, Error> {
        let roots = Vec::from_iter(self.roots.iter().filter(|root| root.is_valid_at(now)));
        let links = Vec::from_iter(sent.iter().chain(&self.links));
        if !own.is_valid_at(now) {
            return Err(CertificateError::Expired.into());
        }
        match ParsedCertificate::try_from(&own.der) {
            _ if roots.iter().any(|root| root.der == own.der) => {}
            Ok(parsed) if own.authority().is_none() => {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(roots.iter().map(|root| root.der.clone()));
                let links = Vec::from_iter(links.iter().map(|link| link.der.clone()));
                verify_server_cert_signed_by_trust_anchor(&parsed, &store, &links, now, all)?;
            }
            _ if own.leads_to(&roots, &links, 0, now, all) => {}
            _ => return Err(CertificateError::UnknownIssuer.into()),
        }
        self.check_revocation(own, &links, now)?;
        let is_limited =
            |it: &&Read| it.extensions().any(|it| it.extn_id == known::ID_CE_NAME_CONSTRAINTS);
        Ok(roots.iter().chain(&links).any(is_limited))
    }

    fn check_revocation(&self, own: &Read, links: &[&Read], now: UnixTime) -> Result<(), Error> {
        let lists_on = |it: &Read| {
            let lists = self.revoked.iter().map(|list| &list.tbs_cert_list);
            Vec::from_iter(lists.filter(|list| list.issuer == it.parts.tbs_certificate.issuer))
        };
        let is_listed = |it: &&Read| {
            let mut listed = lists_on(it)
                .into_iter()
                .flat_map(|list| list.revoked_certificates.iter().flatten());
            listed.any(|entry| entry.serial_number == it.parts.tbs_certificate.serial_number)
        };
        let ends = lists_on(own).into_iter().map(|list| list.next_update);
        let is_known = ends
            .into_iter()
            .any(|end| end.is_none_or(|end| end.to_unix_duration().as_secs() >= now.as_secs()));
        if links.iter().chain([&own]).any(is_listed) {
            Err(CertificateError::Revoked.into())
        } else if !is_known && !self.revoked.is_empty() {
            Err(CertificateError::UnknownRevocationStatus.into())
        } else {
            Ok(())
        }
    }
}

impl Read {
    fn new(der: &CertificateDer) -> Result<Read, Error> {
        let parts = Certificate::from_der(der).or(Err(CertificateError::BadEncoding))?;
        Ok(Read { der: der.clone().into_owned(), parts })
    }

    fn extensions(&self) -> impl Iterator<Item = &x509_cert::ext::Extension> {
        self.parts.tbs_certificate.extensions.iter().flatten()
    }

    fn is_valid_at(&self, now: UnixTime) -> bool {
        let validity = self.parts.tbs_certificate.validity;
        let [from, to] = [validity.not_before, validity.not_after].map(|it| it.to_unix_duration());
        (from.as_secs()..=to.as_secs()).contains(&now.as_secs())
    }

    fn is_named_by(&self, other: &Read) -> bool {
        self.parts.tbs_certificate.subject == other.parts.tbs_certificate.issuer
    }

    /// If it is an authority, how many others may stand below it.
    fn authority(&self) -> Option<u8> {
        let (_, basic) = self.parts.tbs_certificate.get::<BasicConstraints>().ok()??;
        basic.ca.then(|| basic.path_len_constraint.unwrap_or(u8::MAX))
    }

    /// Whether it is for servers, and sets no condition that [`Self::leads_to`] would overlook.
    fn is_plain(&self) -> bool {
        let checked =
            [known::ID_CE_BASIC_CONSTRAINTS, known::ID_CE_KEY_USAGE, known::ID_CE_SUBJECT_ALT_NAME];
        self.extensions().all(|it| match it.extn_id {
            known::ID_CE_NAME_CONSTRAINTS => false,
            known::ID_CE_EXT_KEY_USAGE => ExtendedKeyUsage::from_der(it.extn_value.as_bytes())
                .is_ok_and(|uses| uses.0.contains(&known::ID_KP_SERVER_AUTH)),
            id => !it.critical || checked.contains(&id),
        })
    }

    /// Whether signatures lead from it to a root. `below` counts the authorities passed so far.
    fn leads_to(
        &self,
        roots: &[&Read],
        links: &[&Read],
        below: u8,
        now: UnixTime,
        all: Algorithms,
    ) -> bool {
        let has_issued = |issuer: &Read, is_root: bool| {
            let tbs = &issuer.parts.tbs_certificate;
            // A root of version 1 has no way to say that it is an authority.
            let room =
                issuer.authority().or((is_root && tbs.extensions.is_none()).then_some(u8::MAX));
            issuer.is_named_by(self)
                && room >= Some(below)
                && tbs
                    .get::<KeyUsage>()
                    .is_ok_and(|it| it.is_none_or(|(_, uses)| uses.key_cert_sign()))
                && issuer.is_plain()
                && issuer.is_valid_at(now)
                && self.parts.tbs_certificate.to_der().is_ok_and(|message| {
                    let way = identifier(&self.parts.signature_algorithm);
                    let ways =
                        all.iter().filter(|it| Some(&*it.signature_alg_id()) == way.as_deref());
                    issuer.has_signed(&message, self.parts.signature.raw_bytes(), ways)
                })
        };
        // Only one link is followed, so a long list from the server costs little.
        let link = || links.iter().find(|link| link.der != self.der && has_issued(link, false));
        self.is_plain()
            && (roots.iter().any(|root| has_issued(root, true))
                || below < DEPTH
                    && link().is_some_and(|link| link.leads_to(roots, links, below + 1, now, all)))
    }

    fn has_signed<'a>(
        &self,
        message: &[u8],
        signature: &[u8],
        ways: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    ) -> bool {
        let key = &self.parts.tbs_certificate.subject_public_key_info;
        let kind = identifier(&key.algorithm);
        ways.filter(|way| Some(&*way.public_key_alg_id()) == kind.as_deref()).any(|way| {
            way.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok()
        })
    }

    /// The common name counts only if there is no other name of the host's kind.
    fn is_for(&self, host: &str, may_be_common: bool) -> bool {
        let tbs = &self.parts.tbs_certificate;
        let Ok(others) = tbs.get::<SubjectAltName>() else { return false };
        let others = others.map(|(_, names)| names.0).unwrap_or_default();
        let ip = host.parse().ok().map(|ip| match ip {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        });
        let fits = |name: &[u8]| match (name.strip_prefix(b"*."), host.split_once('.')) {
            (Some(domain), Some((first, rest))) if !first.is_empty() && !domain.is_empty() => {
                domain.eq_ignore_ascii_case(rest.as_bytes())
            }
            _ => name.eq_ignore_ascii_case(host.as_bytes()),
        };
        let mut has_kind = false;
        for name in &others {
            let (is_ip, is_host) = match name {
                GeneralName::DnsName(name) => (false, fits(name.as_bytes())),
                GeneralName::IpAddress(bytes) => (true, Some(bytes.as_bytes()) == ip.as_deref()),
                _ => continue,
            };
            if is_host {
                return true;
            }
            has_kind |= is_ip == ip.is_some();
        }
        let common =
            tbs.subject.0.iter().flat_map(|part| part.0.iter()).find(|part| part.oid == CN);
        may_be_common && !has_kind && common.is_some_and(|name| fits(name.value.value()))
    }
}

/// An algorithm's identifier as rustls gives it, without the sequence around it.
fn identifier(algorithm: &AlgorithmIdentifierOwned) -> Option<Vec<u8>> {
    Some(AnyRef::from_der(&algorithm.to_der().ok()?).ok()?.value().to_vec())
}

/// The hash that ties a login to this certificate, by RFC 5929.
pub(super) fn binding(der: &CertificateDer) -> Option<Vec<u8>> {
    Some(match Certificate::from_der(der).ok()?.signature_algorithm.oid {
        signed::SHA_1_WITH_RSA_ENCRYPTION
        | signed::SHA_256_WITH_RSA_ENCRYPTION
        | signed::ECDSA_WITH_SHA_256 => Sha256::digest(der).to_vec(),
        signed::SHA_384_WITH_RSA_ENCRYPTION | signed::ECDSA_WITH_SHA_384 => {
            Sha384::digest(der).to_vec()
        }
        signed::SHA_512_WITH_RSA_ENCRYPTION | signed::ECDSA_WITH_SHA_512 => {
            Sha512::digest(der).to_vec()
        }
        _ => return None,
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            let own = Read::new(certificate)?;
            let sent = Vec::from_iter(chain.iter().filter_map(|der| Read::new(der).ok()));
            // rustls holds only the other names to an authority's limits.
            let is_limited = trust.check(&own, &sent, now, self.algorithms.all)?;
            if self.host.as_ref().is_some_and(|host| !own.is_for(host, !is_limited)) {
                return Err(CertificateError::NotValidForName.into());
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let ways = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let ways = ways.flat_map(|(_, ways)| *ways);
        let is_signed = Read::new(certificate)?.has_signed(message, signature.signature(), ways);
        is_signed
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Read::new(certificate)?.parts.tbs_certificate.subject_public_key_info.to_der();
        let key = key.or(Err(CertificateError::BadEncoding))?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
