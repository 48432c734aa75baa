//! Decides whether a stream subscriber takes its live records from the bus or from the worker. It
//! does no I/O.
//!
//! A subscriber begins with the worker. Once it is live, the first whole record from the bus that
//! leaves no gap switches it to the bus, and the worker then only reports where the stream ends.
//! Any problem on the bus switches it back, and it catches up as after any reconnect.

use std::time::{Duration, Instant};

use tp_proto::position::{Bookmark, Cursor};
use tp_proto::record::Record;

/// How long the subscriber may be behind the stream's end with nothing new from the bus.
const STALL_TIME: Duration = Duration::from_millis(900);

/// How long the bus is avoided after it has failed. That doubles whenever it fails again within the
/// longest backoff, since every switch costs a connection to the worker.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// How long only the worker may deliver records before a warning is logged.
const SILENCE_TIME: Duration = Duration::from_secs(3);

/// What to do about something from the bus.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Decision {
    pub take: Option<Record>,
    /// Whether to resubscribe with the worker, because [`BusSwitch::is_on_bus`] has changed.
    pub has_moved: bool,
}

#[derive(Debug, Default)]
pub(super) struct BusSwitch {
    is_live: bool,
    /// Since when it has been on the bus, if it is.
    on_bus: Option<Instant>,
    stalled: Option<Instant>,
    backoff: Duration,
    backoff_until: Option<Instant>,
    /// When the worker first gave a live record that the bus has not been seen to match.
    unmatched: Option<Instant>,
    has_warned: bool,
}

impl BusSwitch {
    pub fn is_on_bus(&self) -> bool {
        self.on_bus.is_some()
    }

    /// The connection has broken, or the subscriber is to restart from another bookmark.
    pub fn handle_restart(&mut self) {
        (self.is_live, self.on_bus, self.stalled) = (false, None, None);
    }

    /// The worker has said whether it is past any replay.
    pub fn handle_live(&mut self, is_live: bool) {
        self.is_live = is_live;
    }

    /// The worker has sent records. Returns true, once, if the bus has been of no use for a while.
    pub fn handle_records(&mut self, now: Instant) -> bool {
        let is_due = self.is_live && now - *self.unmatched.get_or_insert(now) >= SILENCE_TIME;
        is_due && !std::mem::replace(&mut self.has_warned, true)
    }

    /// Takes what came on the bus, for a subscriber at `bookmark`.
    pub fn handle_republished(
        &mut self,
        bookmark: Bookmark,
        (before, record): (Bookmark, Option<Record>),
        now: Instant,
    ) -> Decision {
        // Only this worker's history is known to be the one that the subscriber has seen.
        if (before.stream, before.epoch) != (bookmark.stream, bookmark.epoch) {
            return Decision::default();
        }
        let Some(record) = record else {
            let has_moved = self.is_on_bus() && before.cursor >= bookmark.cursor;
            if has_moved || !self.is_on_bus() {
                self.leave(now);
            }
            return Decision { take: None, has_moved };
        };
        self.unmatched = None;
        let follows =
            before.cursor <= bookmark.cursor && record.envelope().position <= bookmark.next();
        let has_moved = match self.is_on_bus() {
            true => !follows,
            false => follows && self.is_live && self.backoff_until.is_none_or(|it| it <= now),
        };
        match (has_moved, follows) {
            (true, true) => self.on_bus = Some(now),
            (true, false) => self.leave(now),
            (false, _) => {}
        }
        let take = Some(record)
            .filter(|it| self.is_on_bus() && it.envelope().end() > Some(bookmark.cursor));
        self.stalled = self.stalled.filter(|_| take.is_none());
        Decision { take, has_moved }
    }

    /// The worker has said where the stream ends. Returns whether it has moved.
    pub fn handle_end(&mut self, cursor: Cursor, end: Cursor, now: Instant) -> bool {
        self.stalled = (cursor < end && self.is_on_bus()).then(|| self.stalled.unwrap_or(now));
        let has_stalled = self.stalled.is_some_and(|since| now - since >= STALL_TIME);
        if has_stalled {
            self.leave(now);
        }
        has_stalled
    }

    fn leave(&mut self, now: Instant) {
        if let Some(since) = self.on_bus {
            let backoff =
                if now - since < LONGEST_BACKOFF { 2 * self.backoff } else { FIRST_BACKOFF };
            self.backoff = backoff.min(LONGEST_BACKOFF);
            self.handle_restart();
        }
        self.backoff_until = Some(now + self.backoff.max(FIRST_BACKOFF));
        self.backoff = self.backoff.max(FIRST_BACKOFF);
    }
}

