//! Defines the CBOR control messages that [participants](super::participant) exchange for certified
//! delivery and fault-tolerant groups. One that is not understood is ignored.
//!
//! A ledger numbers its messages from 1. A certified message has its sender's name as its origin,
//! and its number as its id. Each `end` is the number after the last.

use minicbor::{Decode, Encode};

/// A message's number, and the epoch in which its ledger stored it. Two ledgers of one id that
/// agree on this agree on every message up to it, so it detects a ledger that was restored from a
/// copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Stamp {
    #[n(0)]
    pub number: u64,
    #[n(1)]
    pub epoch: u64,
}

/// From a certified sender.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SenderMessage {
    /// Its ledger's random id.
    #[n(0)]
    pub ledger: u64,
    #[n(1)]
    pub body: SenderMessageBody,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum SenderMessageBody {
    /// The bus batch covers these numbers. Any that it lacks did not match the listener's filters.
    #[n(0)]
    Carried {
        #[n(0)]
        first: u64,
        #[n(1)]
        end: u64,
        /// The epoch that stored them, and that of the message before, if the ledger remembers.
        #[n(2)]
        epoch: Option<u64>,
        #[n(3)]
        before: Option<u64>,
    },
    /// These will not be sent, since their time limit has passed.
    #[n(1)]
    Expired {
        #[n(0)]
        first: u64,
        #[n(1)]
        end: u64,
        /// The epoch that stored the last.
        #[n(2)]
        epoch: Option<u64>,
    },
    /// Follows whatever was retransmitted for the [`Status`] with this serial.
    #[n(2)]
    Answer {
        #[n(0)]
        serial: u64,
        /// The first number that the listener is owed, or nothing if it is not registered.
        #[n(1)]
        start: Option<u64>,
        #[n(2)]
        end: u64,
    },
    /// The sender's heartbeat.
    #[n(3)]
    Heartbeat {
        /// Random for each run of the program.
        #[n(0)]
        run: u64,
        #[n(1)]
        end: u64,
        /// The listeners that have not confirmed everything.
        #[n(2)]
        behind: Vec<String>,
    },
}

/// From a certified listener.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ListenerMessage {
    #[n(0)]
    Status(#[n(0)] Status),
    /// The listener's heartbeat. If it has just connected, each sender with unconfirmed messages
    /// for it replies with its own.
    #[n(1)]
    Heartbeat {
        #[n(0)]
        run: u64,
        #[n(1)]
        is_new: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Status {
    /// The ledger, of the sender with this name, that it is about.
    #[n(0)]
    pub sender: String,
    #[n(1)]
    pub ledger: u64,
    /// Every number before this is confirmed.
    #[n(2)]
    pub confirmed: u64,
    /// Registers the listener from this number, if it is not registered.
    #[n(3)]
    pub seen: Option<u64>,
    /// Rises with each request. An [answer](SenderMessageBody::Answer) is wanted if `is_asking`.
    #[n(4)]
    pub serial: u64,
    #[n(5)]
    pub is_asking: bool,
    /// The number to retransmit from, before that answer.
    #[n(6)]
    pub from: Option<u64>,
    /// The stamp of the last message that it has accepted.
    #[n(7)]
    pub stamp: Option<Stamp>,
}

/// From a member of a group.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct MemberMessage {
    /// The member's random id.
    #[n(0)]
    pub id: u64,
    #[n(1)]
    pub label: String,
    #[n(2)]
    pub member_state: MemberState,
    #[n(3)]
    pub weight: u32,
    /// One above the highest that it had heard when it became active.
    #[n(4)]
    pub term: u64,
    #[n(5)]
    pub active_goal: u32,
    /// How long it may be silent before others prepare to take over, and before they do.
    #[n(6)]
    pub preparation_millis: u32,
    #[n(7)]
    pub activation_millis: u32,
    /// By the member's clock. It receives its own message back, and so knows its daemon took it.
    #[n(8)]
    pub sent_micros: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum MemberState {
    /// It is still discovering the other members, and is not ranked.
    #[n(0)]
    Joining,
    #[n(1)]
    Standby,
    #[n(2)]
    Active,
    /// It has stood down, and its program has yet to stop work.
    #[n(3)]
    Yielding,
    #[n(4)]
    Left,
}
