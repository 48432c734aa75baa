//! The public [`Bus`] handle, which publishes, requests and replies. Callers append messages to an
//! `Outbox` under a lock, and a background task sends them to the daemon.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tp_proto::batch::Entry;
use tp_proto::bus::Inbox;

use super::protocol::BusState;
use super::{BusBuilder, Event, Loss, LossCause, Message, Subscriber};
use crate::error::invalid;
use crate::shared_state::{Pushed, SharedState, push_now};
use crate::{Error, ErrorKind, Header, Payload, Timestamp};

/// Stands for a time-out that is too long to add to the clock.
const LONGEST_WAIT: Duration = Duration::from_secs(1 << 32);

/// Publishes, requests and replies, in the order of the calls. Its clones share one connection.
///
/// Publishing only buffers a message, so [`flush`](Self::flush) before the program ends. While the
/// daemon is away, messages wait in the buffer. None is ever sent twice.
///
/// An error of kind `Invalid`, `TooLarge`, `Full` or `Disconnected`, or a request that timed out,
/// concerns that call alone. Any other is final. Every method can be cancelled: a `publish` that
/// has not returned has not published.
#[derive(Clone)]
pub struct Bus(pub(super) Arc<Inner>);

/// Closes the outbox when the last handle goes.
pub(super) struct Inner {
    pub shared: Arc<SharedState<BusState>>,
    pub origin: String,
    pub builder: BusBuilder,
}

