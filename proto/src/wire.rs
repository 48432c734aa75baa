//! Defines the requests and replies between a client and a stream's worker, apart from batches.
//!
//! Each message is CBOR in one [frame](crate::frame). Fields are numbered, and a reader ignores
//! those that it does not know, so a message can grow without a new protocol version.
//!
//! A connection opens with [`Request::Hello`] and [`Reply::Welcome`]. The next request, which the
//! client may send without waiting for the welcome, makes it a publisher's, a subscriber's or an
//! [admin](crate::admin) connection. From then on the worker sends something at least every
//! [`HEARTBEAT`], unless it is waiting for an admin request. [`Reply::Refused`] may come at any
//! time, and is the last message on a connection.

use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::admin::{AdminRequest, AdminResponse, TopicStats, Watermark};
use crate::bus::wire::{BusReply, BusRequest};
use crate::calendar::Date;
pub use crate::cbor::{decode, encode_into, is_default};
use crate::days::Between;
use crate::position::{Bookmark, Cursor, Epoch, Position, PublisherId, StreamId};
use crate::record::Anchor;
pub use crate::refusal::{Code, Refusal};
use crate::table::Catalog;
use crate::time::Timestamp;
use crate::token::Token;

/// How often an idle side sends a heartbeat.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// How long a link, a frame that has begun, or the user of a name may be silent.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// The first version of the protocol whose clients know rows.
pub const TABLES_VERSION: u16 = 3;

/// The first version of the protocol whose workers know topics, last values and days.
pub const INDEX_VERSION: u16 = 3;

/// The first version of the protocol whose servers know [`Request::Local`].
pub const LOCAL_VERSION: u16 = 3;

/// The largest [`Request::Hello`].
pub const MAX_HELLO_BYTES: usize = 4 << 10;

/// The largest request. Those after the first may have a lower limit.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;

/// The largest frame that a worker sends: a message of the largest size, and the rest of its batch.
pub const MAX_REPLY_BYTES: usize = 264 << 20;

/// From a client to a worker.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Request {
    #[n(0)]
    Hello {
        /// The stream that the client expects, since a port can change hands.
        #[n(0)]
        stream: String,
        /// What the client calls itself, for status and logs.
        #[n(1)]
        client: String,
        /// Needed if the node has users.
        #[n(2)]
        token: Option<Token>,
    },
    /// Fences any other connection of this publisher. Batches follow [`Reply::Opened`].
    #[n(1)]
    OpenPublisher {
        #[n(0)]
        id: PublisherId,
        /// Whether this id has been opened before. If the worker has since forgotten it, the
        /// answer is [`Code::UNKNOWN_PUBLISHER`], since resends could no longer be recognised.
        #[n(1)]
        resume: bool,
        #[n(2)]
        group: Option<GroupSpec>,
        /// Whether the group's [`Reply::Watermarks`] are to come before [`Reply::Opened`].
        #[n(3)]
        watermarks: bool,
    },
    /// Follows a publisher's last batch. Its id is forgotten, and [`Reply::Closed`] comes back.
    #[n(2)]
    ClosePublisher,
    #[n(3)]
    Subscribe(#[n(0)] Subscription),
    /// A subscriber's heartbeat, with how far it has received, and the first position that its
    /// program has yet to take. Without the latter, its lag is not known.
    #[n(4)]
    Ping(#[n(0)] Cursor, #[n(1)] Option<Position>),
    /// The answer to [`Reply::ReadFiles`] or [`Reply::Conflated`].
    #[n(5)]
    Reached {
        #[n(0)]
        cursor: Cursor,
        /// Why it stopped short, if it did. The worker goes on from `cursor` in any case.
        #[n(1)]
        obstacle: Option<String>,
    },
    /// Answered by [`Reply::Admin`], after which another may be asked.
    #[n(6)]
    Admin(#[n(0)] AdminRequest),
    /// To a bus daemon.
    #[n(7)]
    Bus(#[n(0)] BusRequest),
    /// May come once, before the hello. It is answered by [`Reply::Local`].
    #[n(8)]
    Local(#[n(0)] LocalOffer),
}

/// A client's offer to go on in shared memory.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct LocalOffer {
    /// The address of its end of the connection. If the server sees another, a proxy is between them.
    #[n(0)]
    pub address: String,
    /// Names the Unix socket at which it awaits the descriptors.
    #[n(1)]
    pub mailbox: u64,
    /// What must come with them.
    #[n(2)]
    pub secret: u64,
}

/// The dedup group that a publisher belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct GroupSpec {
    #[n(0)]
    pub name: String,
    /// Whether ids count within an origin and topic, rather than within an origin.
    #[n(1)]
    pub per_topic: bool,
    /// Whether this publisher's duplicates are dropped without a look at their payloads.
    #[n(2)]
    #[cbor(skip_if = "is_default")]
    pub trust_ids: bool,
    /// Whether each roll clears the group's watermarks.
    #[n(3)]
    #[cbor(skip_if = "is_default")]
    pub reset_at_roll: bool,
}

/// What a subscriber wants.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Subscription {
    /// Random, and the same on each of a subscriber's connections. A new one fences the old.
    #[n(0)]
    pub id: u64,
    #[n(1)]
    pub start: Start,
    /// An empty list matches nothing.
    #[n(2)]
    pub filters: Vec<String>,
    /// Whether it may be told to read the log files itself.
    #[n(3)]
    pub direct: bool,
    /// A name has one user at a time. A new one is stored with the start of this subscription.
    #[n(4)]
    pub name: Option<String>,
    /// If so, it keeps its name and its place in the status, and is sent only heartbeats.
    #[n(5)]
    pub paused: bool,
    /// How many [`Reply::Overtaken`] its earlier connections have had.
    #[n(6)]
    pub disconnects: u64,
    /// If so, it gets its records from the bus, and is sent only [`Reply::End`].
    #[n(7)]
    pub on_bus: bool,
    /// If so, it is sent only last values, a round at a time.
    #[n(8)]
    #[cbor(skip_if = "is_default")]
    pub conflates: bool,
    /// Present on each connection of a subscriber that began at [`Start::Snapshot`].
    #[n(9)]
    pub snapshot: Option<SnapshotProgress>,
    /// Lets the worker pass over what has no such header time. The subscriber drops the rest itself.
    #[n(10)]
    pub between: Option<Between>,
}

/// How much of its snapshot a subscriber has, beyond what its cursor says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct SnapshotProgress {
    /// Until then, it is sent only the last values after its cursor.
    #[n(0)]
    pub is_finished: bool,
    #[n(1)]
    pub backfill: Option<Backfill>,
}

