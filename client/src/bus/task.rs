//! The task that carries an outbox's parcels to the daemon, and replies back.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};
use tp_net::{Connection, FrameReader, FrameWriter};
use tp_proto::bus::wire::{BusReply, BusRequest};
use tp_proto::frame::FrameKind;
use tp_proto::wire::{Reply, Request};

use super::handle::Shared;
use super::outbox::Outbox;
use super::{Loss, LossCause, line};
use crate::Error;
use crate::dial::{self, Dialer, Setback};
use crate::error::runtime_gone;

/// How much is taken from the outbox for one write. A broken connection puts it in doubt.
const WRITE_BYTES: usize = 256 << 10;

/// What a daemon has said, apart from heartbeats and refusals.
pub(super) enum Heard {
    BusBatches(Bytes),
    Reply(BusReply),
}

pub(super) async fn hear(reader: &mut FrameReader) -> Result<Heard, Setback> {
    loop {
        let frame = dial::hear(reader).await?;
        if frame.kind == FrameKind::Records {
            return Ok(Heard::BusBatches(frame.into_records()));
        }
        match frame.message()? {
            Reply::Bus(reply) => return Ok(Heard::Reply(reply)),
            Reply::Refused(refusal) => return Err(refusal.into()),
            _ => {}
        }
    }
}

pub(super) struct Task {
    pub shared: Arc<Shared>,
    pub dialer: Dialer,
    pub timeout: Option<Duration>,
}

impl Task {
    /// Runs until the outbox is closed, and then for as long as that connection is of use.
    pub async fn run(mut self, first: Connection) {
        if let Err(error) = self.keep_connected(first).await {
            self.shared.fail(error);
        }
    }

    async fn keep_connected(&mut self, mut connection: Connection) -> Result<(), Error> {
        let (shared, timeout) = (self.shared.clone(), self.timeout);
        loop {
            let Connection { mut reader, mut writer, .. } = connection;
            let setback = tokio::select! {
                biased;
                () = send(&shared, &mut writer) => return Ok(()),
                Err(setback) = listen(&shared, &mut reader) => setback,
            };
            drop((reader, writer));
            if let Setback::Passing(reason) = &setback {
                shared.change(|state| {
                    let loss = Loss::local(LossCause::Reconnected, None);
                    state.requests.handle_loss(&loss, state.outbox.handed());
                    state.outbox.handle_disconnect(reason);
                });
            }
            self.dialer.absorb(setback)?;
            connection = tokio::select! {
                biased;
                expired = lose_patience(&shared, timeout) => {
                    return expired.map_or(Ok(()), |limit| Err(self.dialer.timed_out(limit)));
                }
                opened = line::connect(&mut self.dialer, &[], None) => opened?.0,
            };
        }
    }
}

/// However the task ends, no caller is left waiting for it.
impl Drop for Task {
    fn drop(&mut self) {
        self.shared.fail(runtime_gone());
    }
}

async fn listen(shared: &Shared, reader: &mut FrameReader) -> Result<Infallible, Setback> {
    loop {
        match hear(reader).await? {
            Heard::BusBatches(bytes) => {
                shared
                    .lock()
                    .requests
                    .handle_bus_batches(bytes, Instant::now())
                    .map_err(Setback::Final)?;
            }
            Heard::Reply(BusReply::Loss(loss)) => {
                let state = &mut *shared.lock();
                state.requests.handle_loss(&Loss::told(loss), state.outbox.handed());
            }
            Heard::Reply(BusReply::Taken(count)) => {
                shared.change(|state| state.outbox.handle_taken(count));
                shared.work.notify_one();
            }
            Heard::Reply(_) => {}
        }
    }
}

/// Ends once the outbox is done.
async fn send(shared: &Shared, writer: &mut FrameWriter) {
    loop {
        let is_done = shared.change(|state| {
            while writer.queued_bytes() < WRITE_BYTES
                && let Some(bus_batch) = state.outbox.poll_bus_batch()
            {
                writer.queue_behind(&bus_batch.head, bus_batch.batch);
            }
            if state.outbox.poll_question() {
                writer.queue(&Request::Bus(BusRequest::Flush));
            }
            state.outbox.is_done()
        });
        if is_done {
            return;
        } else if writer.queued_bytes() == 0 {
            shared.work.notified().await;
        } else if writer.flush().await.is_err() {
            // The reader ends the connection, once it has had the daemon's last words.
            return pending().await;
        }
    }
}

/// Ends when the outbox is closed, or with `timeout` once a message has waited that long.
async fn lose_patience(shared: &Shared, timeout: Option<Duration>) -> Option<Duration> {
    let until = async |is_met: fn(&Outbox) -> bool| {
        while !is_met(&shared.lock().outbox) {
            shared.work.notified().await;
        }
    };
    until(|outbox| outbox.is_closed() || outbox.is_waiting()).await;
    let expiry = async {
        match timeout {
            Some(limit) => sleep(limit).await,
            None => pending().await,
        }
    };
    tokio::select! {
        () = until(|outbox| outbox.is_closed()) => None,
        () = expiry => timeout,
    }
}
