//! The public [`Subscriber`] for the bus.
//!
//! The caller reads the socket itself, so a message passes through no other task, and whatever it
//! has not read waits in the daemon's queue. Only reconnecting is done by a task, which continues
//! however often the caller's wait is cancelled.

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

use super::connection::{
    ConnectOptions, DaemonConnection, FILTERS_PER_REQUEST, Incoming, listen_to, read_incoming,
};
use super::lag_report::LagReport;
use super::receive_buffer::ReceiveBuffer;
use super::{BusBuilder, Event, Loss, LossCause, Message};
use crate::dialer::ConnectError;
use crate::error::{invalid, refused, runtime_gone};
use crate::{BoxFuture, Error};

/// Gets the messages whose subjects match its filters, each once however many match.
///
/// It must keep reading. Publishers wait for it while it takes at least 100,000 messages or 8 MiB a
/// second. Otherwise the daemon drops its oldest messages once it is far behind. Every method can be
/// cancelled without losing an event.
pub struct Subscriber {
    buffer: ReceiveBuffer,
    /// The request that makes it a member of a queue group, or an inbox.
    role: Option<BusRequest>,
    inbox: Option<String>,
    /// Those that the daemon has confirmed.
    filters: BTreeSet<String>,
    /// The changes that it has yet to answer.
    unanswered: VecDeque<BusRequest>,
    /// Its refusal of the last change that it answered.
    refusal: Option<Refusal>,
    /// Absent while `reconnecting` has it.
    daemon: Option<DaemonConnection>,
    lag_report: LagReport,
    reconnecting: JoinSet<Result<DaemonConnection, Error>>,
    timeout: Option<Duration>,
    runtime: Handle,
}

