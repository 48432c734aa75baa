//! Runs a [`StateMachine`] (a certified sender or listener, or a group member or monitor) with real I/O.
//! The application calls into the machine under a lock. One background task connects it to the
//! daemon, the disk and the clock, and reconnects when the connection breaks.

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tp_log::Now;
use tp_log::clock::Clock;
use tp_net::Connection;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::wire::{BusReply, BusRequest};
use tp_proto::wire::{HEARTBEAT, Request};

use super::Loss;
use super::certified::{Job, Outcome};
use super::connection::{ConnectOptions, DaemonConnection, Incoming, read_incoming};
use super::state_machine::StateMachine;
use crate::Error;
use crate::dialer::ConnectError;
use crate::error::{broken_protocol, runtime_gone};
use crate::shared_state::SharedState;

/// How much is taken from a machine for one write.
const WRITE_BYTES: usize = 256 << 10;

/// How long a machine that is done waits for its daemon to take its last bus batches.
const CLOSE_TIME: Duration = Duration::from_secs(10);

/// Runs a ledger's disk jobs, and may block.
pub(super) type DiskFn = Box<dyn FnMut(Job) -> Outcome + Send>;

/// The application's handle. Dropping it leaves the task to run until the machine is done.
pub(super) struct Driver<M> {
    shared: Arc<Clocked<M>>,
    task: AbortHandle,
    /// Closes once the task has let go of its disk and its connection.
    running: watch::Receiver<()>,
}

/// The state machine, and the clock that it is run by.
struct Clocked<M> {
    machine: SharedState<M>,
    started: Instant,
    /// Keeps a brief step of the wall clock from expiring messages.
    clock: Mutex<Clock>,
}

impl<M> Clocked<M> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, M> {
        self.machine.lock()
    }

    fn now(&self) -> Now {
        let mut clock = self.clock.lock().unwrap_or_else(PoisonError::into_inner);
        Now { wall: clock.read(tp_log::now()), uptime: self.started.elapsed() }
    }
}

impl<M: StateMachine + Send + 'static> Driver<M> {
    /// Returns a function that reads the machine without borrowing the driver.
    pub fn viewer<T>(&self, look: fn(&M, Now) -> T) -> impl Fn() -> T + Send + Sync + use<M, T> {
        let shared = self.shared.clone();
        move || look(&shared.lock(), shared.now())
    }

    /// Makes the first connection. The machine's uptime begins at this call.
    pub async fn open(
        machine: M,
        disk: Option<DiskFn>,
        mut options: ConnectOptions,
    ) -> Result<Self, Error> {
        let last_will = machine.last_will().map(Into::into);
        let participant = machine.participant().clone();
        options.requests.push(BusRequest::Join { participant, last_will });
        let (requests, timeout) = (options.requests.clone(), options.timeout);
        let (started, clock) = (Instant::now(), Mutex::new(Clock::new(tp_log::now())));
        let shared = Arc::new(Clocked { machine: SharedState::new(machine), started, clock });
        let daemon = DaemonConnection::open(options).await?;
        shared.lock().handle_connected(&daemon.answers.granted, shared.now());
        let (_running, running) = watch::channel(());
        let task = DriverTask {
            shared: shared.clone(),
            daemon: Some(daemon),
            reconnecting: JoinSet::new(),
            requests,
            timeout,
            disk,
            job: JoinSet::new(),
            _running,
        };
        Ok(Self { shared, task: tokio::spawn(task.run()).abort_handle(), running })
    }

    #[inline]
    pub fn call<T>(&self, call: impl FnOnce(&mut M) -> T) -> T {
        let mut machine = self.shared.lock();
        let (result, has_work) = (call(&mut machine), machine.take_has_work());
        drop(machine);
        if has_work {
            self.shared.machine.work.notify_one();
        }
        result
    }

    /// Calls `ready` now, and after each turn of the task, until it returns something.
    #[inline]
    pub async fn until<T>(&self, mut ready: impl FnMut(&mut M) -> Option<T>) -> T {
        match self.call(&mut ready) {
            Some(result) => result,
            None => self.state().wait_for(|| self.call(&mut ready)).await,
        }
    }

    pub fn state(&self) -> &SharedState<M> {
        &self.shared.machine
    }

    pub fn name(&self) -> String {
        self.call(|it| it.participant().name.clone())
    }

    pub fn now(&self) -> Now {
        self.shared.now()
    }

    /// Waits until the machine is done, and its ledger is free for others.
    pub async fn ended(&self) {
        let _ = self.running.clone().changed().await;
    }

    /// Drops the connection, as the program's death would.
    pub fn abort(&self) {
        self.task.abort();
    }
}

struct DriverTask<M: StateMachine> {
    shared: Arc<Clocked<M>>,
    /// Absent while `reconnecting` has it, and after a final error.
    daemon: Option<DaemonConnection>,
    reconnecting: JoinSet<Result<DaemonConnection, Error>>,
    requests: Vec<BusRequest>,
    timeout: Option<Duration>,
    /// Absent while `job` has it.
    disk: Option<DiskFn>,
    job: JoinSet<(DiskFn, Outcome)>,
    /// The last field, so that it is dropped last.
    _running: watch::Sender<()>,
}

