//! Defines the bus batch: a header, then a [batch](crate::batch) of messages that share one
//! [scope](Scope). The same bytes go from the publisher over the network, and to each subscriber
//! that wants them all.
//!
//! | Offset | Bytes | Field, little-endian |
//! |---|---|---|
//! | 0 | 4 | the size of the whole bus batch |
//! | 4 | 2 | how many messages it holds |
//! | 6 | 2 | how many inboxes follow: 0, 1 in a request, or 2 in an addressed bus batch |
//! | 8 | 24 | its sender's [`Inbox`], of which the daemon fills in the first two numbers, unless a request gives them |
//! | 32 | 24 | the inbox that it is addressed to |
//! | | | the batch |
//!
//! A *carrier* is a bus batch that tunnels [route](super::route) traffic over a multicast network.
//! It has 3 in place of the number of inboxes. Then come the 8-byte id of the daemon that it is
//! for, or 0 for all, and the payload. Client programs neither send nor receive one.

use bytes::{Buf, BufMut, Bytes};

use super::rendezvous::is_announcement;
use super::scope::{is_trailer, is_unassigned, speaker};
use super::{DaemonId, Inbox, MAX_MESSAGE_BYTES, Reserved, Scope};
use crate::batch::{self, BatchDecoder, BatchError};

/// The size of the part that every bus batch begins with.
pub const HEAD_BYTES: usize = 8;
const INBOX_BYTES: usize = 24;

pub const MAX_BYTES: usize = MAX_MESSAGE_BYTES + (4 << 10);

const CARRIER: u16 = 3;
const CARRIER_HEAD_BYTES: usize = HEAD_BYTES + size_of::<u64>();

/// Leaves room for what a route puts before the largest bus batch.
const MAX_CARRIER_BYTES: usize = MAX_BYTES + (4 << 10);

/// Why some bytes are not a bus batch that may be sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BusBatchError {
    #[error("a bus batch's head is malformed")]
    Head,
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Reserved(#[from] Reserved),
    #[error("a bus batch's messages are not all bound for one place")]
    Mixed,
    #[error("encoding 4 is for the messages of Rendezvous programs; use another")]
    Encoding,
}

/// Whom a bus batch is for, and whether they can answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    Plain,
    /// Replies go to this inbox.
    Request(Inbox),
    /// Only the program with this inbox gets it, as far as its filters match. It can answer.
    Addressed(Inbox),
}

impl From<Option<Inbox>> for Addressing {
    fn from(reply: Option<Inbox>) -> Self {
        reply.map_or(Self::Plain, Self::Request)
    }
}

/// A bus batch whose header is valid. Its clones share its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BusBatch(Bytes);

impl BusBatch {
    /// Encodes the header for a batch of this size.
    pub fn head(count: u16, addressing: impl Into<Addressing>, batch_bytes: usize) -> Vec<u8> {
        let inboxes: &[Inbox] = match addressing.into() {
            Addressing::Plain => &[],
            Addressing::Request(reply) => &[reply],
            Addressing::Addressed(to) => &[Inbox::default(), to],
        };
        Self::head_with(count, inboxes, batch_bytes)
    }

    fn head_with(count: u16, inboxes: &[Inbox], batch_bytes: usize) -> Vec<u8> {
        let head_bytes = HEAD_BYTES + inboxes.len() * INBOX_BYTES;
        let mut head = Vec::with_capacity(head_bytes);
        head.put_u32_le((head_bytes + batch_bytes) as u32);
        head.put_u16_le(count);
        head.put_u16_le(inboxes.len() as u16);
        for &Inbox { daemon, secret, request } in inboxes {
            [daemon.0, secret, request].into_iter().for_each(|number| head.put_u64_le(number));
        }
        head
    }

    /// Copies `batch` in behind its head.
    pub fn new(count: u16, reply: Option<Inbox>, batch: &[u8]) -> Self {
        Self::join(count, reply.into(), [batch, &[]])
    }

    /// The same, for a batch in two parts.
    pub fn join(count: u16, addressing: Addressing, [one, other]: [&[u8]; 2]) -> Self {
        Self([&Self::head(count, addressing, one.len() + other.len()), one, other].concat().into())
    }

    /// The same, with its inboxes as they are to be on the network.
    pub(super) fn with_inboxes(count: u16, inboxes: &[Inbox], [one, other]: [&[u8]; 2]) -> Self {
        let head = Self::head_with(count, inboxes, one.len() + other.len());
        Self([&head, one, other].concat().into())
    }

    /// A carrier of these bytes, which stands for `count` messages.
    pub fn carrier(to: Option<DaemonId>, count: u16, [one, other]: [&[u8]; 2]) -> Self {
        let size = CARRIER_HEAD_BYTES + one.len() + other.len();
        let mut bytes = Vec::with_capacity(size);
        bytes.put_u32_le(size as u32);
        bytes.put_u16_le(count.max(1));
        bytes.put_u16_le(CARRIER);
        bytes.put_u64_le(to.map_or(0, |id| id.0));
        [one, other].into_iter().for_each(|part| bytes.put_slice(part));
        Self(bytes.into())
    }

    #[inline]
    pub fn is_carrier(&self) -> bool {
        u16::from(self.0[6]) == CARRIER
    }

    /// The payload, if this is a carrier.
    pub fn carrier_payload(&self) -> Option<Bytes> {
        self.is_carrier().then(|| self.0.slice(CARRIER_HEAD_BYTES..))
    }

