//! Encodes and decodes the UDP datagrams of the bus's reliable multicast protocol.
//!
//! A daemon sends on channels: number 0 to everyone, and one to each daemon that it replies to. A
//! channel is a byte stream, in which each [bus batch](super::bus_batch) follows the 64-bit number
//! of its first message, counted from 0. The stream is cut wherever a datagram is full, so small
//! batches share a datagram and large ones span many. Numbers are little-endian.
//!
//! | Offset | Bytes | Field |
//! |---|---|---|
//! | 0 | 4 | `F0 54 42`, and the version, 1 |
//! | 4 | 4 | CRC-32C of all that follows |
//! | 8 | 1 | the kind of [`Body`], from 1 in the order given there |
//! | 9 | 1 | that body's flags, from bit 0 in the order given there |
//! | 10 | 2 | `start` in data, `offset` in a fragment, `datagram_bytes` in a welcome, the length of the list in a heartbeat or a status, and otherwise 0 |
//! | 12 | 4 | `channel` |
//! | 16 | 8 | `from` |
//! | 24 | 8 | `to`, or 0 for everyone |
//! | 32 | | the body's other numbers, 8 bytes each and in order, and then any bytes |

use std::ops::{Range, RangeInclusive};

use bytes::{Buf, BufMut};

use super::DaemonId;
use crate::record::checksum;

/// How every datagram of this version begins.
pub const MAGIC: [u8; 4] = *b"\xf0TB\x01";
const NO_START: u16 = u16::MAX;

/// What a data datagram holds beyond the channel's bytes.
pub const DATA_HEAD_BYTES: usize = 40;

/// What a fragment holds beyond its part of a datagram.
pub const FRAGMENT_HEAD_BYTES: usize = 32;

/// The sizes that a full datagram may have: those for MTUs of 576 to 9000.
pub const FULL_BYTES: RangeInclusive<usize> = 548..=8972;

/// The most gaps in a status, which then fits in the smallest MTU.
pub const MAX_GAPS: usize = 118;

/// The most daemons that a heartbeat names, which then fits in the smallest MTU.
pub const MAX_OWED: usize = 62;

/// No sequence number, message number or time is above this, so sums of them cannot overflow.
const MAX_NUMBER: u64 = 1 << 62;

/// Who a datagram is from and for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub from: DaemonId,
    pub to: Option<DaemonId>,
    /// The channel that it is on, or about.
    pub channel: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    Data(Data<'a>),
    Heartbeat(Heartbeat),
    Join(Join),
    Welcome(Welcome),
    Status(Status),
    Resume(Resume),
    Fragment(Fragment<'a>),
}

/// A part of a channel's byte stream. A repair is a retransmission of the same datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data<'a> {
    /// Counts the channel's datagrams from 0.
    pub sequence: u64,
    /// Where in `bytes` the first bus batch that begins there does. `FFFF` on the wire is none.
    pub start: Option<u16>,
    pub bytes: &'a [u8],
}

/// Announces the range of sequence numbers that the sender holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    /// The oldest that can be repaired.
    pub oldest: u64,
    pub next: u64,
    /// Asks for a status at once.
    pub is_urgent: bool,
    /// The sender is stopping, and `next` will never be sent.
    pub is_last: bool,
    /// The daemons for which `is_last` does not yet apply, since they have replies to confirm.
    pub owed: Vec<DaemonId>,
}

/// A receiver's request to start receiving from a sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Join {
    /// Random. The sender repeats it, which shows that an answer is the sender's.
    pub nonce: u64,
    /// How long the receiver has been listening. It is owed all that was sent since.
    pub listened_micros: u64,
    /// It is also owed this datagram and all after it, however long the join takes to be read.
    pub first: u64,
}

/// A place in a channel from which a receiver can begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub sequence: u64,
    /// The number of the first message whose bus batch begins in that datagram or later.
    pub message: u64,
}

