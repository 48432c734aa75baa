//! Routes: between two networks of namespaces, and between daemons on loopback.

mod links;
mod refusals;
mod sites;

use tp_proto::bus::stats::{LinkState, LinkStats};

use super::programs::stats_when;
use crate::harness::Node;

/// A node with a bus for its own host, and these keys of `routes`.
fn yaml(keys: &str) -> String {
    format!("bus: {{listen: 0, routes: {{{keys}}}}}")
}

/// The `neighbours` key, for links that allow everything.
fn neighbours(addresses: &[&str]) -> String {
    let each = addresses.iter().map(|it| format!("{{address: '{it}', import: '>', export: '>'}}"));
    format!("neighbours: [{}]", each.collect::<Vec<_>>().join(", "))
}

#[track_caller]
pub fn route_endpoint(node: &Node) -> String {
    stats_when(node, "the route's port", |it| it.route_endpoint.is_some()).route_endpoint.unwrap()
}

#[track_caller]
fn link_when(node: &Node, what: &str, is_met: impl Fn(&LinkStats) -> bool) -> LinkStats {
    let links = stats_when(node, what, |it| it.links.iter().any(&is_met)).links;
    links.into_iter().find(is_met).unwrap()
}

/// Waits until so many of a node's links are up, and are asked for at least so many filters each.
#[track_caller]
pub fn wait_for_wants(node: &Node, links: usize, filters: u64) {
    let is_asked =
        |it: &&LinkStats| it.state == LinkState::Up && it.counts.exported_filters >= filters;
    stats_when(node, "the wants", |it| it.links.iter().filter(is_asked).count() == links);
}
