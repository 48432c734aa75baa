//! Defines a stream's settings from `ems.yaml`, with their defaults and bounds.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::silence::Silence;
use tp_proto::admin::MAX_TOPICS;
use tp_proto::table::Table;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The bounds of `segmentSize`. Offsets within a segment are 32 bits wide, and a segment also
/// holds a snapshot and may overrun by one batch.
pub const SEGMENT_SIZE_RANGE: RangeInclusive<u64> = 4 * KIB..=1024 * MIB;

/// The bounds of `maxMessageSize`.
pub const MAX_MESSAGE_SIZE_RANGE: RangeInclusive<u64> = 1..=256 * MIB;

/// The bounds of `maxTopics`.
pub const MAX_TOPICS_RANGE: RangeInclusive<u64> = 1..=MAX_TOPICS as u64;

/// How one stream behaves. Each field is the `ems.yaml` key of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamSettings {
    /// The most messages that the ring holds. At least 1.
    pub buffer_size: u64,
    /// The most bytes that the ring holds. At least 1.
    pub buffer_bytes: u64,
    /// The share of a full ring that one purge drops. Above 0 and at most 1.
    pub buffer_purge_ratio: f64,
    /// The time between checkpoints of a stream that is being written. Above zero.
    pub checkpoint_freq: Duration,
    /// Whether publishers get acknowledgements.
    pub tp_pub_ack: bool,
    /// The size in bytes at which a segment is closed.
    pub segment_size: u64,
    /// The largest payload in bytes.
    pub max_message_size: u64,
    /// The most topics for which the index keeps counts and last values.
    pub max_topics: u64,
    pub deliver: Deliver,
    pub retention: Retention,
    pub roll: Option<RollSchedule>,
    /// How long an unused watermark or subscriber name is kept. `None` is for ever.
    pub dedup_expiry: Option<Duration>,
    /// How many copies JetStream keeps. With 0, it is not used.
    pub replicas: u8,
    pub tables: Vec<Table>,
    /// Whether days are kept as kdb+tick keeps them. Each roll then ends the next date, even one by
    /// hand, and a roll at midnight has the date that has just ended.
    pub has_q_days: bool,
    /// The archive's folder. Nothing is removed from the log until it is there.
    pub archive: Option<PathBuf>,
    pub silence: Option<Silence>,
}

impl StreamSettings {
    /// Whether the stream is meant to lose old segments. If not, a missing one was deleted by hand.
    pub fn may_expire(&self) -> bool {
        self.retention != Retention::default() || self.archive.is_some()
    }
}

/// When subscribers may see a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deliver {
    /// Once it is synced.
    #[default]
    Durable,
    /// Once it is in the file, where it outlives the worker but not a power cut.
    Written,
}

/// When old segments are removed. The default is never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    pub age: Option<Duration>,
    /// In bytes.
    pub size: Option<u64>,
    /// Whether `age` spares what a named subscriber has not read.
    pub keep_unread: bool,
}

/// When each day ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RollSchedule {
    pub at: jiff::civil::Time,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub zone: jiff::tz::TimeZone,
}

impl Default for StreamSettings {
    fn default() -> Self {
        Self {
            buffer_size: 1_000_000,
            buffer_bytes: 64 * MIB,
            buffer_purge_ratio: 0.25,
            checkpoint_freq: Duration::from_secs(5),
            tp_pub_ack: true,
            segment_size: 128 * MIB,
            max_message_size: 16 * MIB,
            max_topics: 4_000_000,
            deliver: Deliver::default(),
            retention: Retention::default(),
            roll: None,
            dedup_expiry: None,
            replicas: 0,
            tables: Vec::new(),
            has_q_days: false,
            archive: None,
            silence: None,
        }
    }
}
