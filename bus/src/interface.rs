//! Finds the network interface that the `bus.network` setting names, and detects its replacement.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs, UdpSocket};

use anyhow::{Context, Result, bail};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::{InterfaceFlags, if_nametoindex};
use nix::sys::socket::SockaddrStorage;
use tp_runtime::config::bus::{BusNetwork, network_number};

/// One IPv4 address of an interface.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Interface {
    pub name: String,
    /// The kernel's number for it, which changes if it is made again.
    index: u32,
    pub address: Ipv4Addr,
    mask: Ipv4Addr,
    /// What `ip address` shows as `brd`, if anything.
    broadcast: Option<Ipv4Addr>,
    is_up: bool,
}

impl Interface {
    /// This blocks while it looks up a host name.
    pub fn find(network: &BusNetwork) -> Result<Self> {
        let wanted = match network.routed_group() {
            Some(group) => routed(group)?.to_string(),
            None => network.interface.clone(),
        };
        choose(list()?, &wanted, look_up)
    }

    /// Whether this has been made again or has changed its address, or the routing table now sends
    /// `routed_group` another way. It looks up no name, since a running daemon must not block.
    pub fn has_successor(&self, routed_group: Option<Ipv4Addr>) -> bool {
        let all = list().unwrap_or_default();
        if let Some(group) = routed_group {
            let address = routed(group).ok();
            return all
                .iter()
                .any(|it| it.is_up && address == Some(it.address.into()) && it != self);
        }
        let is_alike = |it: &Self| it.name == self.name || it.network() == self.network();
        !all.iter().any(|it| *self == Self { is_up: true, ..it.clone() })
            && all.iter().any(|it| it.is_up && is_alike(it))
    }

    fn network(&self) -> Ipv4Addr {
        self.address & self.mask
    }

    pub fn broadcast(&self) -> Result<Ipv4Addr> {
        let all_hosts =
            (self.mask.to_bits().trailing_zeros() >= 2).then_some(self.address | !self.mask);
        let given = self.broadcast.filter(|it| *it != self.address && !it.is_unspecified());
        let name = &self.name;
        given.or(all_hosts).with_context(|| {
            format!(
                "interface {name} has no broadcast address; add a multicast group to bus.network"
            )
        })
    }
}

/// The address that the routing table would send to a group from. This sends nothing.
fn routed(group: Ipv4Addr) -> Result<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.connect((group, 1)).with_context(|| {
        format!("no route leads to the group {group}; name an interface in bus.network, as in \"eth0;{group}\"")
    })?;
    Ok(socket.local_addr()?.ip())
}

fn list() -> Result<Vec<Interface>> {
    let ipv4 = |it: Option<SockaddrStorage>| Some(it?.as_sockaddr_in()?.ip());
    let all = getifaddrs().context("cannot list the network interfaces")?.filter_map(|it| {
        Some(Interface {
            address: ipv4(it.address)?,
            mask: ipv4(it.netmask)?,
            broadcast: ipv4(it.broadcast),
            is_up: it.flags.contains(InterfaceFlags::IFF_UP),
            index: if_nametoindex(it.interface_name.as_str()).unwrap_or(0),
            name: it.interface_name,
        })
    });
    Ok(all.collect())
}

/// The IPv4 addresses of a host name. An interface that has no address yet is not taken for one.
fn look_up(name: &str) -> Vec<Ipv4Addr> {
    if if_nametoindex(name).is_ok() {
        return Vec::new();
    }
    let found = (name, 0).to_socket_addrs().into_iter().flatten();
    found.filter_map(|it| if let IpAddr::V4(ip) = it.ip() { Some(ip) } else { None }).collect()
}

/// Tries `wanted` as an interface name, an address or network number, and then a host name.
fn choose(
    all: Vec<Interface>,
    wanted: &str,
    look_up: impl FnOnce(&str) -> Vec<Ipv4Addr>,
) -> Result<Interface> {
    let (mut found, mut resolved) = (all.iter().find(|it| it.name == wanted), Vec::new());
    if let (None, Some(number)) = (found, network_number(wanted)) {
        found = all.iter().find(|it| it.address == number || it.network() == number);
    } else if found.is_none() {
        resolved = look_up(wanted);
        // A host's own name is often listed for loopback as well, which would reach no other host.
        let named = all.iter().filter(|it| resolved.contains(&it.address));
        found = named.min_by_key(|it| (it.address.is_loopback(), !it.is_up));
    }
    match found {
        Some(found) if found.is_up => Ok(found.clone()),
        Some(Interface { name, .. }) => {
            bail!("interface {name} is down; bring it up with `ip link set {name} up`")
        }
        None => {
            let known: Vec<_> =
                all.iter().take(20).map(|it| format!("{} ({})", it.name, it.address)).collect();
            let fault = match resolved.first() {
                Some(address) => {
                    format!("the host {wanted:?} is {address}, which no interface here has")
                }
                None => format!("there is no interface {wanted:?} with an IPv4 address"),
            };
            bail!("{fault}; set bus.network to one of: {}", known.join(", "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interface(name: &str, address: [u8; 4], bits: u32, is_up: bool) -> Interface {
        let mask = Ipv4Addr::from_bits(u32::MAX << (32 - bits));
        Interface {
            name: name.into(),
            index: 0,
            address: address.into(),
            mask,
            broadcast: None,
            is_up,
        }
    }

    fn hosts(name: &str) -> Vec<Ipv4Addr> {
        match name {
            "here" => vec![Ipv4Addr::LOCALHOST, [10, 0, 1, 7].into()],
            "there" => vec![[10, 0, 1, 8].into()],
            _ => Vec::new(),
        }
    }

    #[test]
    fn an_interface_is_found_by_name_address_network_or_host_and_a_fault_names_it() {
        let all = vec![
            interface("a", [10, 0, 1, 7], 24, true),
            interface("b", [10, 0, 2, 7], 32, false),
            interface("lo", [127, 0, 0, 1], 8, true),
        ];
        for wanted in ["a", "10.0.1.7", "10.0.1.0", "10.0.1", "here"] {
            assert_eq!(choose(all.clone(), wanted, hosts).unwrap(), all[0]);
        }
        assert_eq!(all[0].broadcast().unwrap(), Ipv4Addr::new(10, 0, 1, 255));
        assert!(all[1].broadcast().unwrap_err().to_string().contains("b has no broadcast"));
        assert!(choose(all.clone(), "b", hosts).unwrap_err().to_string().contains("b is down"));
        let foreign = choose(all.clone(), "there", hosts).unwrap_err().to_string();
        assert!(foreign.contains("\"there\" is 10.0.1.8"), "{foreign}");
        let unknown = choose(all, "c", hosts).unwrap_err().to_string();
        assert!(unknown.contains("\"c\"") && unknown.contains("a (10.0.1.7)"), "{unknown}");
    }
}
