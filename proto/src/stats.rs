//! Defines a stream's stats, in the form that `tpo status --json` prints.

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::latency::Latency;
use crate::time::Timestamp;

/// The most dedup groups that the stats list.
pub const MAX_LISTED_GROUPS: usize = 256;

/// The state of one stream, as its worker sees it. Counters start from zero with each worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamStats {
    pub positions: Positions,
    /// Messages stored in the last whole second.
    pub messages_per_second: u64,
    /// Bytes stored in the last whole second.
    pub bytes_per_second: u64,
    /// Messages a second, which for a slow feed is an average over up to a minute.
    #[serde(default)]
    pub rate: f64,
    /// When the newest message was logged.
    pub last_message: Option<Timestamp>,
    /// Whether it has had no message for longer than its `silence` allows.
    #[serde(default)]
    pub silent: bool,
    pub totals: Totals,
    /// How long each sync took.
    pub sync_latency: Latency,
    /// How long each batch took from its last byte arriving to its being synced.
    pub ack_latency: Latency,
    /// The size of the segment files.
    pub log_bytes: u64,
    /// The file system that holds them, if it could be asked.
    pub disk: Option<DiskStats>,
    pub ring: RingStats,
    /// Those that are connected, and then those that have lately left.
    pub publishers: Vec<PublisherStats>,
    /// The worst lag comes first.
    pub subscribers: Vec<SubscriberStats>,
    /// How often a purge has cut any subscriber off from the ring.
    pub disconnects: u64,
    /// The first [`MAX_LISTED_GROUPS`], by name.
    pub groups: Vec<GroupStats>,
    /// Only a replicated stream has one.
    pub replica: Option<ReplicaStats>,
}

impl StreamStats {
    pub fn connected_publishers(&self) -> u64 {
        self.publishers.iter().filter(|it| it.left.is_none()).count() as u64
    }
}

/// What a worker has taken in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Those stored.
    pub messages: u64,
    pub bytes: u64,
    pub duplicates: u64,
    pub unverifiable: u64,
}

/// A file system's space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskStats {
    /// What an ordinary user can still write.
    pub free_bytes: u64,
    pub size_bytes: u64,
}

/// How far a worker has got with recovering its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    pub done_bytes: u64,
    /// Zero until it is known.
    pub total_bytes: u64,
}

/// A stream's window. An empty log has `min == next` and `current == next - 1`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Positions {
    /// The oldest on disk.
    pub min: u64,
    /// The newest written.
    pub current: u64,
    pub next: u64,
    /// The newest synced.
    pub durable: u64,
}

/// What the ring holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RingStats {
    pub messages: u64,
    pub bytes: u64,
    /// The stream's `bufferSize` and `bufferBytes`.
    pub max_messages: u64,
    pub max_bytes: u64,
}

/// One publisher.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PublisherStats {
    /// What the client calls itself.
    pub name: String,
    pub address: String,
    /// Its messages in the log.
    pub stored: u64,
    /// Who it signed in as, on a node with users.
    pub user: Option<String>,
    pub duplicates: u64,
    pub group: Option<String>,
    /// As for a stream, but counting its duplicates too.
    #[serde(default)]
    pub rate: f64,
    /// When its newest batch was logged, even if that held only duplicates.
    pub last_message: Option<Timestamp>,
    /// Its duplicates that differed from the stored message, on this connection.
    #[serde(default)]
    pub disagreements: u64,
    /// When it left, unless it is connected.
    pub left: Option<Timestamp>,
}

