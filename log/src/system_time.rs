//! Reads the wall clock and the time since boot, for callers that pass the time to a sequencer.

use nix::time::{ClockId, clock_gettime};
use tp_proto::time::Timestamp;

use crate::clock::Now;

/// The uptime counts from boot, so all processes agree on it. It runs on while the machine is
/// suspended, so waking up is not taken for a step of the wall clock.
pub fn now() -> Now {
    let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock").into();
    Now { wall: Timestamp::now(), uptime }
}
