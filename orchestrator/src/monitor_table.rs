//! The shared table of handles to the node's child monitors, for its streams, their gateways and its
//! bus. The admin service, HTTP and systemd use it to collect status and to act on a stream.

use std::sync::{Arc, PoisonError, RwLock};

use futures_util::future::{OptionFuture, join_all, join3};

use crate::monitor_handle::{BusHandle, GatewayHandle, StreamHandle};
use crate::{GatewayStatus, NodeStatus, State, StreamStatus};

/// Clones share the table.
#[derive(Clone, Default)]
pub struct MonitorTable(Arc<RwLock<Handles>>);

#[derive(Clone, Default)]
struct Handles {
    /// In the order of the file.
    streams: Vec<StreamHandle>,
    gateways: Vec<GatewayHandle>,
    bus: Option<BusHandle>,
}

impl MonitorTable {
    fn handles(&self) -> Handles {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn stream(&self, name: &str) -> Option<StreamHandle> {
        self.handles().streams.into_iter().find(|stream| stream.is_named(name))
    }

    pub fn gateway(&self, stream: &str) -> Option<GatewayHandle> {
        self.handles().gateways.into_iter().find(|it| it.is_for(stream))
    }

    pub fn bus(&self) -> Option<BusHandle> {
        self.handles().bus
    }

    pub fn set(
        &self,
        streams: Vec<StreamHandle>,
        gateways: Vec<GatewayHandle>,
        bus: Option<BusHandle>,
    ) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) =
            Handles { streams, gateways, bus };
    }

    /// The status of one stream or of everything, with current stats from each child that
    /// answers soon.
    pub async fn status(&self, name: Option<&str>) -> NodeStatus {
        let Handles { streams, gateways, bus } = self.handles();
        let streams = streams.iter().filter(|stream| name.is_none_or(|name| stream.is_named(name)));
        let gateways = gateways.iter().filter(|it| name.is_none_or(|name| it.is_for(name)));
        let gateways = join_all(gateways.map(GatewayHandle::status));
        let bus =
            OptionFuture::from(bus.as_ref().filter(|_| name.is_none()).map(BusHandle::status));
        // All at once, so that several hung children cost no more time than one.
        let (mut streams, gateways, bus) =
            join3(join_all(streams.map(StreamHandle::status)), gateways, bus).await;
        add_gateways(&mut streams, gateways);
        // Stale stats do not show how far behind a subscriber is now.
        for stream in streams.iter_mut().filter(|it| it.process.stale) {
            stream.stats.subscribers.iter_mut().for_each(|it| it.lag_known = false);
        }
        NodeStatus { streams, bus, ..NodeStatus::default() }
    }

    /// The present states, with whatever stats the children last gave.
    pub fn last_known(&self) -> NodeStatus {
        let Handles { streams, gateways, bus } = self.handles();
        let mut streams = Vec::from_iter(streams.iter().map(StreamHandle::last_known));
        add_gateways(&mut streams, gateways.iter().map(GatewayHandle::last_known));
        let bus = bus.as_ref().map(BusHandle::last_known);
        NodeStatus { streams, bus, ..NodeStatus::default() }
    }

    /// Waits until no child now in the table is starting or restarting.
    pub async fn settled(&self) {
        let Handles { streams, gateways, bus } = self.handles();
        join_all(streams.iter().map(StreamHandle::settled)).await;
        join_all(gateways.iter().map(GatewayHandle::settled)).await;
        OptionFuture::from(bus.as_ref().map(BusHandle::settled)).await;
    }
}

fn add_gateways(streams: &mut [StreamStatus], gateways: impl IntoIterator<Item = GatewayStatus>) {
    for mut gateway in gateways {
        let Some(stream) = streams.iter_mut().find(|it| it.name == gateway.stream) else {
            continue;
        };
        // A standby's gateway keeps its port closed.
        if (stream.process.state, gateway.process.state) == (State::Standby, State::Running) {
            (gateway.process.state, gateway.process.endpoint) = (State::Standby, None);
        }
        stream.kdb = Some(gateway);
    }
}
