//! Defines the commands that the supervisor sends to its children, and the reports that come back.
//!
//! The supervisor runs `tp-worker --supervised` with one end of a Unix socket pair as its standard
//! input, and `RT_LOG_PATH` set to the log root. Both ends are the same binary, so these messages
//! need no version. A worker whose channel closes stops cleanly. The bus daemon is run likewise, as
//! `tp-bus`, a kdb+ gateway as `tp-kdb`, and an archiver as `tp-archive`.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tp_log::clock::Clock;
use tp_log::settings::StreamSettings;
use tp_net::access::Security;
use tp_proto::bus::stats::BusStats;
use tp_proto::stats::{ArchiveStats, GatewayStats, Recovery, StandbyStatus, StreamStats};
use tp_proto::token::Token;

use crate::config::bus::{BusSettings, RendezvousSettings};
use crate::config::forwarding::ForwardingConfig;
use crate::config::jetstream::Replication;
use crate::config::kdb::KdbSettings;

/// The name that a worker runs under, as `argv[0]` and as its process name.
pub const WORKER_NAME: &str = "tp-worker";

/// The same for a kdb+ gateway, which also signs in to its stream under this name.
pub const GATEWAY_NAME: &str = "tp-kdb";

/// The same for an archiver.
pub const ARCHIVER_NAME: &str = "tp-archive";

/// The flag that makes a worker read control commands from standard input.
pub const SUPERVISED_FLAG: &str = "--supervised";

/// The environment variable that holds the log root.
pub const LOG_ROOT_VARIABLE: &str = "RT_LOG_PATH";

/// The stream that a worker is to serve, from `$RT_LOG_PATH/<name>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub name: String,
    /// Where to listen. Port 0 means any free one.
    pub listen: SocketAddr,
    /// Whether another port will do when that one is taken.
    pub may_move: bool,
    pub settings: StreamSettings,
    /// Only a stream with `replicas` has one.
    pub replication: Option<Replication>,
    pub security: Security,
    /// The Unix group that may read the log.
    pub log_group: Option<u32>,
    pub previous_log: PreviousLog,
    /// The supervisor's clock, which has observed wall time for longer than a new worker's own.
    pub clock: Clock,
}

/// What a node knows of a stream's earlier log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PreviousLog {
    /// No worker of this node has served the stream.
    #[default]
    Unknown,
    /// A worker has served the log with this id, and had synced it up to this position. No other
    /// log may take its place, and no shorter copy.
    Served(String, u64),
    /// The same, but the operator has started the stream since, so any log will do.
    Restored(String),
    /// The operator has allowed an empty log to take its place.
    Reset,
}

/// The bus that a daemon is to serve.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BusAssignment {
    /// Where to listen for programs. Port 0 means any free one.
    pub listen: SocketAddr,
    /// Whether another port will do when that one is taken.
    pub may_move: bool,
    pub settings: BusSettings,
    pub rendezvous: Option<RendezvousSettings>,
    pub forwarding: ForwardingConfig,
    /// Whether this supervisor has had another daemon running before.
    pub is_restart: bool,
    pub security: Security,
}

/// The stream that a kdb+ gateway is to serve.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KdbAssignment {
    pub stream: String,
    pub listen: SocketAddr,
    /// Whether another port will do when that one is taken.
    pub may_move: bool,
    pub settings: KdbSettings,
    /// Where the node's discovery can be reached from the node itself.
    pub discovery: String,
    /// A credential for reading the stream.
    pub token: Token,
    pub security: Security,
    /// The Unix group that may read the day's log.
    pub log_group: Option<u32>,
}

/// The stream that an archiver is to archive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArchiveAssignment {
    pub stream: String,
    pub path: PathBuf,
    pub is_replicated: bool,
    /// Whether this node runs the stream.
    pub is_serving: bool,
    /// As for a gateway.
    pub discovery: String,
    pub token: Token,
    pub security: Security,
    pub log_group: Option<u32>,
}

/// From the supervisor to a child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ControlCommand {
    /// Assigns a worker its stream. It is always the first command, and is sent once.
    Serve(Box<Assignment>),
    /// The same, to the bus daemon.
    ServeBus(Box<BusAssignment>),
    /// The same, to a kdb+ gateway.
    ServeKdb(Box<KdbAssignment>),
    /// The same, to an archiver.
    ServeArchive(Box<ArchiveAssignment>),
    /// Each is answered once, in order, by [`ControlReport::Stats`] or its like for the child's kind.
    Stats,
    /// Replaces the assignment's security settings, for open connections too.
    UpdateSecurity(Box<Security>),
    /// Replaces the bus daemon's forwarding config, and disturbs only what has changed.
    UpdateForwarding(Box<ForwardingConfig>),
    UpdateKdb(Box<KdbSettings>),
    /// Tells an archiver whether this node runs its stream.
    UpdateServing(bool),
    /// Drain, sync, checkpoint and exit.
    Stop,
}

/// From a child to the supervisor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ControlReport {
    /// Sent instead of heartbeats until the worker is ready.
    Recovering(Recovery),
    /// Sent instead of heartbeats by a standby that has recovered its log.
    Waiting(Box<StandbyStatus>),
    /// The final report of a worker that is to be restarted as a standby.
    LostLease {
        reason: String,
    },
    /// The log is recovered and the port is open. The id is the stream's, or the daemon's.
    Ready {
        port: u16,
        id: String,
    },
    /// Sent every second once ready. `degraded` says why it cannot write, or send, just now.
    Heartbeat {
        degraded: Option<String>,
    },
    /// Comes before each of a worker's heartbeats, with the last position that it has synced.
    Durable(u64),
    Stats(Box<StreamStats>),
    BusStats(Box<BusStats>),
    GatewayStats(Box<GatewayStats>),
    ArchiveStats(Box<ArchiveStats>),
    /// The final report of a child that cannot start or continue.
    Failed {
        reason: String,
    },
}
