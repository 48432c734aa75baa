//! A neighbour's address, and what can be told of it without looking its name up.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use tp_runtime::config::forwarding::DEFAULT_ROUTE_PORT;

use super::network::{self, Network};

/// It displays as `HOST:PORT`.
pub struct Address {
    /// As written, since a certificate may be for `localhost` and not for `127.0.0.1`.
    host: String,
    port: u16,
}

impl Address {
    fn ip(&self) -> Option<IpAddr> {
        network::ip(&self.host).ok().map(|ip| ip.to_canonical())
    }

    pub fn is_loopback(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_loopback())
    }

    fn has_host(&self, host: &str) -> bool {
        let is_same_ip = network::ip(host).is_ok_and(|ip| Some(ip.to_canonical()) == self.ip());
        is_same_ip || self.host.eq_ignore_ascii_case(host)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.port == other.port && self.has_host(&other.host)
    }

    /// Whether this is plainly one of the node's own listeners.
    pub fn reaches(&self, listener: SocketAddr, node: &Network) -> bool {
        let (bound, host) = (listener.ip().to_canonical(), node.host.to_canonical());
        let takes = |ip: IpAddr| {
            let is_own = ip.is_loopback() || ip == host;
            ip == bound || (bound.is_unspecified() && is_own && (ip.is_ipv4() || bound.is_ipv6()))
        };
        let is_advertised = node.advertise.as_ref().is_some_and(|name| self.has_host(name));
        self.port == listener.port()
            && (self.ip().is_some_and(takes) || (is_advertised && takes(host)))
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = match text.rsplit_once(':').filter(|_| network::ip(text).is_err()) {
            Some((host, port)) if host.starts_with('[') || !host.contains(':') => {
                (host, port.parse().ok().filter(|port| *port > 0))
            }
            _ => (text, Some(DEFAULT_ROUTE_PORT)),
        };
        // The resolver would take a port alone, or a part of an IPv4 address, for a whole address.
        let is_number = host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let host =
            network::advertised(host).ok().filter(|it| !is_number || network::ip(it).is_ok());
        host.zip(port).map(|(host, port)| Self { host, port }).ok_or_else(|| {
            format!(
                "write the other daemon's HOST:PORT, such as london:{DEFAULT_ROUTE_PORT} or \
                 \"[::1]:{DEFAULT_ROUTE_PORT}\", or its host alone for that port"
            )
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