impl Subscriber {
    pub(super) fn connect(
        builder: &BusBuilder,
        role: Option<BusRequest>,
        filters: BTreeSet<String>,
    ) -> BoxFuture<'static, Result<Self, Error>> {
        let options = builder.connect_options(opening_requests(role.as_ref(), &filters));
        Box::pin(async move {
            let options = options?;
            let timeout = options.timeout;
            let mut daemon = DaemonConnection::open(options).await?;
            let lag_report = LagReport::new(&mut daemon, is_member(role.as_ref()));
            // A failure shows at the first read.
            let _ = daemon.connection.writer.flush().await;
            Ok(Self {
                buffer: ReceiveBuffer::new(),
                role,
                inbox: daemon.answers.inbox.take(),
                filters,
                unanswered: VecDeque::new(),
                refusal: None,
                daemon: Some(daemon),
                lag_report,
                reconnecting: JoinSet::new(),
                timeout,
                runtime: Handle::current(),
            })
        })
    }

    /// The subject of an [inbox](BusBuilder::inbox). It is new after each loss whose cause is
    /// [`LossCause::Reconnected`].
    pub fn inbox_subject(&self) -> Option<&str> {
        self.inbox.as_deref()
    }

    /// Waits for the next event. An error is final.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.buffer.poll_event()? {
                return Ok(event);
            }
            self.lag_report.handle_all_taken();
            self.advance().await;
        }
    }

    /// Returns the next event if it has arrived. This does not wait.
    #[inline]
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        if let Some(event) = self.buffer.poll_event()? {
            return Ok(Some(event));
        }
        let runtime = self.runtime.clone();
        let _entered = runtime.enter();
        match pin!(self.next()).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(event) => event.map(Some),
            Poll::Pending => Ok(None),
        }
    }

    /// Borrows the next event, if it is a message that has already been read from the socket.
    /// Calling this after each [`Self::next`], until it returns `None`, is the fastest way to read.
    #[inline]
    pub fn next_in_batch(&mut self) -> Option<&Message> {
        self.buffer.poll_message()
    }

    /// Ends the subscription, and says that every event returned so far is done. If a member of a
    /// queue group is only dropped, its last message is reported as perhaps lost.
    pub async fn close(mut self) {
        if let Some(DaemonConnection { mut connection, .. }) = self.daemon.take()
            && is_member(self.role.as_ref())
            && matches!(self.buffer.poll_event(), Ok(None))
        {
            connection.writer.queue(&Request::Bus(BusRequest::Consumed(self.lag_report.received)));
            connection.close().await;
        }
    }

    /// Adds all of these filters or none. They are in effect on return. If the call is cancelled,
    /// any of them may be.
    pub async fn add_filters<T: AsRef<str>>(
        &mut self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<(), Error> {
        let checked = check_filters(filters)?;
        self.wait_until_ready().await?;
        let new: Vec<_> = checked.into_iter().filter(|it| !self.filters.contains(it)).collect();
        for some in new.chunks(FILTERS_PER_REQUEST) {
            if let Some(refusal) = self.change(BusRequest::Listen(some.to_vec())).await? {
                self.remove_filters(&new).await?;
                return Err(refused(refusal));
            }
        }
        Ok(())
    }

    /// Removes the filters that are written exactly like these. Messages that had already matched
    /// them may still arrive.
    pub async fn remove_filters<T: AsRef<str>>(
        &mut self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<(), Error> {
        let checked = check_filters(filters)?;
        self.wait_until_ready().await?;
        let held: Vec<_> = checked.into_iter().filter(|it| self.filters.contains(it)).collect();
        for some in held.chunks(FILTERS_PER_REQUEST) {
            if let Some(refusal) = self.change(BusRequest::Unlisten(some.to_vec())).await? {
                return Err(refused(refusal));
            }
        }
        Ok(())
    }

    /// Sends the request, again after any reconnect, and returns the daemon's refusal if there is
    /// one.
    fn change(&mut self, request: BusRequest) -> BoxFuture<'_, Result<Option<Refusal>, Error>> {
        Box::pin(async move {
            loop {
                self.wait_until_ready().await?;
                if let Some(daemon) = &mut self.daemon {
                    daemon.connection.writer.queue(&Request::Bus(request.clone()));
                    self.unanswered.push_back(request.clone());
                }
                while !self.unanswered.is_empty() {
                    self.advance().await;
                }
                if self.daemon.is_some() {
                    return Ok(self.refusal.take());
                }
            }
        })
    }

    /// Waits for a connection on which every change has been answered.
    fn wait_until_ready(&mut self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            loop {
                match &self.buffer.failure {
                    Some(failure) => return Err(failure.clone()),
                    None if self.daemon.is_some() && self.unanswered.is_empty() => return Ok(()),
                    None => self.advance().await,
                }
            }
        })
    }

    /// Reads one frame, or else waits for the new connection.
    async fn advance(&mut self) {
        let Some(DaemonConnection { connection, .. }) = &mut self.daemon else {
            match self.reconnecting.join_next().await {
                Some(Ok(Ok(mut daemon))) => {
                    self.inbox = daemon.answers.inbox.take();
                    let is_member = is_member(self.role.as_ref());
                    self.lag_report = LagReport::new(self.daemon.insert(daemon), is_member);
                    self.buffer.push_loss(Loss::local(LossCause::Reconnected, None));
                }
                Some(Ok(Err(error))) => self.buffer.fail(error),
                _ => self.buffer.fail(runtime_gone()),
            }
            return;
        };
        if !self.unanswered.is_empty() || connection.writer.queued_bytes() > 0 {
            // If the write fails, the reader can still get any reason that the daemon gave.
            let _ = connection.writer.flush().await;
        }
        let incoming = tokio::select! {
            biased;
            report = self.lag_report.next_report() => return connection.writer.queue(&report),
            incoming = read_incoming(&mut connection.reader) => incoming,
        };
        if let Err(error) = incoming.and_then(|incoming| self.handle(incoming)) {
            self.reconnect(error);
        }
    }

    fn handle(&mut self, incoming: Incoming) -> Result<(), ConnectError> {
        match incoming {
            Incoming::BusBatches(bytes) => {
                self.lag_report.received += self.buffer.push_bus_batches(bytes)?;
            }
            Incoming::Reply(BusReply::Loss(loss)) => self.buffer.push_loss(Loss::from_wire(loss)),
            Incoming::Reply(BusReply::Done(refusal)) => {
                match self.unanswered.pop_front().filter(|_| refusal.is_none()) {
                    Some(BusRequest::Listen(added)) => self.filters.extend(added),
                    Some(BusRequest::Unlisten(gone)) => {
                        gone.iter().for_each(|it| _ = self.filters.remove(it));
                    }
                    _ => {}
                }
                self.refusal = refusal;
            }
            Incoming::Reply(_) => {}
        }
        Ok(())
    }

    fn reconnect(&mut self, error: ConnectError) {
        self.unanswered.clear();
        let Some(DaemonConnection { mut dialer, .. }) = self.daemon.take() else { return };
        if let Err(error) = dialer.handle_error(error) {
            return self.buffer.fail(error);
        }
        tracing::warn!("the bus daemon is away, and messages may be missed until it is back");
        let requests = opening_requests(self.role.as_ref(), &self.filters);
        let options = ConnectOptions { dialer, requests, timeout: self.timeout };
        self.reconnecting.spawn_on(DaemonConnection::open(options), &self.runtime);
    }
}

fn is_member(role: Option<&BusRequest>) -> bool {
    matches!(role, Some(BusRequest::JoinQueue(_)))
}

fn opening_requests(role: Option<&BusRequest>, filters: &BTreeSet<String>) -> Vec<BusRequest> {
    role.cloned().into_iter().chain(listen_to(filters)).collect()
}

pub(super) fn check_filters<T: AsRef<str>>(
    filters: impl IntoIterator<Item = T>,
) -> Result<BTreeSet<String>, Error> {
    let check = |text: T| Scope::listen_to(text.as_ref()).map(|_| text.as_ref().to_owned());
    filters.into_iter().map(check).collect::<Result<_, _>>().map_err(invalid)
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").field("filters", &self.filters.len()).finish_non_exhaustive()
    }
}
