//! How a worker reaches JetStream, and what it reports of its part in a replicated stream.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::status::{Positions, Recovery};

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

/// It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    /// Ignores a byte-order mark, and white space around it.
    pub fn new(text: &str) -> Self {
        Self(text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n"))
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// It has yet to learn which, or is taking over.
    #[default]
    Starting,
    Standby,
    /// It is committing what its log had before JetStream did, and will then run.
    Uploading,
    Running,
    /// What a later version says, and this one has no name for.
    #[serde(other)]
    Unknown,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Standby => "standby",
            Self::Uploading => "uploading",
            Self::Running => "running",
            Self::Unknown => "unknown",
        }
    }
}

/// One worker's part, as `tpo status --json` prints it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaFigures {
    pub role: Role,
    /// For a standby, the committed messages that it has yet to copy. For the running worker, those
    /// that it has yet to commit and sync.
    pub lag: u64,
    pub upload: Option<Recovery>,
    /// There is none unless NATS shows a limit.
    pub storage: Option<StorageFigures>,
}

/// Of the limits on what JetStream stores for a stream, the one that leaves the least room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageFigures {
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

/// All that a worker has to say until it runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub replica: ReplicaFigures,
    /// Why it cannot follow, or commit, just now.
    pub degraded: Option<String>,
    /// There is none until its log is known to be JetStream's.
    pub stream_id: Option<String>,
    pub positions: Positions,
    pub log_bytes: u64,
}
