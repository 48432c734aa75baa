//! A stream subscriber's background task. It owns the connection to the worker, reconnects when
//! that breaks, and queues records for the application from the socket, the log files or the bus.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tp_net::{Connection, FrameReader, FrameWriter};
use tp_proto::frame::FrameKind;
use tp_proto::position::Cursor;
use tp_proto::record::{Anchor, Record};
use tp_proto::table::fields_to_rows;
use tp_proto::wire::{HEARTBEAT, Reply, Request};

use super::bus_switch::{BusSwitch, Decision};
use super::lag_report::LagReport;
use super::log_files::LogFiles;
use super::queue::Sender;
use super::tracker::{Action, Item, Resubscribe, Tracker};
use crate::bus::{Republished, RepublishedReader};
use crate::dialer::{ConnectError, Dialer, WorkerConnection, read_frame, with_timeout};
use crate::error::{broken_protocol, check_has_index};
use crate::{Client, Error};

/// How often the worker is told how far the application has got, while that changes.
const REPORT_TIME: Duration = Duration::from_millis(250);

/// The application's latest pause, resume or change of filters, with the queue that it now reads.
pub(super) type LatestChange = Option<(Resubscribe, Sender)>;

pub(super) struct ReadAhead {
    pub tracker: Tracker,
    pub client: Client,
    pub stream: String,
    pub dialer: Dialer,
    pub timeout: Option<Duration>,
    pub queue: Sender,
    pub changes: watch::Receiver<LatestChange>,
    /// For the pings.
    pub lag_report: watch::Sender<LagReport>,
    pub is_connected: watch::Sender<bool>,
    /// Only a subscriber that may use the bus has one.
    pub republished: Option<RepublishedReader>,
    pub switch: BusSwitch,
}

/// Why a healthy connection is closed.
#[derive(PartialEq, Eq)]
enum CloseReason {
    Finished,
    /// The subscriber has switched to the bus or back, which needs a new connection.
    Moved,
}

impl ReadAhead {
    /// Subscribes, and returns the connection and its first item.
    pub async fn connect(&mut self) -> Result<(WorkerConnection, Item), Error> {
        let subscribed = with_timeout(self.timeout, self.subscribe()).await;
        subscribed.map_err(|limit| self.dialer.timed_out(limit))?
    }

    /// Continues on a connection whose first item the application already has. The task outlives
    /// the subscription's end and any failure, since the application may resubscribe before it has
    /// read that far.
    pub async fn run(mut self, worker: WorkerConnection) {
        let mut worker = Some(worker);
        loop {
            if let Err(error) = self.keep_connected(worker.take()).await {
                self.queue.send(Item::Failed(error)).await;
            }
            if self.changes.clone().changed().await.is_err() {
                return;
            }
        }
    }

    /// When resubscribing, the old connection is held until the new one has fenced it, and no
    /// attempt is abandoned, so that a name is never free in between.
    async fn keep_connected(&mut self, mut worker: Option<WorkerConnection>) -> Result<(), Error> {
        let mut first_item = None;
        loop {
            if let Some(open) = &mut worker {
                let mut changes = self.changes.clone();
                tokio::select! {
                    biased;
                    Ok(()) = changes.changed() => {}
                    result = self.exchange(open, first_item.take()) => match result {
                        Ok(CloseReason::Finished) => return Ok(()),
                        Ok(CloseReason::Moved) => self.redial_at_once(),
                        Err(error) => {
                            self.is_connected.send_replace(false);
                            self.switch.handle_restart();
                            self.dialer.handle_error(error)?;
                            drop(worker.take());
                        }
                    }
                }
            }
            self.take_change();
            let (new, item) = self.connect().await?;
            (worker, first_item) = (Some(new), Some(item));
        }
    }

    fn take_change(&mut self) {
        let latest = self.changes.borrow_and_update();
        let new = latest.as_ref().filter(|_| latest.has_changed()).cloned();
        drop(latest);
        if let Some((change, queue)) = new {
            self.tracker.handle_resubscribe(change);
            self.switch.handle_restart();
            self.queue = queue;
            self.redial_at_once();
        }
    }

