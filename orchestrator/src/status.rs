//! The document that `tpo status --json` prints.

use serde::{Deserialize, Serialize};
use tp_discovery::StreamEntry;
use tp_proto::access::User;
use tp_proto::status::{Figures, Recovery};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub streams: Vec<StreamStatus>,
}

impl NodeStatus {
    /// The part of this that a user may see.
    pub(crate) fn seen_by(mut self, user: &User) -> Self {
        self.streams.retain_mut(|stream| {
            user.grant(&stream.name).map(|grant| stream.figures.restrict(&grant)).is_some()
        });
        self
    }
}

/// What the supervisor knows of one stream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamStatus {
    pub name: String,
    pub state: State,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub endpoint: Option<String>,
    pub log_path: String,
    pub stream_id: Option<String>,
    /// Why the worker last ended, could not start, or could not write.
    pub last_error: Option<String>,
    pub acknowledges: bool,
    /// Present while a worker is taking long over recovering the log.
    pub recovery: Option<Recovery>,
    /// The worker is away or did not answer in time, so the figures are the last that it gave.
    pub stale: bool,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// A worker is recovering the log, and the last one, if any, did not fail.
    #[default]
    Starting,
    Running,
    /// The worker serves subscribers, but cannot write.
    Degraded,
    /// A worker died, and the next is not ready yet.
    Restarting,
    Stopped,
    /// The worker cannot start, or keeps crashing. It is tried again slowly.
    Failed,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Degraded => "degraded",
            Self::Restarting => "restarting",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
        }
    }

    /// Whether an operator should look.
    pub fn is_faulty(self) -> bool {
        matches!(self, Self::Degraded | Self::Failed)
    }
}

impl StreamStatus {
    /// The part that discovery gives out.
    pub(crate) fn entry(&self) -> StreamEntry {
        StreamEntry {
            name: self.name.clone(),
            state: self.state.as_str().to_owned(),
            endpoint: self.endpoint.clone(),
            log_path: self.log_path.clone(),
            stream_id: self.stream_id.clone(),
            pid: self.pid,
            restarts: self.restarts,
            last_error: self.last_error.clone(),
            acknowledges: self.acknowledges,
        }
    }

    /// Drops the endpoint, and every figure that does not outlast a worker.
    pub(crate) fn withdraw(&mut self, state: State) {
        let Figures { positions, log_bytes, .. } = self.figures;
        self.figures = Figures { positions, log_bytes, ..Figures::default() };
        (self.endpoint, self.recovery) = (None, None);
        self.state = state;
    }
}
