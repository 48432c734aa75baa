//! Defines the `bus` settings of `ems.yaml`, with defaults and bounds, and parses `bus.network`.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The default of both `service` and the port of `listen`.
pub const DEFAULT_PORT: u16 = 7310;

/// The default of both `listen` and `service` under `rendezvous`.
pub const RENDEZVOUS_PORT: u16 = 7500;

pub const RELIABILITY_RANGE: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3600);
pub const RELIABILITY_BYTES_RANGE: RangeInclusive<u64> = 1 << 20..=1 << 40;

/// Each group has a socket of its own.
const MAX_GROUPS: usize = 32;

const MAX_HOST_NAME_BYTES: usize = 253;

/// Each field is the key of the same name under `bus` in `ems.yaml`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BusSettings {
    /// The UDP port.
    pub service: u16,
    /// With `None`, nothing leaves the host.
    pub network: Option<BusNetwork>,
    /// The time to live of multicast datagrams. With 1, they cross no router.
    pub ttl: u8,
    /// How long datagrams are kept for repairs, and up to what size.
    pub reliability: Duration,
    pub reliability_bytes: u64,
    /// How long the daemon polls a local program's shared memory before it sleeps.
    pub spin: Duration,
}

impl Default for BusSettings {
    fn default() -> Self {
        let (reliability, reliability_bytes) = (Duration::from_secs(60), 256 << 20);
        let spin = Duration::ZERO;
        Self { service: DEFAULT_PORT, network: None, ttl: 1, reliability, reliability_bytes, spin }
    }
}

/// `bus.rendezvous`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RendezvousSettings {
    pub listen: SocketAddr,
    /// The only service that a program may ask for.
    pub service: u16,
    /// Whose grant every program gets, on a node with users.
    pub user: Option<String>,
}

/// A secret that the daemons of a network share. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BusKey([u8; 32]);

impl BusKey {
    pub fn reveal(&self) -> &[u8] {
        &self.0
    }

    /// Reads a key file: the key to send with, and perhaps a second that is also accepted.
    pub fn parse_file(text: &str) -> Result<Vec<Self>, &'static str> {
        let keys: Vec<_> =
            text.split_whitespace().take(3).map(str::parse).collect::<Result<_, _>>()?;
        (1..=2).contains(&keys.len()).then_some(keys).ok_or(KEY_ADVICE)
    }
}

const KEY_ADVICE: &str = "the file must hold a key of 64 hexadecimal digits, or two on a line \
                          each; make one with `openssl rand -hex 32`";

impl FromStr for BusKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = data_encoding::HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok();
        bytes.and_then(|it| it.try_into().ok()).map(Self).ok_or(KEY_ADVICE)
    }
}

impl fmt::Debug for BusKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BusKey(..)")
    }
}

/// `interface;group[,group…][;send address]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BusNetwork {
    /// An interface's name or address, a network's number, or a host name. If empty, the routing
    /// table chooses.
    pub interface: String,
    /// With none, it listens to broadcasts.
    pub groups: Vec<Ipv4Addr>,
    /// The default is the first group, or else broadcast.
    pub send: Option<Ipv4Addr>,
}

impl BusNetwork {
    /// The group that it sends to, unless it broadcasts.
    pub fn send_group(&self) -> Option<Ipv4Addr> {
        self.send.or(self.groups.first().copied())
    }

    /// The group whose route picks the interface, if none is named.
    pub fn routed_group(&self) -> Option<Ipv4Addr> {
        self.send_group().filter(|_| self.interface.is_empty())
    }
}

/// Reads an address, or a network's number that leaves out its last zeros, such as `10.9.0`.
pub fn network_number(text: &str) -> Option<Ipv4Addr> {
    let missing = 3_usize.checked_sub(text.matches('.').count())?;
    format!("{text}{}", ".0".repeat(missing)).parse().ok()
}

/// Whether some host could have an interface that this names.
fn may_name_interface(text: &str) -> bool {
    if text.bytes().all(|it| it.is_ascii_digit() || it == b'.') {
        let is_unicast = |it: Ipv4Addr| !it.is_multicast() && !it.is_broadcast();
        return network_number(text).is_some_and(is_unicast);
    }
    let is_forbidden = |it: char| it.is_whitespace() || it.is_control() || ",/".contains(it);
    text.len() <= MAX_HOST_NAME_BYTES && !text.contains(is_forbidden)
}

impl FromStr for BusNetwork {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write \"eth0;239.1.1.1\" for multicast, or \"eth0\" for broadcast";
        let mut parts = text.split(';').map(str::trim);
        let [interface, listed, send] = [(); 3].map(|()| parts.next().unwrap_or(""));
        if parts.next().is_some() {
            return Err(format!("it has more than three parts; {FORM}"));
        }
        let is_routed = interface.is_empty() && !listed.is_empty();
        if !is_routed && !may_name_interface(interface) {
            return Err(format!(
                "{interface:?} is not an interface's name or address, a network's number or a host name; {FORM}"
            ));
        }
        let mut groups = Vec::new();
        for text in listed.split(',').map(str::trim).filter(|_| !listed.is_empty()) {
            let group = group(text)?;
            if groups.contains(&group) || groups.len() == MAX_GROUPS {
                return Err(format!(
                    "{group} is one too many; list up to {MAX_GROUPS} groups, each once"
                ));
            }
            groups.push(group);
        }
        let send = (!send.is_empty()).then(|| group(send)).transpose()?;
        Ok(Self { interface: interface.to_owned(), groups, send })
    }
}

fn group(text: &str) -> Result<Ipv4Addr, String> {
    text.parse().ok().filter(Ipv4Addr::is_multicast).ok_or_else(|| {
        format!(
            "{text:?} is not an IPv4 multicast group; use one in 239.0.0.0/8, such as 239.1.1.1"
        )
    })
}

impl fmt::Display for BusNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups: Vec<_> = self.groups.iter().map(Ipv4Addr::to_string).collect();
        let send = self.send.map(|send| send.to_string()).unwrap_or_default();
        f.write_str(format!("{};{};{send}", self.interface, groups.join(",")).trim_end_matches(';'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_network_is_read_and_shown_and_a_fault_is_named() {
        for text in
            ["eth0", "10.0.0.0;239.1.1.1", ";239.1.1.1,239.1.1.2;239.1.1.3", "lo;;239.1.1.1"]
        {
            assert_eq!(text.parse::<BusNetwork>().unwrap().to_string(), text);
        }
        assert_eq!(
            " eth0 ; 239.1.1.1 ;".parse::<BusNetwork>().unwrap().to_string(),
            "eth0;239.1.1.1"
        );
        for (text, named) in [
            ("", "\"\" is not an interface"),
            ("239.1.1.1", "\"239.1.1.1\" is not an interface"),
            ("239.1", "is not an interface"),
            ("10.9.300", "is not an interface"),
            ("10.9.0.0.1;239.1.1.1", "is not an interface"),
            ("10..9", "is not an interface"),
            ("eth0,239.1.1.1", "is not an interface"),
            ("eth0;10.1.1.1", "\"10.1.1.1\" is not an IPv4 multicast"),
            ("eth0;239.1.1.1;ff02::1", "\"ff02::1\" is not"),
            ("eth0;239.1.1.1,239.1.1.1", "239.1.1.1 is one too many"),
            ("a;239.1.1.1;239.1.1.1;b", "three parts"),
        ] {
            let error = text.parse::<BusNetwork>().unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }
}
