//! The public certified [`Sender`] and its builder. They are an async shell around the state
//! machine in `sender_state`.

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tp_proto::bus::participant::{Participant, Role};

use super::{Debt, Notice, OutgoingMessage, SenderState, open_ledger};
use crate::bus::BusBuilder;
use crate::bus::driver::Driver;
use crate::error::{invalid, random_id};
use crate::shared_state::{Pushed, push_now};
use crate::{BoxFuture, Error, ErrorKind, Payload, Timestamp};

const DISK_LIMIT_BYTES: u64 = 16 << 30;
const MEMORY_LIMIT_BYTES: u64 = 64 << 20;

/// Makes a [`Sender`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SenderBuilder {
    bus: BusBuilder,
    name: String,
    ledger: Option<PathBuf>,
    limit_bytes: Option<u64>,
    time_limit: Option<Duration>,
    listeners: Vec<String>,
}

impl BusBuilder {
    /// Starts building a certified sender. Its name must be the same at each run, and must differ
    /// from every other sender's.
    pub fn certified_sender(self, name: &str) -> SenderBuilder {
        SenderBuilder {
            bus: self,
            name: name.to_owned(),
            ledger: None,
            limit_bytes: None,
            time_limit: None,
            listeners: Vec::new(),
        }
    }
}

impl SenderBuilder {
    /// Keeps the ledger in this directory, which is created if need be. Otherwise the ledger is in
    /// memory, and unconfirmed messages are lost when the program ends.
    pub fn ledger(self, directory: impl Into<PathBuf>) -> Self {
        Self { ledger: Some(directory.into()), ..self }
    }

    /// The size of the ledger at which publishing waits. The default is 16 GiB, or 64 MiB in memory.
    pub fn limit_bytes(self, limit_bytes: u64) -> Self {
        Self { limit_bytes: Some(limit_bytes), ..self }
    }

    /// The time limit of messages that have none of their own. By default they have none.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit: Some(time_limit), ..self }
    }

    /// Registers a listener ahead of time, as [`Sender::add_listener`] does.
    pub fn listener(mut self, name: &str) -> Self {
        self.listeners.push(name.to_owned());
        self
    }

    /// Opens the ledger and connects. What an earlier run left unconfirmed is delivered too.
    pub async fn connect(self) -> Result<Sender, Error> {
        self.connect_boxed().await
    }

    fn connect_boxed(self) -> BoxFuture<'static, Result<Sender, Error>> {
        Box::pin(async move {
            let Self { bus, name, ledger, limit_bytes, time_limit, listeners } = self;
            let participant = |role, name| Participant::new(role, name).map_err(invalid);
            listeners.iter().try_for_each(|name| participant(Role::Listener, name).map(drop))?;
            let participant = participant(Role::Sender, &name)?;
            let options = bus.connect_options(Vec::new())?;
            let default = if ledger.is_some() { DISK_LIMIT_BYTES } else { MEMORY_LIMIT_BYTES };
            let limit_bytes = limit_bytes.unwrap_or(default);
            let (ledger, disk) = open_ledger::open(ledger, &participant, limit_bytes).await?;
            let now = tp_log::Now { wall: Timestamp::now(), uptime: Duration::ZERO };
            let state = SenderState::new(participant, ledger, random_id()?, now);
            let driver = Driver::open(state, Some(disk), options).await?;
            let sender = Sender { driver, time_limit };
            listeners.iter().try_for_each(|name| sender.driver.call(|it| it.add_listener(name)))?;
            sender.flush().await?;
            Ok(sender)
        })
    }
}

/// What a caller may set for one certified message.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Options {
    time: Option<Timestamp>,
    time_limit: Option<Duration>,
}

impl Options {
    /// Options with everything left to its default.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets when the message was made. The default is now.
    #[inline]
    pub fn time(self, time: Timestamp) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Sets how long from now the message is worth delivering.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit: Some(time_limit), ..self }
    }
}

/// Publishes messages that each registered listener is certain to get, in the order of the calls.
///
/// A message's origin is the sender's name, and its id is its number in the ledger. It is safe from
/// a crash once [`flush`](Self::flush) has returned, and no listener sees it before it is synced.
///
/// An error of kind `Invalid`, `TooLarge` or `Full`, or a subject that is `Denied`, concerns that
/// call alone. Any other is final. Every method can be cancelled: a `publish` that has not returned
/// has not published.
pub struct Sender {
    driver: Driver<SenderState>,
    time_limit: Option<Duration>,
}