impl<M: StateMachine> DriverTask<M> {
    async fn run(mut self) {
        let mut timer = pin!(sleep(Duration::ZERO));
        while let Some(due) = self.turn() {
            // A timer that fires too early costs less than moving it at each turn.
            if timer.is_elapsed() || due < timer.deadline() {
                timer.as_mut().reset(due);
            }
            tokio::select! {
                () = self.shared.machine.work.notified() => {}
                () = &mut timer => {}
                incoming = exchange(self.daemon.as_mut().map(|daemon| &mut daemon.connection)) => {
                    if let Err(error) = incoming.and_then(|incoming| self.handle(incoming)) {
                        self.reconnect(error);
                    }
                }
                Some(reconnected) = self.reconnecting.join_next() => {
                    match reconnected.unwrap_or_else(|_| Err(runtime_gone())) {
                        Ok(daemon) => {
                            self.shared.lock().handle_connected(&daemon.answers.granted, self.shared.now());
                            self.daemon = Some(daemon);
                        }
                        Err(error) => self.shared.lock().fail(error),
                    }
                }
                Some(ended) = self.job.join_next() => {
                    let Ok((disk, outcome)) = ended else { return };
                    self.disk = Some(disk);
                    self.shared.lock().handle_outcome(outcome, self.shared.now());
                }
            }
        }
        let _ = timeout(CLOSE_TIME, self.close()).await;
    }

    /// Returns when the next turn is due, or nothing if the machine is done.
    fn turn(&mut self) -> Option<Instant> {
        let (mut machine, now) = (self.shared.lock(), self.shared.now());
        machine.advance(now);
        if let Some(daemon) = &mut self.daemon {
            let writer = &mut daemon.connection.writer;
            while writer.queued_bytes() < WRITE_BYTES
                && let Some(bus_batch) = machine.poll_bus_batch()
            {
                writer.queue_with_header(&[], bus_batch.bytes().clone());
            }
        }
        if self.disk.is_some()
            && let Some(job) = machine.poll_job(now)
            && let Some(mut disk) = self.disk.take()
        {
            self.job.spawn_blocking(move || {
                let outcome = disk(job);
                (disk, outcome)
            });
        }
        let (deadline, is_done) = (machine.deadline(), machine.is_done());
        drop(machine);
        self.shared.machine.progress.notify_waiters();
        let latest = now.uptime + HEARTBEAT;
        (!is_done).then(|| self.shared.started + deadline.map_or(latest, |due| due.min(latest)))
    }

    fn handle(&self, incoming: Option<Incoming>) -> Result<(), ConnectError> {
        let (mut machine, now) = (self.shared.lock(), self.shared.now());
        match incoming {
            Some(Incoming::BusBatches(mut bytes)) => {
                while !bytes.is_empty() {
                    let batch = BusBatch::split_from(&mut bytes).map_err(broken_protocol)?;
                    machine.handle_bus_batch(batch, now);
                }
            }
            Some(Incoming::Reply(BusReply::Loss(loss))) => {
                machine.handle_loss(Loss::from_wire(loss), now)
            }
            _ => {}
        }
        Ok(())
    }

    fn reconnect(&mut self, error: ConnectError) {
        let Some(DaemonConnection { mut dialer, .. }) = self.daemon.take() else { return };
        let mut machine = self.shared.lock();
        machine.handle_disconnected(self.shared.now());
        if let Err(error) = dialer.handle_error(error) {
            return machine.fail(error);
        }
        let (requests, timeout) = (self.requests.clone(), self.timeout);
        let options = ConnectOptions { dialer, requests, timeout };
        self.reconnecting.spawn(DaemonConnection::open(options));
    }

    /// Sends the last batches, and waits until the daemon has them. Closing a socket with anything
    /// unread can discard what the daemon has yet to read.
    async fn close(&mut self) -> Result<(), ConnectError> {
        let Some(DaemonConnection { connection, .. }) = &mut self.daemon else { return Ok(()) };
        while let Some(bus_batch) = self.shared.lock().poll_bus_batch() {
            connection.writer.queue_with_header(&[], bus_batch.bytes().clone());
        }
        connection.writer.queue(&Request::Bus(BusRequest::Flush));
        while !matches!(
            exchange(Some(connection)).await?,
            Some(Incoming::Reply(BusReply::Taken(_)))
        ) {}
        Ok(())
    }
}

/// However the task ends, no caller is left waiting for it.
impl<M: StateMachine> Drop for DriverTask<M> {
    fn drop(&mut self) {
        let mut machine = self.shared.lock();
        if !machine.is_done() {
            machine.fail(runtime_gone());
        }
        self.shared.machine.progress.notify_waiters();
    }
}

/// Returns the daemon's next frame, or `None` once what was queued has been written.
async fn exchange(connection: Option<&mut Connection>) -> Result<Option<Incoming>, ConnectError> {
    let Some(Connection { reader, writer, .. }) = connection else { return pending().await };
    let write = async {
        let was_empty = writer.queued_bytes() == 0;
        // If the write fails, the reader can still get any reason that the daemon gave.
        if writer.flush().await.is_err() || was_empty {
            pending::<()>().await;
        }
    };
    tokio::select! {
        biased;
        () = write => Ok(None),
        incoming = read_incoming(reader) => incoming.map(Some),
    }
}
