//! Reads and prints the `bus` key of `ems.yaml`, which configures the node's bus daemon.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use tp_net::access::User;
use tp_runtime::config::bus::{
    BusKey, BusNetwork, BusSettings, DEFAULT_PORT, RELIABILITY_BYTES_RANGE, RELIABILITY_RANGE,
    RendezvousSettings,
};

use super::files::{self, FromFile};
use super::network::{self, Network, used_twice};
use super::rendezvous;
use super::routes::{self, RoutesConfig};
use super::section::{Error, Section};
use super::serde_keys::{self, keys, scalar};
use super::streams::{StreamConfig, port_owner};
use super::values::{self, show_duration, show_size, size};
use super::yaml::quote;

keys! {
    mod bus_keys for BusSettings {
        service: u16 = scalar(service) => |it| it.to_string();
        network: Option<BusNetwork> = scalar(|it| it.parse::<BusNetwork>().map(Some))
            => |it| it.map(quote).unwrap_or_default();
        ttl: u8 = scalar(ttl) => |it| it.to_string();
        reliability: Duration = scalar(reliability) => show_duration;
        reliability_bytes: u64 = scalar(|it| size(it, RELIABILITY_BYTES_RANGE)) => show_size;
        spin: Duration = scalar(spin) => |it| if it.is_zero() { "off".into() } else { show_duration(it) };
    }
}

/// The bus of a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BusConfig {
    /// `None` means the default port on `host`, or a free one if that is taken.
    pub listen: Option<SocketAddr>,
    pub settings: BusSettings,
    pub key_file: Option<FromFile<Vec<BusKey>>>,
    pub routes: RoutesConfig,
    pub rendezvous: Option<RendezvousSettings>,
}

impl BusConfig {
    /// Where its first daemon tries to listen.
    pub fn address(&self, host: IpAddr) -> SocketAddr {
        self.listen.unwrap_or(SocketAddr::new(host, DEFAULT_PORT))
    }

    /// What its key file holds.
    pub fn keys(&self) -> &[BusKey] {
        self.key_file.as_ref().map_or(&[], |it| &it.1)
    }

    /// Whether anyone on its network can read and forge its datagrams.
    pub fn is_exposed(&self) -> bool {
        self.settings.network.is_some() && self.key_file.is_none()
    }

    /// The keys whose values differ, of those that take a new daemon to apply.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let show = bus_keys::show;
        let mut keys = Vec::from_iter((self.listen != other.listen).then(|| "listen".to_owned()));
        keys.extend(serde_keys::differences(show(&self.settings), show(&other.settings)));
        keys.extend((self.routes.listen != other.routes.listen).then(|| "routes.listen".into()));
        keys.extend((self.rendezvous != other.rendezvous).then(|| "rendezvous".into()));
        keys
    }
}

