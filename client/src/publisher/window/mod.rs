//! The publisher's send window, which holds each message until the worker acknowledges it, and
//! resends what is unacknowledged after a reconnect.
//!
//! There is no I/O and no clock here. [`Window::push`] and `handle_*` take input, and `poll_*`
//! gives output. A connection sends [`Window::open_request`], passes every reply to
//! [`Window::handle_reply`], and ends with [`Window::handle_disconnect`].
//!
//! Sealed batches wait in one queue, oldest first, and a batch's number is its place in that queue
//! past the last one settled. So resending is rewinding an index, and a new id renumbers them all.

mod dedup;
mod replies;
mod tables;

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use tp_log::settings::MAX_MESSAGE_SIZE_RANGE;
use tp_proto::batch::{BatchBuilder, BatchError, Entry};
use tp_proto::position::{Position, PublisherId};
use tp_proto::record::{Envelope, Kind};
use tp_proto::table::Catalog;
use tp_proto::wire::{GroupSpec, Request, Tally, Welcome};

use self::dedup::DedupMember;
use crate::error::invalid;
use crate::shared_state::Pushed;
use crate::{Error, ErrorKind, PublishError, Watermark};

/// With this many batches unacknowledged, the worker has enough to do, and the next is left to fill.
const BUSY_BATCHES: usize = 32;

/// Odd, so that a publisher's later ids never repeat, and are as random as its first.
const ID_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// Counts of a publisher's messages so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// How many the publisher has accepted.
    pub published: u64,
    /// How many are synced to disk. These are always the earliest. With `tpPubAck: false`, none.
    pub acknowledged: u64,
    /// How many of the acknowledged ones were new to the log.
    pub stored: u64,
    /// How many of the acknowledged ones were dropped because the dedup group had them already.
    pub duplicates: u64,
    /// How many of the stored ones filled a range of ids that the group had skipped.
    pub late: u64,
    /// How many of the acknowledged ones were dropped at or below a skipped range that the group
    /// has forgotten. They may not have been duplicates, and are not counted as such.
    pub unverifiable: u64,
    /// How many were buffered with no connection, and then did not fit the stream's tables.
    pub dropped: u64,
    /// The id of the last one acknowledged. A source that restarts can resume after this.
    pub acknowledged_id: Option<u64>,
    /// The position of the last one stored.
    pub position: Option<Position>,
}

/// What a connection does after a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next {
    /// Keep the connection.
    Continue,
    /// Hang up, for this reason. Dial again unless the window [is done](Window::is_done).
    HangUp(String),
}

/// A batch to send.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// The messages.
    pub body: Bytes,
    count: u16,
    publisher: PublisherId,
    number: u64,
}

