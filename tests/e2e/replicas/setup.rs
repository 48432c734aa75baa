//! The settings, in `ems.yaml` and in JetStream.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, StorageType};

use super::nats::Nats;
use super::*;
use crate::harness::{run, tpo};

#[test]
fn a_file_that_cannot_work_says_why_and_never_shows_a_secret() {
    let folder = tempfile::tempdir().unwrap();
    let check = |jetstream: &str, keys: &str| {
        fs::write(
            folder.path().join("ems.yaml"),
            format!("{jetstream}\nstreams: [{{name: s, {keys}}}]"),
        )
        .unwrap();
        run(tpo(&["check", "ems.yaml"]).current_dir(&folder))
    };
    let sound = "jetstream: {servers: 'tls://a:4222'}";
    check("", "replicas: 3").failure(2, &["ems.yaml:2", "jetstream: {servers"]);
    check(sound, "replicas: 3, deliver: written").failure(2, &["deliver: written"]);
    check(sound, "replicas: 6").failure(2, &["at most 5"]);
    check("jetstream: {}", "").failure(2, &["servers"]);
    check("jetstream: {servers: 'http://a'}", "").failure(2, &["nats://HOST:PORT"]);
    check("jetstream: {servers: 'tls://a', user: u}", "").failure(2, &["passwordFile"]);
    let leaky = check("jetstream: {servers: 'nats://u:hunter2@a'}", "");
    assert!(!leaky.stderr.contains("hunter2"));
    leaky.failure(2, &["passwordFile"]);
    fs::write(folder.path().join("secret"), "hunter2").unwrap();
    let shown =
        check("jetstream: {servers: 'tls://a', monitors: 'https://a', allowUnsynced: true, user: u, passwordFile: secret}", "replicas: 3").success();
    assert!(shown.contains("replicas: 3") && !shown.contains("hunter2"));
    assert!(shown.contains("https://a") && shown.contains("allowUnsynced: true"));
    fs::write(folder.path().join("ems.yaml"), &shown).unwrap();
    assert_eq!(run(tpo(&["check", "ems.yaml"]).current_dir(&folder)).success(), shown);
}

#[test]
fn nats_beyond_loopback_needs_tls_or_insecure() {
    let folder = tempfile::tempdir().unwrap();
    run(tpo(&["init", "--secure"]).arg(folder.path())).success();
    let check = |keys: &str, top: &str| {
        let yaml = format!("jetstream: {{{keys}}}\nstreams: [{{name: s, replicas: 3}}]\n{top}");
        fs::write(folder.path().join("ems.yaml"), yaml).unwrap();
        run(tpo(&["check", "ems.yaml"]).current_dir(&folder))
    };
    let secure = "tls: {cert: node.pem, key: node.key}\nusers: [{name: u, tokenFile: admin.token}]";
    for (keys, cure) in [
        ("servers: 'nats://a:4222'", "tls://"),
        ("servers: '192.0.2.1'", "tls://"),
        ("servers: ['localhost', 'tls://a', 'nats://[2001:db8::1]:4222']", "tls://"),
        ("servers: 'tls://a', monitors: 'http://a:8222'", "https://"),
    ] {
        check(keys, secure).failure(2, &["ems.yaml:1", "beyond loopback", cure, "insecure: true"]);
        check(keys, "insecure: true").success();
    }
    for keys in [
        "servers: ['nats://localhost', '127.0.0.2:4222', '[::1]'], monitors: 'http://[::1]:8222/'",
        "servers: 'tls://a', monitors: 'https://a:8222'",
        "servers: 'nats://a', ca: ca.pem",
    ] {
        check(keys, "").success();
    }
    for monitor in ["a:8222", "https://a:8222/varz", "https://u:p@a", "https://a:0"] {
        let keys = format!("servers: 'tls://a', monitors: '{monitor}'");
        check(&keys, "").failure(2, &["https://HOST:PORT"]);
    }
}

#[test]
fn a_stream_without_replicas_runs_though_nats_is_away() {
    let absent = crate::harness::Port::reserve();
    let streams = "streams: [{name: s}, {name: r, replicas: 3}]";
    let node = Node::spawn(&format!("jetstream: {{servers: '{}'}}\n{streams}", absent.address()));
    publish(&node, 1..=2);
    let error = node.wait_for_state("r", "degraded")["lastError"].to_string();
    assert!(
        error.contains("cannot connect to NATS") && error.contains(&absent.address()),
        "{error}"
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_stream_in_jetstream_that_could_lose_messages_is_refused_by_name() {
    let (nats, max_age) = (Nats::start(1, ""), Duration::from_secs(600));
    let (name, subjects) = ("tpo_s".into(), vec!["tpo.s".into()]);
    let config = Config {
        name,
        subjects,
        max_age,
        max_messages: 9,
        storage: StorageType::Memory,
        ..Config::default()
    };
    nats.ask(async |it| it.create_stream(config).await.unwrap());
    let error =
        Node::spawn(&yaml(&nats.addresses(), "")).wait_for_state("s", "failed")["lastError"]
            .to_string();
    assert!(
        ["tpo_s", "storage", "max_age", "discard"].iter().all(|it| error.contains(it)),
        "{error}"
    );
}

#[test]
#[ignore = "needs nats-server"]
fn it_signs_in_over_tls() {
    let keys = tempfile::tempdir().unwrap();
    run(tpo(&["init", "--secure"]).arg(keys.path())).success();
    let [ca, cert, key, password] =
        ["ca.pem", "node.pem", "node.key", "password"].map(|it| keys.path().join(it));
    let nats = Nats::start(
        1,
        &format!(
            "tls {{cert_file: {cert:?}, key_file: {key:?}}}\nauthorization {{user: tpo, password: right}}"
        ),
    );
    let yaml = yaml(&nats.addresses(), "")
        .replace("lease: 2s", &format!("ca: {ca:?}, user: tpo, passwordFile: {password:?}"));
    fs::write(&password, "wrong\n").unwrap();
    let node = Node::spawn(&yaml);
    assert!(
        node.wait_for_state("s", "degraded")["lastError"].to_string().contains("authorization")
    );
    fs::write(&password, "\u{feff}right\r\n").unwrap();
    assert!(node.run(&["reload"]).success().contains("changed s: jetstream"));
    publish(&node, 1..=2);
    assert_eq!(stored(&node), lines(1..=2));
}

#[test]
#[ignore = "needs nats-server"]
fn the_files_for_three_nodes_are_valid() {
    let cluster = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/cluster");
    let folder = tempfile::tempdir().unwrap();
    run(tpo(&["init", "--secure"]).arg(folder.path())).success();
    fs::write(folder.path().join("nats.password"), "secret").unwrap();
    for node in ["node1", "node2", "node3"] {
        let text = fs::read_to_string(cluster.join(node).join("ems.yaml")).unwrap();
        fs::write(folder.path().join("ems.yaml"), text).unwrap();
        let shown = run(tpo(&["check", "ems.yaml"]).current_dir(&folder)).success();
        assert!(shown.contains("replicas: 3") && shown.contains(&format!("advertise: {node}")));
        // The server that Debian has is older than `sync_interval`.
        let text = fs::read_to_string(cluster.join(node).join("nats.conf")).unwrap();
        let text = text
            .replace("/etc/nats", folder.path().to_str().unwrap())
            .replace("sync_interval", "#");
        fs::write(folder.path().join("nats.conf"), text).unwrap();
        let mut check = std::process::Command::new("nats-server");
        run(check
            .args(["-t", "--config", "nats.conf"])
            .env("TPO_NATS_PASSWORD", "secret")
            .current_dir(&folder))
        .success();
    }
}
