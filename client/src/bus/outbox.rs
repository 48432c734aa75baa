//! A bus publisher's send buffer. It packs messages into batches, and tracks how many the daemon
//! has accepted, so that a flush knows when to return. It does no I/O.
//!
//! Nothing is sent twice, since the bus could not recognise a repeat. So messages that were in
//! flight when a connection broke may be lost, and the next flush says so.

use std::collections::VecDeque;

use bytes::Bytes;
use tp_proto::batch::{BatchBuilder, Entry};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::{Inbox, MAX_MESSAGE_BYTES, Scope};

use crate::error::invalid;
use crate::shared_state::Pushed;
use crate::{Error, ErrorKind};

/// What a waiting bus batch takes beyond its batch, with a small batch's spare capacity.
const BUS_BATCH_OVERHEAD_BYTES: usize = 2 << 10;

/// A bus batch, in the two pieces that it is written from.
pub(super) struct Sealed {
    pub head: Vec<u8>,
    pub batch: Bytes,
    count: u16,
}

impl Sealed {
    fn bytes(&self) -> usize {
        self.batch.len() + BUS_BATCH_OVERHEAD_BYTES
    }
}

/// The messages that a flush reports on: those after the first number, up to the second.
#[derive(Clone, Copy)]
pub(super) struct Flush(u64, u64);

#[derive(Default)]
pub(super) struct Outbox {
    builder: BatchBuilder,
    /// The scope of the open batch.
    scope: Option<Scope>,
    sealed: VecDeque<Sealed>,
    sealed_bytes: usize,
    buffer_bytes: usize,
    /// Counts of messages since the start, each at most the one before: accepted from callers,
    /// passed to a connection, covered by a flush request, either accepted by the daemon or
    /// possibly lost, and reported on by a flush.
    pub published: u64,
    pub sent: u64,
    queried: u64,
    settled: u64,
    reported: u64,
    /// How many messages the flushes wait for, and how many had been sent when this connection
    /// began.
    wanted: u64,
    base: u64,
    /// The last message that may be lost, and why.
    possible_loss: Option<(u64, Error)>,
    pub is_closed: bool,
    failure: Option<Error>,
}

impl Outbox {
    pub fn new(buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..Self::default() }
    }

    /// Adds a message, which is a request if it has an inbox. After `Sealed` or `NoRoom` it was not
    /// added.
    #[inline]
    pub fn push(&mut self, entry: &Entry<'_>, request: Option<Inbox>) -> Result<Pushed, Error> {
        self.check()?;
        let size = entry.payload.len();
        if size > MAX_MESSAGE_BYTES {
            return Err(too_large(size));
        }
        let scope = Some(Scope::of(entry.topic).map_err(invalid)?);
        if !self.builder.is_empty() && !self.builder.has_room(size) {
            self.seal(None);
            return Ok(Pushed::Sealed);
        }
        let held = self.sealed_bytes + self.builder.len();
        if held > 0 && held + size > self.buffer_bytes {
            return Ok(Pushed::NoRoom);
        }
        if scope != self.scope || request.is_some() {
            self.seal(None);
            self.scope = scope;
        }
        self.builder.push(entry).map_err(invalid)?;
        self.published += 1;
        let pushed = if self.builder.count() == 1 { Pushed::Began } else { Pushed::Joined };
        if request.is_some() {
            self.seal(request);
        }
        Ok(pushed)
    }

    pub fn poll_bus_batch(&mut self) -> Option<Sealed> {
        if self.sealed.is_empty() {
            self.seal(None);
        }
        let bus_batch = self.sealed.pop_front()?;
        self.sealed_bytes -= bus_batch.bytes();
        self.sent += u64::from(bus_batch.count);
        Some(bus_batch)
    }

    /// Whether to ask the daemon now how many messages it has taken.
    pub fn poll_flush_request(&mut self) -> bool {
        let is_due = self.queried < self.wanted.min(self.sent);
        if is_due {
            self.queried = self.sent;
        }
        is_due
    }

    pub fn handle_taken(&mut self, count: u64) {
        self.settled = self.base.saturating_add(count).clamp(self.settled, self.sent);
    }

    pub fn handle_disconnect(&mut self, reason: &str) {
        if self.settled < self.sent {
            let error = ErrorKind::Disconnected.because(format_args!(
                "the connection to the bus daemon broke ({reason}), and messages that were \
                 published since the last flush may be lost"
            ));
            tracing::warn!("{error}");
            self.possible_loss = Some((self.sent, error));
        }
        (self.queried, self.settled, self.base) = (self.sent, self.sent, self.sent);
    }

    pub fn begin_flush(&mut self) -> Flush {
        self.wanted = self.published;
        Flush(self.reported, self.published)
    }

    pub fn poll_flush(&mut self, Flush(after, last): Flush) -> Option<Result<(), Error>> {
        if self.settled < last {
            return self.failure.clone().map(Err);
        }
        self.reported = self.reported.max(last);
        let possible_loss =
            self.possible_loss.as_ref().filter(|(end, _)| *end > after && last > after);
        Some(possible_loss.map_or(Ok(()), |(_, error)| Err(error.clone())))
    }

    /// Whether a message is waiting for a connection.
    pub fn is_waiting(&self) -> bool {
        self.sent < self.published
    }

    /// No more will be published. What is held goes out, if the connection lasts.
    pub fn close(&mut self) {
        (self.is_closed, self.wanted) = (true, self.published);
    }

    pub fn is_done(&self) -> bool {
        self.is_closed && self.settled == self.published
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    fn seal(&mut self, reply: Option<Inbox>) {
        if !self.builder.is_empty() {
            let (batch, count) = self.builder.finish();
            let head = BusBatch::head(count, reply, batch.len());
            let bus_batch = Sealed { head, batch: batch.into(), count };
            self.sealed_bytes += bus_batch.bytes();
            self.sealed.push_back(bus_batch);
        }
    }
}

