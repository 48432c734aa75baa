//! Runs a [`Machine`] on a connection to the daemon, a disk and the clock. Its program calls into
//! it under a lock, and one task does the rest.

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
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
use super::line::Line;
use super::machine::Machine;
use super::task::{Heard, hear};
use crate::Error;
use crate::dial::{Dialer, Setback};
use crate::error::{broken_protocol, runtime_gone};
use crate::waiting::wait_for;

/// How much is taken from a machine for one write.
const WRITE_BYTES: usize = 256 << 10;

/// How long a machine that is done waits for its daemon to take its last parcels.
const PARTING_TIME: Duration = Duration::from_secs(10);

/// Does jobs, and may block.
pub(super) type Disk = Box<dyn FnMut(Job) -> Outcome + Send>;

/// How a machine reaches its daemon.
pub(super) struct ConnectOptions {
    pub dialer: Dialer,
    /// What it listens to, apart from other parties.
    pub filters: Vec<BusRequest>,
    pub timeout: Option<Duration>,
}

/// The program's end. Dropping it leaves the task to run until the machine is done.
pub(super) struct Port<M> {
    shared: Arc<Shared<M>>,
    task: AbortHandle,
    /// Closes once the task has let go of its disk and its connection.
    running: watch::Receiver<()>,
}

struct Shared<M> {
    machine: Mutex<M>,
    started: Instant,
    /// Keeps a brief step of the wall clock from expiring messages.
    clock: Mutex<Clock>,
    /// Wakes the task.
    work: Notify,
    /// Wakes every caller that waits.
    progress: Notify,
}

impl<M> Shared<M> {
    fn lock(&self) -> MutexGuard<'_, M> {
        self.machine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now(&self) -> Now {
        let mut clock = self.clock.lock().unwrap_or_else(PoisonError::into_inner);
        Now { wall: clock.read(tp_log::now()), uptime: self.started.elapsed() }
    }
}

