//! The shared table of handles to the node's child monitors, one for each stream and one for the
//! bus. The admin service, HTTP and systemd use it to collect status and to act on a stream.

use std::sync::{Arc, PoisonError, RwLock};

use futures_util::future::{OptionFuture, join, join_all};

use crate::NodeStatus;
use crate::monitor_handle::{BusHandle, StreamHandle};

/// Clones share the table.
#[derive(Clone, Default)]
pub struct MonitorTable(Arc<RwLock<Handles>>);

#[derive(Clone, Default)]
struct Handles {
    /// In the order of the file.
    streams: Vec<StreamHandle>,
    bus: Option<BusHandle>,
}

impl MonitorTable {
    fn handles(&self) -> Handles {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn stream(&self, name: &str) -> Option<StreamHandle> {
        self.handles().streams.into_iter().find(|stream| stream.is_named(name))
    }

    pub fn bus(&self) -> Option<BusHandle> {
        self.handles().bus
    }

    pub fn set(&self, streams: Vec<StreamHandle>, bus: Option<BusHandle>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Handles { streams, bus };
    }

    /// The status of one stream or of everything, with current stats from each child that
    /// answers soon.
    pub async fn status(&self, name: Option<&str>) -> NodeStatus {
        let Handles { streams, bus } = self.handles();
        let streams = streams.iter().filter(|stream| name.is_none_or(|name| stream.is_named(name)));
        let bus =
            OptionFuture::from(bus.as_ref().filter(|_| name.is_none()).map(BusHandle::status));
        // All at once, so that several hung children cost no more time than one.
        let (mut streams, bus) = join(join_all(streams.map(StreamHandle::status)), bus).await;
        // Stale stats do not show how far behind a subscriber is now.
        for stream in streams.iter_mut().filter(|it| it.process.stale) {
            stream.stats.subscribers.iter_mut().for_each(|it| it.lag_known = false);
        }
        NodeStatus { streams, bus, ..NodeStatus::default() }
    }

    /// The present states, with whatever stats the children last gave.
    pub fn last_known(&self) -> NodeStatus {
        let Handles { streams, bus } = self.handles();
        let streams = streams.iter().map(StreamHandle::last_known).collect();
        let bus = bus.as_ref().map(BusHandle::last_known);
        NodeStatus { streams, bus, ..NodeStatus::default() }
    }

    /// Waits until no child now in the table is starting or restarting.
    pub async fn settled(&self) {
        let Handles { streams, bus } = self.handles();
        join_all(streams.iter().map(StreamHandle::settled)).await;
        OptionFuture::from(bus.as_ref().map(BusHandle::settled)).await;
    }
}
