//! Tells when two messages' ids can be compared, which is how a late message is known.
//!
//! Ids increase within one origin of one dedup group, until its watermark is cleared. So of two
//! such messages, the one with the lower id came first at the source, wherever it is in the log.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode, decode};
use tp_proto::position::PublisherId;
use tp_proto::record::{Kind, Record};
use tp_proto::time::Timestamp;
use tp_proto::wire::{self, GroupSpec};
use xxhash_rust::xxh3::xxh3_64;

use crate::state::{Change, Publisher};

/// A dedup group and an origin, as a hash of each. The default is no group, whose ids have no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub(super) struct Source(#[n(0)] u64);

const GROUP_BITS: u64 = u64::MAX << 32;
const IS_IN_GROUP: u64 = 2;
const RESETS_AT_ROLL: u64 = 1;

impl Source {
    fn of_group(name: &str, resets_at_roll: bool) -> Self {
        Self(xxh3_64(name.as_bytes()) & GROUP_BITS | IS_IN_GROUP | u64::from(resets_at_roll))
    }

    /// The source of one origin of this group.
    #[inline]
    pub fn with_origin(self, origin: &[u8]) -> Self {
        match self.is_ordered() {
            true => Self(self.0 | xxh3_64(origin) & !(GROUP_BITS | IS_IN_GROUP | RESETS_AT_ROLL)),
            false => self,
        }
    }

    #[inline]
    pub fn is_ordered(self) -> bool {
        self.0 != 0
    }
}

/// Whether a message with this source and id came before a `stored` one at their source.
#[inline]
pub(super) fn is_late((source, id): (Source, u64), stored: (Source, u64)) -> bool {
    source.is_ordered() && source == stored.0 && id < stored.1
}

/// A record after which some sources' ids may start again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) enum Clear {
    #[n(0)]
    Group(#[n(0)] Source),
    #[n(1)]
    Origin(#[n(0)] Source),
    #[n(2)]
    Roll,
    /// `dedupExpiry` has cleared the watermarks last used before this time.
    #[n(3)]
    Before(#[n(0)] Timestamp),
}

impl Clear {
    /// Whether it comes between a message with this source and time, and all later ones.
    pub fn covers(self, Source(source): Source, logged: Timestamp) -> bool {
        match self {
            Self::Group(group) => source & GROUP_BITS == group.0 & GROUP_BITS,
            Self::Origin(origin) => source & !RESETS_AT_ROLL == origin.0,
            Self::Roll => source & RESETS_AT_ROLL != 0,
            Self::Before(time) => logged < time,
        }
    }
}

/// The groups of the publishers that have one, as of the last record read.
#[derive(Default)]
pub(super) struct PublisherGroups(BTreeMap<PublisherId, Source>);

impl PublisherGroups {
    pub fn get(&self, publisher: PublisherId) -> Source {
        self.0.get(&publisher).copied().unwrap_or_default()
    }

    /// Applies any record, and returns what it clears.
    pub fn apply(&mut self, record: &Record) -> Result<Option<Clear>, decode::Error> {
        /// The part of a snapshot that is needed. The watermarks, which can be large, are skipped.
        #[derive(Decode)]
        struct Snapshot(#[n(3)] BTreeMap<PublisherId, Publisher>);

        match record.envelope().kind {
            Kind::Snapshot => {
                let Snapshot(publishers) = wire::decode(record.body())?;
                publishers.into_iter().for_each(|(id, it)| self.open(id, it.group));
            }
            Kind::Roll => return Ok(Some(Clear::Roll)),
            Kind::Change => match wire::decode(record.body())? {
                Change::OpenPublisher(id, group, ..) => self.open(id, group),
                Change::ForgetPublishers(ids) => ids.iter().for_each(|id| _ = self.0.remove(id)),
                Change::ExpireWatermarks(time) => return Ok(Some(Clear::Before(time))),
                Change::ResetGroup { group, origin } => {
                    let group = Source::of_group(&group, false);
                    let one = |origin: String| Clear::Origin(group.with_origin(origin.as_bytes()));
                    return Ok(Some(origin.map_or(Clear::Group(group), one)));
                }
                _ => {}
            },
            Kind::Batch | Kind::SyncMark | Kind::End | Kind::Hole => {}
        }
        Ok(None)
    }

    fn open(&mut self, id: PublisherId, group: Option<GroupSpec>) {
        self.0.extend(group.map(|it| (id, Source::of_group(&it.name, it.reset_at_roll))));
    }
}