#[cfg(test)]
mod tests {
    use tp_proto::position::{Epoch, Position, StreamId};
    use tp_proto::record::{Envelope, Kind};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn at(next: u64) -> Bookmark {
        let cursor = Cursor::at(Position::new(next).unwrap());
        Bookmark { stream: StreamId(1), epoch: Epoch(1), cursor }
    }

    fn one(position: u64) -> (Bookmark, Option<Record>) {
        let envelope = Envelope::new(Kind::Batch, b"");
        let envelope = Envelope { position: at(position).next(), count: 1, ..envelope };
        (at(position), Some(Record::new(envelope, b"")))
    }

    /// Whether it takes the record, and whether it is then on the bus.
    fn offer(switch: &mut BusSwitch, next: u64, position: u64, now: Instant) -> (bool, bool) {
        let was_on_bus = switch.is_on_bus();
        let decision = switch.handle_republished(at(next), one(position), now);
        assert_eq!(decision.has_moved, was_on_bus != switch.is_on_bus());
        (decision.take.is_some(), switch.is_on_bus())
    }

    fn on_bus(now: Instant) -> BusSwitch {
        let mut switch = BusSwitch::default();
        switch.handle_live(true);
        assert_eq!(offer(&mut switch, 5, 5, now), (true, true));
        switch
    }

    #[test]
    fn it_moves_to_the_bus_only_when_live_and_with_no_gap_and_back_at_the_first_gap() {
        let (mut switch, now) = (BusSwitch::default(), Instant::now());
        assert_eq!(offer(&mut switch, 5, 5, now), (false, false));
        switch.handle_live(true);
        assert_eq!(offer(&mut switch, 5, 6, now), (false, false));
        assert_eq!(offer(&mut switch, 5, 3, now), (false, true));
        assert_eq!(offer(&mut switch, 5, 5, now), (true, true));
        assert_eq!(offer(&mut switch, 6, 7, now), (false, false));
    }

    #[test]
    fn a_missed_roll_is_a_gap_and_another_history_is_ignored() {
        let now = Instant::now();
        let (mut switch, (before, record)) = (on_bus(now), one(6));
        let foreign = (Bookmark { epoch: Epoch(2), ..before }, record.clone());
        assert_eq!(switch.handle_republished(at(6), foreign, now), Decision::default());
        let rolled = Bookmark { cursor: Cursor { roll: 1, ..before.cursor }, ..before };
        let decision = switch.handle_republished(at(6), (rolled, record), now);
        assert_eq!(decision, Decision { take: None, has_moved: true });
    }

    #[test]
    fn a_bus_that_has_gone_silent_is_left_but_not_one_that_is_idle_or_only_behind() {
        let now = Instant::now();
        let (mut switch, [here, further]) = (on_bus(now), [6, 9].map(|it| at(it).cursor));
        assert!((0..5).all(|n| !switch.handle_end(here, here, now + n * SECOND)));
        assert!(!switch.handle_end(here, further, now + 5 * SECOND));
        offer(&mut switch, 6, 6, now + 5 * SECOND);
        assert!(!switch.handle_end(at(7).cursor, further, now + 6 * SECOND));
        assert!(switch.handle_end(at(7).cursor, further, now + 7 * SECOND));
    }

    #[test]
    fn a_bus_that_keeps_failing_is_tried_ever_less_often() {
        let mut now = Instant::now();
        let mut switch = on_bus(now);
        for backoff in [1, 2, 4, 8, 16, 30, 30] {
            assert!(switch.handle_republished(at(6), (at(6), None), now).has_moved);
            switch.handle_live(true);
            now += backoff * SECOND;
            assert_eq!(offer(&mut switch, 6, 6, now - SECOND / 2), (false, false));
            assert_eq!(offer(&mut switch, 6, 6, now), (true, true));
        }
    }

    #[test]
    fn a_bus_that_brings_nothing_whole_is_warned_of_once() {
        let (mut switch, now) = (BusSwitch::default(), Instant::now());
        switch.handle_live(true);
        let warnings = (0..9).map(|n| switch.handle_records(now + n * SECOND));
        assert_eq!(warnings.map(u8::from).collect::<Vec<_>>(), [0, 0, 0, 1, 0, 0, 0, 0, 0]);
    }
}
