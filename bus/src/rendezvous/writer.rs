//! Writes a Rendezvous program's queue to its socket. Each payload there is an envelope already.
//!
//! The protocol has no way to abandon a message. So when the queue of a stalled program drops what is
//! being written, the rest of the message that has been begun is copied out, and sent first.

use std::io::{self, IoSlice};

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::WriteHalf;
use tokio::sync::Notify;
use tokio::task::unconstrained;
use tp_proto::batch::BatchDecoder;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::wire::Loss;
use tp_rendezvous::advisory::Advisory;

use super::Listener;
use crate::clients::{NextFrame, Queue};
use crate::context::SMALL_FRAME_BYTES;

/// The most envelopes in one write, which is the kernel's limit.
const MAX_SLICES: usize = 1024;

const SMALL_ENVELOPE_BYTES: usize = 512;

pub(super) struct QueueWriter<'a> {
    pub listener: &'a Listener,
    pub socket: WriteHalf<'a>,
    pub client: u32,
    pub wake: &'a Notify,
}

impl QueueWriter<'_> {
    fn queue<T: Default>(&self, action: impl FnOnce(&mut Queue) -> T) -> T {
        let mut exchange = self.listener.context.exchange();
        exchange.clients.client(self.client).map(|it| action(&mut it.queue)).unwrap_or_default()
    }

    /// Sends `first` and then the queue, until the daemon is stopping and the queue is empty.
    pub async fn run(&mut self, first: Vec<u8>) -> Result<()> {
        let context = &*self.listener.context;
        self.socket.write_all(&first).await?;
        loop {
            match self.queue(|queue| queue.next(context.now())) {
                Some(NextFrame::Loss(loss)) => self.socket.write_all(&advisory(&loss)).await?,
                Some(NextFrame::BusBatches(batches)) => match self.deliver(batches).await? {
                    Some(remainder) => self.finish(remainder).await?,
                    None => {
                        self.queue(|queue| queue.handle_written(context.now()));
                        context.drained.notify_waiters();
                    }
                },
                None if *context.is_stopping.borrow() => return Ok(()),
                None => self.wake.notified().await,
            }
        }
    }

    /// If the queue drops these batches first, it returns the rest of the envelope that it has begun.
    async fn deliver(&mut self, batches: Vec<Bytes>) -> Result<Option<Vec<u8>>> {
        let batches =
            Vec::from_iter(batches.into_iter().flat_map(|mut it| BusBatch::split_from(&mut it)));
        let mut envelopes = batches.iter().flat_map(|batch| {
            let (bytes, mut decoder) = (batch.batch(), BatchDecoder::default());
            std::iter::from_fn(move || {
                Some(IoSlice::new(decoder.next(bytes).ok()??.payload.of(bytes)))
            })
        });
        let mut slices = Vec::new();
        loop {
            slices.clear();
            slices.extend(envelopes.by_ref().take(MAX_SLICES));
            if slices.is_empty() {
                return Ok(None);
            }
            if let Some(remainder) = self.write(&mut slices).await? {
                return Ok(Some(remainder));
            }
        }
    }

    async fn write(&mut self, mut slices: &mut [IoSlice<'_>]) -> Result<Option<Vec<u8>>> {
        let (context, mut is_begun) = (&*self.listener.context, false);
        while let Some(&first) = slices.first() {
            if !self.queue(|queue| queue.is_in_flight()) {
                return Ok(Some(if is_begun { first.to_vec() } else { Vec::new() }));
            }
            tokio::select! {
                biased;
                () = self.wake.notified() => continue,
                // A program that floods the reading half must not use up tokio's budget for this half.
                ready = unconstrained(self.socket.writable()) => ready?,
            }
            let written = match self.try_write(slices) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                written => written?,
            };
            let (mut left, was_begun) = (written, is_begun);
            let whole =
                slices.iter().map_while(|it| left.checked_sub(it.len()).map(|it| left = it));
            let whole = whole.count();
            is_begun = left > 0;
            IoSlice::advance_slices(&mut slices, written);
            // An envelope that has been begun will be finished, so it counts as delivered.
            let count = (whole + usize::from(is_begun) - usize::from(was_begun)) as u64;
            self.queue(|queue| {
                queue.handle_progress(written, context.now());
                queue.handle_committed(count);
            });
            context.exchange().clients.totals.delivered += count;
        }
        Ok(None)
    }

    /// The kernel takes small envelopes sooner from one buffer than from a slice for each.
    fn try_write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let bytes: usize = slices.iter().map(|it| it.len()).sum();
        if bytes > slices.len() * SMALL_ENVELOPE_BYTES {
            return self.socket.try_write_vectored(slices);
        }
        let gathered = &mut *self.listener.gathered.borrow_mut();
        gathered.clear();
        slices.iter().for_each(|it| gathered.extend_from_slice(it));
        self.socket.try_write(gathered)
    }

    async fn finish(&mut self, remainder: Vec<u8>) -> Result<()> {
        let charged = remainder.len().saturating_sub(SMALL_FRAME_BYTES);
        let _reservation = self.listener.remainder_budget.try_reserve(charged).context(
            "it has stalled partway through a large message, and the daemon needs the memory",
        )?;
        Ok(self.socket.write_all(&remainder).await?)
    }
}

fn advisory(loss: &Loss) -> Vec<u8> {
    if loss.is_slow {
        return Advisory::slow_consumer(loss.count.unwrap_or(0)).envelope;
    }
    let kind = if loss.is_of_replies { "INBOUND.PTP" } else { "INBOUND.BCAST" };
    let host = loss.sender.as_ref().and_then(|it| it.parse::<std::net::SocketAddrV4>().ok());
    let description = match (&loss.sender, loss.count) {
        _ if loss.is_unconverted => "messages could not be converted; see the daemon's log".into(),
        (Some(sender), Some(_)) => format!("messages from {sender} were lost"),
        (Some(sender), None) => format!("messages from {sender} may have been lost"),
        (None, _) => "messages may have been lost".into(),
    };
    let (host, lost) = (host.map(|it| *it.ip()), loss.count.unwrap_or(0));
    Advisory::data_loss(kind, host, lost, &description).envelope
}
