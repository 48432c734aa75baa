//! Loads a client's token and trusted CA from files or the environment, and opens TCP or TLS
//! connections with them. By default it refuses to send a token in the clear beyond loopback.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use socket2::SockRef;
use tokio::net::TcpStream;
use tp_proto::token::Token;

use crate::local::client_address;
use crate::text::to_utf8;
use crate::tls::{Client, Protocol, TlsError};
use crate::transport::{Transport, configure_socket};
use crate::{HostPort, NetError, PinnedCertificates};

/// The environment variables that hold a token, the path of a CA's certificate, and consent to send
/// a token in the clear.
pub const TOKEN_VARIABLE: &str = "TPO_TOKEN";
const CA_VARIABLE: &str = "TPO_CA";
const INSECURE_VARIABLE: &str = "TPO_INSECURE";

const MAX_FILE_BYTES: u64 = 4 << 20;

const EXPOSED: &str = "the token would cross the network in the clear; give --ca for TLS, or allow \
                       it with --insecure";

/// Why a token or a CA cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {}: {reason}", place.display())]
pub struct CredentialsError {
    place: PathBuf,
    reason: String,
}

fn unusable(place: impl Into<PathBuf>, reason: impl ToString) -> CredentialsError {
    CredentialsError { place: place.into(), reason: reason.to_string() }
}

/// Whether what was given as a path could be a token or a key instead, and so must not be shown.
pub fn may_be_secret(text: &str) -> bool {
    let has_extension = text.rsplit_once('.').is_some_and(|(_, end)| (1..=5).contains(&end.len()));
    text.contains("-----")
        || text.trim().contains('\n')
        || (Token::parse(&to_utf8(text.as_bytes())).is_ok() && !has_extension)
}

/// Reads a small text file, such as a certificate. One with a byte-order mark becomes UTF-8.
///
/// Bytes that are not text are left for the caller's parser to judge: the comments in a PEM file
/// may be Latin-1, and the parser gives better advice about a binary certificate.
pub fn read_file(path: &Path) -> Result<Vec<u8>, CredentialsError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.map(|_| to_utf8(&bytes)).map_err(|error| unusable(path, error))
}

pub fn read_token(path: &Path) -> Result<Token, CredentialsError> {
    let bytes = read_file(path).map_err(|error| match may_be_secret(&path.to_string_lossy()) {
        true => {
            unusable("the token file", format!("{}; give its path, not the token", error.reason))
        }
        false => error,
    })?;
    Token::parse(&bytes).map_err(|error| unusable(path, error))
}

/// The default has no TLS and no token.
#[derive(Clone, Default)]
pub struct Credentials {
    tls: Option<Client>,
    pub token: Option<Token>,
    /// Whether the token may go beyond loopback without TLS.
    pub insecure: bool,
}

impl Credentials {
    /// From `TPO_TOKEN`, `TPO_CA` and `TPO_INSECURE`, where a file that is given takes precedence.
    pub fn from_env(token: Option<&Path>, ca: Option<&Path>) -> Result<Self, CredentialsError> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let token = match (token, variable(TOKEN_VARIABLE)) {
            (Some(path), _) => Some(read_token(path)?),
            (None, Some(text)) => {
                let token = Token::parse(&to_utf8(text.as_encoded_bytes()));
                Some(token.map_err(|error| unusable(TOKEN_VARIABLE, error))?)
            }
            (None, None) => None,
        };
        let insecure = variable(INSECURE_VARIABLE).is_some_and(|it| it == "1" || it == "true");
        let mut credentials = Self { tls: None, token, insecure };
        if let Some(path) = ca.map(PathBuf::from).or(variable(CA_VARIABLE).map(PathBuf::from)) {
            credentials.trust(&path)?;
        }
        Ok(credentials)
    }

    /// Turns TLS on, trusting only the certificates in this PEM file.
    pub fn trust(&mut self, ca: &Path) -> Result<(), CredentialsError> {
        self.trust_pem(&read_file(ca)?).map_err(|error| unusable(ca, error))
    }

    pub fn trust_pem(&mut self, ca: &[u8]) -> Result<(), TlsError> {
        self.tls = Some(Client::new(ca)?);
        Ok(())
    }

    /// Turns TLS on, for a process that talks to its own node.
    pub fn trust_pinned(&mut self, certificates: &PinnedCertificates) -> Result<(), TlsError> {
        self.tls = Some(Client::with_verifier(Arc::new(certificates.clone()))?);
        Ok(())
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Connects to `HOST:PORT`. With TLS, the server must prove that it is `HOST`. Once this has
    /// returned, the token may be sent. The caller bounds the time that it may take.
    pub fn connect<'a>(
        &'a self,
        endpoint: &'a str,
        protocol: Protocol,
    ) -> BoxFuture<'a, Result<Transport, NetError>> {
        Box::pin(async move {
            let address = HostPort::parse(endpoint, None)
                .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
            let socket = TcpStream::connect(endpoint).await?;
            let peer = socket.peer_addr()?;
            // On loopback, a closed port in the ephemeral range can be connected to from itself.
            if socket.local_addr()? == peer {
                SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
                return Err(NetError::Closed);
            }
            configure_socket(&socket)?;
            let is_exposed = self.token.is_some() && !peer.ip().to_canonical().is_loopback();
            let local_client = client_address(socket.local_addr()?, peer);
            let mut transport = match &self.tls {
                Some(tls) => tls.connect(socket, &address.host, protocol).await?,
                None if is_exposed && !self.insecure => {
                    return Err(NetError::Security(EXPOSED.into()));
                }
                None => Transport::new(socket),
            };
            transport.local_client = local_client;
            Ok(transport)
        })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Credentials");
        fields.field("tls", &self.has_tls()).field("token", &self.token).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls::certificates;

    fn file(bytes: &[u8]) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        file
    }

    fn with_byte_order_marks(text: &str) -> [Vec<u8>; 3] {
        let text = format!("\u{feff}{text}");
        let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
        [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), text.clone().into_bytes()]
    }

    #[test]
    fn a_token_file_may_have_a_byte_order_mark_and_crlf() {
        let secret = "0123456789abcdef0123456789abcdef";
        for bytes in with_byte_order_marks(&format!("{secret}\r\n")) {
            let token = read_token(file(&bytes).path()).unwrap();
            assert_eq!(token.reveal(), secret);
        }
    }

    #[test]
    fn a_pem_file_may_have_a_byte_order_mark_or_latin_1_comments_but_may_not_be_der() {
        let read = |bytes: &[u8]| certificates(&read_file(file(bytes).path()).unwrap());
        let pem = "-----BEGIN CERTIFICATE-----\r\nAAAA\r\n-----END CERTIFICATE-----\r\n";
        for bytes in with_byte_order_marks(pem).into_iter().chain([pem.into()]) {
            assert!(read(&bytes).is_ok() && read(&[&bytes[..], b"# Z\xfcrich\n"].concat()).is_ok());
        }
        assert_eq!(read(b"\x30\x82\x01\xff\xa0"), Err(TlsError::NoCertificate));
    }
}
