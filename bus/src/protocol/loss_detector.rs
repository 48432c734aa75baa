//! Finds the gaps in a channel's sequence numbers. It holds the datagrams that arrive out of order,
//! and decides when to send a NAK for the missing ones and when to repeat it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tp_proto::bus::datagram::{Data, MAX_GAPS};

/// The bounds on how long a retransmit is waited for before it is asked for again.
const SHORTEST_RETRY: Duration = Duration::from_millis(2);
const LONGEST_RETRY: Duration = Duration::from_millis(250);

/// What a datagram takes beyond its bytes while it is held.
const OVERHEAD_BYTES: usize = 96;

/// A datagram that waits for an earlier one.
pub(super) struct Held {
    start: Option<u16>,
    bytes: Box<[u8]>,
}

impl Held {
    pub fn data(&self, sequence: u64) -> Data<'_> {
        Data { sequence, start: self.start, bytes: &self.bytes }
    }
}

#[derive(Default)]
pub(super) struct LossDetector {
    /// The first datagram that is lacking.
    pub next: u64,
    /// The first that is not known to have been sent.
    pub seen: u64,
    /// How far beyond `next` a datagram is held.
    pub span: u64,
    held: BTreeMap<u64, Held>,
    pub held_bytes: usize,
    /// Every missing datagram before `asked_until` has been asked for, and `awaited` of those have
    /// yet to come.
    asked_until: u64,
    awaited: u64,
    /// When to repeat the NAK, and the datagram before which it applies.
    retry: Option<(Duration, u64)>,
    /// Retries since anything that was asked for came.
    retries: u32,
    round_trip: Duration,
    /// A datagram whose retransmit is being timed.
    probe: Option<(u64, Duration)>,
}

impl LossDetector {
    pub fn new(next: u64, span: u64) -> Self {
        let round_trip = SHORTEST_RETRY;
        Self { next, seen: next, span, asked_until: next, round_trip, ..Self::default() }
    }

    /// Changes the span, unless that would leave out a datagram that is held or has been asked for.
    pub fn resize(&mut self, span: u64) -> bool {
        let held_until = self.held.last_key_value().map_or(0, |(last, _)| last + 1);
        let fits = held_until.max(self.asked_until) <= self.next + span;
        if fits {
            self.span = span;
        }
        fits
    }

    /// Accepts the sender's count of datagrams sent, even if that is fewer than it seemed.
    pub fn learn_end(&mut self, end: u64) {
        self.seen = end.max(self.held.last_key_value().map_or(self.next, |(last, _)| last + 1));
        if self.asked_until > self.seen {
            self.awaited -= self.asked_until - self.seen;
            self.asked_until = self.seen;
        }
    }

    /// Returns whether the datagram is the next in order. Otherwise it is held, or ignored.
    pub fn arrive(&mut self, data: Data<'_>, now: Duration) -> bool {
        let sequence = data.sequence;
        self.seen = self.seen.max(sequence + 1);
        if !(self.next..self.next + self.span).contains(&sequence)
            || self.held.contains_key(&sequence)
        {
            return false;
        }
        if sequence < self.asked_until {
            (self.awaited, self.retries) = (self.awaited - 1, 0);
            // The rest of the retransmits that were asked for with it may be queued behind it.
            let pause = self.pause();
            if let Some((due, _)) = self.retry.as_mut().filter(|(_, until)| sequence < *until) {
                *due = now + pause;
            }
        }
        if let Some((_, asked)) = self.probe.take_if(|(probe, _)| *probe == sequence) {
            // A lost retransmit makes a sample long, so a long one counts for little.
            let sample = (now - asked).min(2 * self.round_trip + SHORTEST_RETRY);
            self.round_trip =
                ((self.round_trip * 3 + sample) / 4).min((self.round_trip + sample) / 2);
        }
        if sequence > self.next {
            self.held_bytes += data.bytes.len() + OVERHEAD_BYTES;
            self.held.insert(sequence, Held { start: data.start, bytes: data.bytes.into() });
        }
        sequence == self.next
    }

    /// Moves past the next datagram, and returns the one after it if that is held.
    pub fn advance(&mut self) -> Option<Held> {
        self.next += 1;
        self.asked_until = self.asked_until.max(self.next);
        self.take_next()
    }

    /// Goes on from another datagram, and returns it if it is held.
    pub fn skip_to(&mut self, next: u64) -> Option<Held> {
        let mut held = self.held.split_off(&next);
        held.split_off(&(next + self.span));
        let held_bytes = held.values().map(|it| it.bytes.len() + OVERHEAD_BYTES).sum();
        let (seen, round_trip) = (self.seen.max(next), self.round_trip);
        *self = Self { seen, held, held_bytes, round_trip, ..Self::new(next, self.span) };
        self.take_next()
    }

    /// Drops all that is held, which is asked for again, and goes on from `next`.
    pub fn shed(&mut self, next: u64) {
        self.held.clear();
        self.skip_to(next);
    }

    fn take_next(&mut self) -> Option<Held> {
        let held = self.held.first_entry().filter(|first| *first.key() == self.next)?.remove();
        self.held_bytes -= held.bytes.len() + OVERHEAD_BYTES;
        Some(held)
    }

    fn end(&self) -> u64 {
        self.seen.min(self.next + self.span)
    }

    /// Whether there is a gap to ask for, and room in `credit` for its retransmit.
    pub fn has_new_gap(&self, credit: u64) -> bool {
        self.end() - self.next > self.held.len() as u64 + self.awaited && self.awaited <= credit / 2
    }

    pub fn retry_due(&self) -> Option<Duration> {
        self.retry.filter(|_| self.awaited > 0).map(|(due, _)| due)
    }

    /// The gaps for a NAK now: those whose retransmits are overdue, and then any new ones.
    pub fn next_nak(&mut self, credit: u64, with_new: bool, now: Duration) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        if self.awaited == 0 {
            self.retry = None;
        }
        if let Some((_, until)) = self.retry.take_if(|(due, _)| *due <= now) {
            self.list(self.next..until.min(self.asked_until), credit, &mut gaps);
            self.retries += u32::from(!gaps.is_empty());
        }
        let (old, room) =
            (gaps.len(), if with_new { credit.saturating_sub(self.awaited) } else { 0 });
        self.awaited += self.list(self.asked_until..self.end(), room, &mut gaps);
        if let [first, ..] = &gaps[old..] {
            self.probe.get_or_insert((first.start, now));
            self.asked_until = gaps.last().map_or(0, |last| last.end);
        }
        self.retry = self.retry.or(Some((now + self.pause(), self.asked_until)));
        gaps
    }

    /// A retry can be lost as easily as the first request, so only a run of them slows down.
    fn pause(&self) -> Duration {
        ((2 * self.round_trip).max(SHORTEST_RETRY) * (1 << (self.retries / 4).min(8)))
            .min(LONGEST_RETRY)
    }

    /// Adds the gaps within `range`, of up to `most` datagrams, and returns how many those are.
    fn list(&self, range: Range<u64>, most: u64, gaps: &mut Vec<Range<u64>>) -> u64 {
        let (mut from, mut listed) = (range.start, 0);
        let held = self.held.range(range.start..range.end.max(range.start)).map(|(&it, _)| it);
        for until in held.chain([range.end]) {
            if listed == most || gaps.len() == MAX_GAPS {
                break;
            }
            if from < until {
                let length = (until - from).min(most - listed);
                gaps.push(from..from + length);
                listed += length;
            }
            from = until + 1;
        }
        listed
    }
}
