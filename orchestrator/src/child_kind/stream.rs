//! The parts of supervision that are specific to a stream's worker: its start command, its recovery
//! and standby reports, and its entry in discovery.

use std::mem::take;
use std::net::SocketAddr;

use tokio::sync::watch;
use tp_discovery::StreamEntry;
use tp_discovery::server::Registry;
use tp_proto::stats::{Recovery, Source, StreamStats};
use tp_proto::stats::{ReplicaRole, ReplicaStats, StandbyStatus};
use tp_runtime::control::{Assignment, ControlCommand, ControlReport, PreviousLog, WORKER_NAME};
use tracing::info;

use super::ChildKind;
use crate::child::Program;
use crate::node_context::NodeContext;
use crate::{ProcessStatus, State, StreamConfig, StreamStatus};

/// A recovering worker reports once a second.
const MAX_STALLED_REPORTS: u64 = 60;

pub struct StreamKind {
    config: StreamConfig,
    /// Holds the last worker's port, so that the next one keeps it.
    listen: SocketAddr,
    previous_log: PreviousLog,
    stalled_reports: u64,
}

impl StreamKind {
    /// A stalled recovery is not killed, as the next worker would have the same disk.
    fn handle_recovery(&mut self, recovery: Recovery, status: &mut StreamStatus) {
        let Recovery { done_bytes, total_bytes } = recovery;
        info!("recovering the log: {done_bytes} of {total_bytes} bytes read");
        let has_moved = status.recovery.replace(recovery) != Some(recovery);
        self.stalled_reports = if has_moved { 0 } else { self.stalled_reports + 1 };
        if self.stalled_reports >= MAX_STALLED_REPORTS {
            status.process.state = State::Degraded;
            status
                .process
                .set_error("recovery has stood still for a minute; check the disk".into());
        }
    }
}

impl ChildKind for StreamKind {
    type Config = StreamConfig;
    type Status = StreamStatus;

    const PROGRAM: Program = Program { name: WORKER_NAME, noun: "the worker" };

    fn new(stream: &StreamConfig, context: &NodeContext) -> (Self, StreamStatus) {
        let listen = SocketAddr::new(context.network.host, stream.port.unwrap_or(0));
        let status = StreamStatus {
            name: stream.name.clone(),
            log_path: context.log_root.join(&stream.name).display().to_string(),
            acknowledges: stream.settings.tp_pub_ack,
            ..StreamStatus::default()
        };
        let previous_log = PreviousLog::Unknown;
        (Self { config: stream.clone(), listen, previous_log, stalled_reports: 0 }, status)
    }

    fn configure(&mut self, stream: &StreamConfig, status: &mut StreamStatus) {
        // A port that was configured is not kept, since the file may now give it to another stream.
        let last = if self.config.port.is_none() { self.listen.port() } else { 0 };
        self.listen.set_port(stream.port.unwrap_or(last));
        self.config = stream.clone();
        status.acknowledges = stream.settings.tp_pub_ack;
    }

    fn start_command(&self, context: &NodeContext) -> ControlCommand {
        ControlCommand::Serve(Box::new(Assignment {
            name: self.config.name.clone(),
            listen: self.listen,
            may_move: self.config.port.is_none(),
            settings: self.config.settings.clone(),
            replication: self.config.replication.clone(),
            security: context.security.borrow().clone(),
            log_group: context.log_group,
            previous_log: self.previous_log.clone(),
            clock: context.read_clock(),
        }))
    }

    fn reset(&mut self) {
        self.previous_log = PreviousLog::Reset;
    }

    fn accept_restore(&mut self) {
        if let PreviousLog::Served(id, _) = &mut self.previous_log {
            self.previous_log = PreviousLog::Restored(take(id));
        }
    }

    fn handle_durable(&mut self, position: u64) {
        if let PreviousLog::Served(_, durable) = &mut self.previous_log {
            *durable = position;
        }
    }