/// The last values before its cursor that a subscriber lacks, since it has changed its filters.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Backfill {
    /// It has those before this position.
    #[n(0)]
    pub from: Position,
    /// The old filters, whose topics it has.
    #[n(1)]
    pub except: Vec<String>,
}

/// Where a subscriber begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message on disk.
    #[n(0)]
    Earliest,
    /// With the next message to arrive.
    #[n(1)]
    Latest,
    /// At this position, inclusive.
    #[n(2)]
    Position(#[n(0)] Position),
    /// Where a subscriber left off.
    #[n(3)]
    Bookmark(#[n(0)] Bookmark),
    /// At the first message whose `logged` time is this or later.
    #[n(4)]
    Time(#[n(0)] Timestamp),
    /// With the last so many messages that match the filters, or as many as there are.
    #[n(5)]
    Last(#[n(0)] u64),
    /// Just after the last end-of-day roll, or at the first position if there has been none.
    #[n(6)]
    LastRoll,
    /// Where its name was last committed. A new name starts at the oldest message.
    #[n(7)]
    Committed,
    /// With the last value of each matching topic, in position order. `CaughtUp` follows them, and
    /// then every later message.
    #[n(8)]
    Snapshot,
    /// At the start of the day with this date. The subscription ends with that day's roll.
    #[n(9)]
    Day(#[n(0)] Date),
}

/// From a worker to a client.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Reply {
    #[n(0)]
    Welcome(#[n(0)] Welcome),
    /// On an open publisher's connection, this follows the acknowledgements of all that was
    /// accepted, so no batch after the last of those was written. [`Code::TRY_AGAIN`] may not.
    #[n(1)]
    Refused(#[n(0)] Refusal),
    /// To a publisher, it gives the reason while the worker cannot store anything.
    #[n(2)]
    Heartbeat(#[n(0)] Option<String>),
    /// What the log holds, synced, from this publisher. It is to send the next batch after that.
    #[n(3)]
    Opened(#[n(0)] Tally),
    /// Everything up to this is synced. Not sent on a stream without acknowledgements.
    #[n(4)]
    Ack(#[n(0)] Tally),
    #[n(5)]
    Closed,
    #[n(6)]
    Subscribed(#[n(0)] Subscribed),
    /// All that matches before `cursor` has been sent.
    #[n(7)]
    Progress {
        #[n(0)]
        cursor: Cursor,
        /// If present, nothing after `cursor` has or will have an earlier `logged` time.
        #[n(1)]
        logged: Option<Timestamp>,
    },
    /// The replay has ended here, and what follows is live.
    #[n(8)]
    CaughtUp(#[n(0)] Cursor),
    /// A purge has cut the subscriber off from the ring. A replay from disk follows.
    #[n(9)]
    Overtaken,
    /// The subscriber is to read from `from` to `until` in the log files, which must hold
    /// `anchor`, and to answer with [`Request::Reached`].
    #[n(10)]
    ReadFiles {
        #[n(0)]
        from: Cursor,
        #[n(1)]
        until: Cursor,
        #[n(2)]
        anchor: Anchor,
    },
    /// The messages from `from` up to `until.next` are no longer in the log.
    #[n(11)]
    Gap {
        #[n(0)]
        from: Position,
        #[n(1)]
        until: Cursor,
    },
    /// Some of a group's watermarks, all of them synced. There may be any number of these.
    #[n(12)]
    Watermarks(#[n(0)] Vec<Watermark>),
    #[n(13)]
    Admin(#[n(0)] AdminResponse),
    /// From a bus daemon.
    #[n(14)]
    Bus(#[n(0)] BusReply),
    /// Where the stream ends, for a subscriber that is on the bus.
    #[n(15)]
    End {
        #[n(0)]
        cursor: Cursor,
        /// As in [`Reply::Progress`].
        #[n(1)]
        logged: Option<Timestamp>,
    },
    /// Some of the stream's topics, in no order. There may be any number of these.
    #[n(16)]
    Topics(#[n(0)] Vec<TopicStats>),
    /// A conflating subscriber has been sent the last values up to here. It gets no more until it
    /// has taken them, and has said so with [`Request::Reached`].
    #[n(17)]
    Conflated(#[n(0)] Cursor),
    /// Whether the descriptors have been posted. If so, nothing more crosses the TCP connection.
    #[n(18)]
    Local(#[n(0)] bool),
}

/// The worker's identity and limits.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Welcome {
    #[n(0)]
    pub stream: StreamId,
    #[n(1)]
    pub epoch: Epoch,
    /// The stream's `tpPubAck`.
    #[n(2)]
    pub acknowledges: bool,
    #[n(3)]
    pub max_message_size: u64,
    /// Whether it acts on [`GroupSpec::reset_at_roll`], which an older worker would pass over.
    #[n(4)]
    #[cbor(skip_if = "is_default")]
    pub resets_groups: bool,
    /// The tables that the client's grant reaches. They change only when a worker starts.
    #[n(5)]
    #[cbor(skip_if = "is_default")]
    pub tables: Catalog,
}

/// Running totals for one publisher id. They are rebuilt from the log, so a lost acknowledgement
/// loses no count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Tally {
    /// The number of its last batch, or 0.
    #[n(0)]
    pub batch: u64,
    /// How many of its messages are in the log.
    #[n(1)]
    pub stored: u64,
    /// The position of the last of them.
    #[n(2)]
    pub position: Option<Position>,
    /// How many were dropped because its group had them already.
    #[n(3)]
    pub duplicates: u64,
    /// How many of those stored filled a range of ids that its group had skipped.
    #[n(4)]
    pub late: u64,
    /// How many were dropped at or below a skipped range that has been forgotten, and so may not
    /// have been duplicates.
    #[n(5)]
    pub unverifiable: u64,
}

/// The start of a subscription.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Subscribed {
    /// Where it begins. The first batch sent may begin earlier, and the client skips that part.
    #[n(0)]
    pub cursor: Cursor,
    /// The end of the stream just now, or of the day that it starts at.
    #[n(1)]
    pub end: Cursor,
    /// The filters in effect, which a subscriber also applies when it reads the files.
    #[n(2)]
    pub filters: Vec<String>,
    /// Why the log could not vouch for the bookmark given. `cursor` is then the last point that
    /// the two histories are known to share, or else the oldest message.
    #[n(3)]
    pub reset: Option<String>,
}
