//! Defines the settings with which a replicated stream's worker connects and signs in to JetStream.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The most copies that JetStream keeps of a stream.
pub const MAX_REPLICAS: u8 = 5;

/// The `jetstream` key of `ems.yaml`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replication {
    pub servers: Vec<String>,
    /// The URLs of the servers' monitoring ports.
    pub monitors: Vec<String>,
    /// Whether to run on servers that have not been shown to sync each write.
    pub allow_unsynced: bool,
    /// Begins the name of everything that is made in JetStream.
    pub prefix: String,
    /// How long a running worker may be silent before a standby takes over.
    pub lease: Duration,
    pub sign_in: SignIn,
    /// The certificates to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A client's certificate and key.
    pub identity: Option<[PathBuf; 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SignIn {
    None,
    Token(Secret),
    Password(String, Secret),
    /// The text of a `.creds` file.
    Credentials(Secret),
}

/// A password, token or key. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    /// Trims white space, and converts CRLF line endings.
    pub fn new(text: &str) -> Self {
        Self(text.trim().replace("\r\n", "\n"))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
