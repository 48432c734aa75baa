//! The task that owns a subscriber's connection, and reads ahead of the application.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tp_net::{Connection, FrameReader, FrameWriter};
use tp_proto::frame::FrameKind;
use tp_proto::position::Cursor;
use tp_proto::record::{Anchor, Record};
use tp_proto::wire::{HEARTBEAT, Reply, Request};

use super::files::Files;
use super::progress::Progress;
use super::queue::Sender;
use super::switch::{Switch, Verdict};
use super::tracker::{Action, Course, Item, Tracker};
use crate::bus::{Tap, Tapped};
use crate::dial::{Dialer, Link, Setback, hear, within};
use crate::error::broken_protocol;
use crate::{Client, Error};

/// How often the worker is told how far the application has got, while that changes.
const REPORT_TIME: Duration = Duration::from_millis(250);

/// The application's latest change of course, with the queue that it now reads.
pub(super) type Order = Option<(Course, Sender)>;

pub(super) struct Task {
    pub tracker: Tracker,
    pub client: Client,
    pub stream: String,
    pub dialer: Dialer,
    pub timeout: Option<Duration>,
    pub queue: Sender,
    pub orders: watch::Receiver<Order>,
    /// For the pings.
    pub progress: watch::Sender<Progress>,
    pub is_connected: watch::Sender<bool>,
    /// Only a subscriber that may use the bus has one.
    pub tap: Option<Tap>,
    pub switch: Switch,
}

/// How a sound connection ends.
#[derive(PartialEq, Eq)]
enum Parting {
    Finished,
    /// The subscriber has moved to the bus or off it, which takes a new one.
    Moved,
}

impl Task {
    /// Subscribes, and gives the connection and its first item.
    pub async fn connect(&mut self) -> Result<(Link, Item), Error> {
        within(self.timeout, self.join()).await.map_err(|limit| self.dialer.timed_out(limit))?
    }

    /// Goes on from a connection whose first item the application has. It outlasts the end and any
    /// failure, since the application may change course before it has read that far.
    pub async fn run(mut self, link: Link) {
        let mut link = Some(link);
        loop {
            if let Err(error) = self.keep_connected(link.take()).await {
                self.queue.send(Item::Failed(error)).await;
            }
            if self.orders.clone().changed().await.is_err() {
                return;
            }
        }
    }

    /// After a change of course, the old connection is held until the new one has fenced it, and
    /// no attempt is abandoned, so that a name is never free in between.
    async fn keep_connected(&mut self, mut link: Option<Link>) -> Result<(), Error> {
        let mut joined = None;
        loop {
            if let Some(open) = &mut link {
                let mut orders = self.orders.clone();
                tokio::select! {
                    biased;
                    Ok(()) = orders.changed() => {}
                    result = self.converse(open, joined.take()) => match result {
                        Ok(Parting::Finished) => return Ok(()),
                        Ok(Parting::Moved) => self.redial_at_once(),
                        Err(setback) => {
                            self.is_connected.send_replace(false);
                            self.switch.handle_restart();
                            self.dialer.absorb(setback)?;
                            drop(link.take());
                        }
                    }
                }
            }
            self.take_order();
            let (new, item) = self.connect().await?;
            (link, joined) = (Some(new), Some(item));
        }
    }

    fn take_order(&mut self) {
        let order = self.orders.borrow_and_update();
        let new = order.as_ref().filter(|_| order.has_changed()).cloned();
        drop(order);
        if let Some((course, queue)) = new {
            self.tracker.handle_course(course);
            self.switch.handle_restart();
            self.queue = queue;
            self.redial_at_once();
        }
    }

    /// Nothing has gone wrong, so there is no reason to back off.
    fn redial_at_once(&mut self) {
        self.dialer = Dialer::new(self.client.clone(), self.stream.clone(), true);
    }

    async fn join(&mut self) -> Result<(Link, Item), Error> {
        loop {
            match self.try_join().await {
                Ok(joined) => return Ok(joined),
                Err(setback) => self.dialer.absorb(setback)?,
            }
        }
    }

    async fn try_join(&mut self) -> Result<(Link, Item), Setback> {
        let mut link = self.dialer.dial(&self.tracker.request(self.switch.is_on_bus())).await?;
        loop {
            match hear(&mut link.connection.reader).await?.message()? {
                Reply::Heartbeat(_) => {}
                Reply::Subscribed(subscribed) => {
                    let joined = self.tracker.handle_subscribed(&link.welcome, subscribed)?;
                    self.progress.send_modify(|it| it.handle_subscribed(self.tracker.cursor()));
                    // Its lag is then known even if the program is stopped at once. A connection
                    // that has broken shows at the next read, after the worker's last words.
                    let ping = self.progress.borrow().ping();
                    let _ = link.connection.writer.send(&ping).await;
                    self.is_connected.send_replace(true);
                    return Ok((link, joined));
                }
                Reply::Refused(refusal) => return Err(refusal.into()),
                _ => return Err(Setback::Final(broken_protocol("it did not answer the request"))),
            }
        }
    }

