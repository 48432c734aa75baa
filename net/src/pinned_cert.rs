//! Verifies a TLS server by certificate pinning, for a bus daemon that connects to its own node.
//!
//! The daemon has no CA and connects to a loopback address. So it accepts only the exact
//! certificate that the supervisor gave it, with proof that the server has its key.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use crate::access::Identity;
use crate::tls::{TlsError, certificates, provider};

/// A reload reaches the node's processes one at a time, so the previous certificate is needed too.
const KEPT: usize = 2;

/// The node's latest certificates. Clones share them, so a renewal reaches every connection.
#[derive(Clone, Debug, Default)]
pub struct PinnedCertificates(Arc<Mutex<VecDeque<CertificateDer<'static>>>>);

impl PinnedCertificates {
    pub fn add(&self, identity: &Identity) -> Result<(), TlsError> {
        let (leaf, mut kept) = (certificates(identity.chain.as_bytes())?.remove(0), self.lock());
        kept.retain(|it| *it != leaf);
        kept.push_front(leaf);
        kept.truncate(KEPT);
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<CertificateDer<'static>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ServerCertVerifier for PinnedCertificates {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.lock().iter().any(|it| it == shown) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        dss: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, cert, dss, &provider().signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        dss: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, cert, dss, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_two_certificates_are_the_nodes_own() {
        let identity = |body: &str| Identity {
            chain: format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n"),
            key: String::new(),
        };
        let pinned = PinnedCertificates::default();
        ["AAAA", "BBBB", "BBBB", "CCCC"].iter().for_each(|it| pinned.add(&identity(it)).unwrap());
        let is_trusted = |body| {
            let shown = &certificates(identity(body).chain.as_bytes()).unwrap()[0];
            let name = ServerName::try_from("localhost").unwrap();
            pinned.verify_server_cert(shown, &[], &name, &[], UnixTime::now()).is_ok()
        };
        assert_eq!(["AAAA", "BBBB", "CCCC", "DDDD"].map(is_trusted), [false, true, true, false]);
    }
}
