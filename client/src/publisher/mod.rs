//! The public [`Publisher`] for streams. Callers append messages to a [`Window`](window::Window)
//! under a lock, and a background task sends them to the worker.

mod builder;
mod payload;
mod protocol;
mod stall;
pub(crate) mod window;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use builder::PublisherBuilder;
pub use payload::{Header, Payload};
use protocol::PublisherState;
use tokio::task::JoinHandle;
use tp_proto::batch::Entry;
pub use window::Totals;

use crate::error::invalid;
use crate::shared_state::{Pushed, SharedState, push_now};
use crate::{ErrorKind, PublishError, Timestamp, Watermark};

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
    task: JoinHandle<()>,
}

impl Publisher {
    /// Buffers a message, first waiting for room if the buffer is full.
    ///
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
        push_now(|| self.push(topic, payload, &header))?.then_some(()).ok_or_else(|| {
            let advice = "the publisher's buffer is full; try again later, or raise buffer_bytes";
            PublishError::single(ErrorKind::Full.because(advice))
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
        let time = header.time.unwrap_or_else(Timestamp::now);
        let origin = header.origin.unwrap_or(&self.origin).as_bytes();
        let mut state = self.shared.lock();
        let PublisherState { window, highest_id, scratch } = &mut *state;
        let (encoding, payload) =
            payload.encode(scratch).map_err(|error| PublishError::single(invalid(error)))?;
        let id = match (header.id, window.group()) {
            (Some(id), _) => id,
            (None, Some(group)) => return Err(missing_id(group)),
            (None, None) => highest_id.saturating_add(1),
        };
        let entry = Entry { topic: topic.as_bytes(), origin, id, time, encoding, payload };
        let pushed = window.push(&entry)?;
        if matches!(pushed, Pushed::Joined | Pushed::Began) {
            *highest_id = id.max(*highest_id);
        }
        drop(state);
        if matches!(pushed, Pushed::Began | Pushed::Sealed) {
            self.shared.work.notify_one();
        }
        Ok(pushed)
    }
}

#[cold]
fn missing_id(group: &str) -> PublishError {
    PublishError::single(ErrorKind::Invalid.because(format_args!(
        "a message in dedup group {group:?} needs an id from its source, since a twin or a later \
         run must give the same message the same id; pass Header::new().id(..) to publish_with"
    )))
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
