//! The heartbeat intervals of certified senders and listeners, and the detection of a second
//! running program that uses the same name.

use std::collections::VecDeque;
use std::time::Duration;

/// How often senders and listeners send a heartbeat.
pub(super) const BEAT_TIME: Duration = Duration::from_secs(1);

/// One that has not been heard for this long is away.
pub(super) const AWAY_TIME: Duration = Duration::from_secs(5);

const MAX_RUNS: usize = 16;

/// How many separate beats show that a run is alive.
const PROOF_BEATS: u64 = 3;

/// Other runs, when a beat of each was last counted, and how many have been.
#[derive(Default)]
pub(super) struct DuplicateNameDetector(VecDeque<(u64, Duration, u64)>);

impl DuplicateNameDetector {
    /// Returns true once for each run that keeps sending heartbeats. The last ones from a run that
    /// has ended may be retransmitted late, but then they come in a burst or two.
    pub fn handle_beat(&mut self, run: u64, now: Duration) -> bool {
        match self.0.iter_mut().find(|it| it.0 == run) {
            Some((_, last, beats)) if now >= *last + BEAT_TIME * 3 / 4 => {
                (*last, *beats) = (now, *beats + 1);
                return *beats == PROOF_BEATS;
            }
            Some(_) => {}
            None => {
                self.0.truncate(MAX_RUNS - 1);
                self.0.push_front((run, now, 1));
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_bursts_of_late_beats_are_no_twin_and_a_third_beat_is() {
        let mut duplicates = DuplicateNameDetector::default();
        let beats = [0, 1, 4000, 4001, 4002, 5000, 6000];
        let reports = beats.map(|millis| duplicates.handle_beat(7, Duration::from_millis(millis)));
        assert_eq!(reports, [false, false, false, false, false, true, false]);
    }
}
