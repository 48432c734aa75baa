//! Defines what routes carry between networks: [fragments](RouteFragment) of each daemon's traffic,
//! and the [route messages](RouteMessage) that set up links and propagate interest.
//!
//! A link is a TCP connection that opens as [a worker's does](crate::wire), with [`HELLO_NAME`] for
//! the stream and a [`RouteMessage::Greeting`] after the hello. The reply is a refusal, or else the
//! bus's welcome and a greeting. From then on, each `Message` frame is a route message. Each
//! `Records` frame is the 64-bit count of the fragments sent so far, its own included, and then
//! fragments.
//!
//! Within a network, each goes in a [carrier](super::bus_batch), after one byte: 0 for a route
//! message, and 1 for a fragment.
//!
//! | Offset | Bytes | A fragment's field, little-endian |
//! |---|---|---|
//! | 0 | 8 | the daemon that it is from |
//! | 8 | 8 | the daemon that it is for, or 0 for all |
//! | 16 | 8 | lane |
//! | 24 | 32 | from, end, since, round |
//! | 56 | 1 | content: 0 empty, 1 a bus batch, 2 a cut bus batch, 3 lost, 4 an unknown loss |
//! | 57 | 1 | how many routers it has passed |
//! | 58 | | their ids, 8 bytes each, and then any bus batch |

use bytes::{Buf, BufMut, Bytes};
use minicbor::{Decode, Encode};

use super::DaemonId;
use super::bus_batch::{BusBatch, BusBatchError};
use crate::cbor;

/// What a caller gives as the stream's name in its hello. No stream can have it.
pub const HELLO_NAME: &str = "@route";

/// The most routers that a fragment or an interest entry passes.
pub const MAX_HOPS: usize = 16;

/// The largest frame on a link.
pub const MAX_FRAME_BYTES: usize = 18 << 20;

const FRAGMENT_HEAD_BYTES: usize = 58;
const MESSAGE: u8 = 0;
const FRAGMENT: u8 = 1;

/// A range of one daemon's message numbers, with those of its messages that the receiver wants.
///
/// A daemon numbers what it sends to everyone, so the numbers are the same by any path. What it
/// sends to one daemon is numbered apart, by the bus batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteFragment {
    pub source: DaemonId,
    pub to: Option<DaemonId>,
    /// Names the subjects that its path allows, as a [`RouteMessage::Lane`] has declared them. For
    /// one daemon, it is 1 for an addressed bus batch, and 0 for a reply.
    pub lane: u64,
    /// Where the last fragment of this source and lane ended, and the number after this one's last.
    pub from: u64,
    pub end: u64,
    /// From this number on, the path has carried all that is now wanted.
    pub since: u64,
    /// A daemon numbers each recomputation of its interest as a round. This is the sending router's
    /// last round whose interest the whole path had applied.
    pub round: u64,
    /// The routers that have passed it on, in order.
    pub trail: Vec<DaemonId>,
    pub content: FragmentContent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FragmentContent {
    Empty,
    BusBatch {
        bus_batch: BusBatch,
        /// Whether it has a control message, and a route has filtered out some of its messages.
        is_cut: bool,
    },
    /// This path has lost the range.
    Lost,
    /// Messages that cannot be numbered may have been lost. `end` tells such reports apart.
    Unknown,
}

/// A filter that some subscriber listens to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct InterestEntry {
    #[n(0)]
    pub filter: String,
    /// The routers that have passed it over a link, beginning with the listener's own.
    #[n(1)]
    pub trail: Vec<u64>,
}