/// The answer to a [`Join`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Welcome {
    pub nonce: u64,
    /// The receiver repeats it, which shows that the receiver is at the address that it claims.
    pub cookie: u64,
    pub place: Place,
    /// How long the sender keeps datagrams.
    pub reliability_micros: u64,
    /// The size of the sender's full datagrams.
    pub datagram_bytes: u16,
    /// An unknown number of messages that the receiver was owed lie before `place`.
    pub has_lost: bool,
}

/// A receiver's progress. With gaps, it is a negative acknowledgement.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub nonce: u64,
    pub cookie: u64,
    /// Rises with each status, so that an old or a replayed one is known.
    pub serial: u64,
    /// The first datagram that it lacks.
    pub next: u64,
    /// The first that it has no room for.
    pub limit: u64,
    /// It cannot parse datagram `next`, and asks for a [`Resume`].
    pub is_damaged: bool,
    /// It has had all of a stopping sender's datagrams.
    pub is_done: bool,
    /// In order. On the wire each is two 16-bit numbers: its start and its end, less `next`.
    pub gaps: Vec<Range<u64>>,
    /// The largest datagram that its interface carries. The third flag says that these 16 bits
    /// follow the gaps.
    pub datagram_bytes: Option<u16>,
}

/// Tells a receiver that what it lacks is gone, and where to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resume {
    pub nonce: u64,
    /// The serial of the status that it answers.
    pub serial: u64,
    pub place: Place,
}

/// A part of a repair that is too large for its receiver's interface. It goes only to a receiver
/// whose status has given that size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment<'a> {
    /// Where `bytes` lie in the whole datagram, which has its own head and checksum.
    pub offset: u16,
    pub is_last: bool,
    pub bytes: &'a [u8],
}

/// Why a datagram is dropped unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DatagramError {
    #[error("it is of another protocol, or another version")]
    Foreign,
    #[error("it is cut short, fails its checksum, or makes no sense")]
    Malformed,
}

impl Head {
    /// Appends a whole datagram to `out`.
    pub fn encode(self, body: &Body<'_>, out: &mut Vec<u8>) {
        let begins = out.len();
        let mut put = |kind, flags: &[bool], short, numbers: &[u64]| {
            let flags = flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u8::from(flag));
            self.put(kind, flags, short, out);
            numbers.iter().for_each(|&number| out.put_u64_le(number));
        };
        match body {
            Body::Data(it) => {
                put(1, &[], it.start.unwrap_or(NO_START), &[it.sequence]);
                out.put_slice(it.bytes);
            }
            Body::Heartbeat(it) => {
                put(2, &[it.is_urgent, it.is_last], it.owed.len() as u16, &[it.oldest, it.next]);
                it.owed.iter().for_each(|id| out.put_u64_le(id.0));
            }
            Body::Join(it) => {
                let listened = it.listened_micros.min(MAX_NUMBER);
                put(3, &[], 0, &[it.nonce, listened, it.first.min(MAX_NUMBER)]);
            }
            Body::Welcome(it) => {
                let Place { sequence, message } = it.place;
                let numbers = [it.nonce, it.cookie, sequence, message, it.reliability_micros];
                put(4, &[it.has_lost], it.datagram_bytes, &numbers);
            }
            Body::Status(it) => {
                let numbers = [it.nonce, it.cookie, it.serial, it.next, it.limit];
                let flags = [it.is_damaged, it.is_done, it.datagram_bytes.is_some()];
                put(5, &flags, it.gaps.len() as u16, &numbers);
                for bound in it.gaps.iter().flat_map(|gap| [gap.start, gap.end]) {
                    out.put_u16_le((bound - it.next) as u16);
                }
                it.datagram_bytes.into_iter().for_each(|bytes| out.put_u16_le(bytes));
            }
            Body::Resume(it) => {
                put(6, &[], 0, &[it.nonce, it.serial, it.place.sequence, it.place.message]);
            }
            Body::Fragment(it) => {
                put(7, &[it.is_last], it.offset, &[]);
                out.put_slice(it.bytes);
            }
        }
        seal(&mut out[begins..]);
    }

    fn put(self, kind: u8, flags: u8, short: u16, out: &mut Vec<u8>) {
        out.put_slice(&MAGIC);
        out.put_u32_le(0);
        out.put_slice(&[kind, flags]);
        out.put_u16_le(short);
        out.put_u32_le(self.channel);
        out.put_u64_le(self.from.0);
        out.put_u64_le(self.to.map_or(0, |to| to.0));
    }
}

