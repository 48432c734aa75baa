//! The stream publisher's part of the send loop: it opens the publisher with the worker, writes the
//! window's batches, and passes acknowledgements back to the window.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tp_net::{Connection, FrameReader, FrameWriter};
use tp_proto::wire::Reply;

use super::stall::Stall;
use super::state::PublisherState;
use super::window::Next;
use crate::Error;
use crate::dialer::{ConnectError, Dialer, read_frame};
use crate::send_loop::{SendBuffer, SendProtocol};
use crate::shared_state::SharedState;

/// How much is checksummed before it is written, so that the worker need not wait for a whole backlog.
const WRITE_BYTES: usize = 512 << 10;

impl SendBuffer for PublisherState {
    /// The loop goes on after the last batch, until the worker has answered the close.
    fn fill(shared: &SharedState<Self>, writer: &mut FrameWriter) -> bool {
        while writer.queued_bytes() < WRITE_BYTES {
            let Some(batch) = shared.lock().window.poll_batch() else { break };
            writer.queue_batch(&batch.envelope(), batch.body);
        }
        if let Some(request) = shared.lock().window.poll_close_request() {
            writer.queue(&request);
        }
        false
    }

    fn handle_written(shared: &SharedState<Self>) {
        if shared.lock().window.handle_written() {
            shared.progress.notify_waiters();
        }
    }

    fn is_waiting(&self) -> bool {
        !self.window.is_empty()
    }

    fn is_finished(&self) -> bool {
        self.window.is_done()
    }

    fn fail(&mut self, error: Error) {
        self.window.fail(error);
    }
}

pub(super) struct WorkerProtocol {
    pub shared: Arc<SharedState<PublisherState>>,
    pub timeout: Option<Duration>,
    pub stall: Stall,
}

impl WorkerProtocol {
    async fn handshake(&mut self, dialer: &mut Dialer) -> Result<Connection, ConnectError> {
        let request = self.shared.lock().window.open_request();
        let mut worker = dialer.dial(&request).await?;
        self.apply(Reply::Welcome(worker.welcome))?;
        while !self.shared.lock().window.is_open() {
            let reply = read_frame(&mut worker.connection.reader).await?.message()?;
            // The send loop applies the timeout while connecting.
            self.stall.handle_reply(&reply, || true, None)?;
            self.apply(reply)?;
        }
        Ok(worker.connection)
    }

    fn apply(&self, reply: Reply) -> Result<(), ConnectError> {
        self.shared.change(|state| match state.window.handle_reply(reply) {
            Next::Continue => Ok(()),
            Next::HangUp(reason) => Err(match state.window.failure() {
                Some(failure) => ConnectError::Fatal(failure.cause.clone()),
                None => ConnectError::Retryable(reason),
            }),
        })
    }
}

impl SendProtocol for WorkerProtocol {
    type Buffer = PublisherState;

    const READS_FIRST: bool = true;

    async fn open(&mut self, dialer: &mut Dialer) -> Result<Connection, ConnectError> {
        self.handshake(dialer).await.inspect_err(|error| self.handle_disconnect(error))
    }

    async fn receive(&mut self, reader: &mut FrameReader) -> Result<Infallible, ConnectError> {
        let is_idle = || self.shared.lock().window.is_idle();
        loop {
            let reply = read_frame(reader).await?.message()?;
            self.stall.handle_reply(&reply, || !is_idle(), self.timeout)?;
            self.apply(reply)?;
            // An acknowledgement can release a part-filled batch, or the request to close.
            if !is_idle() {
                self.shared.work.notify_one();
            }
        }
    }

    fn handle_disconnect(&mut self, error: &ConnectError) {
        self.stall = Stall::default();
        if let ConnectError::Retryable(reason) = error {
            self.shared.change(|state| state.window.handle_disconnect(reason));
        }
    }

    fn timed_out(&self, limit: Duration) -> Option<Error> {
        self.stall.timed_out(limit)
    }
}
