//! Collects the protocol's counters and its view of each peer, for the daemon's status.

use std::collections::BTreeMap;
use std::time::Duration;

use tp_proto::bus::stats::{NetworkStats, PeerStats};

use super::{Peer, Protocol};

impl Protocol {
    /// The sockets add the fields that only they know.
    pub fn stats(&self, now: Duration) -> NetworkStats {
        let named = |Peer { id, address }| PeerStats {
            id: id.to_string(),
            address: address.to_string(),
            ..PeerStats::default()
        };
        let mut peers: BTreeMap<_, _> = self.peers().map(|peer| (peer.id, named(peer))).collect();
        for source in self.inbound.sources() {
            if let (Some(peer), Some(receiver)) = (peers.get_mut(&source.id()), &source.receiver) {
                peer.received += receiver.received;
                peer.lost = peer.lost.saturating_add(receiver.lost);
            }
        }
        if let Some(sender) = self.outbound.everyone() {
            for (&id, it) in &sender.flow_control.receivers {
                let peer =
                    peers.entry(id).or_insert_with(|| named(Peer { id, address: it.address }));
                (peer.lag, peer.repairs) =
                    (sender.buffer.end.sequence.saturating_sub(it.next), it.repairs);
                peer.isolated = it.isolated.map(|(reason, _)| reason.as_str().to_owned());
            }
        }
        let mut peers: Vec<_> = peers.into_values().collect();
        peers.sort_by(|a, b| a.address.cmp(&b.address));
        let buffer = self.outbound.everyone().map(|it| &it.buffer);
        NetworkStats {
            reliability_millis: self.outbound.reliability(now.max(self.now)).as_millis() as u64,
            kept_bytes: self.outbound.kept_bytes as u64,
            backlog_bytes: self.outbound.backlog_bytes as u64,
            datagram_bytes: buffer.map_or(0, |it| it.datagram_bytes as u64),
            counts: self.out.counts,
            peers,
            ..NetworkStats::default()
        }
    }
}
