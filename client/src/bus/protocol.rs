//! The bus publisher's part of the send loop: it writes the outbox's batches to the daemon, and passes
//! replies and losses to the requests that are waiting for them.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::time::Instant;
use tp_net::{Connection, FrameReader, FrameWriter};
use tp_proto::bus::wire::{BusReply, BusRequest};
use tp_proto::wire::Request;

use super::connection::{Incoming, read_incoming};
use super::outbox::Outbox;
use super::requests::Requests;
use super::{Loss, LossCause};
use crate::Error;
use crate::dialer::{ConnectError, Dialer};
use crate::send_loop::{SendBuffer, SendProtocol};
use crate::shared_state::SharedState;

/// How much is taken from the outbox for one write. If the connection breaks, all of it may be lost.
const WRITE_BYTES: usize = 256 << 10;

pub(super) struct BusState {
    pub outbox: Outbox,
    pub requests: Requests,
    pub highest_id: u64,
    /// Where fields are encoded.
    pub scratch: Vec<u8>,
}

impl SendBuffer for BusState {
    fn fill(shared: &SharedState<Self>, writer: &mut FrameWriter) -> bool {
        shared.change(|Self { outbox, .. }| {
            while writer.queued_bytes() < WRITE_BYTES
                && let Some(sealed) = outbox.poll_bus_batch()
            {
                writer.queue_with_header(&sealed.head, sealed.batch);
            }
            if outbox.poll_flush_request() {
                writer.queue(&Request::Bus(BusRequest::Flush));
            }
            outbox.is_done()
        })
    }

    fn is_waiting(&self) -> bool {
        self.outbox.is_waiting()
    }

    fn is_finished(&self) -> bool {
        self.outbox.is_closed
    }

    fn fail(&mut self, error: Error) {
        self.outbox.fail(error);
        self.requests.wake_all();
    }
}

pub(super) struct DaemonProtocol(pub Arc<SharedState<BusState>>);

impl SendProtocol for DaemonProtocol {
    type Buffer = BusState;

    const READS_FIRST: bool = false;

    async fn open(&mut self, dialer: &mut Dialer) -> Result<Connection, ConnectError> {
        dialer.dial_bus().await
    }

    async fn receive(&mut self, reader: &mut FrameReader) -> Result<Infallible, ConnectError> {
        let shared = &*self.0;
        loop {
            match read_incoming(reader).await? {
                Incoming::BusBatches(bytes) => {
                    shared.lock().requests.handle_bus_batches(bytes, Instant::now())?;
                }
                Incoming::Reply(BusReply::Loss(loss)) => {
                    let state = &mut *shared.lock();
                    state.requests.handle_loss(&Loss::from_wire(loss), state.outbox.sent);
                }
                Incoming::Reply(BusReply::Taken(count)) => {
                    shared.change(|state| state.outbox.handle_taken(count));
                    shared.work.notify_one();
                }
                Incoming::Reply(BusReply::NoResponders(number)) => {
                    shared.lock().requests.handle_no_responders(number);
                }
                Incoming::Reply(_) => {}
            }
        }
    }

    fn handle_disconnect(&mut self, error: &ConnectError) {
        let ConnectError::Retryable(reason) = error else { return };
        self.0.change(|state| {
            let loss = Loss::local(LossCause::Reconnected, None);
            state.requests.handle_loss(&loss, state.outbox.sent);
            state.outbox.handle_disconnect(reason);
        });
    }
}