/// Sets the checksum of a datagram that is otherwise whole.
pub fn seal(datagram: &mut [u8]) {
    if let Some((head, rest)) = datagram.split_at_mut_checked(8) {
        head[4..].copy_from_slice(&checksum(rest).to_le_bytes());
    }
}

/// Whether a datagram claims to be from this daemon. Nothing is checked, so that it costs little.
pub fn is_from(datagram: &[u8], daemon: DaemonId) -> bool {
    datagram.get(16..24) == Some(&daemon.0.to_le_bytes())
}

/// Reads and checks one datagram. Flags and trailing bytes that it does not know are ignored.
pub fn decode(datagram: &[u8]) -> Result<(Head, Body<'_>), DatagramError> {
    let mut input = Input(datagram.strip_prefix(&MAGIC).ok_or(DatagramError::Foreign)?);
    input.datagram().ok_or(DatagramError::Malformed)
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn datagram(&mut self) -> Option<(Head, Body<'a>)> {
        if self.0.len() + MAGIC.len() > *FULL_BYTES.end()
            || self.0.try_get_u32_le().ok()? != checksum(self.0)
        {
            return None;
        }
        let [kind, flags] = self.0.try_get_u16_le().ok()?.to_le_bytes();
        let (short, channel) = (self.0.try_get_u16_le().ok()?, self.0.try_get_u32_le().ok()?);
        let (from, to) =
            (DaemonId(self.any()?), Some(DaemonId(self.any()?)).filter(|to| to.0 != 0));
        let body = self.body(kind, flags, short)?;
        let is_for_all = channel == 0 && matches!(body, Body::Data(_) | Body::Heartbeat(_));
        (from.0 != 0 && is_for_all == to.is_none()).then_some((Head { from, to, channel }, body))
    }

    fn body(&mut self, kind: u8, flags: u8, short: u16) -> Option<Body<'a>> {
        let [first, second, third] = [1, 2, 4].map(|bit| flags & bit != 0);
        match kind {
            1 => {
                let (sequence, start) = (self.number()?, Some(short).filter(|&it| it != NO_START));
                let data = Data { sequence, start, bytes: self.0 };
                (usize::from(start.unwrap_or(0)) < self.0.len()).then_some(Body::Data(data))
            }
            2 if usize::from(short) <= MAX_OWED => {
                let (oldest, next) = (self.number()?, self.number()?);
                let owed = (0..short).map(|_| self.any().map(DaemonId)).collect::<Option<_>>()?;
                let heartbeat = Heartbeat { oldest, next, is_urgent: first, is_last: second, owed };
                (oldest <= next).then_some(Body::Heartbeat(heartbeat))
            }
            3 => Some(Body::Join(Join {
                nonce: self.any()?,
                listened_micros: self.number()?,
                first: self.number()?,
            })),
            4 if FULL_BYTES.contains(&short.into()) => Some(Body::Welcome(Welcome {
                nonce: self.any()?,
                cookie: self.any()?,
                place: self.place()?,
                reliability_micros: self.number()?,
                datagram_bytes: short,
                has_lost: first,
            })),
            5 => {
                let (nonce, cookie, serial) = (self.any()?, self.any()?, self.number()?);
                let (next, limit) = (self.number()?, self.number()?);
                let (is_damaged, is_done, gaps) = (first, second, self.gaps(next, short)?);
                let datagram_bytes = if third { Some(self.full_size()?) } else { None };
                Some(Body::Status(Status {
                    nonce,
                    cookie,
                    serial,
                    next,
                    limit,
                    is_damaged,
                    is_done,
                    gaps,
                    datagram_bytes,
                }))
            }
            6 => Some(Body::Resume(Resume {
                nonce: self.any()?,
                serial: self.number()?,
                place: self.place()?,
            })),
            7 if usize::from(short) + self.0.len() <= *FULL_BYTES.end() => {
                Some(Body::Fragment(Fragment { offset: short, is_last: first, bytes: self.0 }))
            }
            _ => None,
        }
    }

    fn gaps(&mut self, next: u64, count: u16) -> Option<Vec<Range<u64>>> {
        let mut gaps: Vec<Range<u64>> = Vec::new();
        for _ in 0..count {
            let mut bound = || self.0.try_get_u16_le().ok().map(|it| next + u64::from(it));
            let gap = bound()?..bound()?;
            let overlaps = gaps.last().is_some_and(|it| it.end > gap.start);
            if gap.is_empty() || overlaps || gaps.len() == MAX_GAPS {
                return None;
            }
            gaps.push(gap);
        }
        Some(gaps)
    }

    fn full_size(&mut self) -> Option<u16> {
        self.0.try_get_u16_le().ok().filter(|&bytes| FULL_BYTES.contains(&bytes.into()))
    }

    fn place(&mut self) -> Option<Place> {
        Some(Place { sequence: self.number()?, message: self.number()? })
    }

    fn number(&mut self) -> Option<u64> {
        self.any().filter(|&number| number <= MAX_NUMBER)
    }

    fn any(&mut self) -> Option<u64> {
        self.0.try_get_u64_le().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_comes_back_as_it_was_and_any_flipped_bit_or_cut_is_caught() {
        let head = Head { from: DaemonId(1), to: Some(DaemonId(2)), channel: 3 };
        let (nonce, cookie, place) = (u64::MAX, 5, Place { sequence: 6, message: 7 });
        let gaps = (0..MAX_GAPS as u64).map(|it| 9 + 2 * it..10 + 2 * it).collect();
        let owed = vec![DaemonId(8); MAX_OWED];
        for body in [
            Body::Data(Data { sequence: 4, start: Some(2), bytes: b"abc" }),
            Body::Data(Data { sequence: 4, start: None, bytes: b"abc" }),
            Body::Heartbeat(Heartbeat {
                oldest: 1,
                next: 2,
                is_urgent: false,
                is_last: true,
                owed,
            }),
            Body::Join(Join { nonce, listened_micros: 8, first: 9 }),
            Body::Welcome(Welcome {
                nonce,
                cookie,
                place,
                reliability_micros: 8,
                datagram_bytes: 1472,
                has_lost: true,
            }),
            Body::Status(Status {
                nonce,
                cookie,
                serial: 8,
                next: 9,
                limit: 10,
                is_damaged: true,
                is_done: false,
                gaps,
                datagram_bytes: Some(1472),
            }),
            Body::Resume(Resume { nonce, serial: 8, place }),
            Body::Fragment(Fragment { offset: 9, is_last: true, bytes: b"abc" }),
        ] {
            let mut bytes = Vec::new();
            head.encode(&body, &mut bytes);
            assert!(bytes.len() <= *FULL_BYTES.start());
            let mut grown = [&bytes[..], b"of a later version"].concat();
            seal(&mut grown);
            let is_open_ended = matches!(body, Body::Data(_) | Body::Fragment(_));
            assert!(is_open_ended || decode(&grown) == decode(&bytes));
            assert_eq!(decode(&bytes), Ok((head, body)));
            assert!(is_from(&bytes, DaemonId(1)) && !is_from(&bytes, DaemonId(2)));
            for bit in 0..bytes.len() * 8 {
                let mut flipped = bytes.clone();
                flipped[bit / 8] ^= 1 << (bit % 8);
                assert!(decode(&flipped).is_err() && decode(&bytes[..bit / 8]).is_err());
            }
        }
    }
}