impl Bus {
    /// Buffers a message, first waiting for room if the buffer is full. That is the backpressure by
    /// which receiving daemons and fast subscribers slow down a publisher that outpaces them.
    pub async fn publish<'a>(
        &self,
        subject: &str,
        payload: impl Into<Payload<'a>>,
    ) -> Result<(), Error> {
        self.publish_with(subject, payload, Header::new()).await
    }

    /// As [`Self::publish`], but the caller sets the origin, id or time.
    pub async fn publish_with<'a>(
        &self,
        subject: &str,
        payload: impl Into<Payload<'a>>,
        header: Header<'_>,
    ) -> Result<(), Error> {
        let payload = payload.into();
        self.0.shared.push_when_possible(|| self.push(subject, payload, &header, None)).await
    }

    /// As [`Self::publish`], but fails with [`ErrorKind::Full`] rather than wait.
    pub fn try_publish<'a>(
        &self,
        subject: &str,
        payload: impl Into<Payload<'a>>,
    ) -> Result<(), Error> {
        self.try_publish_with(subject, payload, Header::new())
    }

    /// As [`Self::try_publish`], but the caller sets the origin, id or time.
    pub fn try_publish_with<'a>(
        &self,
        subject: &str,
        payload: impl Into<Payload<'a>>,
        header: Header<'_>,
    ) -> Result<(), Error> {
        let payload = payload.into();
        push_now(|| self.push(subject, payload, &header, None))?.then_some(()).ok_or_else(|| {
            ErrorKind::Full
                .because("the buffer for the bus is full; try again later, or raise buffer_bytes")
        })
    }

    /// Waits until the daemon has taken every message published so far. It fails with
    /// [`ErrorKind::Disconnected`] if any since the last flush was on a connection that broke.
    pub async fn flush(&self) -> Result<(), Error> {
        let shared = &self.0.shared;
        let flush = shared.lock().outbox.begin_flush();
        shared.work.notify_one();
        shared.wait_for(|| shared.lock().outbox.poll_flush(flush)).await
    }

    /// Sends a request, and returns its first reply. With none in time, it fails with
    /// [`ErrorKind::TimedOut`]; if its connection breaks, with [`ErrorKind::Disconnected`]. In both
    /// cases the request may still be acted on. If the daemon knows that nobody can answer, it
    /// [fails at once](Error::has_no_responders).
    pub async fn request<'a>(
        &self,
        subject: &str,
        payload: impl Into<Payload<'a>>,
        timeout: Duration,
    ) -> Result<Message, Error> {
        let mut replies = self.request_many(subject, payload, timeout).await?;
        let mut advice = "check that something answers that subject".to_owned();
        while let Some(event) = replies.next().await? {
            match event {
                Event::Message(reply) => return Ok(reply),
                Event::Loss(Loss { cause: LossCause::Reconnected, .. }) => {
                    return Err(ErrorKind::Disconnected.because(format_args!(
                        "the connection to the bus daemon broke before a reply to {subject} came; \
                         ask again, if that is safe"
                    )));
                }
                Event::Loss(loss) => advice = format!("it may be among the replies lost: {loss}"),
                Event::Expired(_) | Event::NameInUse => {}
            }
        }
        if replies.has_no_responders() {
            return Err(Error::no_responders(subject));
        }
        Err(ErrorKind::TimedOut
            .because(format_args!("no reply to {subject} within {timeout:?}; {advice}")))
    }

    /// Sends a request, and returns all of the replies that come within `timeout` of this call.
    pub async fn request_many<'a>(
        &self,
        subject: &str,
        payload: impl Into<Payload<'a>>,
        timeout: Duration,
    ) -> Result<Replies, Error> {
        let (payload, deadline) = (payload.into(), Instant::now() + timeout.min(LONGEST_WAIT));
        let number = self.0.shared.lock().requests.open(deadline)?;
        let replies = Replies { bus: self.clone(), number, deadline, has_ended: false };
        let inbox = Inbox { request: number, ..Inbox::default() };
        let push = || self.push(subject, payload, &Header::new(), Some(inbox));
        timeout_at(deadline, self.0.shared.push_when_possible(push)).await.map_err(|_| {
            ErrorKind::TimedOut.because(format_args!(
                "the request to {subject} was not sent, as the buffer for the bus stayed full for \
                 {timeout:?}; look at `tpo status`"
            ))
        })??;
        Ok(replies)
    }

    /// Publishes a request whose replies go to an [inbox](BusBuilder::inbox), and waits for none.
    pub async fn publish_with_reply<'a>(
        &self,
        subject: &str,
        payload: impl Into<Payload<'a>>,
        inbox: &str,
    ) -> Result<(), Error> {
        let parsed =
            Inbox::parse(inbox.as_bytes()).filter(|it| it.daemon.0 != 0).ok_or_else(|| {
                invalid(format_args!("{inbox:?} is no inbox; open one, and give its subject"))
            })?;
        let payload = payload.into();
        let push = || self.push(subject, payload, &Header::new(), Some(parsed));
        self.0.shared.push_when_possible(push).await
    }

    /// Publishes to the [reply subject](Message::reply_subject) of a request. One request may have
    /// any number of replies.
    pub async fn reply<'a>(
        &self,
        request: &Message,
        payload: impl Into<Payload<'a>>,
    ) -> Result<(), Error> {
        let subject = request.reply_subject().ok_or_else(|| {
            ErrorKind::Invalid.because(format_args!(
                "this message on {} is no request, so it cannot be replied to; check its \
                 reply_subject first",
                request.subject()
            ))
        })?;
        self.publish(&subject, payload).await
    }

    /// As [`BusBuilder::subscribe`], with the settings that this was made with.
    pub async fn subscribe<T: AsRef<str>>(
        &self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<Subscriber, Error> {
        self.0.builder.clone().subscribe(filters).await
    }

    /// As [`BusBuilder::subscribe_queue`], with the settings that this was made with.
    pub async fn subscribe_queue<T: AsRef<str>>(
        &self,
        queue: &str,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<Subscriber, Error> {
        self.0.builder.clone().subscribe_queue(queue, filters).await
    }

    /// As [`BusBuilder::inbox`], with the settings that this was made with.
    pub async fn inbox(&self) -> Result<Subscriber, Error> {
        self.0.builder.clone().inbox().await
    }

    /// The origin of messages whose header sets none.
    pub fn origin(&self) -> &str {
        &self.0.origin
    }

    #[inline]
    fn push(
        &self,
        subject: &str,
        payload: Payload<'_>,
        header: &Header<'_>,
        request: Option<Inbox>,
    ) -> Result<Pushed, Error> {
        let time = header.time.unwrap_or_else(Timestamp::now);
        let origin = header.origin.unwrap_or(&self.0.origin).as_bytes();
        let mut state = self.0.shared.lock();
        let BusState { outbox, requests, highest_id, scratch } = &mut *state;
        let (encoding, payload) = payload.encode(scratch).map_err(invalid)?;
        let id = header.id.unwrap_or(highest_id.saturating_add(1));
        let entry = Entry { topic: subject.as_bytes(), origin, id, time, encoding, payload };
        let pushed = outbox.push(&entry, request)?;
        if matches!(pushed, Pushed::Joined | Pushed::Began) {
            *highest_id = id.max(*highest_id);
            request
                .into_iter()
                .for_each(|it| requests.handle_published(it.request, outbox.published));
        }
        drop(state);
        if matches!(pushed, Pushed::Began | Pushed::Sealed) {
            self.0.shared.work.notify_one();
        }
        Ok(pushed)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.shared.lock().outbox.close();
        self.shared.work.notify_one();
    }
}

impl fmt::Debug for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bus").field("origin", &self.origin()).finish_non_exhaustive()
    }
}

/// The replies to one request. Dropping it ends the request.
#[derive(Debug)]
pub struct Replies {
    bus: Bus,
    number: u64,
    deadline: Instant,
    has_ended: bool,
}

impl Replies {
    /// Waits for the next reply, or for a loss that may have included one. It returns `None` once
    /// the time is up and every reply that arrived has been read, or as soon as it is known that
    /// nobody can answer.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        if self.has_ended {
            return Ok(None);
        }
        let arrival = poll_fn(|context| {
            let mut state = self.bus.0.shared.lock();
            if let Some(event) = state.requests.poll(self.number, context.waker()) {
                return Poll::Ready(Ok(Some(event)));
            }
            if state.requests.has_no_responders(self.number) {
                return Poll::Ready(Ok(None));
            }
            state.outbox.check().map_or_else(|it| Poll::Ready(Err(it)), |()| Poll::Pending)
        });
        let event = timeout_at(self.deadline, arrival).await.unwrap_or(Ok(None))?;
        self.has_ended = event.is_none();
        Ok(event)
    }

    /// Whether the daemon has said that nothing subscribes to the request's subject.
    pub fn has_no_responders(&self) -> bool {
        self.bus.0.shared.lock().requests.has_no_responders(self.number)
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.bus.0.shared.lock().requests.close(self.number);
    }
}
