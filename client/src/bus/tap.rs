//! Listening to a republished stream, for a subscriber of that stream.
//!
//! A task reads the daemon's socket all the time, and drops what the subscriber has no room for.
//! The stream has all of it anyway, so a subscriber that is slow costs the daemon nothing.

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
use super::line::{ask, listen_to};
use super::port::ConnectOptions;
use super::task::{Heard, hear};
use crate::Error;
use crate::dial::Setback;
use crate::error::broken_protocol;

const MAX_RECORDS: usize = 16 << 10;
const MAX_BYTES: usize = 20 << 20;

/// The place before a record, and the record if all of it came.
pub(crate) type Tapped = (Bookmark, Option<Record>);

type Sender = mpsc::Sender<(Tapped, OwnedSemaphorePermit)>;

pub(crate) struct Tap {
    records: mpsc::Receiver<(Tapped, OwnedSemaphorePermit)>,
    /// Dropping this stops it.
    _task: JoinSet<()>,
}

impl Tap {
    /// Fails only on what waiting would not mend. The stream can do without an absent daemon.
    pub async fn open(bus: &BusBuilder, stream: &str) -> Result<Self, Error> {
        let ConnectOptions { mut dialer, filters, .. } =
            bus.connect_options(listen_to(&BTreeSet::from([trailer_subject(stream)])))?;
        let mut opened = ask(&mut dialer, &filters).await;
        if let Err(Setback::Final(error)) = opened {
            return Err(error);
        }
        let ((sender, records), mut task) = (mpsc::channel(MAX_RECORDS), JoinSet::new());
        task.spawn(async move {
            let room = Arc::new(Semaphore::new(MAX_BYTES));
            loop {
                let setback = match opened {
                    Ok((mut connection, ..)) => {
                        pass_on(&mut connection.reader, &sender, &room).await
                    }
                    Err(setback) => setback,
                };
                if let Err(error) = dialer.absorb(setback) {
                    return tracing::warn!("going on without the bus: {error}");
                }
                opened = ask(&mut dialer, &filters).await;
            }
        });
        Ok(Self { records, _task: task })
    }

    /// Never returns once the bus has failed for good. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Tapped {
        match self.records.recv().await {
            Some((tapped, _)) => tapped,
            None => std::future::pending().await,
        }
    }
}

async fn pass_on(reader: &mut FrameReader, sender: &Sender, room: &Arc<Semaphore>) -> Setback {
    let mut decoder = BatchDecoder::default();
    loop {
        let mut bytes = match hear(reader).await {
            Ok(Heard::BusBatches(bytes)) => bytes,
            Ok(Heard::Reply(_)) => continue,
            Err(setback) => return setback,
        };
        while !bytes.is_empty() {
            let bus_batch = match BusBatch::split_from(&mut bytes) {
                Ok(bus_batch) => bus_batch,
                Err(error) => return Setback::Final(broken_protocol(error)),
            };
            if let Ok(permit) = room.clone().try_acquire_many_owned(bus_batch.bytes().len() as u32)
                && let Some(tapped) = republished::open(&bus_batch, &mut decoder)
            {
                let _ = sender.try_send((tapped, permit));
            }
        }
        tokio::task::yield_now().await;
    }
}