pub fn read(
    top: &Section,
    folder: &Path,
    network: &Network,
    streams: &[StreamConfig],
    users: Option<&[User]>,
) -> Result<Option<BusConfig>, Error> {
    let Some(entry) = top.entry("bus") else { return Ok(None) };
    let section = top.section("bus")?;
    let settings = bus_keys::read(
        &section,
        &["listen", "keyFile", "routes", "rendezvous"],
        BusSettings::default(),
    )?;
    if settings.ttl > 1 && settings.network.as_ref().and_then(BusNetwork::send_group).is_none() {
        let advice =
            "only multicast can cross a router; add a group to bus.network, or remove this key";
        section.refuse("ttl", advice)?;
    }
    let port_owner = |address| port_owner(address, streams, network);
    let listener = |text: &str| {
        let address =
            network::listener(text, network.host, network::may_expose(top, network.insecure))?;
        port_owner(address).map_or(Ok(address), |owner| Err(used_twice(&owner)))
    };
    let listen = section.get("listen", listener)?;
    let key_file = section.entry("keyFile").map(|it| files::read(it, folder, read_keys));
    let (key_file, routes) = (key_file.transpose()?, RoutesConfig::default());
    let mut bus = BusConfig { listen, settings, key_file, routes, rendezvous: None };
    if bus.is_exposed() && !network.insecure && top.first_of(&["tls", "users"]).is_some() {
        let advice = "without a key, anyone on that network could read and forge the bus's \
                      messages, whatever \"tls\" and \"users\" say. Make one with `(umask 077; \
                      openssl rand -hex 32 > bus.key)`, copy it to every node, and add `keyFile: \
                      bus.key` to \"bus\"; or add `insecure: true` at the top level to do without";
        section.refuse("network", advice)?;
    }
    let context = routes::Context { folder, network, has_tls: top.entry("tls").is_some() };
    bus.routes = routes::read(&section, &context, |text| match listener(text)? {
        address if network::collide(address, bus.address(network.host)) => {
            Err(used_twice("the bus's programs (bus.listen)"))
        }
        address => Ok(address),
    })?;
    bus.rendezvous = rendezvous::read(&section, network, users, |address| {
        let own = [Some(bus.address(network.host)), bus.routes.listen];
        let is_own = own.into_iter().flatten().any(|it| network::collide(address, it));
        is_own
            .then(|| "the bus (bus.listen or bus.routes.listen)".into())
            .or_else(|| port_owner(address))
    })?;
    let Some(owner) = port_owner(bus.address(network.host)) else { return Ok(Some(bus)) };
    let message = format!(
        "the bus's port, {DEFAULT_PORT}, is used twice, also by {owner}; change that, or set bus.listen"
    );
    Err(Error::new(entry.at, message))
}

fn read_keys(path: &Path) -> Result<Vec<BusKey>, Box<dyn std::error::Error>> {
    Ok(BusKey::parse_file(&files::text(path)?)?)
}

fn service(text: &str) -> Result<u16, String> {
    let port = text.parse().ok().filter(|port| *port > 0);
    port.ok_or_else(|| "write a UDP port from 1 to 65535, the same on every node".to_owned())
}

fn ttl(text: &str) -> Result<u8, String> {
    let advice = "write a number from 1 to 255, which is one more than the routers to cross";
    text.parse().ok().filter(|ttl| *ttl > 0).ok_or_else(|| advice.to_owned())
}

fn spin(text: &str) -> Result<Duration, String> {
    let spin = if text == "off" { Duration::ZERO } else { values::duration(text)? };
    let advice = "write at most 1s, such as 100us, or off";
    Some(spin).filter(|it| *it <= Duration::from_secs(1)).ok_or_else(|| advice.to_owned())
}

fn reliability(text: &str) -> Result<Duration, String> {
    Some(values::duration(text)?).filter(|it| RELIABILITY_RANGE.contains(it)).ok_or_else(|| {
        let (least, most) = RELIABILITY_RANGE.into_inner();
        format!("it must be from {} to {}", show_duration(least), show_duration(most))
    })
}

/// A key that has no value to stand for its default is shown as a comment.
pub fn show(f: &mut fmt::Formatter<'_>, bus: &BusConfig, host: IpAddr) -> fmt::Result {
    let comment = if bus.listen.is_some() { "" } else { "# " };
    writeln!(f, "bus:\n  {comment}listen: {}", quote(bus.address(host)))?;
    bus_keys::show(&bus.settings).iter().try_for_each(|(key, value)| match (&**key, &**value) {
        ("network", "") => writeln!(f, "  # no network, so nothing leaves this host"),
        _ => writeln!(f, "  {key}: {value}"),
    })?;
    match &bus.key_file {
        Some((path, _)) => writeln!(f, "  keyFile: {}", quote(path.display())),
        None if bus.is_exposed() => writeln!(f, "  # no keyFile, so datagrams are not encrypted"),
        None => Ok(()),
    }?;
    bus.rendezvous.iter().try_for_each(|it| f.write_str(&rendezvous::show(it)))
}
