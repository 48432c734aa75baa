//! What a supervisor and its worker say to each other.
//!
//! The supervisor runs `tp-worker --supervised` with one end of a Unix socket pair as its standard
//! input, and `RT_LOG_PATH` set to the log root. Both ends are the same binary, so these messages
//! need no version. A worker whose channel closes stops cleanly.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::access::Security;
use crate::settings::StreamSettings;
use crate::status::{Figures, Recovery};

/// The name that a worker runs under, as `argv[0]` and as its process name.
pub const WORKER_NAME: &str = "tp-worker";

/// The flag that makes a worker take its orders from standard input.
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
    pub security: Security,
    /// The Unix group that may read the log.
    pub log_group: Option<u32>,
}

/// From the supervisor to a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Always first, and only once.
    Serve(Box<Assignment>),
    /// Asks for [`Report::Figures`]. Each is answered once, in order.
    Figures,
    /// Takes the place of the assignment's, for open connections too.
    Secure(Box<Security>),
    /// Drain, sync, checkpoint and exit.
    Stop,
}

/// From a worker to the supervisor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// Takes the place of heartbeats until it is ready.
    Recovering(Recovery),
    /// The log is recovered and the port is open.
    Ready {
        port: u16,
        stream_id: String,
    },
    /// Sent every second once ready. `degraded` says why the log cannot be written just now.
    Heartbeat {
        degraded: Option<String>,
    },
    Figures(Box<Figures>),
    /// The last words of a worker that cannot start or go on.
    Failed {
        reason: String,
    },
}
