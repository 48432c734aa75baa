//! Decides what a subscriber is sent next, from where its cursor is: a gap, a replay from disk,
//! records from the ring, last values, or nothing. It does no I/O.

use tp_proto::position::Cursor;
use tp_proto::stats::Source;

/// The points in the stream that the decision depends on. `ring_start` is at or before `durable`
/// and `matched`, and they are at or before `visible`.
#[derive(Clone, Copy, Debug)]
pub(super) struct StreamCursors {
    pub oldest: Cursor,
    pub ring_start: Cursor,
    pub durable: Cursor,
    /// The end of the fan-out's newest round. A live subscriber leaves the rest to later rounds.
    pub matched: Cursor,
    pub visible: Cursor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Retention has removed the messages up to here.
    Gap(Cursor),
    /// Replay up to here. That is well inside the ring, so that a subscriber which is only just
    /// keeping up does not hop on and off the ring's oldest end.
    Disk(Cursor),
    /// Send from the ring, up to here.
    Ring(Cursor),
    /// Send the last values that have changed since its cursor.
    LastValues,
    /// Tell it that its replay has ended.
    CatchUp,
    Wait,
    /// It is paused, or on the bus.
    Idle,
}

pub(super) fn next(cursor: Cursor, source: Source, stream: StreamCursors) -> Step {
    let end = if source == Source::Live { stream.matched } else { stream.visible };
    if matches!(source, Source::Paused | Source::Bus) {
        Step::Idle
    } else if source == Source::Conflated {
        if cursor < stream.matched { Step::LastValues } else { Step::Wait }
    } else if source == Source::Disk && cursor < stream.oldest {
        Step::Gap(stream.oldest)
    } else if cursor >= end {
        if source == Source::Live { Step::Wait } else { Step::CatchUp }
    } else if cursor >= stream.ring_start {
        Step::Ring(end)
    } else {
        Step::Disk(stream.durable)
    }
}

#[cfg(test)]
mod tests {
    use tp_proto::position::Position;

    use super::*;

    fn at(next: u64) -> Cursor {
        Cursor::at(Position::new(next).unwrap())
    }

    #[test]
    fn a_subscriber_goes_from_gap_to_disk_to_ring_to_live() {
        let stream = StreamCursors {
            oldest: at(10),
            ring_start: at(20),
            durable: at(30),
            matched: at(35),
            visible: at(40),
        };
        assert_eq!(next(at(9), Source::Disk, stream), Step::Gap(at(10)));
        assert_eq!(next(at(10), Source::Disk, stream), Step::Disk(at(30)));
        assert_eq!(next(at(19), Source::Live, stream), Step::Disk(at(30)));
        assert_eq!(next(at(20), Source::Disk, stream), Step::Ring(at(40)));
        assert_eq!(next(at(40), Source::Ring, stream), Step::CatchUp);
        assert_eq!(next(at(20), Source::Live, stream), Step::Ring(at(35)));
        assert_eq!(next(at(35), Source::Live, stream), Step::Wait);
        assert_eq!(next(at(40), Source::Live, stream), Step::Wait);
    }

    #[test]
    fn retention_does_not_interrupt_a_subscriber_that_is_in_the_ring() {
        let stream = StreamCursors {
            oldest: at(25),
            ring_start: at(20),
            durable: at(30),
            matched: at(30),
            visible: at(30),
        };
        assert_eq!(next(at(20), Source::Disk, stream), Step::Gap(at(25)));
        assert_eq!(next(at(20), Source::Live, stream), Step::Ring(at(30)));
    }
}
