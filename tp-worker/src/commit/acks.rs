//! Keeps the queue of acknowledgements that are owed to publishers until their batches are synced.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use atomic_refcell::AtomicRefCell;
use tokio::sync::Notify;
use tp_log::Ticket;
use tp_proto::position::Cursor;
use tp_proto::wire::Tally;
use tp_runtime::server::Reservation;

/// A publisher's next acknowledgement. They are cumulative, so a newer one replaces an unsent one.
#[derive(Default)]
pub(crate) struct AckSlot {
    due: AtomicRefCell<Option<Tally>>,
    filled: Notify,
}

impl AckSlot {
    pub fn fill(&self, tally: Tally) {
        *self.due.borrow_mut() = Some(tally);
        self.filled.notify_one();
    }

    pub fn take(&self) -> Option<Tally> {
        self.due.borrow_mut().take()
    }

    pub async fn next(&self) -> Tally {
        loop {
            if let Some(tally) = self.take() {
                return tally;
            }
            self.filled.notified().await;
        }
    }
}

/// What a client has logged, until it is synced.
pub(crate) struct Owed {
    pub ticket: Ticket,
    /// The end of the log after it.
    pub end: Cursor,
    pub since: Instant,
    pub is_batch: bool,
    pub bytes: u64,
    pub memory: Reservation,
    pub ack: Option<(Arc<AckSlot>, Tally)>,
}

/// It is in the order of the log, and the intake [budget](crate::budget) bounds it.
#[derive(Default)]
pub(crate) struct OwedQueue {
    entries: VecDeque<Owed>,
    bytes: u64,
}

impl OwedQueue {
    pub fn push(&mut self, owed: Owed) {
        self.bytes += owed.bytes;
        self.entries.push_back(owed);
    }

    /// Takes the oldest entry if it is synced, and sends any acknowledgement on its way.
    pub fn release(&mut self, durable: Ticket) -> Option<Owed> {
        let owed = self.entries.pop_front_if(|it| it.ticket <= durable)?;
        self.bytes -= owed.bytes;
        owed.ack.iter().for_each(|(slot, tally)| slot.fill(*tally));
        Some(owed)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// When the oldest entry was logged.
    pub fn since(&self) -> Option<Instant> {
        self.entries.front().map(|owed| owed.since)
    }
}
