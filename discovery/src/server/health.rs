//! Keeps the serving status of the node and of each stream, for the standard gRPC health service.

use std::collections::HashMap;

use tokio::sync::watch;
use tokio_stream::Stream;
use tonic_health::pb::health_check_response::ServingStatus;

/// The service name that stands for the node itself.
pub(crate) const NODE: &str = "";

/// Whether each service is serving. Clones share the table.
#[derive(Clone)]
pub(crate) struct HealthTable(watch::Sender<HashMap<String, bool>>);

impl Default for HealthTable {
    fn default() -> Self {
        Self(watch::Sender::new([(NODE.to_owned(), true)].into()))
    }
}

impl HealthTable {
    pub fn set(&self, name: &str, is_serving: bool) {
        self.0.send_if_modified(|it| it.insert(name.to_owned(), is_serving) != Some(is_serving));
    }

    pub fn remove(&self, name: &str) {
        self.0.send_if_modified(|it| it.remove(name).is_some());
    }

    pub fn get(&self, name: &str) -> ServingStatus {
        match self.0.borrow().get(name) {
            Some(true) => ServingStatus::Serving,
            Some(false) => ServingStatus::NotServing,
            None => ServingStatus::ServiceUnknown,
        }
    }

    /// Returns the present status, and then each change. It goes on while the service is unknown.
    pub fn watch(&self, name: String) -> impl Stream<Item = ServingStatus> + use<> {
        let start = (self.clone(), self.0.subscribe(), name, None);
        futures_util::stream::unfold(start, async |(table, mut changes, name, last)| {
            loop {
                let status = table.get(&name);
                if last != Some(status) {
                    return Some((status, (table, changes, name, Some(status))));
                }
                changes.changed().await.ok()?;
            }
        })
    }
}
