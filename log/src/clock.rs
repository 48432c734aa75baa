//! Filters out brief steps of the wall clock by comparing it with the time since boot, so that a
//! wrong clock cannot trigger retention or a roll.
//!
//! When the two clocks disagree, time keeps advancing from the last accepted reading. A step is
//! accepted only once it has lasted as long as it is large, or [`LONGEST_WAIT`] if that is less.

use std::fmt;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};
use tp_proto::time::Timestamp;

/// Smaller steps than this are ordinary corrections, and are accepted at once.
const TOLERANCE: Duration = Duration::from_secs(1);

/// The longest that a step must last to be accepted.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);

/// After a step of this size, the age of what was logged before it is in doubt.
const LARGE_STEP: Duration = Duration::from_secs(60);

/// How long the clock must run without a large step before it is trusted about any age.
const PROBATION: Duration = Duration::from_secs(3600);

/// The time, on both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// What the wall clock says. It may step either way.
    pub wall: Timestamp,
    /// For timers: the time since some fixed moment.
    pub uptime: Duration,
}

impl Now {
    #[inline]
    pub fn since(self, uptime: Duration) -> Duration {
        self.uptime.saturating_sub(uptime)
    }
}

/// The filtered wall clock. Each moment that is stored as a `Duration` is an uptime.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    /// The last reading of the wall clock that was accepted, and when that was.
    accepted_nanos: i64,
    accepted_at: Duration,
    /// When the clock was first read, or a large step was last accepted.
    steady_since: Duration,
    /// When the wall clock left the expected time, for as long as it stays away.
    stepped_at: Option<Duration>,
    /// The last large step forward that was accepted: the time after it, and its size.
    jumped: Option<(i64, Duration)>,
    #[serde(skip)]
    event: Option<ClockEvent>,
}

/// A large step forward. If the clock was behind before it, older records seem older than they are.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Jump {
    /// The time just after it.
    #[n(0)]
    to: Timestamp,
    #[n(1)]
    seconds: u64,
}

impl Jump {
    fn new(to: Timestamp, size: Duration) -> Self {
        Self { to, seconds: size.as_secs() + 1 }
    }

    /// Whether this is a later step than `other`, and not another process's reading of the same.
    pub fn follows(self, other: Self) -> bool {
        self.to.since(other.to) >= LARGE_STEP
    }

    /// Whether a clock that reads `time` has gone back on this jump.
    pub fn is_undone_at(self, time: Timestamp) -> bool {
        self.to.since(time) >= LARGE_STEP
    }

    /// Adds an `earlier` jump's size to this one, if records from before that jump are still kept.
    pub fn including(self, earlier: Self, oldest: Timestamp) -> Self {
        let more = if oldest < earlier.to { earlier.seconds } else { 0 };
        Self { seconds: self.seconds.saturating_add(more), ..self }
    }

    /// The latest timestamp that proves a record predates `time`, even if the clock was behind.
    pub fn surely_before(self, time: Timestamp) -> Timestamp {
        if time < self.to { time.minus(Duration::from_secs(self.seconds)) } else { time }
    }
}

/// Something that the operator should know about the wall clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClockEvent {
    Stepped { from: Timestamp, to: Timestamp },
    Returned,
    Accepted(Timestamp),
}

impl Clock {
    /// Starts from what the wall clock says now.
    pub fn new(now: Now) -> Self {
        Self {
            accepted_nanos: now.wall.as_nanos(),
            accepted_at: now.uptime,
            steady_since: now.uptime,
            stepped_at: None,
            jumped: None,
            event: None,
        }
    }

    /// Returns the current time, ignoring a step that has not yet been accepted.
    pub fn read(&mut self, now: Now) -> Timestamp {
        let expected = self.expected(now);
        let step = now.wall.since(expected).max(expected.since(now.wall));
        if step > TOLERANCE {
            if self.stepped_at.is_none() {
                self.event = Some(ClockEvent::Stepped { from: expected, to: now.wall });
            }
            if now.since(*self.stepped_at.get_or_insert(now.uptime)) < step.min(LONGEST_WAIT) {
                return expected;
            }
            self.event = Some(ClockEvent::Accepted(now.wall));
            if step >= LARGE_STEP {
                self.steady_since = now.uptime;
                self.jumped = (now.wall > expected).then_some((now.wall.as_nanos(), step));
            }
        } else if self.stepped_at.is_some() {
            self.event = Some(ClockEvent::Returned);
        }
        (self.accepted_nanos, self.accepted_at) = (now.wall.as_nanos(), now.uptime);
        self.stepped_at = None;
        now.wall
    }

