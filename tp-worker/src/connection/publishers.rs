//! Tracks the connected publishers with their rates, and remembers those that have lately left.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tp_log::Sequencer;
use tp_proto::position::PublisherId;
use tp_proto::stats::PublisherStats;
use tp_proto::time::Timestamp;
use tp_proto::wire::Refusal;

use super::peer::Peer;
use crate::stream::rate::Rate;

/// How long a publisher that has left stays listed, and how many do.
const DEPARTED_TIME: Duration = Duration::from_secs(15 * 60);
const MAX_DEPARTED: usize = 64;

struct Connected {
    peer: Arc<Peer>,
    rate: Rate,
    /// Its last stats, once it has closed and the log has forgotten it.
    closed: Option<PublisherStats>,
}

/// The limit on connections bounds those that are connected.
#[derive(Default)]
pub(crate) struct Publishers {
    connected: HashMap<PublisherId, Connected>,
    /// Newest first.
    departed: VecDeque<(PublisherId, Instant, PublisherStats)>,
}

/// All the messages that it has sent.
fn sent(log: &Sequencer, id: PublisherId) -> Option<u64> {
    log.tally(id).map(|it| it.stored + it.duplicates + it.unverifiable)
}

impl Connected {
    fn stats(&self, id: PublisherId, log: &Sequencer) -> Option<PublisherStats> {
        let Peer { name, address, grant, .. } = &*self.peer;
        let (name, address, user) = (name.clone(), address.to_string(), grant.user.clone());
        let logged = self.closed.clone().or_else(|| log.publisher_stats(id))?;
        Some(PublisherStats { name, address, user, rate: self.rate.per_second(), ..logged })
    }
}

impl Publishers {
    /// A publisher that reconnects fences its old connection, which may have bytes in flight.
    pub fn add(
        &mut self,
        id: PublisherId,
        peer: Arc<Peer>,
        log: &Sequencer,
    ) -> Result<(), Refusal> {
        peer.check_same_user(self.connected.get(&id).map(|it| &*it.peer), "publisher")?;
        peer.log_connection("publisher");
        self.departed.retain(|it| it.0 != id);
        let rate = Rate::new(sent(log, id).unwrap_or(0), Instant::now());
        if let Some(old) = self.connected.insert(id, Connected { peer, rate, closed: None }) {
            old.peer.fence.notify_one();
        }
        Ok(())
    }

    /// Call it just before the log forgets the publisher.
    pub fn handle_close(&mut self, id: PublisherId, log: &Sequencer) {
        self.connected.entry(id).and_modify(|it| it.closed = log.publisher_stats(id));
    }

    /// Returns whether the entry was still this connection's.
    pub fn remove(&mut self, id: PublisherId, peer: &Arc<Peer>, log: &Sequencer) -> bool {
        let is_own = self.connected.get(&id).is_some_and(|it| Arc::ptr_eq(&it.peer, peer));
        let Some(gone) = is_own.then(|| self.connected.remove(&id)).flatten() else { return false };
        let how = if gone.closed.is_some() { "closed" } else { "left without closing" };
        let stats = gone.stats(id, log);
        let stored = stats.as_ref().map_or(0, |it| it.stored);
        tracing::info!(client = peer.name, address = %peer.address, stored, "a publisher has {how}");
        if let Some(stats) = stats {
            let stats = PublisherStats { rate: 0.0, left: Some(Timestamp::now()), ..stats };
            self.departed.truncate(MAX_DEPARTED - 1);
            self.departed.push_front((id, Instant::now(), stats));
        }
        true
    }

    pub fn tick(&mut self, log: &Sequencer) {
        let now = Instant::now();
        for (&id, Connected { rate, .. }) in self.connected.iter_mut() {
            if rate.is_due(now) {
                sent(log, id).into_iter().for_each(|count| rate.update(count, now));
            }
        }
        while self.departed.pop_back_if(|it| now - it.1 > DEPARTED_TIME).is_some() {}
    }

    pub fn stats(&self, log: &Sequencer) -> Vec<PublisherStats> {
        let mut stats =
            Vec::from_iter(self.connected.iter().flat_map(|(&id, it)| it.stats(id, log)));
        stats.sort_by(|a, b| (&a.name, &a.address).cmp(&(&b.name, &b.address)));
        stats.extend(self.departed.iter().map(|it| it.2.clone()));
        stats
    }
}
