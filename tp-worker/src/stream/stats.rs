//! Builds a stream's stats for `tpo status`, and says why the stream is degraded when it is.

use std::time::Duration;

use tp_log::Storage;
use tp_proto::stats::{MAX_LISTED_GROUPS, ReplicaRole, ReplicaStats, RingStats, StreamStats};
use tp_proto::time::Timestamp;

use super::Stream;

/// A disk that takes longer than this makes the stream degraded.
const SLOW_DISK_TIME: Duration = Duration::from_secs(5);

impl Stream {
    /// Why publishers are being kept waiting, if they are.
    pub fn degraded(&self) -> Option<String> {
        let is_stuck = self.owed.since().is_some_and(|since| since.elapsed() > SLOW_DISK_TIME);
        let stuck = || {
            format!(
                "a write has not been synced for {SLOW_DISK_TIME:?}; check the disk{}",
                if self.replication.is_some() { ", and JetStream" } else { "" }
            )
        };
        let shortage = || self.disk_space.is_short().then(|| self.shortage());
        let cut_off = || self.replication.as_ref()?.standby_status.borrow().degraded.clone();
        self.blocked.clone().or_else(cut_off).or_else(shortage).or_else(|| is_stuck.then(stuck))
    }

    pub fn stats(&self) -> StreamStats {
        let settings = self.sequencer.settings();
        let (last_message, now) = (self.sequencer.last_message(), Timestamp::now());
        let quiet_since = last_message.unwrap_or(now.minus(self.started.elapsed()));
        StreamStats {
            rate: self.rate.per_second(),
            last_message,
            silent: settings.silence.as_ref().is_some_and(|it| it.is_too_long(quiet_since, now)),
            positions: self.sequencer.positions(),
            messages_per_second: self.meter.messages_per_second,
            bytes_per_second: self.meter.bytes_per_second,
            totals: self.meter.counts.totals,
            sync_latency: self.meter.counts.sync,
            ack_latency: self.meter.counts.ack,
            log_bytes: self.sequencer.log_bytes(),
            disk: self.directory.space().ok(),
            ring: RingStats {
                max_messages: settings.buffer_size,
                max_bytes: settings.buffer_bytes,
                ..self.ring.stats()
            },
            publishers: self.publishers.stats(&self.sequencer),
            subscribers: self.connections.subscriber_stats(&self.sequencer, self.fan_out.visible()),
            disconnects: self.connections.disconnects(),
            groups: self.sequencer.groups().take(MAX_LISTED_GROUPS).collect(),
            replica: self.replication.as_ref().map(|replication| {
                let lag = self.sequencer.head().next.since(self.sequencer.durable().head.next);
                let storage = replication.standby_status.borrow().replica.storage;
                ReplicaStats { role: ReplicaRole::Running, lag, upload: None, storage }
            }),
        }
    }
}
