//! Reads the keys of `ems.yaml` that say where a node listens and which address it gives clients.
//! A listener beyond loopback is refused unless the file has `tls` and `users`, or `insecure`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tp_net::{HostPort, parse_ip};

use super::section::{Error, Section};
use super::serde_keys::{keys, list};
use super::values;

const DISCOVERY_PORT: u16 = 7300;
const HTTP_PORT: u16 = 7380;
const HTTP_OWNER: &str = "the status page (http.listen)";

/// The top-level keys about addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    /// Every listener's default address.
    pub host: IpAddr,
    /// The name or address that discovery gives out in place of `host`.
    pub advertise: Option<String>,
    pub discovery: SocketAddr,
    /// Where the status page, the metrics and the health check are served.
    pub http: SocketAddr,
    /// The file does not set `http.listen`.
    pub http_is_default: bool,
    /// The other sites whose pages may read streams over HTTP.
    pub allow_origins: Vec<String>,
    pub insecure: bool,
}

#[derive(Default)]
struct Sites {
    allow_origins: Vec<String>,
}

keys! {
    mod site_keys for Sites {
        allow_origins: Vec<String> = list("[\"https://desk.example.com\"]", 64, check_origin);
    }
}

/// It must be as a browser sends it.
fn check_origin(text: &str) -> Result<(), String> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || ".-_:[]".contains(it);
    let is_site = [("https://", ":443"), ("http://", ":80")].iter().any(|(scheme, usual)| {
        let host = text.strip_prefix(scheme).unwrap_or_default();
        !host.is_empty() && host.chars().all(is_plain) && !host.ends_with(usual)
    });
    let advice = "write a scheme, a host and any unusual port, with no path or wildcard, such as \
                  https://desk.example.com";
    is_site.then_some(()).ok_or_else(|| advice.to_owned())
}

impl Network {
    pub(super) fn read(top: &Section) -> Result<Self, Error> {
        let insecure = top.get("insecure", values::flag)?.unwrap_or(false);
        let may_expose = may_expose(top, insecure);
        let advertise = top.get("advertise", advertised)?;
        let host =
            top.get("host", |text| check_host(ip(text)?, may_expose, advertise.is_some()))?;
        let host = host.unwrap_or(Ipv4Addr::LOCALHOST.into());

        let listen = |key, (other, taken): (&str, Option<SocketAddr>)| {
            let section = top.section(key)?;
            section.allow(if key == "http" { &["listen", "allowOrigins"] } else { &["listen"] })?;
            section.get("listen", |text| match listener(text, host, may_expose)? {
                address if taken.is_some_and(|taken| collide(address, taken)) => {
                    Err(used_twice(other))
                }
                address => Ok(address),
            })
        };
        // A clash is reported at a key that the file has.
        let default_http = SocketAddr::new(host, HTTP_PORT);
        let http_is_default = top.section("http")?.entry("listen").is_none();
        let discovery = listen("discovery", (HTTP_OWNER, http_is_default.then_some(default_http)))?;
        let discovery = discovery.unwrap_or(SocketAddr::new(host, DISCOVERY_PORT));
        let http = listen("http", ("discovery", Some(discovery)))?.unwrap_or(default_http);
        let Sites { allow_origins } =
            site_keys::read(&top.section("http")?, &["listen"], Sites::default())?;
        Ok(Self { host, advertise, discovery, http, http_is_default, allow_origins, insecure })
    }

    /// The `HOST:PORT` at which clients reach a worker.
    pub fn endpoint(&self, port: u16) -> String {
        let host = self.advertise.clone().unwrap_or_else(|| self.host.to_string());
        HostPort { host, port }.to_string()
    }

    /// The `HOST:PORT` at which clients reach a listener. `advertise` applies only to a listener on
    /// `host` or on a wildcard address.
    pub fn endpoint_of(&self, listener: SocketAddr) -> String {
        let ip = listener.ip();
        if is_wildcard(ip) && ip.is_ipv4() && self.host.is_ipv6() && self.advertise.is_none() {
            format!("{}:{}", Ipv4Addr::LOCALHOST, listener.port())
        } else if is_wildcard(ip) || ip == self.host {
            self.endpoint(listener.port())
        } else {
            listener.to_string()
        }
    }

    /// Which of the supervisor's listeners a child at this address would collide with.
    pub(super) fn port_owner(&self, child: SocketAddr) -> Option<&'static str> {
        let listeners = [("discovery", self.discovery), (HTTP_OWNER, self.http)];
        listeners.into_iter().find(|(_, its)| collide(child, *its)).map(|(owner, _)| owner)
    }
}

/// Whether the file lets a listener be beyond loopback.
pub fn may_expose(top: &Section, insecure: bool) -> bool {
    insecure || (top.entry("tls").is_some() && top.entry("users").is_some())
}

pub fn used_twice(owner: &str) -> String {
    format!("this port is used twice, also by {owner}; change one of them")
}

pub fn collide(a: SocketAddr, b: SocketAddr) -> bool {
    let overlap = a.ip() == b.ip() || is_wildcard(a.ip()) || is_wildcard(b.ip());
    overlap && a.port() == b.port() && a.port() != 0
}

/// Port 0 means any free one.
pub fn port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| "write a port from 1 to 65535, or 0 for any free one".to_owned())
}

fn ip(text: &str) -> Result<IpAddr, String> {
    parse_ip(text).ok_or_else(|| {
        "write an IP address of this machine, such as 127.0.0.1 or \"::1\"; a name for clients \
         to use goes in \"advertise\""
            .to_owned()
    })
}

fn is_wildcard(ip: IpAddr) -> bool {
    ip.to_canonical().is_unspecified()
}

fn check_exposure(ip: IpAddr, may_expose: bool) -> Result<(), String> {
    if may_expose || ip.to_canonical().is_loopback() {
        return Ok(());
    }
    Err("it is beyond loopback, which needs both \"tls\" and \"users\" to keep others out of the \
         node; `tpo init --secure` sets them up, or add `insecure: true` to do without"
        .to_owned())
}

fn check_host(ip: IpAddr, may_expose: bool, advertised: bool) -> Result<IpAddr, String> {
    let unnamed = (is_wildcard(ip) && !advertised).then(|| {
        "a wildcard host needs `advertise: NAME`, the name or address that clients connect to"
            .to_owned()
    });
    let faults: Vec<_> = check_exposure(ip, may_expose).err().into_iter().chain(unnamed).collect();
    if faults.is_empty() { Ok(ip) } else { Err(faults.join(". Also, ")) }
}

/// `HOST:PORT`, or a port alone, on `host`.
pub fn listener(text: &str, host: IpAddr, may_expose: bool) -> Result<SocketAddr, String> {
    let parts = port(text).map(|port| ("", Some(port))).or_else(|_| HostPort::split(text));
    let Ok((name, Some(port))) = parts else {
        return Err("write HOST:PORT, such as 127.0.0.1:7300 or \"[::1]:7300\"".to_owned());
    };
    let ip = if name.is_empty() { host } else { ip(name)? };
    check_exposure(ip, may_expose)?;
    Ok(SocketAddr::new(ip, port))
}

/// A host name, or an IP address with no brackets.
pub fn advertised(text: &str) -> Result<String, String> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=253).contains(&text.len()) && text.chars().all(in_name) && text != "0.0.0.0" {
        return Ok(text.to_owned());
    }
    match ip(text) {
        Ok(ip) if !is_wildcard(ip) => Ok(ip.to_string()),
        _ => Err("write the name or address that clients connect to, with no port".to_owned()),
    }
}
