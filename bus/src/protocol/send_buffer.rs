//! A channel's send buffer: the batches that wait to be split into datagrams, and the sent
//! datagrams that are kept for retransmits.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::datagram::{Body, DATA_HEAD_BYTES, Data, Head, Place};

/// The kernel takes up to this many datagrams, of up to this many bytes in all, as one.
const RUN_DATAGRAMS: usize = 64;
const RUN_BYTES: usize = 65_000;

/// What a run or a batch takes beyond its bytes.
const OVERHEAD_BYTES: usize = 256;

/// Datagrams that were sent together. They lie end to end, and all but the last are full.
struct Run {
    place: Place,
    sent: Duration,
    datagram_bytes: usize,
    bytes: Bytes,
}

pub(super) struct SendBuffer {
    head: Head,
    /// The size of the full datagrams that are cut from now on.
    pub datagram_bytes: usize,
    backlog: VecDeque<BusBatch>,
    pub backlog_bytes: usize,
    /// What is left of the batch that has been begun: its number, and then its bytes.
    begun: [Bytes; 2],
    runs: VecDeque<Run>,
    pub kept_bytes: usize,
    /// Where the next datagram goes.
    pub end: Place,
    /// When the oldest and the newest of the datagrams that are no longer kept were sent.
    forgotten: Option<(Duration, Duration)>,
}

impl SendBuffer {
    pub fn new(head: Head, datagram_bytes: usize) -> Self {
        Self {
            head,
            datagram_bytes,
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            begun: Default::default(),
            runs: VecDeque::new(),
            kept_bytes: 0,
            end: Place::default(),
            forgotten: None,
        }
    }

    pub fn push(&mut self, batch: BusBatch) {
        self.backlog_bytes += batch.bytes().len() + OVERHEAD_BYTES;
        self.backlog.push_back(batch);
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog_bytes > 0
    }

    /// Builds one run of datagrams, none at or beyond `limit`, and keeps it for retransmits.
    pub fn packetize(&mut self, limit: u64, now: Duration) -> Option<Bytes> {
        let most = (RUN_BYTES / self.datagram_bytes).min(RUN_DATAGRAMS) as u64;
        let (place, limit) = (self.end, limit.min(self.end.sequence + most));
        if !self.has_backlog() || place.sequence >= limit {
            return None;
        }
        let room = self.datagram_bytes - DATA_HEAD_BYTES;
        let count = self.backlog_bytes.div_ceil(room).min((limit - place.sequence) as usize);
        let (mut run, mut bytes) =
            (Vec::with_capacity(count * self.datagram_bytes), Vec::with_capacity(room));
        while self.has_backlog() && self.end.sequence < limit {
            bytes.clear();
            let start = self.fill(&mut bytes, room);
            let data = Data { sequence: self.end.sequence, start, bytes: &bytes };
            self.head.encode(&Body::Data(data), &mut run);
            self.end.sequence += 1;
        }
        // A short run is copied, since shrinking it in place would leave a hole of little use.
        let bytes =
            if run.len() < run.capacity() { Bytes::copy_from_slice(&run) } else { run.into() };
        self.kept_bytes += bytes.len() + OVERHEAD_BYTES;
        let datagram_bytes = self.datagram_bytes;
        self.runs.push_back(Run { place, sent: now, datagram_bytes, bytes: bytes.clone() });
        Some(bytes)
    }

    /// Fills one datagram. Returns the offset of the first batch that begins in it.
    fn fill(&mut self, bytes: &mut Vec<u8>, room: usize) -> Option<u16> {
        let mut start = None;
        while bytes.len() < room {
            if self.begun[1].is_empty() {
                let Some(batch) = self.backlog.pop_front() else { break };
                start.get_or_insert(bytes.len() as u16);
                let number = Bytes::copy_from_slice(&self.end.message.to_le_bytes());
                self.backlog_bytes = self.backlog_bytes + number.len() - OVERHEAD_BYTES;
                self.end.message += u64::from(batch.count());
                self.begun = [number, batch.bytes().clone()];
            }
            for part in &mut self.begun {
                let length = part.len().min(room - bytes.len());
                bytes.extend_from_slice(&part[..length]);
                part.advance(length);
                self.backlog_bytes -= length;
            }
        }
        if self.begun[1].is_empty() {
            self.begun = Default::default();
        }
        start
    }

    /// The oldest datagram that is kept, or else the next.
    pub fn oldest(&self) -> u64 {
        self.place_of(0).sequence
    }

    /// When the oldest that is kept was sent.
    pub fn oldest_sent(&self) -> Option<Duration> {
        self.runs.front().map(|run| run.sent)
    }

    pub fn forget_oldest(&mut self) {
        if let Some(run) = self.runs.pop_front() {
            self.kept_bytes -= run.bytes.len() + OVERHEAD_BYTES;
            self.forgotten.get_or_insert((run.sent, run.sent)).1 = run.sent;
        }
        if self.runs.capacity() > 4 * self.runs.len().max(64) {
            self.runs.shrink_to(2 * self.runs.len());
        }
    }

    /// When a datagram was sent, at the latest. One that has not been sent has no time.
    pub fn sent(&self, sequence: u64) -> Option<Duration> {
        let run = self.run_of(sequence).map(|run| run.sent);
        run.or(self.forgotten.map(|(_, newest)| newest)).filter(|_| sequence < self.end.sequence)
    }

    /// As many datagrams from the start of `wanted` as lie together, and the size of the full ones.
    pub fn get(&self, wanted: Range<u64>) -> Option<(Bytes, usize)> {
        let run = self.run_of(wanted.start)?;
        let offset = |sequence| {
            ((sequence - run.place.sequence) as usize).saturating_mul(run.datagram_bytes)
        };
        let range = offset(wanted.start)..offset(wanted.end).min(run.bytes.len());
        (!range.is_empty()).then(|| (run.bytes.slice(range), run.datagram_bytes))
    }

    /// The first place that a receiver can begin from, at or after a datagram.
    pub fn place_from(&self, sequence: u64) -> Place {
        self.place_of(self.runs.partition_point(|run| run.place.sequence < sequence))
    }

    /// Where a receiver must begin in order to get everything sent since `time`, and everything
    /// from the datagram `first` on. Also returns whether some of that is gone and cannot be
    /// counted. A loss from the channel's very start can be counted.
    pub fn place_for(&self, time: Duration, first: u64) -> (Place, bool) {
        if first == 0 || self.forgotten.is_some_and(|(oldest, _)| oldest >= time) {
            return (Place::default(), false);
        }
        let mut index = self.runs.partition_point(|run| run.sent < time);
        if first < self.place_of(index).sequence {
            index = self.runs.partition_point(|run| run.place.sequence <= first).saturating_sub(1);
        }
        let has_forgotten = self.forgotten.is_some_and(|(_, newest)| newest >= time);
        (self.place_of(index), first < self.oldest() || has_forgotten)
    }

    fn place_of(&self, index: usize) -> Place {
        self.runs.get(index).map_or(self.end, |run| run.place)
    }

    fn run_of(&self, sequence: u64) -> Option<&Run> {
        self.runs
            .get(self.runs.partition_point(|run| run.place.sequence <= sequence).checked_sub(1)?)
    }
}