impl<M: Machine + Send + 'static> Port<M> {
    /// A way to look at the machine that needs no borrow of the port.
    pub fn viewer<T>(&self, look: fn(&M, Now) -> T) -> impl Fn() -> T + Send + Sync + use<M, T> {
        let shared = self.shared.clone();
        move || look(&shared.lock(), shared.now())
    }

    /// Makes the first connection. The machine's uptime begins at this call.
    pub async fn open(
        machine: M,
        disk: Option<Disk>,
        connect_options: ConnectOptions,
    ) -> Result<Self, Error> {
        let ConnectOptions { dialer, filters: mut requests, timeout } = connect_options;
        let (participant, last_words) =
            (machine.participant().clone(), machine.last_words().map(Into::into));
        requests.push(BusRequest::Join { participant, last_words });
        let (work, progress, started) = (Notify::new(), Notify::new(), Instant::now());
        let (machine, clock) = (Mutex::new(machine), Mutex::new(Clock::new(tp_log::now())));
        let shared = Arc::new(Shared { machine, started, clock, work, progress });
        let line = Line::open(dialer, requests.clone(), timeout).await?;
        shared.lock().handle_connected(&line.granted, shared.now());
        let (restoring, job, (_running, running)) =
            (JoinSet::new(), JoinSet::new(), watch::channel(()));
        let line = Some(line);
        let task = Task {
            shared: shared.clone(),
            line,
            restoring,
            requests,
            timeout,
            disk,
            job,
            _running,
        };
        Ok(Self { shared, task: tokio::spawn(task.run()).abort_handle(), running })
    }

    #[inline]
    pub fn call<T>(&self, call: impl FnOnce(&mut M) -> T) -> T {
        let mut machine = self.shared.lock();
        let (result, is_stirred) = (call(&mut machine), machine.take_stirred());
        drop(machine);
        if is_stirred {
            self.shared.work.notify_one();
        }
        result
    }

    /// Calls `ready` until it gives something.
    #[inline]
    pub async fn until<T>(&self, mut ready: impl FnMut(&mut M) -> Option<T>) -> T {
        match self.call(&mut ready) {
            Some(result) => result,
            None => wait_for(self.progress(), || self.call(&mut ready)).await,
        }
    }

    pub fn progress(&self) -> &Notify {
        &self.shared.progress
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

struct Task<M: Machine> {
    shared: Arc<Shared<M>>,
    /// Absent while `restoring` has it, and after a final error.
    line: Option<Line>,
    restoring: JoinSet<Result<Line, Error>>,
    requests: Vec<BusRequest>,
    timeout: Option<Duration>,
    /// Absent while `job` has it.
    disk: Option<Disk>,
    job: JoinSet<(Disk, Outcome)>,
    /// The last field, so that it is dropped last.
    _running: watch::Sender<()>,
}

impl<M: Machine> Task<M> {
    async fn run(mut self) {
        let mut alarm = pin!(sleep(Duration::ZERO));
        while let Some(due) = self.turn() {
            // An alarm that is set too early costs less than moving it at each turn.
            if alarm.is_elapsed() || due < alarm.deadline() {
                alarm.as_mut().reset(due);
            }
            tokio::select! {
                () = self.shared.work.notified() => {}
                () = &mut alarm => {}
                heard = converse(self.line.as_mut().map(|line| &mut line.connection)) => {
                    if let Err(setback) = heard.and_then(|heard| self.handle(heard)) {
                        self.restore(setback);
                    }
                }
                Some(restored) = self.restoring.join_next() => {
                    match restored.unwrap_or_else(|_| Err(runtime_gone())) {
                        Ok(line) => {
                            self.shared.lock().handle_connected(&line.granted, self.shared.now());
                            self.line = Some(line);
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
        let _ = timeout(PARTING_TIME, self.part()).await;
    }

    /// Gives when the next turn is due, or nothing if the machine is done.
    fn turn(&mut self) -> Option<Instant> {
        let (mut machine, now) = (self.shared.lock(), self.shared.now());
        machine.advance(now);
        if let Some(Line { connection: Connection { writer, .. }, .. }) = &mut self.line {
            while writer.queued_bytes() < WRITE_BYTES
                && let Some(bus_batch) = machine.poll_bus_batch()
            {
                writer.queue_behind(&[], bus_batch.bytes().clone());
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
        self.shared.progress.notify_waiters();
        let latest = now.uptime + HEARTBEAT;
        (!is_done).then(|| self.shared.started + deadline.map_or(latest, |due| due.min(latest)))
    }

    fn handle(&self, heard: Option<Heard>) -> Result<(), Setback> {
        let (mut machine, now) = (self.shared.lock(), self.shared.now());
        match heard {
            Some(Heard::BusBatches(mut bytes)) => {
                while !bytes.is_empty() {
                    let bus_batch = BusBatch::split_from(&mut bytes).map_err(broken_protocol);
                    machine.handle_bus_batch(bus_batch.map_err(Setback::Final)?, now);
                }
            }
            Some(Heard::Reply(BusReply::Loss(loss))) => machine.handle_loss(Loss::told(loss), now),
            _ => {}
        }
        Ok(())
    }

    fn restore(&mut self, setback: Setback) {
        let Some(Line { mut dialer, .. }) = self.line.take() else { return };
        let mut machine = self.shared.lock();
        machine.handle_disconnected(self.shared.now());
        match dialer.absorb(setback) {
            Ok(()) => {
                _ = self.restoring.spawn(Line::open(dialer, self.requests.clone(), self.timeout))
            }
            Err(error) => machine.fail(error),
        }
    }

    /// Closing a socket with anything unread can discard what the daemon has yet to read.
    async fn part(&mut self) -> Result<(), Setback> {
        let Some(Line { connection, .. }) = &mut self.line else { return Ok(()) };
        while let Some(bus_batch) = self.shared.lock().poll_bus_batch() {
            connection.writer.queue_behind(&[], bus_batch.bytes().clone());
        }
        connection.writer.queue(&Request::Bus(BusRequest::Flush));
        while !matches!(converse(Some(connection)).await?, Some(Heard::Reply(BusReply::Taken(_)))) {
        }
        Ok(())
    }
}

/// However the task ends, no caller is left waiting for it.
impl<M: Machine> Drop for Task<M> {
    fn drop(&mut self) {
        let mut machine = self.shared.lock();
        if !machine.is_done() {
            machine.fail(runtime_gone());
        }
        self.shared.progress.notify_waiters();
    }
}

/// Ends with what the daemon says next, or with nothing once what was queued has been written.
async fn converse(connection: Option<&mut Connection>) -> Result<Option<Heard>, Setback> {
    let Some(Connection { reader, writer, .. }) = connection else { return pending().await };
    let write = async {
        let was_empty = writer.queued_bytes() == 0;
        // After a failure, the reader still has the daemon's last words to give.
        if writer.flush().await.is_err() || was_empty {
            pending::<()>().await;
        }
    };
    tokio::select! {
        biased;
        () = write => Ok(None),
        heard = hear(reader) => heard.map(Some),
    }
}
