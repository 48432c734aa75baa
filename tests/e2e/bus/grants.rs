//! What each user may do on the bus, over TLS.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tempfile::TempDir;
use tokio::time::timeout;
use tp_client::bus::{Bus, BusBuilder, Event, LossCause};
use tp_client::{Client, Error, ErrorKind};

use super::local::shares_text;
use super::programs::{next_event, next_message, subjects_before, subscribed};
use crate::harness::{Node, PATIENCE, run, tpo, wait_until};

/// Each is a name, and its `bus` key in flow style.
type Users<'a> = &'a [(&'a str, &'a str)];

const EVERYTHING: &str = "{publish: ['>', '_LOCAL.>'], subscribe: ['>', '_LOCAL.>', '_RV.>']}";
const ORDINARY: &str = "{publish: ['>'], subscribe: ['>']}";
const STOCKS: &str = "{publish: ['STOCK.>'], subscribe: ['STOCK.>']}";

/// A node with a bus, TLS, and the user `root` among others.
struct Site {
    node: Node,
    files: TempDir,
}

impl Site {
    fn start(users: Users) -> Self {
        let files = TempDir::new().unwrap();
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(files.path().join("node.pem"), made.cert.pem()).unwrap();
        write_secret(&files.path().join("node.key"), &made.signing_key.serialize_pem());
        let node = Node::launch_closed(&yaml(users, files.path()), tpo(&[]), root(files.path()));
        Self { node, files }
    }

    fn reload(&self, users: Users) {
        self.node.rewrite(&yaml(users, self.files.path()));
        run(self.node.command(&["reload"]).envs(root(self.files.path()))).success();
    }

    fn client(&self) -> Client {
        let client = Client::new(&self.node.address()).unwrap();
        client.ca_file(self.files.path().join("node.pem")).unwrap()
    }

    fn builder(&self, user: &str) -> BusBuilder {
        self.client().token(&token(user)).unwrap().bus()
    }

    async fn connect(&self, user: &str) -> Bus {
        self.builder(user).connect().await.unwrap()
    }
}

fn token(user: &str) -> String {
    format!("{user}-0123456789abcdef")
}

fn root(files: &Path) -> Vec<(&'static str, String)> {
    vec![("TPO_TOKEN", token("root")), ("TPO_CA", files.join("node.pem").display().to_string())]
}

fn yaml(users: Users, files: &Path) -> String {
    let [cert, key] = ["node.pem", "node.key"].map(|name| files.join(name));
    let mut yaml = format!("bus: {{listen: 0}}\ntls: {{cert: {cert:?}, key: {key:?}}}\nusers:\n");
    for (name, bus) in users.iter().chain([&("root", EVERYTHING)]) {
        let (file, admin) = (files.join(name), *name == "root");
        write_secret(&file, &token(name));
        yaml += &format!("  - {{name: {name}, tokenFile: {file:?}, admin: {admin}, bus: {bus}}}\n");
    }
    yaml
}

pub fn write_secret(path: &Path, text: &str) {
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.unwrap().write_all(text.as_bytes()).unwrap();
}

async fn send(bus: &Bus, subjects: &[&str]) -> Result<(), Error> {
    for subject in subjects {
        bus.publish(subject, "").await?;
    }
    bus.flush().await
}

