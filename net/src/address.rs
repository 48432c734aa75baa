//! Parses `HOST:PORT`. Every address in a flag, a variable or `ems.yaml` goes through here.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

const MAX_NAME_BYTES: usize = 253;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    /// As written, less any brackets, since a certificate for `localhost` may not cover
    /// `127.0.0.1`.
    pub host: String,
    pub port: u16,
}

/// Why some text is not an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("it looks like a URL")]
    Url,
    #[error("it has no host")]
    NoHost,
    #[error("it has no port")]
    NoPort,
    #[error("an IPv6 host needs brackets, as in [::1]:7300")]
    NoBrackets,
    #[error("its host is not a name or an IP address")]
    BadHost,
    #[error("its port is not a number from 1 to 65535")]
    BadPort,
}

impl HostPort {
    /// Parses an address to connect to. With a `default_port`, a host alone will do.
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, AddressError> {
        let (host, port) = Self::split(text)?;
        let port = port.or(default_port).ok_or(AddressError::NoPort)?;
        match (host, port) {
            ("", _) => Err(AddressError::NoHost),
            (_, 0) => Err(AddressError::BadPort),
            _ => Ok(Self { host: host.to_owned(), port }),
        }
    }

    /// Checks and separates the two parts. The host may be empty, and the port may be absent or 0.
    pub fn split(text: &str) -> Result<(&str, Option<u16>), AddressError> {
        if text.contains(['/', '@', '?', '#']) {
            return Err(AddressError::Url);
        }
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            // `::1` can only be a host, but `::1:7400` could be a host or `::1` with a port.
            Some((host, _)) if parse_ip(text).is_some() && parse_ip(host).is_none() => {
                return Ok((text, None));
            }
            Some((host, port)) => (host, Some(port)),
            None => (text, None),
        };
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            // A link-local address may name its interface.
            Some(inner) if inner.split('%').next().and_then(parse_ip).is_some() => inner,
            None if host.contains(':') => return Err(AddressError::NoBrackets),
            None if host.is_empty() || is_name_or_ipv4(host) => host,
            _ => return Err(AddressError::BadHost),
        };
        Ok((host, port.map(str::parse).transpose().map_err(|_| AddressError::BadPort)?))
    }

    /// The host's IP address, if that is known without a lookup.
    pub fn ip(&self) -> Option<IpAddr> {
        parse_ip(&self.host).map(|ip| ip.to_canonical())
    }

    pub fn is_loopback(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_loopback())
    }
}

/// Parses an IP address, with or without brackets, or `localhost`.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    if text.eq_ignore_ascii_case("localhost") {
        return Some(Ipv4Addr::LOCALHOST.into());
    }
    text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text).parse().ok()
}

/// The resolver would take a port alone, or a part of an IPv4 address, for a whole address.
fn is_name_or_ipv4(host: &str) -> bool {
    if host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return host.parse::<Ipv4Addr>().is_ok();
    }
    host.len() <= MAX_NAME_BYTES
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv6_address_needs_brackets_wherever_it_could_end_in_a_port() {
        for port in [None, Some(7311)] {
            assert_eq!(HostPort::parse("::1:7400", port), Err(AddressError::NoBrackets));
        }
        for text in ["[::1]", "::1"] {
            assert_eq!(HostPort::parse(text, Some(7311)).unwrap().to_string(), "[::1]:7311");
        }
        assert_eq!(HostPort::parse("7400", Some(7311)), Err(AddressError::BadHost));
    }
}