impl Outgoing {
    /// Checksums the whole body, which is best done outside any lock.
    pub fn envelope(&self) -> Envelope {
        let Self { count, publisher, number, .. } = *self;
        Envelope { count, publisher, number, ..Envelope::new(Kind::Batch, &self.body) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ConnectionState {
    Down,
    Open,
    /// [`Request::ClosePublisher`] has been sent.
    Closing,
}

struct Sealed {
    body: Bytes,
    count: u16,
    last_id: u64,
    /// How many misfits were dropped from it or just after it. They are settled with it.
    dropped: u64,
}

/// A publisher's state.
pub struct Window {
    limit_bytes: usize,
    open: BatchBuilder,
    /// The id of the newest message.
    last_id: u64,
    sealed: VecDeque<Sealed>,
    sealed_bytes: usize,
    /// How many sealed batches this connection has taken.
    sent: usize,
    /// How many sealed batches may be in the log, since some connection took them.
    in_doubt: usize,
    id: PublisherId,
    /// Whether a worker has opened `id`.
    resume: bool,
    /// What has been settled under `id`.
    tally: Tally,
    welcome: Option<Welcome>,
    connection: ConnectionState,
    totals: Totals,
    /// How many messages need no more waiting for.
    settled: u64,
    /// On a stream without acknowledgements, how many messages this connection has written.
    unconfirmed: u64,
    /// A loss that does not end the publisher. It is kept until a caller has been told of it.
    loss: Option<PublishError>,
    failure: Option<PublishError>,
    closing: bool,
    member: Option<DedupMember>,
    /// The tables that the messages held were encoded for.
    tables: Catalog,
    /// Whether a message that they would refuse is held, in case the next worker's take it.
    has_unchecked: bool,
    /// How many messages have been dropped since a caller was last told, and why the first was.
    misfits: Option<(u64, String)>,
}

impl Window {
    /// An empty window that holds up to `limit_bytes`. The `id` must be random.
    pub fn new(id: PublisherId, limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            open: BatchBuilder::default(),
            last_id: 0,
            sealed: VecDeque::new(),
            sealed_bytes: 0,
            sent: 0,
            in_doubt: 0,
            id,
            resume: false,
            tally: Tally::default(),
            welcome: None,
            connection: ConnectionState::Down,
            totals: Totals::default(),
            settled: 0,
            unconfirmed: 0,
            loss: None,
            failure: None,
            closing: false,
            member: None,
            tables: Catalog::default(),
            has_unchecked: false,
            misfits: None,
        }
    }

    /// Makes a new window a member of a dedup group.
    pub fn in_group(self, group: GroupSpec) -> Self {
        Self { member: Some(DedupMember::new(group)), ..self }
    }

    /// The name of its dedup group.
    #[inline]
    pub fn group(&self) -> Option<&str> {
        self.member.as_ref().map(|member| &*member.group.name)
    }

    /// Its group's watermarks as of the first opening.
    pub fn watermarks(&self) -> Option<Arc<[Watermark]>> {
        self.member.as_ref()?.watermarks.clone()
    }

    /// What has become of the messages so far.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Whether the stream acknowledges, which is assumed until a worker has said.
    #[inline]
    pub fn acknowledges(&self) -> bool {
        self.welcome.as_ref().is_none_or(|welcome| welcome.acknowledges)
    }

    /// The stream's limit, or the largest there can be until a worker has said.
    #[inline]
    pub fn max_message_size(&self) -> u64 {
        self.welcome.as_ref().map_or(*MAX_MESSAGE_SIZE_RANGE.end(), |it| it.max_message_size)
    }

    /// Whether no message is held.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sealed.is_empty() && self.open.is_empty()
    }

    /// Whether it has nothing to send until its caller acts.
    pub fn is_idle(&self) -> bool {
        self.is_empty() && !self.closing
    }

    /// Whether a worker has opened the publisher on the present connection.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.connection != ConnectionState::Down
    }

    /// What ended the publisher, if anything has.
    pub fn failure(&self) -> Option<&PublishError> {
        self.failure.as_ref()
    }

    /// Whether it has failed or finished closing, and needs no more connections.
    pub fn is_done(&self) -> bool {
        self.failure.is_some() || (self.closing && self.is_empty() && !self.is_open())
    }

    /// Adds a message. An error of its own leaves the window as it was.
    #[inline]
    pub fn push(&mut self, entry: &Entry<'_>) -> Result<Pushed, PublishError> {
        let is_disconnected = !self.is_open() && !self.acknowledges();
        if is_disconnected || self.closing || self.failure.is_some() || self.loss.is_some() {
            return Err(self.reject());
        }
        let (size, limit) = (entry.payload.len(), self.max_message_size());
        if size as u64 > limit {
            let error = BatchError::TooLarge { size: size as u64, limit };
            return Err(PublishError::single(ErrorKind::TooLarge.because(error)));
        }
        let rises = self.member.as_mut().map_or(Ok(true), |member| member.check(entry));
        let rises = rises.map_err(PublishError::single)?;
        if self.sealed_bytes + self.open.len() + size > self.limit_bytes && !self.is_empty() {
            return Ok(Pushed::NoRoom);
        }
        // The worker compares a batch only with earlier ones, so ids rise within each.
        if !self.open.has_room(size) || !(rises || self.open.is_empty()) {
            self.seal();
            return Ok(Pushed::Sealed);
        }
        let pushed = if self.open.is_empty() { Pushed::Began } else { Pushed::Joined };
        self.open.push(entry).map_err(|why| PublishError::single(invalid(why)))?;
        if let Some(member) = &mut self.member {
            member.accept(entry.id);
        }
        self.last_id = entry.id;
        self.totals.published += 1;
        Ok(pushed)
    }

    #[cold]
    fn reject(&mut self) -> PublishError {
        match self.failure.clone().or_else(|| self.loss.take()) {
            Some(error) => PublishError { not_written: error.not_written + 1, ..error },
            None if self.closing => {
                PublishError::single(ErrorKind::Closed.because("the publisher has been closed"))
            }
            None => PublishError::single(disconnected("the worker is away")),
        }
    }

    /// Takes no more messages, and disconnects once those held are settled.
    pub fn close(&mut self) {
        self.closing = true;
    }

    /// What became of the first `count` messages, once that is known.
    pub fn poll_outcome(&mut self, count: u64) -> Option<Result<Totals, PublishError>> {
        if let Some(loss) = self.loss.take() {
            return Some(Err(loss));
        }
        match &self.failure {
            Some(failure) if count > self.settled => Some(Err(failure.clone())),
            _ => (count <= self.settled || self.is_done()).then(|| self.report_misfits()),
        }
    }