    fn handle_ready(
        &mut self,
        port: u16,
        id: String,
        status: &mut StreamStatus,
    ) -> Option<SocketAddr> {
        self.previous_log = PreviousLog::Served(id.clone(), 0);
        (status.stream_id, status.recovery) = (Some(id), None);
        if self.config.replication.is_some() {
            status.stats.replica =
                Some(ReplicaStats { role: ReplicaRole::Running, ..Default::default() });
        }
        self.listen.set_port(port);
        Some(self.listen)
    }

    fn handle_report(&mut self, report: ControlReport, status: &mut StreamStatus) {
        match report {
            ControlReport::Recovering(recovery) => self.handle_recovery(recovery, status),
            ControlReport::Waiting(standby) => handle_standby_status(*standby, status),
            ControlReport::Stats(stats) => {
                self.handle_durable(stats.positions.durable);
                status.stats = *stats;
            }
            _ => {}
        }
    }

    /// A worker that has crashed most likely takes its own lease back, so that changes nothing.
    fn update_context(status: &StreamStatus, context: &NodeContext) {
        let ProcessStatus { state, endpoint, .. } = &status.process;
        context.serving.send_if_modified(|serving| match state {
            _ if endpoint.is_some() => serving.insert(status.name.clone()),
            State::Starting | State::Restarting => false,
            _ => serving.remove(&status.name),
        });
    }

    fn describe(status: &StreamStatus) -> String {
        format!("with its log in {}", status.log_path)
    }

    fn clear_process_state(status: &mut StreamStatus) {
        let StreamStats { positions, log_bytes, last_message, mut subscribers, .. } =
            take(&mut status.stats);
        // Subscribers wait for the next worker, and may be as far behind as ever.
        for subscriber in subscribers.iter_mut().filter(|it| it.source != Source::Away) {
            subscriber.source = Source::Unknown;
        }
        status.stats = StreamStats {
            positions,
            log_bytes,
            last_message,
            subscribers,
            ..StreamStats::default()
        };
        status.recovery = None;
    }

    fn process(status: &StreamStatus) -> &ProcessStatus {
        &status.process
    }

    fn process_mut(status: &mut StreamStatus) -> &mut ProcessStatus {
        &mut status.process
    }

    async fn update_discovery(status: &watch::Sender<StreamStatus>, registry: &Registry) {
        let (entry, state) = {
            let status = status.borrow();
            (entry(&status), status.process.state)
        };
        registry.publish(entry, state == State::Running).await;
    }
}

fn handle_standby_status(standby: StandbyStatus, status: &mut StreamStatus) {
    let StandbyStatus { replica, degraded, stream_id, positions, log_bytes } = standby;
    if let Some(Recovery { done_bytes, total_bytes }) = replica.upload {
        info!("uploading the log to JetStream: {done_bytes} of {total_bytes} bytes");
    }
    let state = match replica.role {
        _ if degraded.is_some() => State::Degraded,
        ReplicaRole::Starting => State::Starting,
        _ => State::Standby,
    };
    if std::mem::replace(&mut status.process.state, state) != state
        && replica.role == ReplicaRole::Standby
        && degraded.is_none()
    {
        info!("standing by, at position {}", positions.current);
    }
    status.stats =
        StreamStats { positions, log_bytes, replica: Some(replica), ..StreamStats::default() };
    (status.stream_id, status.recovery) = (stream_id, None);
    degraded.into_iter().for_each(|reason| status.process.set_error(reason));
}

fn entry(status: &StreamStatus) -> StreamEntry {
    let ProcessStatus { state, pid, restarts, endpoint, last_error, .. } = status.process.clone();
    StreamEntry {
        name: status.name.clone(),
        state: state.as_str().to_owned(),
        endpoint,
        log_path: status.log_path.clone(),
        stream_id: status.stream_id.clone(),
        pid,
        restarts,
        last_error,
        acknowledges: status.acknowledges,
        role: status.stats.replica.map(|it| it.role.as_str().to_owned()),
        lag: status.stats.replica.map(|it| it.lag),
        kdb_endpoint: None,
    }
}
