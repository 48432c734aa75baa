//! The background task of a stream's publisher and of a bus publisher. It writes what callers have
//! buffered, reads the server's replies, and reconnects whenever the connection breaks.
//!
//! What is written, and what a reply or a disconnection means, is up to a [`SendProtocol`].

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tp_net::{Connection, FrameReader, FrameWriter};

use crate::Error;
use crate::dialer::{ConnectError, Dialer, with_timeout};
use crate::error::runtime_gone;
use crate::shared_state::SharedState;

/// The state that callers publish into, as the send loop sees it.
pub(crate) trait SendBuffer: Send + Sized {
    /// Queues what is ready to be sent. Returns true if the loop's work is over.
    fn fill(shared: &SharedState<Self>, writer: &mut FrameWriter) -> bool;

    /// Called once all that was queued is in the socket.
    fn handle_written(_: &SharedState<Self>) {}

    /// Whether a message is waiting for a connection.
    fn is_waiting(&self) -> bool;

    /// Whether there is no longer any reason to reconnect.
    fn is_finished(&self) -> bool;

    /// Makes this the result of every later call, unless there already is one.
    fn fail(&mut self, error: Error);
}

/// The handshake and the replies of one kind of server.
pub(crate) trait SendProtocol {
    type Buffer: SendBuffer;

    /// Whether reading goes before writing, when both are possible.
    const READS_FIRST: bool;

    /// Makes one attempt to connect.
    async fn open(&mut self, dialer: &mut Dialer) -> Result<Connection, ConnectError>;

    /// Handles replies until the connection ends.
    async fn receive(&mut self, reader: &mut FrameReader) -> Result<Infallible, ConnectError>;

    /// Called when a connection that was open has ended.
    fn handle_disconnect(&mut self, error: &ConnectError);

    /// The error for a wait of `limit`, if more is known than that the server is away.
    fn timed_out(&self, _limit: Duration) -> Option<Error> {
        None
    }
}

pub(crate) struct SendLoop<P: SendProtocol> {
    pub shared: Arc<SharedState<P::Buffer>>,
    pub protocol: P,
    pub dialer: Dialer,
    pub timeout: Option<Duration>,
}

impl<P: SendProtocol> SendLoop<P> {
    /// Makes the first connection, for a caller that is waiting on it.
    pub async fn connect(&mut self) -> Result<Connection, Error> {
        with_timeout(self.timeout, self.open()).await.map_err(|limit| self.timed_out(limit))?
    }

    /// Runs until the buffer needs no more connections, or there is a fatal error.
    pub async fn run(mut self, first: Option<Connection>) {
        if let Err(error) = self.keep_connected(first).await {
            self.shared.change(|buffer| buffer.fail(error));
        }
    }

    async fn keep_connected(&mut self, mut open: Option<Connection>) -> Result<(), Error> {
        let (shared, timeout) = (self.shared.clone(), self.timeout);
        loop {
            if let Some(connection) = open.take() {
                let Err(error) = self.exchange(connection).await else { return Ok(()) };
                self.protocol.handle_disconnect(&error);
                self.dialer.handle_error(error)?;
            }
            open = tokio::select! {
                biased;
                expired = give_up(&shared, timeout) => {
                    return expired.map_or(Ok(()), |limit| Err(self.timed_out(limit)));
                }
                opened = self.open() => Some(opened?),
            };
        }
    }

    async fn open(&mut self) -> Result<Connection, Error> {
        loop {
            match self.protocol.open(&mut self.dialer).await {
                Ok(connection) => return Ok(connection),
                Err(error) => self.dialer.handle_error(error)?,
            }
        }
    }

    /// Writes and reads until the loop's work is over or the connection ends.
    async fn exchange(&mut self, mut connection: Connection) -> Result<(), ConnectError> {
        let send = send(&self.shared, &mut connection.writer);
        let receive = self.protocol.receive(&mut connection.reader);
        if P::READS_FIRST {
            tokio::select! { biased; Err(error) = receive => Err(error), () = send => Ok(()) }
        } else {
            tokio::select! { biased; () = send => Ok(()), Err(error) = receive => Err(error) }
        }
    }

    fn timed_out(&self, limit: Duration) -> Error {
        self.protocol.timed_out(limit).unwrap_or_else(|| self.dialer.timed_out(limit))
    }
}

/// However the task ends, no caller is left waiting for it.
impl<P: SendProtocol> Drop for SendLoop<P> {
    fn drop(&mut self) {
        self.shared.change(|buffer| buffer.fail(runtime_gone()));
    }
}

async fn send<B: SendBuffer>(shared: &SharedState<B>, writer: &mut FrameWriter) {
    while !B::fill(shared, writer) {
        if writer.queued_bytes() == 0 {
            shared.work.notified().await;
        } else if writer.flush().await.is_ok() {
            B::handle_written(shared);
        } else {
            // The reader ends the connection, once it has read any reason that the server gave.
            return pending().await;
        }
    }
}

/// Returns `None` when the buffer is finished, or `timeout` once a message has waited that long.
/// An idle publisher loses nothing by waiting, so the time starts only when it holds a message.
async fn give_up<B: SendBuffer>(
    shared: &SharedState<B>,
    timeout: Option<Duration>,
) -> Option<Duration> {
    let until = async |is_met: fn(&B) -> bool| {
        while !is_met(&shared.lock()) {
            shared.work.notified().await;
        }
    };
    until(|buffer| buffer.is_finished() || buffer.is_waiting()).await;
    let expiry = async {
        match timeout {
            Some(limit) => sleep(limit).await,
            None => pending().await,
        }
    };
    tokio::select! {
        () = until(B::is_finished) => None,
        () = expiry => timeout,
    }
}
