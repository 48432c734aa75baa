//! Defines the control messages by which daemons share the messages of queue groups.
//!
//! Each is the last message of a bus batch, on the subject `_QUEUE.NAME`, and programs never see
//! one. The daemon on which a message is published *dispatches* it to one member.

use minicbor::{Decode, Encode};

use super::bus_batch::BusBatch;
use super::{BUS_NAME, DaemonId, Inbox};
use crate::{batch, cbor};

/// How the subject of a control message begins. The queue's name follows.
pub const QUEUE_PREFIX: &str = "_QUEUE.";

/// The most filters of one queue, over all of its members.
pub const MAX_QUEUE_FILTERS: usize = 256;

/// The largest control message that a daemon decodes.
const MAX_CONTROL_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum QueueMessage {
    /// To everyone: all of the sender's members. It is repeated every second.
    #[n(0)]
    Members {
        #[n(0)]
        members: Vec<MemberEntry>,
        /// Asks each daemon for its [`Self::Coverage`].
        #[n(1)]
        asks: bool,
    },
    /// To everyone: the sender dispatches what it publishes from here on, if it matches these.
    #[n(1)]
    Coverage {
        #[n(0)]
        filters: Vec<String>,
        /// If not, the same held before.
        #[n(1)]
        is_change: bool,
    },
    /// To a member's daemon, after any messages for that member.
    #[n(2)]
    Delivery(#[n(0)] Delivery),
    /// The answer to deliveries.
    #[n(3)]
    Progress(#[n(0)] Progress),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct MemberEntry {
    /// No two members of one daemon ever have the same.
    #[n(0)]
    pub member: u64,
    /// What it subscribes to, within its grant.
    #[n(1)]
    pub filters: Vec<String>,
}

/// A dispatcher numbers the messages for each member, so a gap shows how many are lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Delivery {
    #[n(0)]
    pub member: u64,
    /// New each time that the dispatcher learns of the member. The numbers then begin at 0.
    #[n(1)]
    pub lease: u64,
    /// The highest number that the dispatcher knows to be taken.
    #[n(2)]
    pub taken: u64,
    /// The number of the last message in this batch, or before it.
    #[n(3)]
    pub end: u64,
    /// Tells the member that an unknown number of the queue's messages may be lost.
    #[n(4)]
    pub may_have_lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Progress {
    #[n(0)]
    pub member: u64,
    #[n(1)]
    pub lease: u64,
    /// The member's program has had every message up to this number, or a report of its loss.
    #[n(2)]
    pub taken: u64,
    /// How many more it may be sent.
    #[n(3)]
    pub window: u64,
}

impl QueueMessage {
    /// Packs it behind any `messages`, for one daemon or else for all.
    pub fn pack(&self, queue: &str, to: Option<DaemonId>, messages: Option<&BusBatch>) -> BusBatch {
        let (mut payload, mut last) = (Vec::new(), Vec::new());
        cbor::encode_into(self, &mut payload);
        let subject = [QUEUE_PREFIX, queue].concat();
        batch::append(&mut last, subject.as_bytes(), BUS_NAME.as_bytes(), &payload);
        let reply = messages.and_then(BusBatch::reply).unwrap_or_default();
        let inboxes = to.map(|daemon| [reply, Inbox { daemon, ..Inbox::default() }]);
        let (count, batch) = messages.map_or((0, &[][..]), |it| (it.count(), it.batch()));
        BusBatch::with_inboxes(count + 1, inboxes.as_ref().map_or(&[], |it| it), [batch, &last])
    }

    pub fn parse(payload: &[u8]) -> Option<Self> {
        let payload = Some(payload).filter(|it| it.len() <= MAX_CONTROL_BYTES);
        payload.and_then(|it| cbor::decode(it).ok())
    }
}
