//! Chooses which connections to close when the discovery or HTTP port is full.

use std::time::{Duration, Instant};

/// The most that may be in [`Stage::Opening`] for long, since anybody can get that far, and a
/// handshake holds tens of kilobytes.
const MAX_OPENING: usize = 256;
const LONG_OPENING: Duration = Duration::from_secs(1);

/// One in this many slots is freed at a time, so that a flood does not cost a search per connection.
const FREED_SHARE: usize = 8;

/// How far a connection has got. Those of an earlier stage are evicted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It has sent nothing.
    Silent,
    /// It has yet to send a whole request that the node accepts.
    Opening,
    /// Its requests have been answered.
    Answered,
    /// It waits for an answer, or has opened a watch.
    Waiting,
}

impl Stage {
    /// How long a connection is safe once it has reached this stage.
    fn grace(self) -> Duration {
        Duration::from_millis(match self {
            Self::Silent => 100,
            Self::Opening | Self::Answered => 500,
            Self::Waiting => 5000,
        })
    }
}

/// A connection's stage, since when it has been in it, and what identifies it.
pub type Candidate<K> = (Stage, Instant, K);

/// Returns those to close, so that one more fits in `max_connections`. While any connection of an
/// earlier stage is within its grace, those of later stages stay, unless the newcomer `is_overdue`.
pub fn choose<K: Ord>(
    mut all: Vec<Candidate<K>>,
    max_connections: usize,
    now: Instant,
    is_overdue: bool,
) -> Vec<K> {
    all.sort_unstable();
    let mut wanted = match all.len().checked_sub(max_connections) {
        Some(excess) => excess + max_connections.div_ceil(FREED_SHARE),
        None => 0,
    };
    let first_stage = all.first().map(|(stage, ..)| *stage);
    let mut opening = all.iter().filter(|(stage, ..)| *stage == Stage::Opening).count();
    let mut chosen = Vec::new();
    for (stage, since, key) in all {
        let age = now.saturating_duration_since(since);
        let makes_room =
            wanted > 0 && (is_overdue || Some(stage) == first_stage) && age >= stage.grace();
        if makes_room || (stage == Stage::Opening && opening > MAX_OPENING && age >= LONG_OPENING) {
            wanted = wanted.saturating_sub(1);
            opening -= usize::from(stage == Stage::Opening);
            chosen.push(key);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_oldest_of_the_earliest_stage_gives_way_but_only_when_full_and_after_its_grace() {
        let start = Instant::now();
        let late = start + 60 * SECOND;
        let all = vec![
            (Stage::Waiting, start, "watcher"),
            (Stage::Answered, start, "idle"),
            (Stage::Silent, late + SECOND, "newer"),
            (Stage::Silent, late, "older"),
        ];
        assert_eq!(choose(all.clone(), 5, late + 9 * SECOND, false), [""; 0]);
        assert_eq!(choose(all.clone(), 4, late, false), [""; 0]);
        assert_eq!(choose(all.clone(), 4, late + 9 * SECOND, false), ["older"]);
        assert_eq!(choose(all.clone(), 4, late, true), ["idle"]);
        assert_eq!(choose(all[..2].to_vec(), 2, late, false), ["idle"]);
        assert_eq!(choose(all[..1].to_vec(), 1, late, false), ["watcher"]);
    }

    #[test]
    fn long_handshakes_are_bounded_on_a_port_that_has_room() {
        let start = Instant::now();
        let all = Vec::from_iter((0..MAX_OPENING + 2).map(|key| (Stage::Opening, start, key)));
        assert_eq!(choose(all.clone(), 4096, start, false), [0; 0]);
        assert_eq!(choose(all, 4096, start + LONG_OPENING, false), [0, 1]);
    }
}
