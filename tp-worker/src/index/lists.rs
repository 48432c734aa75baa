//! Gets the list of last values that a subscriber is due, within a budget for all such lists.
//!
//! A list is kept until its subscriber has been sent all of it. So when another has waited too long
//! for the budget, those who hold it are disconnected. Each reconnects, and goes on from its cursor.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;
use tp_log::{LastValues, Page, Wanted};
use tp_proto::position::{Cursor, Position};
use tp_proto::record::Anchor;
use tp_proto::subject::Filters;
use tp_proto::wire::{Code, Refusal};
use tp_runtime::server::{MemoryBudget, Reservation};

use super::ask;
use crate::budget::LIST_BYTES;
use crate::stream::SharedStream;

/// A list of up to this size, about a thousand topics, needs no reservation.
const SMALL_BYTES: usize = 16 << 10;

const LONGEST_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct ListBudget {
    memory: MemoryBudget,
    eviction: Arc<Notify>,
}

impl ListBudget {
    pub(super) fn new() -> Self {
        Self { memory: MemoryBudget::new(LIST_BYTES), eviction: Arc::default() }
    }

    async fn reserve(&self, bytes: usize) -> Reservation {
        let mut reserving = std::pin::pin!(self.memory.reserve(bytes));
        loop {
            tokio::select! {
                reservation = &mut reserving => return reservation,
                () = sleep(LONGEST_WAIT) => self.eviction.notify_waiters(),
            }
        }
    }
}

/// Which topics a subscriber wants the last values of.
#[derive(Clone)]
pub(crate) struct Interest {
    pub filters: Arc<Filters>,
    /// Those whose values before its cursor it already has.
    pub except: Arc<Filters>,
}

pub(crate) struct List {
    pub values: Arc<LastValues>,
    /// The last record that the index was asked to cover.
    last: Anchor,
    memory: Option<(Reservation, Arc<Notify>)>,
}

impl List {
    /// Lists the last values as of now.
    pub async fn take(
        stream: &SharedStream,
        wanted: Wanted,
        interest: &Interest,
    ) -> Result<Self, Refusal> {
        let (budget, mut reserved) = (stream.borrow().indexer.lists.clone(), None);
        loop {
            let (last, Interest { filters, except }) =
                (stream.borrow().indexer.visible(), interest.clone());
            let is_wanted = move |topic: &[u8], position: Position| {
                filters.matches(topic) && (position >= wanted.cursor.next || !except.matches(topic))
            };
            let list = ask(stream, last, move |index| Ok(index.last_values(wanted, is_wanted)));
            let values = Arc::new(list.await?);
            let bytes = values.bytes();
            if bytes <= SMALL_BYTES {
                return Ok(Self { values, last, memory: None });
            }
            if let Some(memory) = reserved.or_else(|| budget.memory.try_reserve(bytes)) {
                return Ok(Self { values, last, memory: Some((memory, budget.eviction)) });
            }
            drop(values);
            reserved = Some(budget.reserve(bytes).await);
        }
    }

    /// The page that begins at `from`. Given the `end` of an earlier page, it makes that again.
    pub async fn page(
        &self,
        stream: &SharedStream,
        from: Cursor,
        end: Option<Cursor>,
    ) -> Result<Page, Refusal> {
        let values = self.values.clone();
        ask(stream, self.last, move |index| index.page(&values, from, end)).await
    }

    /// Resolves when the list must be given up.
    pub async fn evicted(&self) -> Refusal {
        match &self.memory {
            Some((_, eviction)) => eviction.notified().await,
            None => pending().await,
        }
        Code::TRY_AGAIN.because("other subscribers are waiting for their last values")
    }
}