/// A change in the interest that a daemon declares to a router.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct InterestUpdate {
    /// The version that it changes, or `None` if it is the full set. A version is a round's number.
    #[n(0)]
    pub base: Option<u64>,
    #[n(1)]
    pub version: u64,
    #[n(2)]
    pub added: Vec<InterestEntry>,
    #[n(3)]
    pub removed: Vec<InterestEntry>,
    /// The other routers of its network, whose fragments need not come back.
    #[n(4)]
    pub siblings: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum RouteMessage {
    /// On a link, with the port on which the daemon listens for others.
    #[n(0)]
    Greeting {
        #[n(0)]
        daemon: u64,
        #[n(1)]
        port: Option<u16>,
    },
    /// Follows on each connection. The link goes on where it was if each end knows the other's
    /// random session number, and otherwise begins afresh.
    #[n(1)]
    Resume {
        #[n(0)]
        mine: u64,
        #[n(1)]
        yours: Option<u64>,
        #[n(2)]
        received: u64,
    },
    /// How many fragments have come over a link. It is also the keep-alive.
    #[n(2)]
    Received(#[n(0)] u64),
    /// Ends a link's session.
    #[n(3)]
    Farewell {
        #[n(0)]
        reason: String,
        /// Whether reconnecting is useless until an operator has fixed the cause.
        #[n(1)]
        is_lasting: bool,
    },
    /// A router announces itself to its network, and may ask one daemon for its full interest.
    #[n(4)]
    Beacon(#[n(0)] Option<u64>),
    #[n(5)]
    InterestUpdate(#[n(0)] InterestUpdate),
    /// The router has applied this version of that daemon's interest, as of this round of its own.
    #[n(6)]
    Applied {
        #[n(0)]
        daemon: u64,
        #[n(1)]
        version: u64,
        #[n(2)]
        round: u64,
    },
    /// Comes before the first fragment of a lane.
    #[n(7)]
    Lane {
        #[n(0)]
        id: u64,
        #[n(1)]
        filters: Vec<String>,
    },
}

/// What a carrier holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CarrierPayload {
    RouteMessage(RouteMessage),
    RouteFragment(RouteFragment),
}

impl RouteFragment {
    pub fn bus_batch(&self) -> Option<&BusBatch> {
        let FragmentContent::BusBatch { bus_batch, .. } = &self.content else { return None };
        Some(bus_batch)
    }

    /// How many messages it holds.
    pub fn count(&self) -> u16 {
        self.bus_batch().map_or(0, BusBatch::count)
    }

    pub fn bytes(&self) -> usize {
        let batch_bytes = self.bus_batch().map_or(0, |it| it.bytes().len());
        FRAGMENT_HEAD_BYTES + 8 * self.trail.len() + batch_bytes
    }

    /// Writes all that comes before its bus batch.
    pub fn encode_head(&self, out: &mut Vec<u8>) {
        let to = self.to.map_or(0, |id| id.0);
        for number in [self.source.0, to, self.lane, self.from, self.end, self.since, self.round] {
            out.put_u64_le(number);
        }
        out.put_u8(match self.content {
            FragmentContent::Empty => 0,
            FragmentContent::BusBatch { is_cut, .. } => 1 + u8::from(is_cut),
            FragmentContent::Lost => 3,
            FragmentContent::Unknown => 4,
        });
        out.put_u8(self.trail.len() as u8);
        self.trail.iter().for_each(|id| out.put_u64_le(id.0));
    }

    /// Takes the first fragment off `bytes`. Its bus batch has yet to be validated.
    pub fn split_from(bytes: &mut Bytes) -> Result<Self, BusBatchError> {
        let hops = usize::from(*bytes.get(FRAGMENT_HEAD_BYTES - 1).ok_or(BusBatchError::Head)?);
        if hops > MAX_HOPS || bytes.len() < FRAGMENT_HEAD_BYTES + 8 * hops {
            return Err(BusBatchError::Head);
        }
        let [source, to, lane, from, end, since, round] = [(); 7].map(|()| bytes.get_u64_le());
        let (kind, _) = (bytes.get_u8(), bytes.get_u8());
        let trail = (0..hops).map(|_| DaemonId(bytes.get_u64_le())).collect();
        let content = match kind {
            0 => FragmentContent::Empty,
            1 | 2 => FragmentContent::BusBatch {
                bus_batch: BusBatch::split_from(bytes)?,
                is_cut: kind == 2,
            },
            3 => FragmentContent::Lost,
            4 => FragmentContent::Unknown,
            _ => return Err(BusBatchError::Head),
        };
        let (source, to) = (DaemonId(source), (to != 0).then_some(DaemonId(to)));
        let fragment = Self { source, to, lane, from, end, since, round, trail, content };
        let is_valid = (from < end || fragment.content == FragmentContent::Unknown)
            && fragment.bus_batch().is_none_or(|it| !it.is_carrier());
        if is_valid { Ok(fragment) } else { Err(BusBatchError::Head) }
    }

    /// The carrier that takes it to one daemon of a network, or to all.
    pub fn carrier(&self, to: Option<DaemonId>) -> BusBatch {
        let mut head = vec![FRAGMENT];
        self.encode_head(&mut head);
        BusBatch::carrier(to, self.count(), [&head, self.bus_batch().map_or(&[], |it| it.bytes())])
    }
}

impl RouteMessage {
    /// The carrier that takes it to one daemon of a network, or to all.
    pub fn carrier(&self, to: Option<DaemonId>) -> BusBatch {
        let mut bytes = vec![MESSAGE];
        cbor::encode_into(self, &mut bytes);
        BusBatch::carrier(to, 1, [&bytes, &[]])
    }
}

impl CarrierPayload {
    /// Returns nothing for what is malformed, or comes from a later version.
    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        match bytes.try_get_u8().ok()? {
            MESSAGE => cbor::decode(&bytes).ok().map(Self::RouteMessage),
            FRAGMENT => RouteFragment::split_from(&mut bytes).ok().map(Self::RouteFragment),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::BatchDecoder;
    use crate::bus::{Inbox, Scope};

    #[test]
    fn a_fragment_comes_out_of_its_carrier_whole_or_not_at_all() {
        let content =
            FragmentContent::BusBatch { bus_batch: BusBatch::new(3, None, b"batch"), is_cut: true };
        let (source, to, trail) = (DaemonId(1), Some(DaemonId(2)), vec![DaemonId(3); MAX_HOPS]);
        let fragment = RouteFragment {
            source,
            to,
            lane: 4,
            from: 5,
            end: 6,
            since: 7,
            round: 8,
            trail,
            content,
        };
        let carrier = fragment.carrier(Some(DaemonId(9)));
        assert_eq!(carrier.validate(&mut BatchDecoder::default()), Ok(Scope::Daemon(DaemonId(9))));
        assert_eq!((carrier.count(), carrier.reply(), carrier.batch()), (3, None, &[][..]));
        let carrier_payload = carrier.carrier_payload().unwrap();
        assert_eq!(carrier_payload.len(), 1 + fragment.bytes());
        assert!(
            (0..carrier_payload.len())
                .all(|length| CarrierPayload::decode(carrier_payload.slice(..length)).is_none())
        );
        assert_eq!(
            CarrierPayload::decode(carrier_payload),
            Some(CarrierPayload::RouteFragment(fragment))
        );
    }

    #[test]
    fn no_program_can_send_a_carrier() {
        let bytes = RouteMessage::Beacon(None).carrier(None).bytes().to_vec();
        assert_eq!(BusBatch::from_program(bytes, Inbox::default()), Err(BusBatchError::Head));
    }
}
