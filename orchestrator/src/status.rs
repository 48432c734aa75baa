//! The types that describe the status of a node, its streams and its bus. `tpo status --json` and
//! `/status.json` give them as JSON.

use serde::{Deserialize, Serialize};
use tp_net::access::User;
use tp_proto::bus::stats::{BusStats, LinkState};
use tp_proto::stats::{ArchiveStats, GatewayStats, Recovery, StreamStats};
use tp_proto::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub streams: Vec<StreamStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bus: Option<BusStatus>,
    /// Where several nodes' answers are joined, the buses after the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_buses: Vec<BusStatus>,
}

impl NodeStatus {
    pub fn buses(&self) -> impl Iterator<Item = &BusStatus> {
        self.bus.iter().chain(&self.other_buses)
    }

    /// Each kdb+ gateway, after its stream.
    pub fn gateways(&self) -> impl Iterator<Item = (&StreamStatus, &GatewayStatus)> + Clone {
        self.streams.iter().filter_map(|it| Some((it, it.kdb.as_ref()?)))
    }

    /// Each archiver, after its stream.
    pub fn archives(&self) -> impl Iterator<Item = (&StreamStatus, &ArchiveStatus)> + Clone {
        self.streams.iter().filter_map(|it| Some((it, it.archive.as_ref()?)))
    }

    /// Whether an operator should look at any stream, gateway or bus.
    pub fn is_faulty(&self) -> bool {
        let streams = self.streams.iter().map(|it| &it.process);
        let streams = streams.chain(self.gateways().map(|it| &it.1.process));
        streams.chain(self.buses().map(|it| &it.process)).any(|it| it.state.is_faulty())
    }

    /// A stream that two nodes serve, though not both through JetStream, so their logs diverge.
    pub fn forked(&self) -> Option<[&StreamStatus; 2]> {
        let serving = || self.streams.iter().filter(|it| it.process.endpoint.is_some());
        serving().filter(|it| it.stats.replica.is_none()).find_map(|alone| {
            let is_rival = |it: &&StreamStatus| {
                it.name == alone.name && it.process.endpoint != alone.process.endpoint
            };
            Some([alone, serving().find(is_rival)?])
        })
    }

    /// Whether any bus has a link that cannot come up until something is put right. The node
    /// itself still serves.
    pub fn has_failed_link(&self) -> bool {
        self.buses().flat_map(|bus| &bus.stats.links).any(|it| it.state == LinkState::Failed)
    }

    /// Whether any stream has been without a message for longer than its `silence` allows.
    pub fn has_silence(&self) -> bool {
        self.streams.iter().any(|it| it.stats.silent)
    }

    /// The part of one node's status that a user may see.
    pub(crate) fn seen_by(mut self, user: &User) -> Self {
        self.streams.retain_mut(|stream| {
            // It names another client, and quotes what that sent.
            stream
                .kdb
                .iter_mut()
                .for_each(|it| _ = it.stats.last_refusal.take_if(|_| !user.admin && !user.monitor));
            user.grant(&stream.name).map(|grant| grant.restrict(&mut stream.stats)).is_some()
        });
        self.bus = self.bus.filter(|_| user.sees_bus());
        self.bus.iter_mut().for_each(|bus| user.restrict(&mut bus.stats));
        self
    }
}

/// What the supervisor knows of the process that serves a stream or the bus.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessStatus {
    pub state: State,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub endpoint: Option<String>,
    /// Why it last ended, could not start, or was degraded.
    pub last_error: Option<String>,
    /// When that last held.
    pub last_error_time: Option<Timestamp>,
    /// It is away or did not answer in time, so the stats are the last that it gave.
    pub stale: bool,
}

impl ProcessStatus {
    pub(crate) fn set_error(&mut self, reason: String) {
        (self.last_error, self.last_error_time) = (Some(reason), Some(Timestamp::now()));
    }
}

/// What the supervisor knows of one stream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamStatus {
    pub name: String,
    /// Where several nodes' answers are joined, the discovery address of this one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(flatten)]
    pub process: ProcessStatus,
    pub log_path: String,
    pub stream_id: Option<String>,
    pub acknowledges: bool,
    /// Present while a worker is taking long over recovering the log.
    pub recovery: Option<Recovery>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kdb: Option<GatewayStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveStatus>,
    #[serde(flatten)]
    pub stats: StreamStats,
}

/// What the supervisor knows of a stream's kdb+ gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GatewayStatus {
    #[serde(skip)]
    pub(crate) stream: String,
    #[serde(flatten)]
    pub process: ProcessStatus,
    #[serde(flatten)]
    pub stats: GatewayStats,
}

/// What the supervisor knows of a stream's archiver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ArchiveStatus {
    #[serde(skip)]
    pub(crate) stream: String,
    pub path: String,
    #[serde(flatten)]
    pub process: ProcessStatus,
    #[serde(flatten)]
    pub stats: ArchiveStats,
}

/// What the supervisor knows of the bus.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BusStatus {
    /// Where several nodes' answers are joined, the discovery address of this one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(flatten)]
    pub process: ProcessStatus,
    /// The id by which its peers know the present daemon.
    pub id: Option<String>,
    #[serde(flatten)]
    pub stats: BusStats,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// It is not ready yet, as while a log is recovered, and the last one, if any, did not fail.
    #[default]
    Starting,
    Running,
    /// It follows a replicated stream that another node runs, or is uploading its log.
    Standby,
    /// A worker cannot write or follow, or a daemon cannot send. One that was running still serves
    /// subscribers.
    Degraded,
    /// It died, and the next is not ready yet.
    Restarting,
    Stopped,
    /// It cannot start, or keeps crashing. It is tried again slowly.
    Failed,
    /// A state from a later version, which this one does not know.
    #[serde(other)]
    Unknown,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Standby => "standby",
            Self::Degraded => "degraded",
            Self::Restarting => "restarting",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }

    /// Whether an operator should look.
    pub fn is_faulty(self) -> bool {
        matches!(self, Self::Degraded | Self::Failed)
    }
}

#[cfg(test)]
mod tests {
    use tp_proto::bus::stats::{BridgeStats, CaptureStats, LinkStats};

    use super::*;

    #[test]
    fn the_bus_tells_a_user_nothing_of_streams_or_users_that_it_may_not_see() {
        let error = Some("the streams are open and secret".to_owned());
        let capture = Some(CaptureStats { error, ..CaptureStats::default() });
        let stream = |name: &str| BridgeStats {
            name: name.into(),
            capture: capture.clone(),
            republish: None,
        };
        let mut status = NodeStatus::default();
        let stats = &mut status.bus.get_or_insert_default().stats;
        stats.streams = vec![stream("open"), stream("secret")];
        stats.links = vec![LinkStats { user: Some("secret".into()), ..LinkStats::default() }];

        let mut user = User { name: "desk".into(), ..User::default() };
        user.bus.subscribe.push(">".into());
        user.subscribe.insert("open".into(), vec![">".into()]);
        let seen = status.clone().seen_by(&user).bus.unwrap().stats;
        assert!(!format!("{seen:?}").contains("secret"), "{seen:?}");
        assert_eq!((&*seen.streams[0].name, seen.links.len()), ("open", 1));
        assert!(seen.streams[0].capture.as_ref().unwrap().error.is_some());
        for (admin, monitor) in [(true, false), (false, true)] {
            assert_eq!(status.clone().seen_by(&User { admin, monitor, ..User::default() }), status);
        }
    }
}
