//! Defines the requests and replies between a client program and its bus daemon.
//!
//! A connection opens as [a worker's does](crate::wire), with [`HELLO_NAME`](super::HELLO_NAME) for
//! the stream, and is answered with [`BusReply::Welcome`]. From then on the program may send
//! requests, and bus batches as `Batch` frames. Bus batches come to it in `Records` frames: those
//! that match its filters, and the replies to its own requests.

use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

use super::participant::Participant;
use crate::cbor::is_default;
use crate::refusal::Refusal;

/// The first version of the greeting in which a daemon knows [`BusRequest::Consumed`].
pub const CONSUMED_VERSION: u16 = 2;

/// The first version that has queue groups, open inboxes and [`BusReply::NoResponders`].
pub const QUEUES_VERSION: u16 = 3;

/// From a program to its daemon.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum BusRequest {
    /// Adds all of these filters or none, and is answered by [`BusReply::Done`].
    #[n(0)]
    Listen(#[n(0)] Vec<String>),
    /// Takes filters away, and is answered likewise.
    #[n(1)]
    Unlisten(#[n(0)] Vec<String>),
    /// Asks for [`BusReply::Taken`].
    #[n(2)]
    Flush,
    /// Registers as a participant, once. It is answered by [`BusReply::Joined`], or by a refusal in
    /// [`BusReply::Done`]. Queued bus batches are dropped, since they lack their control messages.
    #[n(3)]
    Join {
        #[n(0)]
        participant: Participant,
        /// A control message that the daemon publishes for the participant if its connection drops.
        #[n(1)]
        last_will: Option<ByteVec>,
    },
    /// How many of this connection's messages the program has taken. It has no reply.
    #[n(4)]
    Consumed(#[n(0)] u64),
    /// Makes it a member of this queue group, before it has any filter. It is answered by
    /// [`BusReply::Done`]. A member gets more only as it reports [`Self::Consumed`].
    #[n(5)]
    JoinQueue(#[n(0)] String),
    /// Asks for [`BusReply::Inbox`].
    #[n(6)]
    OpenInbox,
}

/// From a daemon to a program.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum BusReply {
    #[n(0)]
    Welcome,
    /// A change of filters is in effect, unless there is a reason here.
    #[n(1)]
    Done(#[n(0)] Option<Refusal>),
    /// How many messages the daemon has taken on this connection.
    #[n(2)]
    Taken(#[n(0)] u64),
    /// Messages are missing at this point.
    #[n(3)]
    Loss(#[n(0)] Loss),
    /// Has the filters for what the user may publish, so that a ledger can refuse anything else.
    #[n(4)]
    Joined(#[n(0)] Vec<String>),
    /// A subject that reaches this connection alone.
    #[n(5)]
    Inbox(#[n(0)] String),
    /// The request with this number has reached nobody, and never will.
    #[n(6)]
    NoResponders(#[n(0)] u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Loss {
    /// Whether the program was too slow to take them. If not, they never reached its daemon.
    #[n(0)]
    pub is_slow: bool,
    /// The daemon that sent them, if it was just one other: its address, or over a route its id.
    #[n(1)]
    pub sender: Option<String>,
    #[n(2)]
    pub count: Option<u64>,
    /// Whether they were for the program's queue group, and reached no member.
    #[n(3)]
    #[cbor(skip_if = "is_default")]
    pub is_of_queue: bool,
    /// Whether they could not be converted, between a Rendezvous program and a native one.
    #[n(4)]
    #[cbor(skip_if = "is_default")]
    pub is_unconverted: bool,
    /// Whether all of them were for inboxes. Only the daemon uses this.
    #[cbor(skip)]
    pub is_of_replies: bool,
}
