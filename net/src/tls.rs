//! Configures rustls for TLS 1.3 servers and clients from PEM files, and turns handshake failures
//! into errors that say what to do.

use std::io;
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::verify_server_name;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, RootCertStore, ServerConfig};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::NetError;
use crate::access::Identity;
use crate::transport::Transport;

/// Left alone, rustls would ask the kernel for a few kilobytes at a time.
const READ_BYTES: usize = 32 << 10;

/// The protocol inside the TLS, which selects the ALPN name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Stream,
    Grpc,
    Http,
}

impl Protocol {
    const ALL: [Self; 3] = [Self::Stream, Self::Grpc, Self::Http];

    fn alpn(self) -> Vec<Vec<u8>> {
        match self {
            Self::Stream => Vec::new(),
            Self::Grpc => vec![b"h2".to_vec()],
            Self::Http => vec![b"http/1.1".to_vec()],
        }
    }
}

/// Why a certificate or a key cannot be used. It never quotes the key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TlsError {
    #[error("it holds no certificate; give a PEM file, with a BEGIN CERTIFICATE line")]
    NoCertificate,
    #[error("the key file holds no private key; give a PEM file with no password")]
    NoKey,
    #[error("the certificate and the key do not belong together")]
    Mismatch,
    #[error("{0}")]
    Other(String),
}

impl From<rustls::Error> for TlsError {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::InconsistentKeys(_) => Self::Mismatch,
            other => Self::Other(other.to_string()),
        }
    }
}

// The `ring` provider's successor needs a far larger C build, and adds post-quantum key exchange.
#[allow(deprecated)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    use ring::cipher_suite::*;
    // The fastest comes first.
    let cipher_suites =
        vec![TLS13_AES_128_GCM_SHA256, TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256];
    Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() })
}

pub(crate) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or(TlsError::NoCertificate)
}

pub(crate) struct Server {
    leaf: CertificateDer<'static>,
    /// One for each [`Protocol`].
    acceptors: [TlsAcceptor; 3],
}

impl Server {
    pub fn new(identity: &Identity) -> Result<Self, TlsError> {
        let chain = certificates(identity.chain.as_bytes())?;
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes());
        let leaf = chain[0].clone();
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key.map_err(|_| TlsError::NoKey)?)?;
        // A resumed session would not see a renewed certificate.
        config.send_tls13_tickets = 0;
        let acceptors = Protocol::ALL.map(|protocol| {
            config.alpn_protocols = protocol.alpn();
            TlsAcceptor::from(Arc::new(config.clone()))
        });
        Ok(Self { leaf, acceptors })
    }

    pub fn certifies(&self, host: &str) -> bool {
        let Ok(leaf) = ParsedCertificate::try_from(&self.leaf) else { return false };
        ServerName::try_from(host).is_ok_and(|it| verify_server_name(&leaf, &it).is_ok())
    }

    pub async fn accept(&self, socket: TcpStream, protocol: Protocol) -> io::Result<Transport> {
        let socket = BufReader::with_capacity(READ_BYTES, socket);
        self.acceptors[protocol as usize].accept(socket).await.map(Transport::new)
    }
}

#[derive(Clone)]
pub(crate) struct Client([TlsConnector; 3]);

impl Client {
    pub fn new(ca: &[u8]) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        if roots.add_parsable_certificates(certificates(ca)?).0 == 0 {
            return Err(TlsError::NoCertificate);
        }
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        Ok(Self::with(builder.with_no_client_auth()))
    }

    pub fn with_verifier(verifier: Arc<dyn ServerCertVerifier>) -> Result<Self, TlsError> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        Ok(Self::with(builder.with_no_client_auth()))
    }

    fn with(mut config: ClientConfig) -> Self {
        Self(Protocol::ALL.map(|protocol| {
            config.alpn_protocols = protocol.alpn();
            TlsConnector::from(Arc::new(config.clone()))
        }))
    }

    pub async fn connect(
        &self,
        socket: TcpStream,
        host: &str,
        protocol: Protocol,
    ) -> Result<Transport, NetError> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| NetError::Security(format!("no certificate can be for {host:?}")))?;
        let socket = BufReader::with_capacity(READ_BYTES, socket);
        let connected = self.0[protocol as usize].connect(name, socket).await;
        connected.map(Transport::new).map_err(|error| {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            cause.map(|cause| NetError::Security(explain(cause, host))).unwrap_or(error.into())
        })
    }
}

fn explain(error: &rustls::Error, host: &str) -> String {
    use CertificateError::*;
    match error {
        rustls::Error::InvalidCertificate(problem) => match problem {
            Expired | ExpiredContext { .. } => {
                "its certificate has expired; renew it, and reload the node".into()
            }
            NotValidYet | NotValidYetContext { .. } => {
                "its certificate is not valid yet; check the clocks of both hosts".into()
            }
            NotValidForName | NotValidForNameContext { .. } => format!(
                "its certificate is not for the name {host:?}; connect by a name that it has, and \
                 set `advertise` to that, or give the node another certificate"
            ),
            UnknownIssuer | BadSignature => {
                "its certificate is not from the CA that was given; check --ca".into()
            }
            other => format!(
                "its certificate is refused ({other}); it must be one that the CA has signed, and not the CA's own"
            ),
        },
        rustls::Error::InvalidMessage(_) => {
            "it does not speak TLS; leave out --ca, or set `tls` in its ems.yaml".into()
        }
        other => format!("TLS failed: {other}"),
    }
}
