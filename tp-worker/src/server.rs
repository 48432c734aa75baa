//! Runs a worker's main task. It accepts connections, and runs the timers and the fan-out. At
//! shutdown it drains, fsyncs and writes a checkpoint.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tp_log::{Directory, Lock, LogError, Opened};
use tp_net::Authenticator;
use tp_proto::stats::StandbyStatus;
use tp_replica::Leader;
use tp_runtime::server::accept;

use crate::commit::Committer;
use crate::commit::maintenance::{MaintenanceEnd, MaintenanceThread};
use crate::commit::replicated::{self, Replicator};
use crate::stream::{Phase, SharedStream, Stream};
use crate::{connection, index};

/// How long a stopping worker waits for its disk, and then for its connections to close.
const DRAIN_TIME: Duration = Duration::from_secs(10);
const CLOSE_TIME: Duration = Duration::from_millis(250);

const IDLE_TICK: Duration = Duration::from_secs(1);
const BUSY_TICK: Duration = Duration::from_millis(50);

/// A recovered stream with an open port.
pub(crate) struct Server {
    listener: TcpListener,
    stream: SharedStream,
    failure: oneshot::Receiver<LogError>,
    maintenance: MaintenanceEnd,
    replicator: Option<Replicator>,
}

impl Server {
    pub fn new(
        name: String,
        auth: Authenticator,
        listener: TcpListener,
        (directory, lock): (Directory, Lock),
        opened: Opened<Directory>,
    ) -> Result<(Self, Committer)> {
        let Opened { sequencer, writer, .. } = opened;
        let (thread, maintenance) = MaintenanceThread::spawn(directory.reopen()?)?;
        let stream = Stream::new(name, auth, directory, sequencer, thread);
        let (failed, failure) = oneshot::channel();
        let committer = Committer::new(stream.clone(), (writer, lock), failed)?;
        Ok((Self { listener, stream, failure, maintenance, replicator: None }, committer))
    }

    /// Makes it commit through JetStream, beginning with the record of its epoch.
    pub fn replicate(&mut self, leader: Leader, standby_status: watch::Receiver<StandbyStatus>) {
        let mut stream = self.stream.borrow_mut();
        let (replication, replicator) =
            replicated::channel(leader, standby_status, stream.sequencer.durable());
        (stream.replication, self.replicator) = (Some(replication), Some(replicator));
        stream.change(|_, _| ());
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    pub fn stream(&self) -> SharedStream {
        self.stream.clone()
    }

    /// Serves until `stop`, and then drains, syncs and checkpoints. A failed sync is an error.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        // `at_risk` closes every connection when a replicated stream may have lost its lease.
        let (stream, at_risk) = (self.stream(), watch::Sender::new(()));
        let Some(mut replicator) = self.replicator.take() else {
            return self.serve(stop, &at_risk).await;
        };
        let on_commit = |committed| stream.borrow_mut().replicated(committed);
        let served = tokio::select! {
            served = self.serve(stop, &at_risk) => served,
            error = replicator.run(on_commit, &at_risk) => return Err(error.into()),
        };
        replicator.leader.resign().await;
        served
    }

    async fn serve(
        self,
        stop: impl Future<Output = ()>,
        at_risk: &watch::Sender<()>,
    ) -> Result<()> {
        let Self { listener, stream, mut failure, mut maintenance, .. } = self;
        tokio::spawn(run_fan_out(stream.clone()));
        tokio::spawn(index::follow(stream.clone()));
        let serve = |tasks: &mut JoinSet<()>, socket, address, slot| {
            let (serving, mut at_risk) =
                (connection::serve(stream.clone(), socket, address, slot), at_risk.subscribe());
            tasks.spawn(async move {
                tokio::select! {
                    biased;
                    () = serving => {}
                    // Its client then asks discovery whether another worker has taken over.
                    _ = at_risk.changed() => {}
                }
            })
        };
        let epoch = stream.borrow().sequencer.ticket();
        let mut connections = JoinSet::new();
        tokio::select! {
            () = async {
                // No client may learn of an epoch that the next worker would not know.
                if stream.borrow().replication.is_some() {
                    Stream::until_durable(&stream, epoch).await;
                }
                accept(listener, "stream", &mut connections, serve).await
            } => {}
            () = run_timers(&stream) => {}
            error = failed(&mut failure, &mut maintenance) => return Err(error),
            () = stop => {}
        }
        let drain = async {
            stream.borrow().phase.send_replace(Phase::Draining);
            Stream::all_durable(&stream).await;
            stream.borrow_mut().change(|sequencer, now| sequencer.finish(now));
            Stream::all_durable(&stream).await;
            stream.borrow().phase.send_replace(Phase::Closing);
            while !stream.borrow_mut().hand_over_maintenance() {
                sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! {
            () = drain => {}
            error = failed(&mut failure, &mut maintenance) => return Err(error),
            () = sleep(DRAIN_TIME) => {
                let cause = stream.borrow().degraded().unwrap_or("the disk is stuck".into());
                return Err(anyhow!("stopped with unacknowledged messages unwritten: {cause}"));
            }
        }
        let _ = timeout(CLOSE_TIME, connections.join_all()).await;
        // A subscriber that was just joining may have logged its name.
        let _ = timeout(DRAIN_TIME / 2, Stream::all_durable(&stream)).await;
        stream.borrow_mut().maintenance.close();
        maintenance.await??;
        failure.try_recv().map_or(Ok(()), |error| Err(error.into()))
    }
}

/// Resolves if a commit or maintenance fails, after which the log must not be written.
async fn failed(
    commit: &mut oneshot::Receiver<LogError>,
    maintenance: &mut MaintenanceEnd,
) -> Error {
    let error = tokio::select! {
        error = commit => error.ok(),
        ended = maintenance => ended.ok().and_then(Result::err),
    };
    error.map_or_else(|| anyhow!("the disk threads have ended"), Error::from)
}

/// Carries each round of the fan-out on, a step for each pass of the event loop.
async fn run_fan_out(stream: SharedStream) {
    let has_round = stream.borrow().fan_out.has_round.clone();
    loop {
        has_round.notified().await;
        let mut is_running = true;
        while is_running {
            yield_now().await;
            let stream = &mut *stream.borrow_mut();
            is_running = stream.fan_out.advance(&stream.ring);
        }
    }
}

/// Ticks the stream. An idle stream wakes once a second, and writes nothing.
async fn run_timers(stream: &SharedStream) {
    let mut durable = stream.borrow().durable.subscribe();
    loop {
        let until_roll = stream.borrow_mut().sequencer.until_roll(tp_log::now());
        let deadline = Instant::now() + until_roll.unwrap_or(IDLE_TICK).min(IDLE_TICK);
        durable.mark_unchanged();
        if !stream.borrow().sequencer.needs_sync_mark() {
            tokio::select! {
                () = sleep_until(deadline) => {}
                _ = durable.changed() => {}
            }
        }
        if stream.borrow().sequencer.needs_sync_mark() {
            sleep(BUSY_TICK).await;
        }
        stream.borrow_mut().tick();
    }
}
