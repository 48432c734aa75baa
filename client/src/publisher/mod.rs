//! The public [`Publisher`] for streams. Callers append messages to a [`Window`](window::Window)
//! under a lock, and a background task sends them to the worker.

mod builder;
mod packed;
mod payload;
mod protocol;
mod stall;
mod state;
pub(crate) mod window;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use builder::PublisherBuilder;
pub use payload::{Header, Payload};
pub use state::EncodedRow;
use state::PublisherState;
use tokio::task::JoinHandle;
use tp_proto::table::Catalog;
pub use window::Totals;

use crate::dialer::with_timeout;
use crate::shared_state::{Pushed, SharedState, push_now};
use crate::{Cell, Error, ErrorKind, PublishError, Table, Watermark};

/// How long a close waits for the worker to forget the publisher, once all is acknowledged.
const CLOSE_TIME: Duration = Duration::from_secs(1);

/// Publishes messages to one stream, in the order of the calls.
///
/// Publishing only buffers a message. It is held until the worker acknowledges that it is on disk,
/// and is sent again after a broken connection, without ever being stored twice. End with
/// [`close`](Self::close), since dropping a publisher abandons what it still holds.
///
/// Every method can be cancelled: a `publish` that has not returned has not published.
pub struct Publisher {
    shared: Arc<SharedState<PublisherState>>,
    origin: String,
    timeout: Option<Duration>,
    task: JoinHandle<()>,
}

