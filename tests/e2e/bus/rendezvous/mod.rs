//! The listener for Rendezvous programs.

mod faults;
mod hosts;
mod messages;
mod program;

use tp_client::Client;
use tp_client::bus::BusBuilder;
use tp_proto::bus::stats::RendezvousStats;

pub use self::program::Program;
use super::programs::stats_when;
use crate::harness::{Node, PATIENCE};

pub const LISTENER: &str = "rendezvous: {listen: 0}";

/// A node with a listener, and the way to its bus for native programs.
fn start() -> (Node, BusBuilder) {
    let node = Node::start(&format!("bus: {{listen: 0, {LISTENER}}}"));
    let builder = Client::new(&node.address()).unwrap().bus().timeout(PATIENCE);
    (node, builder)
}

#[track_caller]
fn listener_when(node: &Node, what: &str, is_met: impl Fn(&RendezvousStats) -> bool) {
    stats_when(node, what, |it| it.rendezvous.as_ref().is_some_and(&is_met));
}
