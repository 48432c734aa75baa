//! The `bus` key.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use tp_runtime::config::bus::{
    BusNetwork, BusSettings, DEFAULT_PORT, RELIABILITY_BYTES_RANGE, RELIABILITY_RANGE,
};

use super::network::{self, Network};
use super::routes::{self, RoutesConfig};
use super::section::{Problem, Section};
use super::values::{self, show_duration, show_size};
use super::{StreamConfig, scalar};

const KEYS: &[&str] =
    &["listen", "service", "network", "ttl", "reliability", "reliabilityBytes", "routes"];

/// The bus of a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BusConfig {
    /// `None` means the default port on `host`, or a free one if that is taken.
    pub listen: Option<SocketAddr>,
    pub settings: BusSettings,
    pub routes: RoutesConfig,
}

impl BusConfig {
    /// Where its first daemon tries to listen.
    pub fn address(&self, host: IpAddr) -> SocketAddr {
        self.listen.unwrap_or(SocketAddr::new(host, DEFAULT_PORT))
    }

    /// The keys whose values differ, of those that only a new daemon takes up.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let (ours, theirs) = (&self.settings, &other.settings);
        let keys = [
            ("listen", self.listen != other.listen),
            ("service", ours.service != theirs.service),
            ("network", ours.network != theirs.network),
            ("ttl", ours.ttl != theirs.ttl),
            ("reliability", ours.reliability != theirs.reliability),
            ("reliabilityBytes", ours.reliability_bytes != theirs.reliability_bytes),
            ("routes.listen", self.routes.listen != other.routes.listen),
        ];
        keys.into_iter().filter(|it| it.1).map(|it| it.0).collect()
    }
}

pub fn read(
    top: &Section,
    folder: &Path,
    network: &Network,
    streams: &[StreamConfig],
) -> Result<Option<BusConfig>, Problem> {
    let Some(entry) = top.entry("bus") else { return Ok(None) };
    let section = top.section("bus")?;
    section.allow(KEYS)?;
    let user_of = |address| {
        let clashes = |port| network::collide(address, SocketAddr::new(network.host, port));
        let stream = streams.iter().find(|stream| stream.port.is_some_and(clashes));
        let stream = stream.map(|stream| format!("stream {:?}", stream.name));
        stream.or_else(|| network.user_of(address).map(str::to_owned))
    };
    let listener = |text: &str| {
        let address =
            network::listener(text, network.host, network::may_expose(top, network.insecure))?;
        user_of(address).map_or(Ok(address), |user| Err(used_twice(&user)))
    };
    let listen = section.get("listen", listener)?;
    let (size, default) =
        (|it: &str| values::size(it, RELIABILITY_BYTES_RANGE), BusSettings::default());
    let bus_network = section.get("network", str::parse::<BusNetwork>)?;
    let settings = BusSettings {
        service: section.get("service", service)?.unwrap_or(default.service),
        ttl: section.get("ttl", |text| ttl(text, bus_network.as_ref()))?.unwrap_or(default.ttl),
        network: bus_network,
        reliability: section.get("reliability", reliability)?.unwrap_or(default.reliability),
        reliability_bytes: section
            .get("reliabilityBytes", size)?
            .unwrap_or(default.reliability_bytes),
    };
    let mut bus = BusConfig { listen, settings, routes: RoutesConfig::default() };
    let context = routes::Context { folder, network, has_tls: top.entry("tls").is_some() };
    bus.routes = routes::read(&section, &context, |text| match listener(text)? {
        address if network::collide(address, bus.address(network.host)) => {
            Err(used_twice("the bus's programs (bus.listen)"))
        }
        address => Ok(address),
    })?;
    let Some(user) = user_of(bus.address(network.host)) else { return Ok(Some(bus)) };
    let message = format!(
        "the bus's port, {DEFAULT_PORT}, is used twice, also by {user}; change that, or set bus.listen"
    );
    Err(Problem { at: entry.at, message })
}

fn used_twice(user: &str) -> String {
    format!("this port is used twice, also by {user}; change one of them")
}

fn service(text: &str) -> Result<u16, String> {
    let port = text.parse().ok().filter(|port| *port > 0);
    port.ok_or_else(|| "write a UDP port from 1 to 65535, the same on every node".to_owned())
}

fn ttl(text: &str, network: Option<&BusNetwork>) -> Result<u8, String> {
    match text.parse::<u8>() {
        Ok(2..) if network.and_then(BusNetwork::send_group).is_none() => {
            Err("only multicast can cross a router; add a group to bus.network, or remove this key"
                .to_owned())
        }
        Ok(ttl @ 1..) => Ok(ttl),
        _ => {
            Err("write a number from 1 to 255, which is one more than the routers to cross"
                .to_owned())
        }
    }
}

fn reliability(text: &str) -> Result<Duration, String> {
    Some(values::duration(text)?).filter(|it| RELIABILITY_RANGE.contains(it)).ok_or_else(|| {
        let (least, most) = RELIABILITY_RANGE.into_inner();
        format!("it must be from {} to {}", show_duration(least), show_duration(most))
    })
}

/// A key that has no value to stand for its default is shown as a comment.
pub fn show(f: &mut fmt::Formatter<'_>, bus: &BusConfig, host: IpAddr) -> fmt::Result {
    let BusSettings { service, network, ttl, reliability, reliability_bytes } = &bus.settings;
    let mark = if bus.listen.is_some() { "" } else { "# " };
    writeln!(f, "bus:\n  {mark}listen: {}\n  service: {service}", scalar(bus.address(host)))?;
    match network {
        Some(network) => writeln!(f, "  network: {}", scalar(network))?,
        None => writeln!(f, "  # no network, so nothing leaves this host")?,
    }
    writeln!(f, "  ttl: {ttl}")?;
    writeln!(f, "  reliability: {}", show_duration(*reliability))?;
    writeln!(f, "  reliabilityBytes: {}", show_size(*reliability_bytes))
}
