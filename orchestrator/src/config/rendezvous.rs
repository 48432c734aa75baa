//! Reads and prints `bus.rendezvous`, the listener for Rendezvous programs.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tp_net::access::User;
use tp_runtime::config::bus::{RENDEZVOUS_PORT, RendezvousSettings};

use super::network::{self, Network, used_twice};
use super::section::{Error, Section};
use super::yaml::quote;

/// `port_owner` names whatever else has an address.
pub fn read(
    bus: &Section,
    network: &Network,
    users: Option<&[User]>,
    port_owner: impl Fn(SocketAddr) -> Option<String>,
) -> Result<Option<RendezvousSettings>, Error> {
    let Some(entry) = bus.entry("rendezvous") else { return Ok(None) };
    let section = bus.section("rendezvous")?;
    section.allow(&["listen", "service", "user"])?;
    let may_use_host = network.insecure || is_loopback(network.host);
    let host = if may_use_host { network.host } else { Ipv4Addr::LOCALHOST.into() };
    let check = |address: SocketAddr| match port_owner(address) {
        Some(owner) => Err(used_twice(&owner)),
        None if network.insecure || is_loopback(address.ip()) => Ok(address),
        None => {
            Err("Rendezvous's protocol has no password and no TLS, so anyone who reaches this \
                     address could use the bus; listen on 127.0.0.1 and run a node on each host, \
                     or add `insecure: true` at the top level"
                .to_owned())
        }
    };
    let listen = match section.get("listen", |it| check(network::listener(it, host, true)?))? {
        Some(listen) => listen,
        None => check(SocketAddr::new(host, RENDEZVOUS_PORT))
            .map_err(|it| entry.error(format!("cannot have port {RENDEZVOUS_PORT}: {it}")))?,
    };
    let service = section.get("service", |text| {
        let advice = "write the number that the programs give as their service, such as 7500";
        text.parse().ok().filter(|it| *it > 0).ok_or_else(|| advice.to_owned())
    })?;
    let user = section.get("user", |name| check_user(name, users))?;
    if users.is_some() && user.is_none() {
        return Err(entry.error(
            "needs `user: NAME` on a node with \"users\", since Rendezvous programs cannot sign in; \
             all of them get that user's `bus` grant",
        ));
    }
    Ok(Some(RendezvousSettings { listen, service: service.unwrap_or(RENDEZVOUS_PORT), user }))
}

fn is_loopback(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback()
}

fn check_user(name: &str, users: Option<&[User]>) -> Result<String, String> {
    let users =
        users.ok_or("this node has no \"users\", so anyone may do anything; remove this key")?;
    match users.iter().find(|it| it.name == name) {
        Some(user) if user.uses_bus() => Ok(name.to_owned()),
        Some(_) => Err("that user has no `bus` grant; give it one under \"users\"".to_owned()),
        None => Err("no user has that name; add it under \"users\", with a `bus` grant".to_owned()),
    }
}

pub fn show(RendezvousSettings { listen, service, user }: &RendezvousSettings) -> String {
    let user = user.as_ref().map(|it| format!("    user: {}\n", quote(it))).unwrap_or_default();
    format!("  rendezvous:\n    listen: {}\n    service: {service}\n{user}", quote(listen))
}
