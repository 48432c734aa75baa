//! Links that must not come up, and what a user's grant keeps from crossing.

use std::io::{Read, Write};
use std::net::TcpListener;

use tempfile::TempDir;
use tp_proto::bus::stats::LinkState;
use tp_proto::frame::{GREETING_BYTES, Versions};

use super::{link_when, neighbours, route_endpoint, wait_for_wants, yaml};
use crate::bus::programs::{listening, publish, subscribed};
use crate::harness::{Node, run, tpo, wait_until};
use crate::security::certificates::Authority;
use crate::security::site::{Site, token, write_private};

/// Waits for a link to fail, and checks that the status and the log both give the cause.
#[track_caller]
fn assert_fails(node: &Node, cause: &str) {
    let has_cause = |error: &String| error.contains(cause);
    link_when(node, cause, |it| it.state == LinkState::Failed && it.error.iter().any(has_cause));
    let status = node.run(&["status"]);
    assert!(String::from_utf8_lossy(&status.stdout).contains(cause));
    status.failure(1, &[]);
    assert!(node.stderr().contains(cause), "{}", node.stderr());
}

#[test]
fn over_tls_a_link_needs_the_right_token_and_ca_and_carries_only_what_its_user_is_granted() {
    let all = ("all", "bus: {publish: '>', subscribe: '>'}");
    let users = [all, ("west", "bus: {publish: IN.>, subscribe: OUT.>}")];
    let far = Site::with_settings(&yaml("listen: 0"), &users, Some(Authority::new()), tpo(&[]));
    let (dir, address, stranger) =
        (TempDir::new().unwrap(), route_endpoint(&far.node), Authority::new());
    let file = |user: &str, ca: &Authority| {
        let path = dir.path().join("far.token");
        write_private(&path, &token(user));
        let keys = format!("import: '>', export: '>', tokenFile: {path:?}, ca: {:?}", ca.path());
        yaml(&format!("neighbours: [{{address: '{address}', {keys}}}]"))
    };
    let trusted = far.authority.as_ref().unwrap();
    let near = Node::start(&file("nobody", trusted));
    let reload = |user, ca| {
        near.rewrite(&file(user, ca));
        near.run(&["reload"]).success();
    };
    assert_fails(&near, "the token is not that of any user");
    reload("west", &stranger);
    assert_fails(&near, "its certificate is not from the CA");
    reload("west", trusted);

    let at_near = listening(&near, &["sub", "*.far", "--format", "raw"]);
    let at_far = subscribed(&mut far.command("all", "bus sub *.near --format raw"));
    [&near, &far.node].into_iter().for_each(|node| wait_for_wants(node, 1, 1));
    for (outward, inward) in [("IN", "OUT"), ("OUT", "IN")] {
        far.run("all", &format!("bus pub {outward}.far {outward}")).success();
        publish(&near, &format!("{inward}.near"), &format!("{inward}\n"));
    }
    wait_until("both", || !at_near.stdout().is_empty() && !at_far.stdout().is_empty());
    assert_eq!([at_near.stdout(), at_far.stdout()], [&b"OUT\n"[..], b"IN\n"]);

    reload("nobody", trusted);
    assert_fails(&near, "the token is not that of any user");
    reload("west", trusted);
    wait_for_wants(&near, 1, 1);
    far.reload(&[all]);
    assert_fails(&near, "the token is not that of any user");
}

#[test]
fn a_neighbour_that_is_this_daemon_itself_is_named_as_such() {
    // The file's own check cannot know which port the daemon has taken.
    let node = Node::start(&yaml("listen: 0"));
    node.rewrite(&yaml(&format!("listen: 0, {}", neighbours(&[&route_endpoint(&node)]))));
    node.run(&["reload"]).success();
    assert_fails(&node, "this daemon itself");
}

#[test]
fn a_neighbour_of_an_unknown_version_is_named_as_such() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = Node::start(&yaml(&neighbours(&[&listener.local_addr().unwrap().to_string()])));
    let (mut socket, _) = listener.accept().unwrap();
    socket.read_exact(&mut [0; GREETING_BYTES]).unwrap();
    socket.write_all(&Versions { oldest: 98, newest: 99 }.greeting()).unwrap();
    assert_fails(&node, "upgrade the older one");
    assert!(node.stderr().contains("99"), "{}", node.stderr());
}

#[test]
fn the_wrong_port_and_a_daemon_that_takes_no_callers_are_named_as_such() {
    let far = Node::start(&yaml("listen: 0, import: [], export: []"));
    let programs = far.wait_for_bus("running")["endpoint"].as_str().unwrap().to_owned();
    let near = Node::start(&yaml(&neighbours(&[&programs, &route_endpoint(&far)])));
    assert_fails(&near, "give the address of that node's bus.routes.listen");
    assert_fails(&near, "takes calls only from its neighbours");
}

#[test]
fn a_bad_filter_is_named_with_its_line() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("ems.yaml");
    let text = "bus:\n  routes:\n    neighbours:\n      - {address: localhost, export: [FX.>.EUR]}";
    std::fs::write(&path, text).unwrap();
    run(tpo(&["check"]).arg(&path)).failure(2, &["ems.yaml:4", "export", "FX.>.EUR"]);
}
