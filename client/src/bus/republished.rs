//! Reads a republished stream's records from the bus, for a stream subscriber that uses `via_bus`.
//!
//! A task reads the daemon's socket all the time, and drops what the subscriber has no room for.
//! The stream has all of it anyway, so a slow subscriber costs the daemon nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tp_net::FrameReader;
use tp_proto::batch::BatchDecoder;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::republished::{self, trailer_subject};
use tp_proto::position::Bookmark;
use tp_proto::record::Record;

use super::BusBuilder;
use super::connection::{ConnectOptions, Incoming, handshake, listen_to, read_incoming};
use crate::Error;
use crate::dialer::ConnectError;
use crate::error::broken_protocol;

const MAX_RECORDS: usize = 16 << 10;
const MAX_BYTES: usize = 20 << 20;

/// The bookmark just before a record, and the record if all of it arrived.
pub(crate) type Republished = (Bookmark, Option<Record>);

type Sender = mpsc::Sender<(Republished, OwnedSemaphorePermit)>;

pub(crate) struct RepublishedReader {
    records: mpsc::Receiver<(Republished, OwnedSemaphorePermit)>,
    /// Dropping this stops it.
    _task: JoinSet<()>,
}

impl RepublishedReader {
    /// Fails only on a fatal error. While the daemon is merely down, the worker serves the stream.
    pub async fn open(bus: &BusBuilder, stream: &str) -> Result<Self, Error> {
        let ConnectOptions { mut dialer, requests, .. } =
            bus.connect_options(listen_to(&BTreeSet::from([trailer_subject(stream)])))?;
        let mut opened = handshake(&mut dialer, &requests).await;
        if let Err(ConnectError::Fatal(error)) = opened {
            return Err(error);
        }
        let ((sender, records), mut task) = (mpsc::channel(MAX_RECORDS), JoinSet::new());
        task.spawn(async move {
            let room = Arc::new(Semaphore::new(MAX_BYTES));
            loop {
                let error = match opened {
                    Ok((mut daemon, ..)) => forward(&mut daemon.reader, &sender, &room).await,
                    Err(error) => error,
                };
                if let Err(error) = dialer.handle_error(error) {
                    return tracing::warn!("going on without the bus: {error}");
                }
                opened = handshake(&mut dialer, &requests).await;
            }
        });
        Ok(Self { records, _task: task })
    }

    /// Never returns once the bus has failed for good. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Republished {
        match self.records.recv().await {
            Some((record, _)) => record,
            None => std::future::pending().await,
        }
    }
}

async fn forward(reader: &mut FrameReader, sender: &Sender, room: &Arc<Semaphore>) -> ConnectError {
    let mut decoder = BatchDecoder::default();
    loop {
        let mut bytes = match read_incoming(reader).await {
            Ok(Incoming::BusBatches(bytes)) => bytes,
            Ok(Incoming::Reply(_)) => continue,
            Err(error) => return error,
        };
        while !bytes.is_empty() {
            let bus_batch = match BusBatch::split_from(&mut bytes) {
                Ok(bus_batch) => bus_batch,
                Err(error) => return broken_protocol(error).into(),
            };
            if let Ok(permit) = room.clone().try_acquire_many_owned(bus_batch.bytes().len() as u32)
                && let Some(record) = republished::open(&bus_batch, &mut decoder)
            {
                let _ = sender.try_send((record, permit));
            }
        }
        tokio::task::yield_now().await;
    }
}