impl Sender {
    /// Buffers a message for the ledger, and returns its number. It first waits for room, if the
    /// buffer is full or the ledger is at its limit. A full disk is an error.
    pub async fn publish<'a>(
        &self,
        subject: &str,
        payload: impl Into<Payload<'a>>,
    ) -> Result<u64, Error> {
        self.publish_with(subject, payload, Options::new()).await
    }

    /// As [`Self::publish`], but the caller sets the time or the time limit.
    pub async fn publish_with<'a>(
        &self,
        subject: &str,
        payload: impl Into<Payload<'a>>,
        options: Options,
    ) -> Result<u64, Error> {
        let (payload, number) = (payload.into(), AtomicU64::new(0));
        let push = || {
            let (pushed, taken) = self.push(subject, payload, options)?;
            number.store(taken, Ordering::Relaxed);
            Ok::<_, Error>(pushed)
        };
        self.driver.state().push_when_possible(push).await?;
        Ok(number.into_inner())
    }

    /// As [`Self::publish`], but fails with [`ErrorKind::Full`] rather than wait.
    pub fn try_publish<'a>(
        &self,
        subject: &str,
        payload: impl Into<Payload<'a>>,
    ) -> Result<u64, Error> {
        self.try_publish_with(subject, payload, Options::new())
    }

    /// As [`Self::publish_with`], but fails with [`ErrorKind::Full`] rather than wait.
    pub fn try_publish_with<'a>(
        &self,
        subject: &str,
        payload: impl Into<Payload<'a>>,
        options: Options,
    ) -> Result<u64, Error> {
        let (payload, mut number) = (payload.into(), 0);
        let push = || {
            let pushed;
            (pushed, number) = self.push(subject, payload, options)?;
            Ok::<_, Error>(pushed)
        };
        if push_now(push)? {
            return Ok(number);
        }
        Err(match self.driver.call(|it| it.blocking_listener().map(str::to_owned)) {
            Some(listener) => ErrorKind::Full.because(Notice::HeldUp { listener }),
            None => ErrorKind::Full.because("the sender's buffer is full; try again later"),
        })
    }

    /// Waits until every message published so far is synced in the ledger. If that fails with
    /// [`ErrorKind::Full`], the rest are kept, and are synced once there is space.
    pub async fn flush(&self) -> Result<(), Error> {
        let ticket = self.driver.call(SenderState::begin_flush);
        self.driver.until(|it| it.poll_flush(ticket)).await
    }

    /// Waits until every message published so far, in this run or before, has been confirmed by
    /// each registered listener or has [expired](Notice::Expired). Listeners that are not
    /// registered are given a moment to do so.
    pub async fn settled(&self) -> Result<(), Error> {
        let end = self.driver.call(|it| it.next_number());
        self.driver.until(|it| it.poll_settled(end)).await
    }

    /// Registers a listener for every message from now on, whether or not it is running. If it is
    /// registered already, nothing changes.
    pub async fn add_listener(&self, name: &str) -> Result<(), Error> {
        self.driver.call(|it| it.add_listener(name))?;
        self.flush().await
    }

    /// Stops keeping messages for a listener, and returns whether it was registered. One that is
    /// running registers again at the next message.
    pub async fn remove_listener(&self, name: &str) -> Result<bool, Error> {
        let was_registered = self.driver.call(|it| it.remove_listener(name))?;
        self.flush().await.map(|()| was_registered)
    }

    /// Lists each registered listener, with its backlog of unconfirmed messages.
    pub fn debts(&self) -> Vec<Debt> {
        self.driver.call(|it| it.debts())
    }

    /// The number of the last message that is synced in the ledger, or 0.
    pub fn last_synced(&self) -> u64 {
        self.driver.call(|it| it.synced_end() - 1)
    }

    /// Waits for the next notice. An error is final.
    pub async fn next_notice(&self) -> Result<Notice, Error> {
        self.driver.until(SenderState::poll_notice).await
    }

    /// Returns the next notice if there is one. This does not wait.
    pub fn try_next_notice(&self) -> Result<Option<Notice>, Error> {
        self.driver.call(SenderState::poll_notice).transpose()
    }

    /// Syncs and sends what has been published, and releases the ledger. It does not wait for
    /// listeners, and unconfirmed messages stay in the ledger for the next run.
    pub async fn close(&self) -> Result<(), Error> {
        let ticket = self.driver.call(SenderState::begin_flush);
        self.driver.call(SenderState::close);
        self.driver.ended().await;
        self.driver.until(|it| it.poll_flush(ticket)).await
    }

    #[inline]
    fn push(
        &self,
        subject: &str,
        payload: Payload<'_>,
        options: Options,
    ) -> Result<(Pushed, u64), Error> {
        let (mut scratch, now) = (Vec::new(), Timestamp::now());
        let (encoding, payload) = payload.encode(&mut scratch).map_err(invalid)?;
        let limit = options.time_limit.or(self.time_limit);
        let deadline = limit.map(|limit| self.driver.now().wall.plus(limit));
        let time = options.time.unwrap_or(now);
        let message = OutgoingMessage { subject, encoding, payload, time, deadline };
        self.driver.call(|it| Ok((it.push(&message)?, it.next_number() - 1)))
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.driver.call(SenderState::close);
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("name", &self.driver.name()).finish_non_exhaustive()
    }
}