#[cold]
pub(super) fn too_large(size: usize) -> Error {
    ErrorKind::TooLarge.because(format_args!(
        "a message of {size} bytes is over the bus's limit of {MAX_MESSAGE_BYTES}; split it"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Encoding, Timestamp};

    fn push(outbox: &mut Outbox, subject: &str, size: usize, request: Option<u64>) -> Pushed {
        let (topic, time, payload) = (subject.as_bytes(), Timestamp::default(), &vec![0; size]);
        let entry = Entry { topic, origin: b"o", id: 1, time, encoding: Encoding::RAW, payload };
        outbox.push(&entry, request.map(|request| Inbox { request, ..Inbox::default() })).unwrap()
    }

    fn hand(outbox: &mut Outbox) -> Vec<u16> {
        std::iter::from_fn(|| outbox.poll_bus_batch()).map(|it| it.count).collect()
    }

    #[test]
    fn a_bus_batch_has_one_scope_and_a_request_has_its_own() {
        let mut outbox = Outbox::new(1 << 20);
        for (subject, request) in
            [("A", None), ("B", None), ("_LOCAL.A", None), ("A", None), ("A", Some(1)), ("A", None)]
        {
            push(&mut outbox, subject, 1, request);
        }
        assert_eq!(hand(&mut outbox), [2, 1, 1, 1, 1]);
    }

    #[test]
    fn a_full_buffer_takes_nothing_and_an_empty_one_takes_any_size() {
        let mut outbox = Outbox::new(100);
        assert_eq!(push(&mut outbox, "A", 1000, None), Pushed::Began);
        assert_eq!(push(&mut outbox, "A", 1, None), Pushed::NoRoom);
        assert_eq!(hand(&mut outbox), [1]);
        assert_eq!(push(&mut outbox, "A", 1, None), Pushed::Began);
    }

    #[test]
    fn every_flush_that_covers_a_doubt_reports_it_and_no_later_one_does() {
        let mut outbox = Outbox::new(1 << 20);
        push(&mut outbox, "A", 1, None);
        hand(&mut outbox);
        push(&mut outbox, "A", 1, None);
        let together = [outbox.begin_flush(), outbox.begin_flush()];
        outbox.handle_disconnect("gone");
        assert_eq!(outbox.poll_flush(together[0]), None);
        assert_eq!((hand(&mut outbox), outbox.poll_flush_request()), (vec![1], true));
        outbox.handle_taken(1);
        for flush in together {
            let error = outbox.poll_flush(flush).unwrap().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Disconnected);
        }
        outbox.handle_disconnect("gone, with nothing on its way");
        let later = outbox.begin_flush();
        assert_eq!(outbox.poll_flush(later), Some(Ok(())));
    }
}
