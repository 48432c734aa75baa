//! The public [`Event`], [`Message`] and [`Loss`] types that bus subscribers, certified listeners
//! and requests return.

use std::fmt;

use bytes::Bytes;
use tp_proto::batch::Slot;
use tp_proto::bus::{Inbox, wire};

use super::certified::Expired;
use crate::{Encoding, Fields, FieldsError, Timestamp, content};

/// What a subscriber or a certified listener returns, or a request with many replies.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A message.
    Message(Message),
    /// Messages are missing at this point.
    Loss(Loss),
    /// Certified messages are missing at this point, since their time limit has passed. Only a
    /// certified listener gets this.
    Expired(Expired),
    /// Another running listener has the same certified name, so each may confirm messages that the
    /// other then misses. Only a certified listener gets this.
    NameInUse,
}

/// Messages that will never come. Their subjects are not known.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// Where they were lost.
    pub cause: LossCause,
    /// How many, if that is known. On the network it counts every subject of the sender's.
    pub count: Option<u64>,
    /// Who sent them, for display. For a network loss from a single daemon, this is its address or
    /// id. For a certified loss, it is the sender's name.
    pub sender: Option<String>,
}

/// Where messages were lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossCause {
    /// They never reached this node, and their sender can no longer retransmit them.
    Network,
    /// This program did not take them in time, so the oldest made room for newer ones.
    SlowConsumer,
    /// The connection to the daemon broke. It may be that no message was published meanwhile.
    Reconnected,
    /// A certified sender kept none of them for this listener: it had removed the listener, or did
    /// not answer its registration in time.
    Unregistered,
    /// They were for this subscriber's queue group, and reached no member. One member is told.
    Queue,
    /// A Rendezvous program sent them, and they have no form as fields. The daemon's log says why.
    Unconverted,
}

impl Loss {
    pub(super) fn local(cause: LossCause, count: Option<u64>) -> Self {
        Self { cause, count, sender: None }
    }

    pub(super) fn from_wire(
        wire::Loss { is_slow, sender, count, is_of_queue, is_unconverted, .. }: wire::Loss,
    ) -> Self {
        let cause = match () {
            () if is_slow => LossCause::SlowConsumer,
            () if is_of_queue => LossCause::Queue,
            () if is_unconverted => LossCause::Unconverted,
            _ => LossCause::Network,
        };
        Self { cause, count, sender }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (some, were) = match self.count {
            Some(1) => ("1 message".to_owned(), "was"),
            Some(count) => (format!("{count} messages"), "were"),
            None => ("messages".to_owned(), "may have been"),
        };
        match self.cause {
            LossCause::Network => {
                let sender = self.sender.as_deref().unwrap_or("other daemons");
                write!(f, "{some} from {sender} {were} lost on the network")
            }
            LossCause::Unregistered => {
                let sender = self.sender.as_deref().unwrap_or("a sender");
                write!(
                    f,
                    "{some} from {sender} {were} missed while this listener was not registered"
                )
            }
            LossCause::Queue => {
                let sender = self.sender.as_deref().unwrap_or("several daemons");
                write!(f, "{some} from {sender} {were} taken by no member of this queue")
            }
            LossCause::Unconverted => {
                write!(f, "{some} from Rendezvous {were} not converted; see the daemon's log")
            }
            LossCause::SlowConsumer => {
                write!(f, "{some} {were} dropped, since this program fell behind")
            }
            LossCause::Reconnected => write!(f, "{some} {were} missed while the daemon was away"),
        }
    }
}

/// One message.
///
/// It shares the memory that it arrived in, so it costs no allocation, but keeping it keeps that
/// memory, which can be a megabyte or more. Copy out what is to be kept for long.
#[derive(Clone)]
pub struct Message {
    pub(super) batch: Bytes,
    pub(super) slot: Slot,
    pub(super) reply: Option<Inbox>,
    pub(super) ledger: Option<u64>,
}

impl Message {
    /// The subject that it was published to.
    #[inline]
    pub fn subject(&self) -> &str {
        content::name(self.slot.topic, &self.batch)
    }

    /// If it is a request, the subject that reaches its sender. Publishing to it is the same as
    /// [`Bus::reply`](super::Bus::reply).
    pub fn reply_subject(&self) -> Option<String> {
        self.reply.map(|inbox| inbox.to_string())
    }

    /// For a message that came to a certified listener as certified, the random id of its sender's
    /// ledger. Its origin is then the sender's name, and its id is its number in that ledger.
    #[inline]
    pub fn ledger_id(&self) -> Option<u64> {
        self.ledger
    }

    /// The name of its source.
    #[inline]
    pub fn origin(&self) -> &str {
        content::name(self.slot.origin, &self.batch)
    }

    /// Its number within its origin.
    #[inline]
    pub fn id(&self) -> u64 {
        self.slot.id
    }

    /// When its publisher says that it was made.
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.slot.time
    }

    /// How to read the payload.
    #[inline]
    pub fn encoding(&self) -> Encoding {
        self.slot.encoding
    }

    /// The payload's bytes, whatever its encoding.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        self.slot.payload.of(&self.batch)
    }

    /// The payload, if it was published as text and is UTF-8.
    #[inline]
    pub fn text(&self) -> Option<&str> {
        content::text(&self.slot, &self.batch)
    }

    /// Decodes the payload, which must have been published as fields.
    pub fn fields(&self) -> Result<Fields, FieldsError> {
        content::fields(&self.slot, &self.batch)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("subject", &self.subject())
            .field("origin", &self.origin())
            .field("id", &self.id())
            .field("payload_bytes", &self.payload().len())
            .finish_non_exhaustive()
    }
}