    /// Nothing has gone wrong, so there is no reason to back off.
    fn redial_at_once(&mut self) {
        self.dialer = Dialer::new(self.client.clone(), self.stream.clone(), true);
    }

    async fn subscribe(&mut self) -> Result<(WorkerConnection, Item), Error> {
        loop {
            match self.try_subscribe().await {
                Ok(subscribed) => return Ok(subscribed),
                Err(error) => self.dialer.handle_error(error)?,
            }
        }
    }

    async fn try_subscribe(&mut self) -> Result<(WorkerConnection, Item), ConnectError> {
        let mut worker = self.dialer.dial(&self.tracker.request(self.switch.is_on_bus())).await?;
        if self.tracker.needs_index() {
            check_has_index(worker.connection.version)?;
        }
        loop {
            match read_frame(&mut worker.connection.reader).await?.message()? {
                Reply::Heartbeat(_) if self.tracker.needs_index() => {
                    self.dialer.note_wait("its index is still reading the log");
                }
                Reply::Heartbeat(_) => {}
                Reply::Subscribed(subscribed) => {
                    let first_item = self.tracker.handle_subscribed(&worker.welcome, subscribed)?;
                    self.lag_report.send_modify(|it| it.handle_subscribed(self.tracker.cursor()));
                    // Its lag is then known even if the program is stopped at once. A broken
                    // connection shows at the next read, after any reason that the worker gave.
                    let ping = self.lag_report.borrow().ping();
                    let _ = worker.connection.writer.send(&ping).await;
                    self.is_connected.send_replace(true);
                    return Ok((worker, first_item));
                }
                Reply::Refused(refusal) => return Err(refusal.into()),
                _ => return Err(broken_protocol("it did not answer the request").into()),
            }
        }
    }

    async fn exchange(
        &mut self,
        worker: &mut WorkerConnection,
        first_item: Option<Item>,
    ) -> Result<CloseReason, ConnectError> {
        let Connection { reader, writer, .. } = &mut worker.connection;
        let files = LogFiles::new(worker.log_path.clone(), worker.welcome.stream);
        let (requests, to_send) = mpsc::channel(1);
        let lag_report = self.lag_report.subscribe();
        let listen = async {
            if let Some(first_item) = first_item {
                self.deliver(first_item).await;
            }
            if self.listen(reader, files, &requests).await? == CloseReason::Moved {
                return Ok(CloseReason::Moved);
            }
            self.deliver(Item::End).await;
            if self.tracker.is_named() {
                // The application has yet to read and commit the rest, so the name stays taken.
                pending::<()>().await;
            }
            Ok(CloseReason::Finished)
        };
        tokio::select! {
            never = send_requests(writer, lag_report, to_send) => match never {},
            result = listen => result,
        }
    }

    async fn listen(
        &mut self,
        reader: &mut FrameReader,
        mut files: LogFiles,
        requests: &mpsc::Sender<Request>,
    ) -> Result<CloseReason, ConnectError> {
        while !self.tracker.is_finished() {
            let frame = match &mut self.republished {
                None => read_frame(reader).await?,
                Some(republished) => tokio::select! {
                    frame = read_frame(reader) => frame?,
                    record = republished.next() => match self.take_republished(record).await? {
                        true => return Ok(CloseReason::Moved),
                        false => continue,
                    },
                },
            };
            if frame.kind == FrameKind::Records {
                self.take_records(split(frame.into_records())?).await?;
                self.warn_of_unused_bus();
                continue;
            }
            let reply = frame.message()?;
            if self.has_moved_on(&reply) {
                return Ok(CloseReason::Moved);
            }
            match self.tracker.handle_reply(reply)? {
                Action::Nothing => {}
                Action::Deliver(item) => self.deliver(item).await,
                Action::ReadFiles { until, anchor } => {
                    let obstacle = self.read_files(&mut files, until, anchor).await?;
                    let cursor = self.tracker.cursor();
                    self.deliver(Item::Progress(cursor)).await;
                    let _ = requests.send(Request::Reached { cursor, obstacle }).await;
                }
                Action::AwaitTaken => {
                    let (cursor, (taker, taken)) = (self.tracker.cursor(), oneshot::channel());
                    self.deliver(Item::Conflated(cursor, taker)).await;
                    let _ = taken.await;
                    let _ = requests.send(Request::Reached { cursor, obstacle: None }).await;
                }
            }
        }
        Ok(CloseReason::Finished)
    }

