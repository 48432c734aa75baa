//! The task that carries a window's batches to the worker, and its replies back.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tp_net::{Connection, FrameReader, FrameWriter};
use tp_proto::wire::Reply;

use super::Shared;
use super::stall::Stall;
use super::window::Next;
use crate::Error;
use crate::dial::{Dialer, Setback, hear, within};
use crate::error::runtime_gone;

/// How much is summed before it is written, so that the worker need not wait for all of a backlog.
const WRITE_BYTES: usize = 512 << 10;

pub(super) struct Task {
    pub shared: Arc<Shared>,
    pub dialer: Dialer,
    pub timeout: Option<Duration>,
    pub stall: Stall,
}

impl Task {
    /// Makes the first connection, for a caller that is waiting on it.
    pub async fn connect(&mut self) -> Result<Connection, Error> {
        within(self.timeout, self.open()).await.map_err(|limit| self.timed_out(limit))?
    }

    /// Runs until the window is done.
    pub async fn run(mut self, first: Option<Connection>) {
        if let Err(error) = self.keep_connected(first).await {
            self.shared.change(|window| window.fail(error));
        }
    }

    async fn keep_connected(&mut self, mut open: Option<Connection>) -> Result<(), Error> {
        let (shared, timeout) = (self.shared.clone(), self.timeout);
        loop {
            if let Some(Connection { mut reader, mut writer, .. }) = open.take() {
                let setback = tokio::select! {
                    biased;
                    Err(setback) = self.listen(&mut reader) => setback,
                    never = send(&shared, &mut writer) => match never {},
                };
                self.hang_up(setback)?;
            }
            open = tokio::select! {
                biased;
                expired = lose_patience(&shared, timeout) => {
                    return expired.map_or(Ok(()), |limit| Err(self.timed_out(limit)));
                }
                opened = self.open() => Some(opened?),
            };
        }
    }

    async fn open(&mut self) -> Result<Connection, Error> {
        loop {
            match self.try_open().await {
                Ok(connection) => return Ok(connection),
                Err(setback) => self.hang_up(setback)?,
            }
        }
    }

    async fn try_open(&mut self) -> Result<Connection, Setback> {
        let request = self.shared.lock().window.open_request();
        let mut link = self.dialer.dial(&request).await?;
        apply(&self.shared, Reply::Welcome(link.welcome))?;
        while !self.shared.lock().window.is_open() {
            let reply = hear(&mut link.connection.reader).await?.message()?;
            // The callers of this keep the time.
            self.stall.handle_reply(&reply, || true, None).map_err(Setback::Final)?;
            apply(&self.shared, reply)?;
        }
        Ok(link.connection)
    }

    async fn listen(&mut self, reader: &mut FrameReader) -> Result<Infallible, Setback> {
        let is_idle = || self.shared.lock().window.is_idle();
        loop {
            let reply = hear(reader).await?.message()?;
            self.stall.handle_reply(&reply, || !is_idle(), self.timeout).map_err(Setback::Final)?;
            apply(&self.shared, reply)?;
            // An acknowledgement can release a part-filled batch, or the farewell.
            if !is_idle() {
                self.shared.work.notify_one();
            }
        }
    }

    fn timed_out(&self, limit: Duration) -> Error {
        self.stall.timed_out(limit).unwrap_or_else(|| self.dialer.timed_out(limit))
    }

    fn hang_up(&mut self, setback: Setback) -> Result<(), Error> {
        self.stall = Stall::default();
        if let Setback::Passing(reason) = &setback {
            self.shared.change(|window| window.handle_disconnect(reason));
        }
        self.dialer.absorb(setback)
    }
}

/// However the task ends, no caller is left waiting for it.
impl Drop for Task {
    fn drop(&mut self) {
        self.shared.change(|window| window.fail(runtime_gone()));
    }
}

fn apply(shared: &Shared, reply: Reply) -> Result<(), Setback> {
    shared.change(|window| match window.handle_reply(reply) {
        Next::Continue => Ok(()),
        Next::HangUp(reason) => Err(match window.failure() {
            Some(failure) => Setback::Final(failure.cause.clone()),
            None => Setback::Passing(reason),
        }),
    })
}

async fn send(shared: &Shared, writer: &mut FrameWriter) -> Infallible {
    loop {
        while writer.queued_bytes() < WRITE_BYTES {
            let Some(batch) = shared.lock().window.poll_batch() else { break };
            writer.queue_batch(&batch.envelope(), batch.body);
        }
        if let Some(farewell) = shared.lock().window.poll_farewell() {
            writer.queue(&farewell);
        }
        if writer.queued_bytes() == 0 {
            shared.work.notified().await;
        } else if writer.flush().await.is_err() {
            // The reader ends the connection, once it has had the worker's last words.
            return pending().await;
        } else if shared.lock().window.handle_written() {
            shared.progress.notify_waiters();
        }
    }
}

/// Ends when the window needs no connection, or with `timeout` once a message has waited that long.
/// An idle publisher loses nothing by waiting, so the time starts only when it holds a message.
async fn lose_patience(shared: &Shared, timeout: Option<Duration>) -> Option<Duration> {
    loop {
        let (is_done, is_empty) = {
            let state = shared.lock();
            (state.window.is_done(), state.window.is_empty())
        };
        match timeout {
            _ if is_done => return None,
            Some(limit) if !is_empty => {
                sleep(limit).await;
                return timeout;
            }
            _ => shared.work.notified().await,
        }
    }
}
