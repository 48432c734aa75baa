//! The shared table of handles to the node's child monitors, for its streams, their gateways and
//! archivers, and its bus. The admin service, HTTP and systemd use it to collect status and to act on a stream.

use std::sync::{Arc, PoisonError, RwLock};

use futures_util::future::{OptionFuture, join_all, join4};

use crate::monitor_handle::{ArchiverHandle, BusHandle, GatewayHandle, StreamHandle};
use crate::{ArchiveStatus, GatewayStatus, NodeStatus, State, StreamStatus};

/// Clones share the table.
#[derive(Clone, Default)]
pub struct MonitorTable(Arc<RwLock<Handles>>);

#[derive(Clone, Default)]
pub struct Handles {
    /// In the order of the file.
    pub streams: Vec<StreamHandle>,
    pub gateways: Vec<GatewayHandle>,
    pub archivers: Vec<ArchiverHandle>,
    pub bus: Option<BusHandle>,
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

    pub fn archiver(&self, stream: &str) -> Option<ArchiverHandle> {
        self.handles().archivers.into_iter().find(|it| it.is_for(stream))
    }

    pub fn bus(&self) -> Option<BusHandle> {
        self.handles().bus
    }

    pub fn set(&self, handles: Handles) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = handles;
    }

    /// The status of one stream or of everything, with current stats from each child that
    /// answers soon.
    pub async fn status(&self, name: Option<&str>) -> NodeStatus {
        let Handles { streams, gateways, archivers, bus } = self.handles();
        let streams = streams.iter().filter(|stream| name.is_none_or(|name| stream.is_named(name)));
        let gateways = gateways.iter().filter(|it| name.is_none_or(|name| it.is_for(name)));
        let gateways = join_all(gateways.map(GatewayHandle::status));
        let archivers = archivers.iter().filter(|it| name.is_none_or(|name| it.is_for(name)));
        let archivers = join_all(archivers.map(ArchiverHandle::status));
        let bus =
            OptionFuture::from(bus.as_ref().filter(|_| name.is_none()).map(BusHandle::status));
        // All at once, so that several hung children cost no more time than one.
        let (mut streams, gateways, archivers, bus) =
            join4(join_all(streams.map(StreamHandle::status)), gateways, archivers, bus).await;
        add_gateways(&mut streams, gateways);
        add_archives(&mut streams, archivers);
        // Stale stats do not show how far behind a subscriber is now.
        for stream in streams.iter_mut().filter(|it| it.process.stale) {
            stream.stats.subscribers.iter_mut().for_each(|it| it.lag_known = false);
        }
        NodeStatus { streams, bus, ..NodeStatus::default() }
    }

    /// The present states, with whatever stats the children last gave.
    pub fn last_known(&self) -> NodeStatus {
        let Handles { streams, gateways, archivers, bus } = self.handles();
        let mut streams = Vec::from_iter(streams.iter().map(StreamHandle::last_known));
        add_gateways(&mut streams, gateways.iter().map(GatewayHandle::last_known));
        add_archives(&mut streams, archivers.iter().map(ArchiverHandle::last_known));
        let bus = bus.as_ref().map(BusHandle::last_known);
        NodeStatus { streams, bus, ..NodeStatus::default() }
    }

    /// Waits until no child now in the table is starting or restarting.
    pub async fn settled(&self) {
        let Handles { streams, gateways, archivers, bus } = self.handles();
        join_all(streams.iter().map(StreamHandle::settled)).await;
        join_all(gateways.iter().map(GatewayHandle::settled)).await;
        join_all(archivers.iter().map(ArchiverHandle::settled)).await;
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

/// A stuck archive makes its stream degraded, since the log then grows until the disk is full.
fn add_archives(streams: &mut [StreamStatus], archives: impl IntoIterator<Item = ArchiveStatus>) {
    for mut archive in archives {
        let Some(stream) = streams.iter_mut().find(|it| it.name == archive.stream) else {
            continue;
        };
        let why = archive.process.last_error.as_deref().unwrap_or_default();
        match (stream.process.state, archive.process.state) {
            (State::Standby, State::Running) => archive.process.state = State::Standby,
            (State::Running, state) if state.is_faulty() => {
                stream.process.state = State::Degraded;
                stream.process.set_error(format!("the archive is stuck: {why}"));
            }
            _ => {}
        }
        stream.archive = Some(archive);
    }
}