    /// What a new connection asks for.
    pub fn open_request(&self) -> Request {
        let group = self.member.as_ref().map(|member| member.group.clone());
        let watermarks = group.is_some() && self.watermarks().is_none();
        Request::OpenPublisher { id: self.id, resume: self.resume, group, watermarks }
    }

    /// The next batch to send.
    pub fn poll_batch(&mut self) -> Option<Outgoing> {
        if self.connection != ConnectionState::Open {
            return None;
        }
        if self.sent == self.sealed.len() && self.sent < BUSY_BATCHES && !self.open.is_empty() {
            self.seal();
        }
        let (body, count) = self.sealed.get(self.sent).map(|it| (it.body.clone(), it.count))?;
        self.sent += 1;
        self.in_doubt = self.in_doubt.max(self.sent);
        let number = self.tally.batch + self.sent as u64;
        Some(Outgoing { body, count, publisher: self.id, number })
    }

    /// Returns the request to close, once, after the last batch has been settled.
    pub fn poll_close_request(&mut self) -> Option<Request> {
        (self.closing && self.is_empty() && self.connection == ConnectionState::Open).then(|| {
            self.connection = ConnectionState::Closing;
            Request::ClosePublisher
        })
    }

    /// Every batch polled so far is in the socket. Returns whether that settled any.
    pub fn handle_written(&mut self) -> bool {
        let settles = !self.acknowledges() && self.sent > 0;
        if settles {
            self.unconfirmed += self.settle(self.sent);
        }
        settles
    }

    /// The connection is gone, for this reason.
    pub fn handle_disconnect(&mut self, reason: &str) {
        let was_open = self.is_open();
        (self.connection, self.sent) = (ConnectionState::Down, 0);
        if !was_open || self.acknowledges() || self.failure.is_some() {
            return;
        }
        let loss = self.give_up(disconnected(reason));
        self.settled = self.totals.published;
        if loss.unknown + loss.not_written > 0 {
            self.report_loss(loss);
        }
        self.change_id();
    }

    /// Ends the publisher, and works out what became of its messages.
    pub fn fail(&mut self, cause: Error) -> Next {
        let reason = cause.to_string();
        if !self.is_done() {
            self.settled -= self.unconfirmed;
            self.failure = Some(self.give_up(cause));
        }
        self.connection = ConnectionState::Down;
        Next::HangUp(reason)
    }

    /// The caller is to publish what was lost again, under the same ids.
    fn report_loss(&mut self, loss: PublishError) {
        self.loss = Some(loss);
        if let Some(member) = &mut self.member {
            member.forget_ids();
        }
    }

    fn change_id(&mut self) {
        self.id = PublisherId(self.id.0.wrapping_add(ID_STEP));
        (self.resume, self.tally, self.in_doubt, self.sent) = (false, Tally::default(), 0, 0);
    }

    fn seal(&mut self) {
        let (body, count) = self.open.finish();
        self.sealed_bytes += body.len();
        self.sealed.push_back(Sealed {
            body: body.into(),
            count,
            last_id: self.last_id,
            dropped: 0,
        });
    }

    /// Drops the oldest batches, and returns how many messages they held.
    fn settle(&mut self, batches: usize) -> u64 {
        let mut messages = 0;
        for Sealed { body, count, dropped, .. } in self.sealed.drain(..batches) {
            self.settled += dropped;
            self.sealed_bytes -= body.len();
            messages += u64::from(count);
        }
        self.sent = self.sent.saturating_sub(batches);
        self.in_doubt -= batches;
        self.tally.batch += batches as u64;
        self.settled += messages;
        messages
    }

    /// Drops every message held, and counts which of them may be in the log.
    fn give_up(&mut self, cause: Error) -> PublishError {
        let mut counts = take(&mut self.sealed).into_iter().map(|it| u64::from(it.count));
        let in_doubt: u64 = counts.by_ref().take(self.in_doubt).sum();
        let not_written = counts.sum::<u64>() + u64::from(take(&mut self.open).count());
        (self.sealed_bytes, self.sent, self.in_doubt) = (0, 0, 0);
        PublishError { cause, unknown: take(&mut self.unconfirmed) + in_doubt, not_written }
    }
}

fn disconnected(reason: &str) -> Error {
    ErrorKind::Disconnected.because(format_args!(
        "{reason}, and a stream with tpPubAck: false buffers nothing; publish again when the \
         worker is back, or set tpPubAck: true in ems.yaml"
    ))
}

#[cfg(test)]
mod tests;
