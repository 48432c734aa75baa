//! Keeps the address and state of each of a node's streams and of its bus, and notifies watchers of
//! changes. The supervisor writes this registry, and the gRPC services read it.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Mutex, broadcast, watch};

use super::health::HealthTable;
use crate::{BusEntry, StreamEntry};

/// How many changes a watcher may fall behind before it skips to the present state.
const MAX_BACKLOG: usize = 256;

/// The streams and the bus of one node. Clones share the table.
#[derive(Clone)]
pub struct Registry {
    entries: Arc<DashMap<String, StreamEntry>>,
    /// Locked around each change, and while a watcher copies the present state, so that a watcher
    /// neither misses a change nor goes back in time. Lookups do not take it.
    changes: Arc<Mutex<broadcast::Sender<StreamEntry>>>,
    health: HealthTable,
    /// The endpoint of each stream's kdb+ gateway.
    gateways: Arc<DashMap<String, String>>,
    bus: watch::Sender<Option<BusEntry>>,
}

impl Default for Registry {
    fn default() -> Self {
        Self {
            entries: Arc::default(),
            changes: Arc::new(Mutex::new(broadcast::Sender::new(MAX_BACKLOG))),
            health: HealthTable::default(),
            gateways: Arc::default(),
            bus: watch::Sender::new(None),
        }
    }
}

impl Registry {
    /// Adds or replaces a stream's entry, and sets its gRPC health. Never waits for a watcher.
    pub async fn publish(&self, entry: StreamEntry, healthy: bool) {
        let changes = self.changes.lock().await;
        self.health.set(&entry.name, healthy);
        self.store(entry, &changes);
    }

    /// Sets or clears the endpoint of a stream's kdb+ gateway.
    pub async fn set_gateway(&self, stream: &str, endpoint: Option<String>) {
        let changes = self.changes.lock().await;
        match endpoint {
            Some(endpoint) => _ = self.gateways.insert(stream.into(), endpoint),
            None => _ = self.gateways.remove(stream),
        }
        self.get(stream).into_iter().for_each(|entry| self.store(entry, &changes));
    }

    fn store(&self, mut entry: StreamEntry, changes: &broadcast::Sender<StreamEntry>) {
        let gateway = self.gateways.get(&entry.name).map(|it| it.clone());
        entry.kdb_endpoint = gateway.filter(|_| entry.state != "standby");
        if self.entries.insert(entry.name.clone(), entry.clone()).as_ref() != Some(&entry) {
            // This fails only when nobody is watching.
            let _ = changes.send(entry);
        }
    }

    /// Takes a stream away. Its watchers get a last entry, in the state `removed`.
    pub async fn remove(&self, name: &str) {
        let changes = self.changes.lock().await;
        self.health.remove(name);
        if let Some((_, entry)) = self.entries.remove(name) {
            let _ = changes.send(StreamEntry { state: "removed".into(), ..entry });
        }
    }

    pub fn get(&self, name: &str) -> Option<StreamEntry> {
        self.entries.get(name).map(|entry| entry.clone())
    }

    pub fn stream_count(&self) -> usize {
        self.entries.len()
    }

    /// Every stream, sorted by name.
    pub fn list(&self) -> Vec<StreamEntry> {
        let mut entries: Vec<_> = self.entries.iter().map(|entry| entry.clone()).collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries
    }

    /// With `None`, the node has no bus.
    pub fn set_bus(&self, entry: Option<BusEntry>) {
        self.bus.send_replace(entry);
    }

    pub fn bus(&self) -> Option<BusEntry> {
        self.bus.borrow().clone()
    }

    pub(crate) fn health(&self) -> &HealthTable {
        &self.health
    }

    /// Follows one stream, or all of them.
    pub(crate) async fn watch(&self, name: Option<String>) -> Watcher {
        let changes = self.changes.lock().await;
        let present = name.as_ref().map_or_else(|| self.list(), |n| Vec::from_iter(self.get(n)));
        let (present, changes) = (present.into_iter(), changes.subscribe());
        Watcher { registry: self.clone(), name, present, changes }
    }
}

/// Yields the present state, and then each change.
pub(crate) struct Watcher {
    registry: Registry,
    name: Option<String>,
    present: std::vec::IntoIter<StreamEntry>,
    changes: broadcast::Receiver<StreamEntry>,
}

impl Watcher {
    pub(crate) async fn next(&mut self) -> Option<StreamEntry> {
        loop {
            if let Some(entry) = self.present.next() {
                return Some(entry);
            }
            match self.changes.recv().await {
                Ok(entry) if self.name.as_ref().is_some_and(|name| *name != entry.name) => {}
                Ok(entry) => return Some(entry),
                Err(RecvError::Lagged(_)) => *self = self.registry.watch(self.name.clone()).await,
                Err(RecvError::Closed) => return None,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, restarts: u32) -> StreamEntry {
        StreamEntry { name: name.into(), restarts, ..StreamEntry::default() }
    }

    #[tokio::test]
    async fn a_watcher_gets_the_present_state_and_then_each_change_of_its_stream() {
        let registry = Registry::default();
        registry.publish(entry("a", 0), true).await;
        let mut watcher = registry.watch(Some("a".into())).await;
        for (name, restarts) in [("b", 7), ("a", 1), ("a", 1), ("a", 2)] {
            registry.publish(entry(name, restarts), true).await;
        }
        for restarts in 0..=2 {
            assert_eq!(watcher.next().await, Some(entry("a", restarts)));
        }
    }

    #[tokio::test]
    async fn a_slow_watcher_skips_to_the_final_state_of_every_stream() {
        let registry = Registry::default();
        let mut watcher = registry.watch(None).await;
        registry.publish(entry("quiet", 1), true).await;
        for restarts in 1..=1000 {
            registry.publish(entry("busy", restarts), true).await;
        }
        assert_eq!(watcher.next().await, Some(entry("busy", 1000)));
        assert_eq!(watcher.next().await, Some(entry("quiet", 1)));
    }
}
