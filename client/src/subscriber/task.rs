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
use super::queue::Sender;
use super::tracker::{Action, Course, Item, Tracker};
use crate::dial::{Dialer, Link, Setback, hear};
use crate::error::broken_protocol;
use crate::{Client, Error};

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
    /// The tracker's cursor, for the pings.
    pub reached: watch::Sender<Cursor>,
}

impl Task {
    /// Subscribes, and gives the connection and its first item.
    pub async fn connect(&mut self) -> Result<(Link, Item), Error> {
        let Some(limit) = self.timeout else { return self.join().await };
        let joined = tokio::time::timeout(limit, self.join()).await;
        joined.unwrap_or_else(|_| Err(self.dialer.timed_out(limit)))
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
                    result = self.converse(open, joined.take()) => {
                        let Err(setback) = result else { return Ok(()) };
                        self.dialer.absorb(setback)?;
                        drop(link.take());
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
        if let Some((course, queue)) = order.as_ref().filter(|_| order.has_changed()) {
            self.tracker.handle_course(course.clone());
            self.queue = queue.clone();
            // Nothing has gone wrong, so there is no reason to back off.
            self.dialer = Dialer::new(self.client.clone(), self.stream.clone(), true);
        }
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
        let mut link = self.dialer.dial(&self.tracker.request()).await?;
        loop {
            match hear(&mut link.connection.reader).await?.message()? {
                Reply::Heartbeat => {}
                Reply::Subscribed(subscribed) => {
                    let joined = self.tracker.handle_subscribed(&link.welcome, subscribed)?;
                    return Ok((link, joined));
                }
                Reply::Refused(refusal) => return Err(refusal.into()),
                _ => return Err(Setback::Final(broken_protocol("it did not answer the request"))),
            }
        }
    }

    async fn converse(&mut self, link: &mut Link, joined: Option<Item>) -> Result<(), Setback> {
        let Connection { reader, writer, .. } = &mut link.connection;
        let files = Files::new(link.log_path.clone(), link.welcome.stream);
        let (answers, to_send) = mpsc::channel(1);
        self.reached.send_replace(self.tracker.cursor());
        let reached = self.reached.subscribe();
        let listen = async {
            if let Some(joined) = joined {
                self.deliver(joined).await;
            }
            self.listen(reader, files, &answers).await?;
            self.deliver(Item::End).await;
            if self.tracker.is_named() {
                // The application has yet to read and commit the rest, so the name stays taken.
                pending::<()>().await;
            }
            Ok(())
        };
        tokio::select! {
            never = speak(writer, reached, to_send) => match never {},
            result = listen => result,
        }
    }

    async fn listen(
        &mut self,
        reader: &mut FrameReader,
        mut files: Files,
        answers: &mpsc::Sender<Request>,
    ) -> Result<(), Setback> {
        while !self.tracker.is_finished() {
            let frame = hear(reader).await?;
            if frame.kind == FrameKind::Records {
                self.take_records(split(frame.into_records())?).await?;
                continue;
            }
            match self.tracker.handle_reply(frame.message()?)? {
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
        Ok(())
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
            self.reached.send_replace(self.tracker.cursor());
            self.queue.send(item).await;
        }
    }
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
    reached: watch::Receiver<Cursor>,
    mut answers: mpsc::Receiver<Request>,
) -> Infallible {
    let mut ticks = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let request = tokio::select! {
            Some(answer) = answers.recv() => answer,
            _ = ticks.tick() => Request::Ping(*reached.borrow()),
        };
        if writer.send(&request).await.is_err() {
            // The reader ends the connection, once it has had the worker's last words.
            answers.close();
            return pending().await;
        }
    }
}
