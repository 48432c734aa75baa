//! The bridge between the bus and streams: it captures bus subjects into streams, and republishes
//! streams on the bus.
//!
//! The daemon does both as an ordinary client of its node's streams, with a task for each.

mod capture;
mod losses;
mod republish;
mod stall;

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Result;
use tokio::task::JoinSet;
use tp_client::Client;
use tp_net::access::Security;
use tp_net::{Credentials, PinnedCertificates};
use tp_proto::bus::BUS_NAME;
use tp_proto::bus::stats::BridgeStats;
use tp_runtime::config::forwarding::BridgeSettings;

use self::capture::Capture;
use self::losses::Cause;
use self::republish::Republish;
use crate::context::DaemonContext;

pub(crate) struct Bridge {
    context: Rc<DaemonContext>,
    /// Absent on a node without TLS.
    certificates: Option<PinnedCertificates>,
    streams: BTreeMap<String, StreamBridge>,
    /// The capture tasks, which outlive their settings until they have stored what they hold.
    capturing: JoinSet<()>,
}

#[derive(Default)]
struct StreamBridge {
    capture: Option<Capture>,
    republish: Option<Republish>,
}

impl Bridge {
    pub fn start(
        context: Rc<DaemonContext>,
        settings: Option<BridgeSettings>,
        security: &Security,
        is_restart: bool,
    ) -> Result<Self> {
        let certificates = security.tls.as_ref().map(|_| PinnedCertificates::default());
        let (streams, capturing) = Default::default();
        let mut bridge = Self { context, certificates, streams, capturing };
        bridge.update_security(security)?;
        bridge.configure(settings.clone())?;
        let streams = settings.iter().flat_map(|it| &it.streams);
        for stream in streams.filter(|it| (is_restart || it.had_log) && !it.is_replicated) {
            let capture = bridge.streams.get(&stream.name).and_then(|it| it.capture.as_ref());
            capture.inspect(|it| it.lose(Cause::Downtime, None));
            if is_restart && stream.republish {
                republish::report_loss(&bridge.context, &stream.name, "downtime", None);
            }
        }
        Ok(bridge)
    }

    /// Starts, changes and ends captures and republishers, without disturbing the others.
    pub fn configure(&mut self, settings: Option<BridgeSettings>) -> Result<()> {
        let mut before = std::mem::take(&mut self.streams);
        while self.capturing.try_join_next().is_some() {}
        let Some(BridgeSettings { discovery, token, streams }) = settings else { return Ok(()) };
        let mut credentials = Credentials::default();
        // The token goes only to this node, which has TLS unless its file says `insecure`.
        (credentials.token, credentials.insecure) = (Some(token), true);
        if let Some(certificates) = &self.certificates {
            credentials.trust_pinned(certificates)?;
        }
        let client = Client::new(&discovery)?.label(BUS_NAME).credentials(credentials);
        for stream in streams {
            let StreamBridge { mut capture, mut republish } =
                before.remove(&stream.name).unwrap_or_default();
            capture.take_if(|_| stream.capture.is_empty());
            if capture.is_none() && !stream.capture.is_empty() {
                let (context, tasks) = (self.context.clone(), &mut self.capturing);
                let handle = Capture::start(context, &stream.name, client.clone(), tasks)?;
                if stream.is_replicated {
                    handle.lose(Cause::Takeover, None);
                }
                capture = Some(handle);
            }
            capture.iter_mut().try_for_each(|it| it.set_filters(&stream.capture))?;
            if stream.is_replicated && stream.republish && republish.is_none() {
                republish::report_takeover(&self.context, &stream.name);
            }
            republish = stream.republish.then(|| {
                republish.unwrap_or_else(|| Republish::start(&self.context, &client, &stream.name))
            });
            self.streams.insert(stream.name, StreamBridge { capture, republish });
        }
        Ok(())
    }

    /// Trusts the node's new certificate, if it has one.
    pub fn update_security(&mut self, security: &Security) -> Result<()> {
        let both = self.certificates.as_ref().zip(security.tls.as_ref());
        Ok(both.map_or(Ok(()), |(certificates, identity)| certificates.add(identity))?)
    }

    /// Reports the losses since the last call. Call it every second.
    pub fn tick(&self) {
        self.streams.values().flat_map(|it| &it.capture).for_each(Capture::tick);
        self.streams.values().flat_map(|it| &it.republish).for_each(Republish::tick);
    }

    pub fn stats(&self) -> Vec<BridgeStats> {
        let describe = |(name, bridge): (&String, &StreamBridge)| BridgeStats {
            name: name.clone(),
            capture: bridge.capture.as_ref().map(Capture::stats),
            republish: bridge.republish.as_ref().map(Republish::stats),
        };
        self.streams.iter().map(describe).collect()
    }

    /// Gives the captures a short while to store what they hold.
    pub async fn stop(mut self) {
        self.streams.clear();
        self.capturing.join_all().await;
    }
}
