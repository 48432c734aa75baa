//! Real protocol state machines on a simulated network, with a virtual clock.
//!
//! `network` runs any state machine that exchanges datagrams. `cluster` puts a daemon on each of
//! its hosts, and has the `audit` check all that they deliver. `participants` runs the client's
//! protocols over such daemons, `routes` joins several networks, and `sweep` runs seeds. The other
//! modules are tests.

mod audit;
mod cluster;
mod daemon;
mod network;
mod participants;
mod routes;
mod sweep;

mod faults;
mod forgery;
mod lifetime;
mod pace;
mod seeds;

use std::time::Duration;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