#[track_caller]
fn assert_denied<T>(result: Result<T, Error>, named: &str) {
    let error = result.err().expect("it was allowed");
    assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
    assert!(error.to_string().contains(named), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_daemon_admits_only_users_of_the_bus_and_only_over_tls() {
    let site = Site::start(&[("desk", STOCKS), ("outsider", "{}")]);
    let status = site.node.wait_for_bus("running");
    let direct = |builder: BusBuilder| builder.daemon(status["endpoint"].as_str().unwrap());
    direct(site.builder("desk")).connect().await.unwrap();
    assert_denied(direct(site.client().bus()).connect().await, "token");
    assert_denied(direct(site.builder("unknown")).connect().await, "token");
    assert_denied(direct(site.builder("outsider")).connect().await, "outsider");
    let plain = Client::new(&site.node.address()).unwrap().token(&token("desk")).unwrap();
    assert_denied(direct(plain.bus()).connect().await, "TLS");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_gets_only_the_granted_part_of_its_filters() {
    let site = Site::start(&[("desk", STOCKS), ("ordinary", ORDINARY)]);
    let mut wide = site.builder("desk").subscribe([">"]).await.unwrap();
    let mut link_filters = site.builder("desk").subscribe(["*.A", "*.END"]).await.unwrap();
    assert_denied(site.builder("desk").subscribe(["FX.>"]).await, "FX.>");
    assert_denied(link_filters.add_filters(["STOCK.B", "FX.A"]).await, "FX.A");
    for reserved in ["_LOCAL.>", "_RV.>"] {
        assert_denied(site.builder("ordinary").subscribe([reserved]).await, reserved);
        site.builder("root").subscribe([reserved]).await.unwrap();
    }

    let subjects = ["FX.A", "STOCK.A", "_LOCAL.A", "STOCK", "STOCK.B", "STOCK.END"];
    send(&site.connect("root").await, &subjects).await.unwrap();
    assert_eq!(subjects_before(&mut wide, "STOCK.END").await, ["STOCK.A", "STOCK.B"]);
    assert_eq!(subjects_before(&mut link_filters, "STOCK.END").await, ["STOCK.A"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_outside_the_grant_is_denied_and_reaches_nobody() {
    let site = Site::start(&[("desk", STOCKS), ("ordinary", ORDINARY)]);
    let mut subscriber = site.builder("root").subscribe([">", "_LOCAL.>"]).await.unwrap();
    let desk = site.connect("desk").await;
    send(&desk, &["STOCK.A"]).await.unwrap();
    assert_denied(send(&desk, &["FX.A"]).await, "FX.A");
    assert_denied(send(&desk, &["STOCK.B"]).await, "FX.A");
    assert_denied(site.connect("desk").await.request("FX.B", "", PATIENCE).await, "FX.B");
    assert_denied(send(&site.connect("ordinary").await, &["_LOCAL.A"]).await, "_LOCAL.A");

    send(&site.connect("root").await, &["END"]).await.unwrap();
    assert_eq!(subjects_before(&mut subscriber, "END").await, ["STOCK.A"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn replying_and_getting_replies_need_no_grant() {
    let site = Site::start(&[("asker", "{publish: [ASK]}"), ("server", "{subscribe: [ASK]}")]);
    let (asker, server) = (site.connect("asker").await, site.connect("server").await);
    let mut requests = server.subscribe(["ASK"]).await.unwrap();
    let answering = async { server.reply(&next_message(&mut requests).await, "yes").await };
    let (reply, answered) = tokio::join!(asker.request("ASK", "", PATIENCE), answering);
    answered.unwrap();
    assert_eq!(reply.unwrap().text(), Some("yes"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_takes_a_grant_from_programs_that_are_connected_and_leaves_the_others() {
    let site = Site::start(&[("desk", ORDINARY), ("leaver", ORDINARY)]);
    let (root, desk, pid) =
        (site.connect("root").await, site.connect("desk").await, site.node.bus_pid());
    let mut untouched = root.subscribe([">"]).await.unwrap();
    let mut narrowed = desk.subscribe([">"]).await.unwrap();
    let mut emptied = desk.subscribe(["FX.B"]).await.unwrap();
    let mut removed = site.builder("leaver").subscribe(["FX.B"]).await.unwrap();
    send(&desk, &["FX.A"]).await.unwrap();
    assert_eq!(next_message(&mut narrowed).await.subject(), "FX.A");

    site.reload(&[("desk", STOCKS)]);
    let Event::Loss(loss) = next_event(&mut narrowed).await else { panic!("not told") };
    assert_eq!(loss.cause, LossCause::Reconnected);
    // Its publishing has a connection of its own, which may not have noticed the reload yet.
    let sent = match send(&desk, &["FX.B"]).await {
        Err(error) if error.kind() == ErrorKind::Disconnected => send(&desk, &["FX.B"]).await,
        sent => sent,
    };
    assert_denied(sent, "FX.B");
    send(&root, &["FX.B", "STOCK.A", "STOCK.END"]).await.unwrap();
    assert_eq!(subjects_before(&mut narrowed, "STOCK.END").await, ["STOCK.A"]);
    assert_denied(timeout(PATIENCE, emptied.next()).await.unwrap(), "FX.B");
    assert_denied(timeout(PATIENCE, removed.next()).await.unwrap(), "token");
    assert_eq!(subjects_before(&mut untouched, "STOCK.END").await, ["FX.A", "FX.B", "STOCK.A"]);
    assert_eq!(site.node.bus_pid(), pid);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_has_only_its_own_certified_names_and_groups() {
    let site = Site::start(&[("desk", "{subscribe: [A], names: [desk], groups: [feed]}")]);
    let bus = || site.builder("desk");
    bus().certified_sender("desk").connect().await.unwrap();
    bus().certified_listener("desk").subscribe(["A"]).await.unwrap();
    bus().group("feed").join().await.unwrap();
    assert_denied(bus().certified_sender("feed").connect().await, "bus.names");
    assert_denied(bus().certified_listener("desk.two").subscribe(["A"]).await, "desk.two");
    assert_denied(bus().group("desk").join().await, "bus.groups");
    assert_denied(bus().group("desk").monitor().await, "bus.groups");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certified_listener_needs_a_grant_for_all_that_its_filters_match() {
    let site = Site::start(&[("gateway", "{subscribe: ['STOCK.>', FX.A], names: ['*']}")]);
    let gateway = || site.builder("gateway").certified_listener("gateway");
    for wide in [">", "FX.*", "*.A"] {
        assert_denied(gateway().subscribe(["STOCK.A", wide]).await, wide);
    }
    gateway().subscribe(["STOCK.>", "STOCK.*.B", "FX.A"]).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certified_message_needs_its_grant_when_it_is_stored_and_when_it_is_sent_again() {
    let gateway = ("gateway", "{subscribe: ['>'], names: [gateway]}");
    let site = Site::start(&[gateway, ("desk", "{publish: [OLD], names: [desk]}")]);
    let desk = site.builder("desk").certified_sender("desk").listener("gateway");
    let desk = desk.ledger(site.files.path().join("ledger"));
    let sender = desk.clone().connect().await.unwrap();
    assert_denied(sender.publish("NEW", "").await, "NEW");
    sender.publish("OLD", "").await.unwrap();
    sender.close().await.unwrap();

    site.reload(&[gateway, ("desk", "{publish: [NEW], names: [desk]}")]);
    let sender = desk.connect().await.unwrap();
    let listening = site.builder("gateway").certified_listener("gateway").subscribe([">"]);
    let mut listener = listening.await.unwrap();
    let settled = timeout(PATIENCE, sender.settled()).await.unwrap();
    assert_denied(settled.clone(), "OLD");
    assert_denied(settled, "remove the listeners");
    assert!(listener.try_next().unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_needs_its_name_granted_and_a_member_is_given_only_the_subjects_that_it_may_read() {
    let site = Site::start(&[
        ("feed", ORDINARY),
        ("narrow", "{subscribe: ['STOCK.>'], groups: [q]}"),
        ("wide", "{subscribe: ['>'], groups: [q]}"),
    ]);
    let join = async |user| site.builder(user).subscribe_queue("q", [">"]).await;
    assert_eq!(join("feed").await.unwrap_err().kind(), ErrorKind::Denied);
    let (mut narrow, mut wide) = (join("narrow").await.unwrap(), join("wide").await.unwrap());
    let bus = site.builder("feed").connect().await.unwrap();
    for subject in ["FX.A", "FX.B", "FX.C"] {
        bus.publish(subject, "x").await.unwrap();
        assert_eq!(next_message(&mut wide).await.subject(), subject);
    }
    bus.publish("STOCK.A", "x").await.unwrap();
    assert_eq!(next_message(&mut narrow).await.subject(), "STOCK.A");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_memory_that_a_program_shares_holds_nothing_beyond_its_grant() {
    let site = Site::start(&[("feed", ORDINARY), ("stocks", STOCKS)]);
    let mut command = site.node.command(&["bus", "sub", ">"]);
    let narrow =
        subscribed(command.envs(root(site.files.path())).env("TPO_TOKEN", token("stocks")));
    let bus = site.builder("feed").connect().await.unwrap();
    bus.publish("FX.A", "not granted").await.unwrap();
    bus.publish("STOCK.A", "its own").await.unwrap();
    bus.flush().await.unwrap();
    wait_until("its message", || shares_text(narrow.pid(), "its own"));
    assert!(!shares_text(narrow.pid(), "not granted"));
}
