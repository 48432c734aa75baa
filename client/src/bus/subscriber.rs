//! Subscribing.
//!
//! The caller reads the socket itself, so a message passes through no other task, and whatever it
//! has not taken waits in the daemon's queue. Only a lost connection is restored by a task, which
//! goes on however often the caller's wait is cancelled.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tp_proto::bus::Scope;
use tp_proto::bus::wire::{BusReply, BusRequest};
use tp_proto::wire::{Refusal, Request};

use super::feed::Feed;
use super::line::{FILTERS_PER_REQUEST, Line, listen_to};
use super::progress::Progress;
use super::task::{Heard, hear};
use super::{Event, Loss, LossCause, Message};
use crate::dial::{Dialer, Setback};
use crate::error::{refused, runtime_gone};
use crate::{Error, ErrorKind};

/// Gets the messages whose subjects match its filters, each once however many match.
///
/// It must keep reading. Publishers wait for it while it takes at least 100,000 messages or 8 MiB a
/// second. Otherwise the daemon drops its oldest messages once it is far behind. Every method can be
/// cancelled without losing an event.
pub struct Subscriber {
    feed: Feed,
    /// Those that the daemon has confirmed.
    filters: BTreeSet<String>,
    /// The changes that it has yet to answer.
    asked: VecDeque<BusRequest>,
    /// Its refusal of the last change that it answered.
    refusal: Option<Refusal>,
    /// Absent while `restoring` has it.
    line: Option<Line>,
    progress: Progress,
    restoring: JoinSet<Result<Line, Error>>,
    timeout: Option<Duration>,
    runtime: Handle,
}

impl Subscriber {
    pub(super) async fn connect(
        dialer: Dialer,
        filters: BTreeSet<String>,
        timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        let mut line = Line::open(dialer, listen_to(&filters), timeout).await?;
        let progress = Progress::new(&mut line);
        // A failure shows at the first read.
        let _ = line.connection.writer.flush().await;
        Ok(Self {
            feed: Feed::new(),
            filters,
            asked: VecDeque::new(),
            refusal: None,
            line: Some(line),
            progress,
            restoring: JoinSet::new(),
            timeout,
            runtime: Handle::current(),
        })
    }