    fn expected(&self, now: Now) -> Timestamp {
        Timestamp::from_nanos(self.accepted_nanos).plus(now.since(self.accepted_at))
    }

    /// The last large step that was accepted, if it was forward.
    pub fn last_jump(&self) -> Option<Jump> {
        self.jumped.map(|(to, size)| Jump::new(Timestamp::from_nanos(to), size))
    }

    /// A jump that has not been accepted yet. The next process's clock would accept it unnoticed.
    pub fn pending_jump(&self, now: Now) -> Option<Jump> {
        let size = now.wall.since(self.expected(now));
        (size >= LARGE_STEP).then(|| Jump::new(now.wall, size))
    }

    /// Whether something that seems to be `age` old may be deleted for that reason.
    ///
    /// Once the clock has been steady for `age`, such a record really is that old: either it has
    /// existed for all that time, or this clock gave it its timestamp.
    pub fn trusts_age(&self, age: Duration, now: Now) -> bool {
        self.stepped_at.is_none() && now.since(self.steady_since) >= age.min(PROBATION)
    }

    /// Takes the latest event since the last call.
    pub fn poll_event(&mut self) -> Option<ClockEvent> {
        self.event.take()
    }
}

impl fmt::Display for ClockEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stepped { from, to } => write!(
                f,
                "the clock has stepped from {from} to {to}; the old time goes on until the step has \
                 lasted as long as it is large, or {} minutes",
                LONGEST_WAIT.as_secs() / 60
            ),
            Self::Returned => f.write_str("the clock has stepped back to the expected time"),
            Self::Accepted(time) => write!(f, "the clock's step has lasted, so it is now {time}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEEK: Duration = Duration::from_secs(7 * 86_400);

    fn time(seconds: u64) -> Timestamp {
        Timestamp::default().plus(Duration::from_secs(seconds))
    }

    fn now(wall: u64, uptime: u64) -> Now {
        Now { wall: time(wall), uptime: Duration::from_secs(uptime) }
    }

    #[test]
    fn a_brief_step_either_way_changes_nothing_and_is_reported() {
        for wrong in [5, 9_000_000] {
            let mut clock = Clock::new(now(100_000, 0));
            assert_eq!(clock.read(now(wrong, 4000)), time(104_000));
            assert!(matches!(clock.poll_event(), Some(ClockEvent::Stepped { .. })));
            assert_eq!(clock.read(now(wrong + 899, 4899)), time(104_899));
            assert!(!clock.trusts_age(WEEK, now(0, 4899)) && clock.poll_event().is_none());
            assert_eq!(clock.read(now(104_900, 4900)), time(104_900));
            assert_eq!(clock.poll_event(), Some(ClockEvent::Returned));
            assert!(clock.trusts_age(WEEK, now(0, 4900)));
        }
    }

    #[test]
    fn a_step_that_lasts_is_accepted_and_only_a_large_one_puts_ages_in_doubt() {
        let mut clock = Clock::new(now(0, 0));
        assert_eq!(clock.read(now(4005, 4000)), time(4000));
        assert_eq!(clock.read(now(4010, 4005)), time(4010));
        assert!(clock.trusts_age(WEEK, now(0, 4005)));
        assert_eq!(clock.read(now(900_000, 5000)), time(5005));
        assert_eq!(clock.read(now(900_900, 5900)), time(900_900));
        assert_eq!(clock.poll_event(), Some(ClockEvent::Accepted(time(900_900))));
        assert!(!clock.trusts_age(WEEK, now(0, 9499)) && clock.trusts_age(WEEK, now(0, 9500)));
    }

    #[test]
    fn a_new_clock_is_sure_only_of_ages_that_it_has_outlasted() {
        let clock = Clock::new(now(900_000, 50));
        assert!(clock.trusts_age(Duration::from_secs(10), now(0, 60)));
        assert!(!clock.trusts_age(Duration::from_secs(11), now(0, 60)));
    }
}
