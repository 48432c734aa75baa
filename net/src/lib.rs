//! This crate provides framed connections between clients and servers, over TCP or shared memory,
//! with TLS, token authentication and the grants that say what each user may do.

pub mod access;
mod address;
mod authenticator;
mod connection;
mod credentials;
mod error;
mod local;
mod pinned_cert;
mod reader;
mod text;
mod tls;
mod transport;
mod writer;

pub use address::{AddressError, HostPort, parse_ip};
pub use authenticator::{AcceptedStream, Authenticator, SignInError, hash_token};
pub use connection::{Connection, HANDSHAKE_TIME, await_first_byte};
pub use credentials::{
    Credentials, CredentialsError, TOKEN_VARIABLE, may_be_secret, read_file, read_token,
};
pub use error::{NEEDS_TLS, NetError};
pub use local::LocalServer;
pub use pinned_cert::PinnedCertificates;
pub use reader::{Frame, FrameReader};
pub use text::{NotText, decode_text};
pub use tls::{Protocol, TlsError};
pub use transport::{Transport, configure_socket};
pub use writer::FrameWriter;
