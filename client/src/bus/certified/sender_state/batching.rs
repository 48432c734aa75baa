//! Checks the messages that a certified sender publishes, numbers them, packs them into batches,
//! and appends those to the ledger's log.

use std::time::Duration;

use tp_proto::batch::{BatchBuilder, Entry, MAX_MESSAGES};
use tp_proto::bus::{MAX_MESSAGE_BYTES, is_reserved};
use tp_proto::subject::{Filters, Subject};

use super::{BUFFER_BYTES, OVERHEAD_BYTES, SenderState};
use crate::bus::outbox::too_large;
use crate::error::invalid;
use crate::shared_state::Pushed;
use crate::{Encoding, Error, ErrorKind, Timestamp};

/// A batch is stored with only its latest deadline, so its messages' deadlines must be this close
/// together.
const DEADLINE_SPREAD: Duration = Duration::from_millis(10);

/// A message to be certified.
#[derive(Clone, Copy, Debug)]
pub struct OutgoingMessage<'a> {
    /// Where it goes.
    pub subject: &'a str,
    /// How to read the payload.
    pub encoding: Encoding,
    /// Its content.
    pub payload: &'a [u8],
    /// When it was made.
    pub time: Timestamp,
    /// When its time limit passes.
    pub deadline: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct OpenBatch {
    builder: BatchBuilder,
    /// The first and the latest deadline in that batch.
    deadlines: Option<(Timestamp, Timestamp)>,
    /// The next message's number.
    pub next: u64,
    pub granted: Filters,
}

impl OpenBatch {
    pub fn new(next: u64) -> Self {
        Self { next, ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.builder.is_empty()
    }

    /// A bus batch needs room for one more message, which is its control message.
    #[inline]
    fn fits(&self, message: &OutgoingMessage<'_>) -> bool {
        let is_alike = match (self.deadlines, message.deadline) {
            (Some((first, _)), Some(it)) => (first..=first.plus(DEADLINE_SPREAD)).contains(&it),
            (batch, own) => batch.is_none() && own.is_none(),
        };
        is_alike
            && self.builder.count() < MAX_MESSAGES - 1
            && self.builder.has_room(message.payload.len())
    }
}

impl SenderState {
    /// The number that the next message will get.
    #[inline]
    pub fn next_number(&self) -> u64 {
        self.open.next
    }

    /// Adds a message. After `Sealed` or `NoRoom` it was not added.
    #[inline]
    pub fn push(&mut self, message: &OutgoingMessage<'_>) -> Result<Pushed, Error> {
        self.check()?;
        let (topic, size) = (message.subject.as_bytes(), message.payload.len());
        if size > MAX_MESSAGE_BYTES {
            return Err(too_large(size));
        } else if is_reserved(topic) || !self.open.granted.matches(topic) {
            return Err(refusal(message.subject));
        } else if !self.open.is_empty() && !self.open.fits(message) {
            self.seal();
            return Ok(Pushed::Sealed);
        }
        let unwritten = self.unsynced_bytes + self.open.builder.len();
        if let Err(error) = self.ledger.check_space(unwritten + size) {
            self.note_pressure();
            return Err(error);
        }
        let held = unwritten + if self.is_connected { self.live.bytes } else { 0 };
        if held > 0 && held + size > BUFFER_BYTES {
            return Ok(Pushed::NoRoom);
        }
        if self.open.is_empty() && self.is_at_limit(message.deadline.is_some()) {
            self.note_pressure();
            return Ok(Pushed::NoRoom);
        }
        let OutgoingMessage { encoding, payload, time, deadline, .. } = *message;
        let OpenBatch { builder, deadlines, next, .. } = &mut self.open;
        let origin = self.participant.name.as_bytes();
        let entry = Entry { topic, origin, id: *next, time, encoding, payload };
        builder.push(&entry).map_err(invalid)?;
        *next += 1;
        *deadlines =
            deadline.map(|it| deadlines.map_or((it, it), |(first, last)| (first, it.max(last))));
        self.has_work |= builder.count() == 1;
        Ok(if builder.count() == 1 { Pushed::Began } else { Pushed::Joined })
    }

    pub(super) fn seal(&mut self) {
        self.has_work = true;
        if self.open.is_empty() {
            return;
        }
        let (batch, count) = self.open.builder.finish();
        let deadline = self.open.deadlines.take().map(|(_, latest)| latest);
        let record = self.ledger.log.append_batch(&batch, count, deadline, self.now);
        self.open.builder.reuse(batch);
        self.unsynced_bytes += record.bytes().len() + OVERHEAD_BYTES;
        self.unsynced.push_back(record);
        if let Some(deadline) = deadline {
            let numbers = self.open.next - u64::from(count)..self.open.next;
            self.deadlines.push(numbers, deadline, self.now.wall);
        }
    }
}

#[cold]
fn refusal(subject: &str) -> Error {
    match Subject::check(subject.as_bytes()) {
        Err(error) => ErrorKind::Invalid.because(error),
        Ok(()) if is_reserved(subject.as_bytes()) => ErrorKind::Invalid.because(format_args!(
            "the subject {subject:?} is reserved, and cannot be certified; use one with no leading _"
        )),
        Ok(()) => ErrorKind::Denied.because(format_args!(
            "this user may not publish to {subject:?} on the bus; see its `bus` under `users` in \
             the node's ems.yaml"
        )),
    }
}