    /// The same bus batch in memory of its own, so that it keeps no larger block alive.
    #[must_use]
    pub fn copied(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    /// A bus batch with the same inboxes, and another batch.
    #[must_use]
    pub fn with_batch(&self, count: u16, batch: &[u8]) -> Self {
        let mut bytes = [&self.0[..self.0.len() - self.batch().len()], batch].concat();
        let (size, mut head) = (bytes.len() as u32, &mut bytes[..]);
        head.put_u32_le(size);
        head.put_u16_le(count);
        Self(bytes.into())
    }

    /// The size of the bus batch that begins with `head`, if that is one that a bus batch can have.
    pub fn size(head: [u8; HEAD_BYTES]) -> Result<usize, BusBatchError> {
        let mut input = &head[..];
        let (size, count, inboxes) =
            (input.get_u32_le() as usize, input.get_u16_le(), input.get_u16_le());
        let sizes = match inboxes {
            CARRIER => CARRIER_HEAD_BYTES + 1..=MAX_CARRIER_BYTES,
            _ => HEAD_BYTES + usize::from(inboxes) * INBOX_BYTES + 1..=MAX_BYTES,
        };
        let is_valid = inboxes <= CARRIER && count > 0 && sizes.contains(&size);
        if is_valid { Ok(size) } else { Err(BusBatchError::Head) }
    }

    /// Takes the first bus batch off `bytes`.
    pub fn split_from(bytes: &mut Bytes) -> Result<Self, BusBatchError> {
        let size = Self::size(*bytes.first_chunk().ok_or(BusBatchError::Head)?)?;
        if size <= bytes.len() { Ok(Self(bytes.split_to(size))) } else { Err(BusBatchError::Head) }
    }

    /// Parses exactly one bus batch from a client. Replies to it are directed to `own`, unless it
    /// is a request that names another inbox.
    pub fn from_program(mut bytes: Vec<u8>, own: Inbox) -> Result<Self, BusBatchError> {
        let size = Self::size(*bytes.first_chunk().ok_or(BusBatchError::Head)?)?;
        if size != bytes.len() || u16::from(bytes[6]) == CARRIER {
            return Err(BusBatchError::Head);
        }
        let names_inbox = || bytes[HEAD_BYTES..][..size_of::<u64>()].iter().any(|&it| it != 0);
        if bytes[6] > 1 || (bytes[6] == 1 && !names_inbox()) {
            let mut out = &mut bytes[HEAD_BYTES..];
            out.put_u64_le(own.daemon.0);
            out.put_u64_le(own.secret);
        }
        Ok(Self(bytes.into()))
    }

    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    #[inline]
    pub fn count(&self) -> u16 {
        u16::from_le_bytes([self.0[4], self.0[5]])
    }

    /// Where replies go, if it can have any.
    #[inline]
    pub fn reply(&self) -> Option<Inbox> {
        self.inbox(0)
    }

    /// The one program that it is for, if it is addressed.
    #[inline]
    pub fn addressee(&self) -> Option<Inbox> {
        self.inbox(1)
    }

    #[inline]
    fn inbox(&self, index: u8) -> Option<Inbox> {
        let start = HEAD_BYTES + usize::from(index) * INBOX_BYTES;
        let mut input = (self.0[6] > index && !self.is_carrier()).then(|| &self.0[start..])?;
        let (daemon, secret) = (DaemonId(input.get_u64_le()), input.get_u64_le());
        Some(Inbox { daemon, secret, request: input.get_u64_le() })
    }

    /// The batch of messages, which is empty in a carrier.
    #[inline]
    pub fn batch(&self) -> &[u8] {
        match self.is_carrier() {
            true => &[],
            false => &self.0[HEAD_BYTES + usize::from(self.0[6]) * INBOX_BYTES..],
        }
    }

    /// Validates everything but a carrier's payload, and leaves the subjects in `decoder`.
    pub fn validate(&self, decoder: &mut BatchDecoder) -> Result<Scope, BusBatchError> {
        self.check(decoder, false)
    }

    /// The same for one from another daemon, whose version may have reserved more subjects. No
    /// filter here can match those.
    pub fn validate_foreign(&self, decoder: &mut BatchDecoder) -> Result<Scope, BusBatchError> {
        self.check(decoder, true)
    }

    fn check(&self, decoder: &mut BatchDecoder, is_foreign: bool) -> Result<Scope, BusBatchError> {
        if self.is_carrier() {
            decoder.restart();
            let to = DaemonId((&self.0[HEAD_BYTES..]).get_u64_le());
            return Ok(if to.0 == 0 { Scope::Everywhere } else { Scope::Daemon(to) });
        }
        batch::validate(decoder, self.batch(), self.count(), MAX_MESSAGE_BYTES as u64)?;
        let scope = |subject| match Scope::of(subject) {
            Err(_) if speaker(subject).is_some() || is_trailer(subject) => Ok(Scope::Everywhere),
            Err(_) if is_announcement(subject) => Ok(Scope::Everywhere),
            Err(_) if is_foreign && is_unassigned(subject) => Ok(Scope::Everywhere),
            other => other,
        };
        let mut scopes = decoder.topics(self.batch()).map(scope);
        let first = scopes.next().ok_or(BusBatchError::Head)??;
        scopes.try_for_each(|it| if it? == first { Ok(()) } else { Err(BusBatchError::Mixed) })?;
        match (self.addressee(), first) {
            (None, _) => Ok(first),
            (Some(to), Scope::Everywhere) => Ok(Scope::Daemon(to.daemon)),
            (Some(_), _) => Err(BusBatchError::Mixed),
        }
    }
}