impl Publisher {
    /// Buffers a message, first waiting for room if the buffer is full.
    ///
    /// On a topic that a table owns, the payload must be fields that fit that table.
    /// An error of kind `Invalid` or `TooLarge` concerns only this message, and the publisher stays
    /// usable.
    pub async fn publish<'a>(
        &self,
        topic: &str,
        payload: impl Into<Payload<'a>>,
    ) -> Result<(), PublishError> {
        self.publish_with(topic, payload, Header::new()).await
    }

    /// As [`Self::publish`], but the caller sets the origin, id or time.
    pub async fn publish_with<'a>(
        &self,
        topic: &str,
        payload: impl Into<Payload<'a>>,
        header: Header<'_>,
    ) -> Result<(), PublishError> {
        let payload = payload.into();
        self.shared.push_when_possible(|| self.push(topic, payload, &header)).await
    }

    /// As [`Self::publish`], but fails with [`ErrorKind::Full`] rather than wait.
    pub fn try_publish<'a>(
        &self,
        topic: &str,
        payload: impl Into<Payload<'a>>,
    ) -> Result<(), PublishError> {
        self.try_publish_with(topic, payload, Header::new())
    }

    /// As [`Self::try_publish`], but the caller sets the origin, id or time.
    pub fn try_publish_with<'a>(
        &self,
        topic: &str,
        payload: impl Into<Payload<'a>>,
        header: Header<'_>,
    ) -> Result<(), PublishError> {
        let payload = payload.into();
        push_now(|| self.push(topic, payload, &header))?.then_some(()).ok_or_else(buffer_is_full)
    }

    /// Buffers a row, from its cells in the order of the table's columns. Any columns beyond them
    /// are null. Nothing is allocated, and no name is looked up.
    ///
    /// A cell that does not fit its column is an error of kind `Invalid`, which concerns only this
    /// row.
    ///
    /// ```no_run
    /// # use tp_client::{Client, Decimal, Timestamp};
    /// # async fn run(client: Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let publisher = client.publisher("tick").connect().await?;
    /// let (trade, price) = (publisher.table("trade")?, Decimal::new(23145, 2)?);
    /// let cells = [Timestamp::now().into(), "IBM".into(), price.into(), 100.into()];
    /// publisher.publish_row(&trade, &cells).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn publish_row(&self, table: &Table, cells: &[Cell<'_>]) -> Result<(), PublishError> {
        // Awaiting `publish_row_with` would copy the header for each row, which shows in the rate.
        match self.push_cells(table, cells, &Header::new())? {
            Pushed::Joined | Pushed::Began => Ok(()),
            other => {
                let push = || self.push_cells(table, cells, &Header::new());
                Box::pin(self.shared.push_again(other, push)).await
            }
        }
    }

    /// As [`Self::publish_row`], but the caller sets the origin, id or time.
    pub async fn publish_row_with(
        &self,
        table: &Table,
        cells: &[Cell<'_>],
        header: Header<'_>,
    ) -> Result<(), PublishError> {
        self.shared.push_when_possible(|| self.push_cells(table, cells, &header)).await
    }

    /// As [`Self::publish_row`], but fails with [`ErrorKind::Full`] rather than wait.
    pub fn try_publish_row(&self, table: &Table, cells: &[Cell<'_>]) -> Result<(), PublishError> {
        self.try_publish_row_with(table, cells, Header::new())
    }

    /// As [`Self::try_publish_row`], but the caller sets the origin, id or time.
    pub fn try_publish_row_with(
        &self,
        table: &Table,
        cells: &[Cell<'_>],
        header: Header<'_>,
    ) -> Result<(), PublishError> {
        let has_room = push_now(|| self.push_cells(table, cells, &header))?;
        has_room.then_some(()).ok_or_else(buffer_is_full)
    }

    /// Buffers a row that was encoded elsewhere, such as on another thread.
    #[doc(hidden)]
    pub async fn publish_encoded(
        &self,
        row: EncodedRow<'_>,
        header: Header<'_>,
    ) -> Result<(), PublishError> {
        self.shared.push_when_possible(|| self.push_encoded(row, &header)).await
    }

    /// The stream's tables, as of the latest connection. A lazy publisher has none before its first.
    pub fn tables(&self) -> Vec<Table> {
        self.shared.lock().window.tables().tables().cloned().collect()
    }

    /// One of [`Self::tables`]. It stays usable when columns are added, and can then be asked for
    /// again.
    pub fn table(&self, name: &str) -> Result<Table, Error> {
        let tables = self.shared.lock().window.tables().clone();
        tables.get(name).cloned().ok_or_else(|| {
            let names = Vec::from_iter(tables.tables().map(Table::name)).join(", ");
            let advice = match tables.is_empty() {
                true => "declare it under `tables` in ems.yaml".into(),
                false => format!("the stream's tables are {names}"),
            };
            ErrorKind::NotFound.because(format_args!("there is no table {name:?}; {advice}"))
        })
    }

    /// The same as [`Self::tables`], for finding the owners of topics.
    #[doc(hidden)]
    pub fn catalog(&self) -> Catalog {
        self.shared.lock().window.tables().clone()
    }

    /// Whether it has a connection to the worker just now.
    pub fn is_connected(&self) -> bool {
        self.shared.lock().window.is_open()
    }

    /// Waits until it has a connection, and so knows the stream's tables, or until it has ended.
    #[doc(hidden)]
    pub async fn wait_for_worker(&self) -> Result<(), PublishError> {
        let is_settled = self.shared.wait_for(|| {
            let window = &self.shared.lock().window;
            (window.is_open() || window.is_done() || window.failure().is_some()).then_some(())
        });
        with_timeout(self.timeout, is_settled).await.map_err(|limit| {
            PublishError::single(ErrorKind::TimedOut.because(format_args!(
                "the stream's tables are not known, since its worker has been away for {limit:?}; \
                 see `tpo status`"
            )))
        })
    }

    /// Waits until every message published so far is acknowledged or, on a stream with
    /// `tpPubAck: false`, sent.
    pub async fn flush(&self) -> Result<Totals, PublishError> {
        self.flush_to(self.totals().published).await
    }

    /// As [`Self::flush`], for this publisher's first `count` messages, which need not have been
    /// published yet. If it is closed with fewer, this returns then.
    pub async fn flush_to(&self, count: u64) -> Result<Totals, PublishError> {
        self.shared.wait_for(|| self.shared.lock().window.poll_outcome(count)).await
    }

    /// Takes no more messages, waits for those in flight, and lets the worker forget this
    /// publisher. With `tpPubAck: false`, success means that the worker has received all that was
    /// sent on the present connection.
    pub async fn close(&self) -> Result<Totals, PublishError> {
        self.shared.change(|state| state.window.close());
        self.shared.work.notify_one();
        self.flush().await?;
        let closed = self.shared.wait_for(|| self.shared.lock().window.is_done().then_some(()));
        if self.acknowledges() {
            let _ = tokio::time::timeout(CLOSE_TIME, closed).await;
        } else {
            closed.await;
        }
        self.flush().await
    }

    /// Counts the messages published, acknowledged and dropped so far. This does not wait.
    pub fn totals(&self) -> Totals {
        self.shared.lock().window.totals()
    }

    /// The dedup group's watermarks as of first connecting, in no order. This is `None` outside a
    /// group, or before a lazy publisher has connected.
    ///
    /// A group's only publisher can resume after its watermark. One of several redundant publishers
    /// should resume after its own [`acknowledged_id`](Totals::acknowledged_id), since it may hold
    /// ids that the others skipped.
    pub fn watermarks(&self) -> Option<Vec<Watermark>> {
        let shared = self.shared.lock().window.watermarks();
        shared.map(|it| it.to_vec())
    }

    /// One of [`Self::watermarks`], without copying them all.
    #[doc(hidden)]
    pub fn watermark(&self, origin: &str, topic: Option<&str>) -> Option<Option<u64>> {
        let all = self.shared.lock().window.watermarks()?;
        Some(
            all.iter()
                .find(|it| it.origin == origin && it.topic.as_deref() == topic)
                .map(|it| it.id),
        )
    }

    /// The stream's `tpPubAck`. It is taken to be true until a worker has answered.
    pub fn acknowledges(&self) -> bool {
        self.shared.lock().window.acknowledges()
    }

    /// The stream's `maxMessageSize`, or the most that it can be until a worker has answered.
    pub fn max_message_size(&self) -> u64 {
        self.shared.lock().window.max_message_size()
    }

    /// The origin of messages whose header sets none.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    fn push(
        &self,
        topic: &str,
        payload: Payload<'_>,
        header: &Header<'_>,
    ) -> Result<Pushed, PublishError> {
        self.push_with(header, |state, header| state.push(topic, payload, header))
    }

    fn push_cells(
        &self,
        table: &Table,
        cells: &[Cell<'_>],
        header: &Header<'_>,
    ) -> Result<Pushed, PublishError> {
        self.push_with(header, |state, header| state.push_cells(table, cells, header))
    }

    fn push_encoded(
        &self,
        row: EncodedRow<'_>,
        header: &Header<'_>,
    ) -> Result<Pushed, PublishError> {
        self.push_with(header, |state, header| state.push_encoded(row, header))
    }

    #[inline(always)]
    fn push_with(
        &self,
        header: &Header<'_>,
        push: impl FnOnce(&mut PublisherState, &Header<'_>) -> Result<Pushed, PublishError>,
    ) -> Result<Pushed, PublishError> {
        let header = Header { origin: header.origin.or(Some(&self.origin)), ..*header };
        let pushed = push(&mut self.shared.lock(), &header)?;
        if matches!(pushed, Pushed::Began | Pushed::Sealed) {
            self.shared.work.notify_one();
        }
        Ok(pushed)
    }
}

fn buffer_is_full() -> PublishError {
    let advice = "the publisher's buffer is full; try again later, or raise buffer_bytes";
    PublishError::single(ErrorKind::Full.because(advice))
}

impl Drop for Publisher {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.window.close();
        let is_empty = state.window.is_empty();
        drop(state);
        if is_empty {
            self.shared.work.notify_one();
        } else {
            tracing::warn!("a publisher was dropped with messages in flight; close it first");
            self.task.abort();
        }
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher")
            .field("origin", &self.origin())
            .field("totals", &self.totals())
            .finish_non_exhaustive()
    }
}
