//! Serving one stream.

use std::mem::take;
use std::net::SocketAddr;

use tokio::sync::watch;
use tp_discovery::{Registry, StreamEntry};
use tp_proto::control::{Assignment, Order, Past, Report, WORKER_NAME};
use tp_proto::replication::{self, ReplicaFigures, Standing};
use tp_proto::status::{Figures, Recovery, Source};
use tracing::info;

use super::Role;
use crate::child::Program;
use crate::site::Site;
use crate::{ProcessStatus, State, StreamConfig, StreamStatus};

/// A recovering worker reports once a second.
const MAX_STALLED_REPORTS: u64 = 60;

pub struct StreamRole {
    config: StreamConfig,
    /// Holds the last worker's port, so that the next one keeps it.
    listen: SocketAddr,
    past: Past,
    stalled_reports: u64,
}

impl StreamRole {
    /// A recovery that stands still is not killed, as the next would meet the same disk.
    fn handle_recovery(&mut self, recovery: Recovery, status: &mut StreamStatus) {
        let Recovery { done_bytes, total_bytes } = recovery;
        info!("recovering the log: {done_bytes} of {total_bytes} bytes read");
        let has_moved = status.recovery.replace(recovery) != Some(recovery);
        self.stalled_reports = if has_moved { 0 } else { self.stalled_reports + 1 };
        if self.stalled_reports >= MAX_STALLED_REPORTS {
            status.process.state = State::Degraded;
            status.process.last_error =
                Some("recovery has stood still for a minute; check the disk".into());
        }
    }
}

impl Role for StreamRole {
    type Config = StreamConfig;
    type Status = StreamStatus;

    const PROGRAM: Program = Program { name: WORKER_NAME, noun: "the worker" };

    fn new(stream: &StreamConfig, site: &Site) -> (Self, StreamStatus) {
        let listen = SocketAddr::new(site.network.host, stream.port.unwrap_or(0));
        let status = StreamStatus {
            name: stream.name.clone(),
            log_path: site.log_root.join(&stream.name).display().to_string(),
            acknowledges: stream.settings.tp_pub_ack,
            ..StreamStatus::default()
        };
        (Self { config: stream.clone(), listen, past: Past::Unknown, stalled_reports: 0 }, status)
    }

    fn configure(&mut self, stream: &StreamConfig, status: &mut StreamStatus) {
        // The file may have given a port that it named to another stream.
        let last = if self.config.port.is_none() { self.listen.port() } else { 0 };
        self.listen.set_port(stream.port.unwrap_or(last));
        self.config = stream.clone();
        status.acknowledges = stream.settings.tp_pub_ack;
    }

    fn first_order(&self, site: &Site) -> Order {
        Order::Serve(Box::new(Assignment {
            name: self.config.name.clone(),
            listen: self.listen,
            may_move: self.config.port.is_none(),
            settings: self.config.settings.clone(),
            replication: self.config.replication.clone(),
            security: site.security.borrow().clone(),
            log_group: site.log_group,
            past: self.past.clone(),
            clock: site.read_clock(),
        }))
    }

    fn reset(&mut self) {
        self.past = Past::Reset;
    }

    fn accept_restore(&mut self) {
        if let Past::Served(id, _) = &mut self.past {
            self.past = Past::Restored(take(id));
        }
    }

    fn handle_ready(&mut self, port: u16, id: String, status: &mut StreamStatus) -> SocketAddr {
        self.past = Past::Served(id.clone(), 0);
        (status.stream_id, status.recovery) = (Some(id), None);
        if self.config.replication.is_some() {
            status.figures.replica =
                Some(ReplicaFigures { role: replication::Role::Running, ..Default::default() });
        }
        self.listen.set_port(port);
        self.listen
    }

    fn handle_report(&mut self, report: Report, status: &mut StreamStatus) {
        match report {
            Report::Recovering(recovery) => self.handle_recovery(recovery, status),
            Report::Waiting(standing) => handle_standing(*standing, status),
            Report::Figures(figures) => {
                if let Past::Served(_, durable) = &mut self.past {
                    *durable = figures.positions.durable;
                }
                status.figures = *figures;
            }
            _ => {}
        }
    }

    /// A worker that has crashed most likely takes its own lease back, so that changes nothing.
    fn share(status: &StreamStatus, site: &Site) {
        let ProcessStatus { state, endpoint, .. } = &status.process;
        site.serving.send_if_modified(|serving| match state {
            _ if endpoint.is_some() => serving.insert(status.name.clone()),
            State::Starting | State::Restarting => false,
            _ => serving.remove(&status.name),
        });
    }

    fn describe(status: &StreamStatus) -> String {
        format!("with its log in {}", status.log_path)
    }

    fn forget(status: &mut StreamStatus) {
        let Figures { positions, log_bytes, mut subscribers, .. } = take(&mut status.figures);
        // Subscribers wait for the next worker, and may be as far behind as ever.
        for subscriber in subscribers.iter_mut().filter(|it| it.source != Source::Away) {
            subscriber.source = Source::Unknown;
        }
        status.figures = Figures { positions, log_bytes, subscribers, ..Figures::default() };
        status.recovery = None;
    }

    fn process(status: &StreamStatus) -> &ProcessStatus {
        &status.process
    }

    fn process_mut(status: &mut StreamStatus) -> &mut ProcessStatus {
        &mut status.process
    }

    async fn announce(status: &watch::Sender<StreamStatus>, registry: &Registry) {
        let (entry, state) = {
            let status = status.borrow();
            (entry(&status), status.process.state)
        };
        registry.publish(entry, state == State::Running).await;
    }
}

fn handle_standing(standing: Standing, status: &mut StreamStatus) {
    let Standing { replica, degraded, stream_id, positions, log_bytes } = standing;
    if let Some(Recovery { done_bytes, total_bytes }) = replica.upload {
        info!("uploading the log to JetStream: {done_bytes} of {total_bytes} bytes");
    }
    let state = match replica.role {
        _ if degraded.is_some() => State::Degraded,
        replication::Role::Starting => State::Starting,
        _ => State::Standby,
    };
    if std::mem::replace(&mut status.process.state, state) != state
        && replica.role == replication::Role::Standby
        && degraded.is_none()
    {
        info!("standing by, at position {}", positions.current);
    }
    status.figures = Figures { positions, log_bytes, replica: Some(replica), ..Figures::default() };
    (status.stream_id, status.recovery) = (stream_id, None);
    status.process.last_error = degraded.or(status.process.last_error.take());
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
        role: status.figures.replica.map(|it| it.role.as_str().to_owned()),
        lag: status.figures.replica.map(|it| it.lag),
    }
}
