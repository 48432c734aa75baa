//! The gateway as a part of its node: its settings, its supervision, its status and its users.

use std::net::TcpListener;

use tp_discovery::grpc::discovery::ResolveRequest;
use tp_discovery::grpc::discovery::discovery_client::DiscoveryClient;

use super::*;
use crate::harness::{Port, run, tpo};
use crate::metrics::wait_for_value;
use crate::security::certificates::Authority;
use crate::security::site::{SECRET, Site, token};

#[test]
fn check_shows_the_defaults_and_refuses_what_cannot_work() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sym.q"), "trade:([] time:`timespan$(); sym:`symbol$())")
        .unwrap();
    let check = |text: &str| {
        std::fs::write(folder.path().join("ems.yaml"), text).unwrap();
        run(tpo(&["check", "ems.yaml"]).current_dir(&folder).env("TZ", "Asia/Tokyo"))
    };
    let stream = |keys| format!("streams: [{{name: tick, {keys}}}]");
    let shown = check(&stream("tables: sym.q, kdb: {listen: 5010}")).success();
    for line in [
        "listen: 127.0.0.1:5010",
        "tpo-data/tick.kdb/sym\n",
        "roll: {at: \"00:00\", zone: Asia/Tokyo}",
    ] {
        assert!(shown.contains(line), "{line} is not in {shown}");
    }
    assert_eq!(check(&shown).success(), shown);
    for (keys, fault) in [
        ("kdb: {listen: 5010}", "needs the stream's tables"),
        ("tables: sym.q, kdb: 5010", "kdb: {listen: 5010}"),
        ("tables: sym.q, kdb: {listen: '0.0.0.0:5010'}", "beyond loopback"),
        ("tables: sym.q, kdb: {listen: 7300}", "also by discovery"),
        ("tables: sym.q, port: 5010, kdb: {listen: 5010}", "used twice"),
        ("tables: sym.q, kdb: {listen: 5010, log: /data/}", "without its date"),
        ("tables: sym.q, kdb: {listen: 5010}, tpPubAck: false", "tpPubAck"),
        ("tables: sym.q, kdb: {listen: 5010}, roll: off", "has days"),
    ] {
        check(&stream(keys)).failure(2, &[fault]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_adds_moves_and_removes_it_and_everything_that_reports_shows_it() {
    let (node, port) = (Node::start(&format!("streams: [{{name: s, {TABLES}}}]")), Port::reserve());
    let mut discovery = DiscoveryClient::new(crate::discovery::connect(&node).await);
    let mut listed = async || {
        discovery
            .resolve(ResolveRequest { name: "s".into() })
            .await
            .unwrap()
            .into_inner()
            .kdb_endpoint
    };
    assert!(reload(&node, &yaml("")).contains("changed s: kdb"));
    let mut feed = Connection::to(&node);
    feed.publish("trade", "F", 0..3);
    wait_for_value(&node, r#"tpo_kdb_received_rows_total{stream="s"}"#, 3.0);
    assert!(node.run(&["status"]).success().contains("KDB+ GATEWAY"));
    let name = std::fs::read_to_string(format!("/proc/{}/comm", gateway(&node)["pid"])).unwrap();
    assert_eq!(name, "tp-kdb\n");

    let at = |address: &str| yaml("").replace("listen: 0", &format!("listen: '{address}'"));
    let worker = node.worker_pid("s");
    assert_eq!(reload(&node, &at(&port.address())), "changed s: kdb.listen\n");
    feed.wait_for_end();
    assert_eq!((listed().await, node.worker_pid("s")), (Some(port.address()), worker));

    node.rewrite(&format!("insecure: true\n{}", at("0.0.0.0:0")));
    let printed = String::from_utf8(node.run(&["reload"]).stdout).unwrap();
    assert!(printed.contains("not applied: a change to kdb.listen"), "{printed}");
    assert_eq!(gateway(&node)["endpoint"], port.address());

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    node.rewrite(&at(&taken.local_addr().unwrap().to_string()));
    node.run(&["reload"]).failure(1, &["the kdb+ gateway of s", "the port is in use"]);
    assert_eq!(
        (node.run(&["status"]).status.code(), node.stream("s")["state"].as_str()),
        (Some(1), Some("running"))
    );

    reload(&node, &format!("streams: [{{name: s, {TABLES}}}]"));
    assert!(node.stream("s")["kdb"].is_null());
    assert_eq!(listed().await, None);
}

#[test]
fn the_password_is_a_token_and_its_users_grants_apply() {
    let feed = ("feed", "publish: {s: [trade.F]}");
    let users = [
        feed,
        ("desk", "subscribe: {s: [trade.F]}"),
        ("rdb", "subscribe: {s: [trade.*, quote.*]}"),
    ];
    let site = Site::with_settings(&yaml(""), &users, None, tpo(&[]));
    let sign_in = |user| Connection::sign_in(&site.node, &format!("anyone:{}", token(user)));
    assert!(sign_in("nobody").is_none() && Connection::sign_in(&site.node, "feed:").is_none());
    let [mut root, mut feed, mut desk, mut rdb] =
        ["root", "feed", "desk", "rdb"].map(|it| sign_in(it).unwrap());
    assert_eq!(desk.run("tables[]"), symbols(["trade"]));
    desk.run(".u.sub[`;`]");
    feed.send(upd("trade", "F", [1]));
    for (q, request, fault) in [
        (&mut feed, upd("trade", "G", [2]), "may not publish to trade.G"),
        (&mut desk, upd("trade", "F", [2]), "may not publish"),
        (&mut rdb, string(".u.endofday[]"), "needs `admin`"),
    ] {
        let error = q.ask(request).unwrap_err();
        assert!(error.contains(fault), "{error}");
    }
    assert!(feed.ask(string(".u.sub[`;`]")).unwrap_err().contains("may not subscribe"));
    assert!(desk.ask(string(".u.L")).unwrap_err().contains("may not subscribe to them all"));
    root.publish("trade", "G", [3]);
    feed.publish("trade", "F", [4]);
    assert_eq!((desk.take_through(4), rdb.recover().replay()), (vec![1, 4], vec![1, 3, 4]));
    assert!(!site.run("desk", "status --json").success().contains("refused a request"));

    site.reload(&users[..1]);
    desk.wait_for_end();
    feed.publish("trade", "F", [5]);
    assert!(
        !site.node.stderr().contains(SECRET) && !site.node.status().to_string().contains(SECRET)
    );
}

#[test]
fn a_node_with_tls_takes_no_connection_without_it() {
    let site = Site::with_settings(&yaml(""), &[], Some(Authority::new()), tpo(&[]));
    assert!(Connection::sign_in(&site.node, &format!(":{}", token("root"))).is_none());
    wait_until("the reason", || site.node.stderr().contains("this node needs TLS"));
}