    async fn converse(
        &mut self,
        link: &mut Link,
        joined: Option<Item>,
    ) -> Result<Parting, Setback> {
        let Connection { reader, writer, .. } = &mut link.connection;
        let files = Files::new(link.log_path.clone(), link.welcome.stream);
        let (answers, to_send) = mpsc::channel(1);
        let progress = self.progress.subscribe();
        let listen = async {
            if let Some(joined) = joined {
                self.deliver(joined).await;
            }
            if self.listen(reader, files, &answers).await? == Parting::Moved {
                return Ok(Parting::Moved);
            }
            self.deliver(Item::End).await;
            if self.tracker.is_named() {
                // The application has yet to read and commit the rest, so the name stays taken.
                pending::<()>().await;
            }
            Ok(Parting::Finished)
        };
        tokio::select! {
            never = speak(writer, progress, to_send) => match never {},
            result = listen => result,
        }
    }

    async fn listen(
        &mut self,
        reader: &mut FrameReader,
        mut files: Files,
        answers: &mpsc::Sender<Request>,
    ) -> Result<Parting, Setback> {
        while !self.tracker.is_finished() {
            let frame = match &mut self.tap {
                None => hear(reader).await?,
                Some(tap) => tokio::select! {
                    frame = hear(reader) => frame?,
                    tapped = tap.next() => match self.take_tapped(tapped).await? {
                        true => return Ok(Parting::Moved),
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
                return Ok(Parting::Moved);
            }
            match self.tracker.handle_reply(reply)? {
                Action::Nothing => {}
                Action::Deliver(item) => self.deliver(item).await,
                Action::ReadFiles { until, anchor } => {
                    let obstacle = self.read_files(&mut files, until, anchor).await?;
                    let cursor = self.tracker.cursor();
                    self.deliver(Item::Progress(cursor)).await;
                    let _ = answers.send(Request::Reached { cursor, obstacle }).await;
                }
            }
        }
        Ok(Parting::Finished)
    }

    /// Gives whether the subscriber has moved.
    async fn take_tapped(&mut self, tapped: Tapped) -> Result<bool, Setback> {
        let Some(place) = self.tracker.place() else { return Ok(false) };
        let Verdict { take, has_moved } = self.switch.handle_tapped(place, tapped, now());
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
        if self.tap.is_some() && self.switch.handle_records(now()) {
            tracing::warn!(
                "the bus does not bring all of stream {:?}, so the worker serves it; check that \
                 the stream has `republish: true`, that the two nodes share a bus, and that this \
                 user's grant there, and any route, cover all of its topics",
                self.stream
            );
        }
    }

    /// Gives the obstacle, if it stopped short.
    async fn read_files(
        &mut self,
        files: &mut Files,
        until: Cursor,
        anchor: Anchor,
    ) -> Result<Option<String>, Setback> {
        let mut obstacle = files.check(anchor).await.err();
        while obstacle.is_none() && self.tracker.cursor() < until && !self.tracker.is_finished() {
            match files.read(self.tracker.cursor(), until).await {
                Ok(records) => self.take_records(records).await?,
                Err(reason) => obstacle = Some(reason),
            }
        }
        Ok(obstacle)
    }

    async fn take_records(&mut self, records: Vec<Record>) -> Result<(), Setback> {
        if let Some(item) = self.tracker.handle_records(records)? {
            self.deliver(item).await;
        }
        Ok(())
    }

    async fn deliver(&mut self, item: Item) {
        // A resumption starts again from the application's place, and so hears of any reset anew.
        if !self.tracker.is_paused() {
            self.progress.send_modify(|it| it.handle_item(&item, self.tracker.cursor()));
            self.queue.send(item).await;
        }
    }
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

/// The worker checked these before it sent them, so damage here is the network's.
fn split(mut bytes: Bytes) -> Result<Vec<Record>, Setback> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let record = Record::split_from(&mut bytes).map_err(|error| {
            tracing::warn!("reconnecting, since {error}");
            Setback::Passing(error.to_string())
        })?;
        records.push(record);
    }
    Ok(records)
}

/// Sends pings and answers, however long the other half waits for the application or the disk.
async fn speak(
    writer: &mut FrameWriter,
    progress: watch::Receiver<Progress>,
    mut answers: mpsc::Receiver<Request>,
) -> Infallible {
    let mut ticks = interval_at(Instant::now() + REPORT_TIME, REPORT_TIME);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last = (None, Instant::now());
    loop {
        let request = tokio::select! {
            Some(answer) = answers.recv() => answer,
            now = ticks.tick() => {
                let ping = progress.borrow().ping();
                if last.0.as_ref() == Some(&ping) && now < last.1 + HEARTBEAT {
                    continue;
                }
                last = (Some(ping.clone()), now);
                ping
            }
        };
        if writer.send(&request).await.is_err() {
            // The reader ends the connection, once it has had the worker's last words.
            answers.close();
            return pending().await;
        }
    }
}