/// One dedup group. Its counts are kept in the log, so they outlast a worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[serde(rename_all = "camelCase")]
pub struct GroupStats {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub per_topic: bool,
    #[n(2)]
    #[serde(rename = "watermarkCount")]
    pub watermarks: u64,
    /// How many ranges of skipped ids it remembers.
    #[n(3)]
    pub skipped: u64,
    #[n(4)]
    pub duplicates: u64,
    #[n(5)]
    pub late: u64,
    #[n(6)]
    pub unverifiable: u64,
    /// Duplicates that differed from the stored message. This alone starts from 0 with each worker.
    #[n(7)]
    #[cbor(skip_if = "crate::cbor::is_default")]
    #[serde(default)]
    pub disagreements: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscriberStats {
    /// A named subscriber's name, or else what the client calls itself.
    pub name: String,
    /// Who it signed in as, on a node with users.
    pub user: Option<String>,
    /// Empty while it is away.
    pub address: String,
    /// The newest position that its program has taken or its filters have passed over. While it is
    /// away, the newest that it has committed.
    pub position: u64,
    /// The newest position that a named subscriber has committed. Others have none.
    pub committed: Option<u64>,
    /// How many positions its program has yet to take.
    pub lag: u64,
    /// If not, `lag` counts only what has yet to reach a client that does not report its program's
    /// progress, or is the last value from a worker that is away.
    #[serde(default)]
    pub lag_known: bool,
    pub source: Source,
    /// Whether a replay from disk reads the files itself, rather than through the worker.
    pub direct: bool,
    /// How often a purge has cut it off from the ring.
    pub disconnects: u64,
}

impl SubscriberStats {
    /// Orders subscribers from the least to the most worrying. An unknown lag is worse than none.
    pub fn severity(&self) -> (u64, bool) {
        (self.lag, !self.lag_known)
    }
}

/// Where a subscriber's messages come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// It has caught up, and gets messages as they arrive.
    Live,
    /// It is catching up from memory.
    Ring,
    /// It is catching up from the log files.
    Disk,
    /// It is taking the last values that it starts with.
    Snapshot,
    /// It gets only last values, as fast as it takes them.
    Conflated,
    /// It gets live messages from the bus.
    Bus,
    /// It has asked for nothing for now.
    Paused,
    /// It is named, and not connected.
    Away,
    /// Its worker is away. This is also what a later version says, and this one has no name for.
    #[serde(other)]
    Unknown,
}

impl Source {
    /// The word for it in status output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Ring => "ring",
            Self::Disk => "disk",
            Self::Snapshot => "snapshot",
            Self::Conflated => "conflated",
            Self::Bus => "bus",
            Self::Paused => "paused",
            Self::Away => "away",
            Self::Unknown => "unknown",
        }
    }
}

/// A worker's part in a replicated stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReplicaRole {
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

impl ReplicaRole {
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
pub struct ReplicaStats {
    pub role: ReplicaRole,
    /// For a standby, the committed messages that it has yet to copy. For the running worker, those
    /// that it has yet to commit and sync.
    pub lag: u64,
    pub upload: Option<Recovery>,
    /// There is none unless NATS shows a limit.
    pub storage: Option<StorageStats>,
}

/// Of the limits on what JetStream stores for a stream, the one that leaves the least room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageStats {
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

/// What a replicated stream's worker reports until it is the running one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StandbyStatus {
    pub replica: ReplicaStats,
    /// Why it cannot follow, or commit, just now.
    pub degraded: Option<String>,
    /// There is none until its log is known to be JetStream's.
    pub stream_id: Option<String>,
    pub positions: Positions,
    pub log_bytes: u64,
}

/// The state of a stream's archiver. Counters start from zero with each process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveStats {
    /// The days that have ended, and that the archive lacks.
    pub pending_days: u64,
    /// The date of the newest day that has messages and is archived.
    pub last_date: Option<String>,
    /// The day that it is working on.
    pub working_on: Option<String>,
    /// That day's messages, and how many have been read from the log, and then written.
    pub day_rows: u64,
    pub day_rows_read: u64,
    pub day_rows_written: u64,
    pub archived_rows: u64,
    pub archived_bytes: u64,
    pub failures: u64,
}

/// The state of a stream's kdb+ gateway. Counters start from zero with each process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayStats {
    pub connections: u64,
    /// The connections that have published, and those that subscribe.
    pub feeds: u64,
    pub subscribers: u64,
    pub rows_in: u64,
    pub rows_out: u64,
    /// Updates that were refused, and frames that could not be read.
    pub bad_messages: u64,
    pub unknown_requests: u64,
    pub refused_connections: u64,
    /// Rows that were taken from a feed, and that the worker did not acknowledge.
    pub lost_rows: u64,
    /// Who was last refused anything, and why.
    pub last_refusal: Option<String>,
}
