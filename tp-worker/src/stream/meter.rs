//! Counts the messages and bytes that a worker stores, and computes rates and latency percentiles
//! from them once a second, for `tpo status`.

use std::time::Duration;

use tp_proto::latency::Latency;
use tp_proto::record::Envelope;
use tp_proto::stats::Totals;

/// Everything that is counted from the worker's start.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub totals: Totals,
    pub sync: Latency,
    pub ack: Latency,
}

#[derive(Default)]
pub(crate) struct Meter {
    pub counts: Counts,
    pub messages_per_second: u64,
    pub bytes_per_second: u64,
    /// The counts when the present second began, and when that was.
    earlier: (Counts, Duration),
}

impl Meter {
    pub fn count(&mut self, envelope: &Envelope) {
        let totals = &mut self.counts.totals;
        totals.messages += u64::from(envelope.count);
        totals.duplicates += u64::from(envelope.duplicates);
        totals.unverifiable += u64::from(envelope.unverifiable);
        if envelope.count > 0 {
            totals.bytes += envelope.record_bytes() as u64;
        }
    }

    /// Once a second has passed, works out its rates and percentiles.
    pub fn tick(&mut self, uptime: Duration) {
        let (Counts { totals, sync, ack }, (earlier, since)) = (&mut self.counts, &self.earlier);
        let seconds = (uptime - *since).as_secs_f64();
        if seconds >= 1.0 {
            let rate = |count: u64| (count as f64 / seconds).round() as u64;
            self.messages_per_second = rate(totals.messages - earlier.totals.messages);
            self.bytes_per_second = rate(totals.bytes - earlier.totals.bytes);
            sync.summarise_since(&earlier.sync);
            ack.summarise_since(&earlier.ack);
            self.earlier = (self.counts, uptime);
        }
    }
}
