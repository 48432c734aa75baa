//! The time, as the sequencer is told it and as far as it believes it.

use std::time::Duration;

use tp_proto::time::Timestamp;

/// How long a forward step of the wall clock must hold before anything is deleted on its word.
const PROBATION: Duration = Duration::from_secs(3600);

/// Smaller steps than this are ordinary corrections.
const TOLERANCE: Duration = Duration::from_secs(1);

/// The time, on both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// For what is logged. It may step either way.
    pub wall: Timestamp,
    /// For timers: the time since some fixed moment.
    pub uptime: Duration,
}

impl Now {
    /// The timer time that has passed since `uptime`.
    pub(crate) fn since(self, uptime: Duration) -> Duration {
        self.uptime.saturating_sub(uptime)
    }
}

/// The wall clock for retention and expiry, which must not empty a log because a clock was wrong
/// for a minute.
pub(crate) struct CautiousClock {
    believed: Now,
    doubted_since: Option<Duration>,
}

impl CautiousClock {
    pub fn new(now: Now) -> Self {
        Self { believed: now, doubted_since: None }
    }

    pub fn read(&mut self, now: Now) -> Timestamp {
        let expected = self.believed.wall.plus(now.since(self.believed.uptime));
        if now.wall > expected.plus(TOLERANCE)
            && now.since(*self.doubted_since.get_or_insert(now.uptime)) < PROBATION
        {
            return expected;
        }
        *self = Self::new(now);
        now.wall
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_forward_is_believed_after_an_hour_and_a_step_back_at_once() {
        let time = |seconds| Timestamp::default().plus(Duration::from_secs(seconds));
        let now = |wall, uptime| Now { wall: time(wall), uptime: Duration::from_secs(uptime) };
        let mut clock = CautiousClock::new(now(1000, 0));
        assert_eq!(clock.read(now(900_010, 10)), time(1010));
        assert_eq!(clock.read(now(903_609, 3609)), time(4609));
        assert_eq!(clock.read(now(903_610, 3610)), time(903_610));
        assert_eq!(clock.read(now(5, 3611)), time(5));
    }
}
