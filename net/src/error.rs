//! Defines the errors that end a connection.

use std::io;
use std::time::Duration;

use tp_proto::frame::Versions;

/// What a client that came without TLS is told.
pub const NEEDS_TLS: &str = "it needs TLS; give the certificate of its CA with --ca or TPO_CA";

/// Why a connection has failed.
#[derive(Debug, thiserror::Error)]
pub enum NetError {
    #[error("the connection was closed")]
    Closed,
    #[error("the other end was silent or too slow for {0:?}")]
    Silent(Duration),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the other end does not speak tpo's stream protocol")]
    Foreign,
    #[error(
        "the other end speaks protocol {0} and this end {ours}; upgrade the older one",
        ours = Versions::OURS
    )]
    Version(Versions),
    #[error("a frame of {length} bytes is over the limit of {limit}")]
    TooLong { length: usize, limit: usize },
    #[error("malformed frame: {0}")]
    Malformed(String),
    /// The two ends cannot trust each other, and trying again will not change that.
    #[error("{0}")]
    Security(String),
}
