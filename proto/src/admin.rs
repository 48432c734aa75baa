//! Defines the admin requests and responses about a stream's stored state: subscriber names, dedup
//! groups, topics and days. They use a separate connection, so a response never waits behind unread
//! messages.
//!
//! A response is sent only once what it reports is synced.

use minicbor::{Decode, Encode};

use crate::calendar::Date;
use crate::days::{ArchivedDay, DayList};
use crate::position::{Bookmark, Position};
use crate::stats::GroupStats;
use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum AdminRequest {
    /// Stores a named subscriber's position. It is refused while another subscription has the name.
    #[n(0)]
    Commit {
        #[n(0)]
        name: String,
        #[n(1)]
        subscription: u64,
        #[n(2)]
        bookmark: Bookmark,
    },
    /// Answered by [`AdminResponse::Names`].
    #[n(1)]
    ListNames,
    /// Refused while the name is in use.
    #[n(2)]
    RemoveName(#[n(0)] String),
    /// Answered by [`AdminResponse::Groups`].
    #[n(3)]
    ListGroups,
    /// A group's [watermarks](crate::wire::Reply::Watermarks) come first, and then the response.
    #[n(4)]
    ListWatermarks(#[n(0)] String),
    /// Clears a group's watermarks, or those of one origin. Answered by [`AdminResponse::Cleared`].
    #[n(5)]
    ResetGroup {
        #[n(0)]
        group: String,
        #[n(1)]
        origin: Option<String>,
    },
    /// Ends the day now. Asking twice rolls twice. Answered by [`AdminResponse::Rolled`].
    #[n(6)]
    Roll,
    /// Answered by [`AdminResponse::OpenDay`]. It is refused if the stream has no schedule.
    #[n(7)]
    OpenDay,
    /// Rolls if the open day has this date. An earlier date does nothing, and a later one is refused.
    #[n(8)]
    EndDay(#[n(0)] String),
    /// The [topics](crate::wire::Reply::Topics) that match these filters come first, and then the
    /// response.
    #[n(9)]
    ListTopics(#[n(0)] Vec<String>),
    /// Answered by [`AdminResponse::Days`].
    #[n(10)]
    ListDays,
    /// Records that the archive has every day up to this bookmark, and may lack any later one.
    #[n(11)]
    MarkArchived(#[n(0)] Bookmark, #[n(1)] Option<ArchivedDay>),
    /// Removes the days before this date. Answered by [`AdminResponse::Trimmed`].
    #[n(12)]
    Trim(#[n(0)] Date),
    /// Answered when a trim wants the archive to be checked.
    #[n(13)]
    AwaitTrim,
    /// Answered by [`AdminResponse::Publisher`].
    #[n(14)]
    FindPublisher(#[n(0)] Position),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum AdminResponse {
    #[n(0)]
    Done,
    #[n(1)]
    Names(#[n(0)] Vec<NameStats>),
    #[n(2)]
    Groups(#[n(0)] Vec<GroupStats>),
    /// How many watermarks.
    #[n(3)]
    Cleared(#[n(0)] u64),
    #[n(4)]
    Rolled {
        #[n(0)]
        number: u64,
        /// The position of the new day's first message.
        #[n(1)]
        next: Position,
    },
    #[n(5)]
    OpenDay {
        /// The date that the schedule's next roll will have.
        #[n(0)]
        date: String,
        /// The number of the last roll, or 0.
        #[n(1)]
        roll: u64,
        /// The oldest position on disk.
        #[n(2)]
        oldest: Position,
        /// The schedule's zone, if that has an IANA name.
        #[n(3)]
        zone: Option<String>,
    },
    #[n(6)]
    Days(#[n(0)] Box<DayList>),
    /// The log's first position before, and now.
    #[n(7)]
    Trimmed(#[n(0)] Position, #[n(1)] Position),
    #[n(8)]
    Publisher(#[n(0)] Box<PublisherInfo>),
}

/// The most topics that a stream can be set to keep, and so the most that a client need take.
pub const MAX_TOPICS: usize = 100_000_000;

/// One topic of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct TopicStats {
    #[n(0)]
    pub topic: String,
    /// How many of its messages the log has.
    #[n(1)]
    pub messages: u64,
    /// The position and the header time of its last value.
    #[n(2)]
    pub position: Position,
    #[n(3)]
    pub time: Timestamp,
}

/// The most watermarks in a stream, and so the most that a client need take.
pub const MAX_WATERMARKS: usize = 4_000_000;

/// The highest id that a group has stored from one source.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Watermark {
    #[n(0)]
    pub origin: String,
    /// Only in a group that counts per topic.
    #[n(1)]
    pub topic: Option<String>,
    #[n(2)]
    pub id: u64,
    /// When it last stored a message.
    #[n(3)]
    pub updated: Timestamp,
}

/// One named subscriber.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct NameStats {
    #[n(0)]
    pub name: String,
    /// The position that it would start from.
    #[n(1)]
    pub next: Position,
    /// How many positions lie between there and the end.
    #[n(2)]
    pub lag: u64,
    #[n(3)]
    pub updated: Timestamp,
    #[n(4)]
    pub connected: bool,
}

/// Who published a message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub struct PublisherInfo {
    /// What its client called itself. Release 0.1 recorded neither this nor the address.
    #[n(0)]
    pub label: Option<String>,
    /// The address from which it first connected.
    #[n(1)]
    pub address: Option<String>,
    /// Who it signed in as, on a node with users.
    #[n(2)]
    pub user: Option<String>,
    /// Its dedup group.
    #[n(3)]
    pub group: Option<String>,
}
