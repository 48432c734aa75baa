//! A queue of timers, one for each channel, so that idle channels cost no processor time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Default)]
pub(super) struct Timers<K> {
    by_key: BTreeMap<K, Duration>,
    by_time: BTreeSet<(Duration, K)>,
}

impl<K: Copy + Ord> Timers<K> {
    /// Only ever brings a timer forward. One that fires early is set again by its owner.
    pub fn set(&mut self, key: K, time: Option<Duration>) {
        if let Some(time) = time.filter(|time| self.by_key.get(&key).is_none_or(|set| time < set)) {
            self.cancel(key);
            self.by_key.insert(key, time);
            self.by_time.insert((time, key));
        }
    }

    pub fn cancel(&mut self, key: K) {
        self.by_key.remove(&key).map(|time| self.by_time.remove(&(time, key)));
    }

    pub fn next(&self) -> Option<Duration> {
        self.by_time.first().map(|(time, _)| *time)
    }

    pub fn take_due(&mut self, now: Duration) -> Vec<K> {
        let due: Vec<_> =
            self.by_time.iter().take_while(|(time, _)| *time <= now).map(|(_, key)| *key).collect();
        due.iter().for_each(|&key| self.cancel(key));
        due
    }
}