    /// Waits for the next event. An error is final.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.feed.poll_event()? {
                return Ok(event);
            }
            self.progress.handle_all_taken();
            self.advance().await;
        }
    }

    /// Gives the next event if it has arrived. This does not wait.
    #[inline]
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        if let Some(event) = self.feed.poll_event()? {
            return Ok(Some(event));
        }
        let runtime = self.runtime.clone();
        let _entered = runtime.enter();
        match pin!(self.next()).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(event) => event.map(Some),
            Poll::Pending => Ok(None),
        }
    }

    /// Lends the next event, if it is a message that has been read from the socket already. Calling
    /// this after each [`Self::next`], until it gives nothing, is the fastest way to read.
    #[inline]
    pub fn next_in_batch(&mut self) -> Option<&Message> {
        self.feed.poll_message()
    }

    /// Adds all of these filters or none. They are in effect on return. If the call is cancelled,
    /// any of them may be.
    pub async fn add_filters<T: AsRef<str>>(
        &mut self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<(), Error> {
        let checked = check_filters(filters)?;
        self.settle().await?;
        let new: Vec<_> = checked.into_iter().filter(|it| !self.filters.contains(it)).collect();
        for some in new.chunks(FILTERS_PER_REQUEST) {
            if let Some(refusal) = self.change(BusRequest::Listen(some.to_vec())).await? {
                self.remove_filters(&new).await?;
                return Err(refused(refusal));
            }
        }
        Ok(())
    }

    /// Takes away the filters with these spellings. Messages that had matched them may still come.
    pub async fn remove_filters<T: AsRef<str>>(
        &mut self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<(), Error> {
        let checked = check_filters(filters)?;
        self.settle().await?;
        let held: Vec<_> = checked.into_iter().filter(|it| self.filters.contains(it)).collect();
        for some in held.chunks(FILTERS_PER_REQUEST) {
            if let Some(refusal) = self.change(BusRequest::Unlisten(some.to_vec())).await? {
                return Err(refused(refusal));
            }
        }
        Ok(())
    }

    /// Asks until some daemon has answered, and gives its refusal if it made one.
    async fn change(&mut self, request: BusRequest) -> Result<Option<Refusal>, Error> {
        loop {
            self.settle().await?;
            if let Some(line) = &mut self.line {
                line.connection.writer.queue(&Request::Bus(request.clone()));
                self.asked.push_back(request.clone());
            }
            while !self.asked.is_empty() {
                self.advance().await;
            }
            if self.line.is_some() {
                return Ok(self.refusal.take());
            }
        }
    }

    /// Waits for a connection on which every change has been answered.
    async fn settle(&mut self) -> Result<(), Error> {
        loop {
            match self.feed.failure() {
                Some(failure) => return Err(failure.clone()),
                None if self.line.is_some() && self.asked.is_empty() => return Ok(()),
                None => self.advance().await,
            }
        }
    }

    /// Takes in one frame, or else the new connection.
    async fn advance(&mut self) {
        let Some(Line { connection, .. }) = &mut self.line else {
            match self.restoring.join_next().await {
                Some(Ok(Ok(line))) => {
                    self.progress = Progress::new(self.line.insert(line));
                    self.feed.push_loss(Loss::local(LossCause::Reconnected, None));
                }
                Some(Ok(Err(error))) => self.feed.fail(error),
                _ => self.feed.fail(runtime_gone()),
            }
            return;
        };
        if !self.asked.is_empty() || connection.writer.queued_bytes() > 0 {
            // After a failure, the reader still has the daemon's last words to give.
            let _ = connection.writer.flush().await;
        }
        let heard = tokio::select! {
            biased;
            report = self.progress.next_report() => return connection.writer.queue(&report),
            heard = hear(&mut connection.reader) => heard,
        };
        if let Err(setback) = heard.and_then(|heard| self.handle(heard)) {
            self.restore(setback);
        }
    }

    fn handle(&mut self, heard: Heard) -> Result<(), Setback> {
        match heard {
            Heard::BusBatches(bytes) => {
                self.progress
                    .handle_received(self.feed.push_bus_batches(bytes).map_err(Setback::Final)?);
            }
            Heard::Reply(BusReply::Loss(loss)) => self.feed.push_loss(Loss::told(loss)),
            Heard::Reply(BusReply::Done(refusal)) => {
                match self.asked.pop_front().filter(|_| refusal.is_none()) {
                    Some(BusRequest::Listen(added)) => self.filters.extend(added),
                    Some(BusRequest::Unlisten(gone)) => {
                        gone.iter().for_each(|it| _ = self.filters.remove(it));
                    }
                    _ => {}
                }
                self.refusal = refusal;
            }
            Heard::Reply(_) => {}
        }
        Ok(())
    }

    fn restore(&mut self, setback: Setback) {
        self.asked.clear();
        let Some(Line { mut dialer, .. }) = self.line.take() else { return };
        if let Err(error) = dialer.absorb(setback) {
            return self.feed.fail(error);
        }
        tracing::warn!("the bus daemon is away, and messages may be missed until it is back");
        let opening = Line::open(dialer, listen_to(&self.filters), self.timeout);
        self.restoring.spawn_on(opening, &self.runtime);
    }
}

pub(super) fn check_filters<T: AsRef<str>>(
    filters: impl IntoIterator<Item = T>,
) -> Result<BTreeSet<String>, Error> {
    let check = |text: T| Scope::listen_to(text.as_ref()).map(|_| text.as_ref().to_owned());
    let checked: Result<_, _> = filters.into_iter().map(check).collect();
    checked.map_err(|error| ErrorKind::Invalid.because(error))
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").field("filters", &self.filters.len()).finish_non_exhaustive()
    }
}
