//! Runs a worker's main loop. It accepts connections, applies the disk threads' progress and runs
//! timers. At shutdown it drains, fsyncs and writes a checkpoint.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tp_log::{Directory, Lock, Opened};
use tp_net::Authenticator;
use tp_proto::stats::StandbyStatus;
use tp_replica::Leader;
use tp_runtime::server::accept;

use crate::disk::{self, Disk, DiskStatus};
use crate::handshake;
use crate::replicated::{self, Replicator};
use crate::stream::{Phase, SharedStream, Stream};

/// How long a stopping worker waits for its disk, and then for its connections to close.
const DRAIN_TIME: Duration = Duration::from_secs(10);
const CLOSE_TIME: Duration = Duration::from_millis(250);

const IDLE_TICK: Duration = Duration::from_secs(1);
const BUSY_TICK: Duration = Duration::from_millis(50);

/// A recovered stream with an open port.
pub(crate) struct Server {
    listener: TcpListener,
    stream: SharedStream,
    disk: watch::Receiver<DiskStatus>,
    replicator: Option<Replicator>,
    _lock: Lock,
}

impl Server {
    pub fn new(
        name: String,
        auth: Authenticator,
        listener: TcpListener,
        (directory, lock): (Directory, Lock),
        opened: Opened<Directory>,
    ) -> Result<Self> {
        let Opened { sequencer, writer, .. } = opened;
        let (disk, status) =
            Disk::spawn(writer, sequencer.durable(), sequencer.settings().deliver)?;
        let stream = Rc::new(RefCell::new(Stream::new(name, auth, directory, sequencer, disk)));
        Ok(Self { listener, stream, disk: status, replicator: None, _lock: lock })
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
        let Self { listener, stream, disk, _lock, .. } = self;
        let mut following = tokio::task::spawn_local(follow_disk(stream.clone(), disk.clone()));
        let dispatching = tokio::task::spawn_local(stream.borrow().disk.dispatch());
        let serve = |socket, address, slot| {
            let (serving, mut at_risk) =
                (handshake::serve(stream.clone(), socket, address, slot), at_risk.subscribe());
            async move {
                tokio::select! {
                    () = serving => {}
                    // Its client then asks discovery whether another worker has taken over.
                    _ = at_risk.changed() => {}
                }
            }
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
            failure = &mut following => return Err(failure?),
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
            failure = &mut following => return Err(failure?),
            () = sleep(DRAIN_TIME) => {
                let cause = stream.borrow().degraded().unwrap_or("the disk is stuck".into());
                return Err(anyhow!("stopped with unacknowledged messages unwritten: {cause}"));
            }
        }
        let _ = timeout(CLOSE_TIME, connections.join_all()).await;
        following.abort();
        dispatching.abort();
        stream.borrow_mut().disk.close();
        disk::finished(disk).await
    }
}

/// Applies the disk threads' status to the stream, until they fail.
async fn follow_disk(stream: SharedStream, mut status: watch::Receiver<DiskStatus>) -> Error {
    while status.changed().await.is_ok() {
        let status = status.borrow_and_update().clone();
        if let Some(failure) = status.failure {
            return anyhow!(failure);
        }
        stream.borrow_mut().handle_disk(status);
    }
    anyhow!("the disk threads have ended")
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