    /// Returns whether the subscriber has switched to the bus or back.
    async fn take_republished(&mut self, record: Republished) -> Result<bool, ConnectError> {
        let Some(bookmark) = self.tracker.bookmark else { return Ok(false) };
        // The bus carries rows as fields.
        let record = (record.0, record.1.and_then(|it| fields_to_rows(&self.tracker.tables, it)));
        let Decision { take, has_moved } = self.switch.handle_republished(bookmark, record, now());
        self.take_records(take.into_iter().collect()).await?;
        Ok(has_moved)
    }

    fn has_moved_on(&mut self, reply: &Reply) -> bool {
        match *reply {
            Reply::CaughtUp(_) => self.switch.handle_live(true),
            Reply::Overtaken => self.switch.handle_live(false),
            Reply::End { cursor, .. } => {
                return self.switch.handle_end(self.tracker.cursor(), cursor, now());
            }
            _ => {}
        }
        false
    }

    fn warn_of_unused_bus(&mut self) {
        if self.republished.is_some() && self.switch.handle_records(now()) {
            tracing::warn!(
                "the bus does not bring all of stream {:?}, so the worker serves it; check that \
                 the stream has `republish: true`, that the two nodes share a bus, and that this \
                 user's grant there, and any route, cover all of its topics",
                self.stream
            );
        }
    }

    /// Returns the reason, if the files could not be read all the way.
    async fn read_files(
        &mut self,
        files: &mut LogFiles,
        until: Cursor,
        anchor: Anchor,
    ) -> Result<Option<String>, ConnectError> {
        let mut obstacle = files.check(anchor).await.err();
        while obstacle.is_none() && self.tracker.cursor() < until && !self.tracker.is_finished() {
            match files.read(self.tracker.cursor(), until).await {
                Ok(records) => self.take_records(records).await?,
                Err(reason) => obstacle = Some(reason),
            }
        }
        Ok(obstacle)
    }

    async fn take_records(&mut self, records: Vec<Record>) -> Result<(), ConnectError> {
        if let Some(item) = self.tracker.handle_records(records)? {
            self.deliver(item).await;
        }
        Ok(())
    }

    async fn deliver(&mut self, item: Item) {
        // A resumption starts again from the application's bookmark, and so sees any reset again.
        if !self.tracker.is_paused() {
            self.lag_report.send_modify(|it| it.handle_item(&item, self.tracker.cursor()));
            self.queue.send(item).await;
        }
    }
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

/// The worker checked these before it sent them, so damage here is the network's.
fn split(mut bytes: Bytes) -> Result<Vec<Record>, ConnectError> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let record = Record::split_from(&mut bytes).map_err(|error| {
            tracing::warn!("reconnecting, since {error}");
            ConnectError::Retryable(error.to_string())
        })?;
        records.push(record);
    }
    Ok(records)
}

/// Sends pings and other requests, however long the reading half waits for the application or the
/// disk.
async fn send_requests(
    writer: &mut FrameWriter,
    lag_report: watch::Receiver<LagReport>,
    mut requests: mpsc::Receiver<Request>,
) -> Infallible {
    let mut ticks = interval_at(Instant::now() + REPORT_TIME, REPORT_TIME);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last = (None, Instant::now());
    loop {
        let request = tokio::select! {
            Some(request) = requests.recv() => request,
            now = ticks.tick() => {
                let ping = lag_report.borrow().ping();
                if last.0.as_ref() == Some(&ping) && now < last.1 + HEARTBEAT {
                    continue;
                }
                last = (Some(ping.clone()), now);
                ping
            }
        };
        if writer.send(&request).await.is_err() {
            // The reader ends the connection, once it has read any reason that the worker gave.
            requests.close();
            return pending().await;
        }
    }
}
