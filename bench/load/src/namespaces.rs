//! Enters the network namespaces that `bench/run.py` makes to stand for two hosts, and finds the
//! link between them.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;

use anyhow::{Context, Result};
use nix::ifaddrs::getifaddrs;
use nix::sched::{CloneFlags, setns};

/// Multicast goes by this interface alone, so that it cannot reach a real network.
const NAME: &str = "tpo-bench";

pub const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 1, 1, 1), 7310);

/// What each socket asks for, as the daemon does. `net.core.rmem_max` and `wmem_max` limit it.
pub const BUFFER_BYTES: usize = 8 << 20;

/// Moves this thread, and any that it starts, to another host.
pub fn enter(namespace: &Path) -> Result<()> {
    let entering = || format!("entering {}", namespace.display());
    let file = File::open(namespace).with_context(entering)?;
    setns(file, CloneFlags::CLONE_NEWNET).with_context(entering)
}

/// The address of this thread's end.
pub fn address() -> Result<Ipv4Addr> {
    getifaddrs()?
        .filter(|it| it.interface_name == NAME)
        .find_map(|it| Some(it.address?.as_sockaddr_in()?.ip()))
        .with_context(|| format!("there is no interface {NAME}; `bench/run.py bus` makes it"))
}
