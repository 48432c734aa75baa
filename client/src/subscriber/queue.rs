//! The queue that carries records from a subscriber's read-ahead task to the application. It is
//! bounded both in items and in bytes.

use std::sync::Arc;

use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::tracker::Item;
use crate::error::runtime_gone;

const MAX_ITEMS: usize = 1024;

pub(super) const USUAL_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct Sender {
    items: mpsc::Sender<(Item, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    max_bytes: usize,
}

pub(super) struct Receiver(mpsc::Receiver<(Item, OwnedSemaphorePermit)>);

/// An item over `max_bytes` is accepted only when no other bytes are queued.
pub(super) fn channel(max_bytes: usize) -> (Sender, Receiver) {
    let (items, receiver) = mpsc::channel(MAX_ITEMS);
    (Sender { items, room: Arc::new(Semaphore::new(max_bytes)), max_bytes }, Receiver(receiver))
}

impl Sender {
    /// Waits for room. Whoever drops the receiver also stops or redirects the task, so that is no
    /// error here.
    pub async fn send(&self, item: Item) {
        let bytes = match &item {
            Item::Records(records) => records.iter().map(|record| record.bytes().len()).sum(),
            // Filters can be large, and a worker can restart any number of times.
            Item::Subscribed { .. } => self.max_bytes / 8,
            _ => 0,
        };
        if let Ok(permit) =
            self.room.clone().acquire_many_owned(bytes.min(self.max_bytes) as u32).await
        {
            let _ = self.items.send((item, permit)).await;
        }
    }
}

impl Receiver {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub async fn next(&mut self) -> Item {
        self.0.recv().await.map_or_else(|| Item::Failed(runtime_gone()), |(item, _)| item)
    }

    pub fn try_next(&mut self) -> Option<Item> {
        match self.0.try_recv() {
            Ok((item, _)) => Some(item),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Item::Failed(runtime_gone())),
        }
    }
}
