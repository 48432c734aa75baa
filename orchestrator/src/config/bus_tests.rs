//! Tests the `bus` key of `ems.yaml`, and what a reload does with it.

use std::time::Duration;

use super::fixture::{Folder, TLS};
use super::tests::{assert_refused, parse};
use super::*;
use crate::reload::{BusChange, Changes};

#[test]
fn the_key_alone_gives_a_bus_for_this_host_and_its_absence_none() {
    for text in ["bus:", "bus: {}"] {
        assert_eq!(parse(text).unwrap().bus, Some(BusConfig::default()), "{text}");
    }
    assert_eq!(parse(SMALLEST_FILE).unwrap().bus, None);
    assert_eq!(Config::without_file().unwrap().bus, Some(BusConfig::default()));
}

#[test]
fn each_key_is_read_and_what_is_shown_reads_back_the_same() {
    let full = "
bus:
  listen: 9
  service: 7500
  network: ;239.1.1.1,239.1.1.2
  ttl: 16
  reliability: 5s
  spin: 100us
  reliabilityBytes: 2MiB
";
    let BusConfig { listen, settings, .. } = parse(full).unwrap().bus.unwrap();
    assert_eq!((listen, settings.service), ("127.0.0.1:9".parse().ok(), 7500));
    assert_eq!((settings.network.unwrap().groups.len(), settings.ttl), (2, 16));
    assert_eq!(
        (settings.reliability, settings.reliability_bytes),
        (Duration::from_secs(5), 2 << 20)
    );
    for text in [full, "bus:", "bus: {listen: '[::1]:0', network: eth0}"] {
        let config = parse(text).unwrap();
        assert_eq!(parse(&config.to_string()).unwrap(), config);
    }
}

#[test]
fn a_bad_key_or_value_gives_its_line_and_advice() {
    for (line, advice) in [
        ("netwrok: eth0", r#"unknown key "netwrok" in "bus"; did you mean "network"?"#),
        ("route: {}", r#"unknown key "route" in "bus"; did you mean "routes"?"#),
        ("listen: 0.0.0.0:7310", "insecure: true"),
        ("listen: 7300", "also by discovery"),
        ("listen: 7380", "also by the status page"),
        ("listen: 9", r#"also by stream "a""#),
        ("service: 0", "1 to 65535"),
        ("service: rendezvous", "a UDP port"),
        ("network: eth0;10.0.0.1", r#""10.0.0.1" is not an IPv4 multicast group"#),
        ("network:", "has no value"),
        ("spin: 100s", "at most 1s"),
        ("ttl: 0", "1 to 255"),
        ("ttl: 256", "1 to 255"),
        ("ttl: 2", "add a group"),
        ("reliability: 60", "needs its unit"),
        ("reliability: 2h", "from 1s to 1h"),
        ("reliabilityBytes: 1000", "from 1MiB"),
    ] {
        assert_refused(&format!("streams: [{{name: a, port: 9}}]\nbus:\n  {line}\n"), 3, &[advice]);
    }
    assert_refused("bus: true", 1, &[r#"`key: value` lines in "bus""#]);
}

#[test]
fn a_clash_with_the_default_port_is_reported_at_the_bus_key() {
    assert_refused("streams: [{name: a, port: 7310}]\nbus:", 2, &[r#"stream "a""#, "bus.listen"]);
    assert_refused("http: {listen: 7310}\nbus:", 2, &["the status page"]);
    parse("streams: [{name: a, port: 7310}]\nbus: {listen: 0}").unwrap();
}

#[test]
fn the_advertised_name_stands_for_host_and_wildcards_but_not_for_another_address() {
    for (keys, listen, endpoint) in [
        ("host: 0.0.0.0, advertise: node1", "0.0.0.0:9", "node1:9"),
        ("host: 0.0.0.0, advertise: node1", "127.0.0.1:9", "127.0.0.1:9"),
        ("host: 192.0.2.1", "0.0.0.0:9", "192.0.2.1:9"),
        ("host: '::1'", "0.0.0.0:9", "127.0.0.1:9"),
    ] {
        let network = parse(&format!("{{insecure: true, {keys}}}")).unwrap().network;
        assert_eq!(network.endpoint_of(listen.parse().unwrap()), endpoint);
    }
}

#[test]
fn a_reload_does_not_move_the_bus_on_the_strength_of_keys_that_it_cannot_apply() {
    let between = |old, new| Changes::between(&parse(old).unwrap(), &parse(new).unwrap());
    let open = "insecure: true\nbus: {listen: '0.0.0.0:9'}";
    for (old, new) in [
        (SMALLEST_FILE, open),
        ("bus:", open),
        ("bus: {listen: 9}", "host: 127.0.0.2\nbus: {listen: 9}"),
    ] {
        let changes = between(old, new);
        assert_eq!(changes.bus, None, "{new}");
        assert!(changes.to_string().contains("not applied: the change to bus"), "{changes}");
    }
    let changes = between("insecure: true\nbus:", open);
    assert_eq!(changes.bus, Some(BusChange::Changed(vec!["listen".into()])));
}

const KEYED: &str = "bus: {network: eth0, keyFile: bus.key}";

fn with_keys(text: &str) -> Folder {
    let folder = Folder::new();
    folder.write("bus.key", text);
    folder
}

#[test]
fn a_key_file_has_one_key_or_two_however_it_was_saved_and_is_never_shown() {
    let (one, other) = ("a1".repeat(32), "b2".repeat(32));
    let keys = |text: &str| with_keys(text).load(KEYED).bus.unwrap().keys().to_vec();
    let saved = format!("\u{feff}{} \r\n\r\n{other}\r\n", one.to_uppercase());
    assert_eq!(keys(&saved), [keys(&one), keys(&other)].concat());
    for bad in ["", "a password", &one[2..], &format!("{one}\n{one}\n{one}")] {
        with_keys(bad).refuses(KEYED, 1, "openssl rand -hex 32");
    }
    let folder = with_keys(&one);
    let config = folder.load(KEYED);
    assert_eq!(folder.load(&config.to_string()).bus, config.bus);
    assert!(!format!("{config}{config:?}").contains("161, 161"));
    let pasted = folder.parse(&format!("bus: {{keyFile: {one}}}")).unwrap_err();
    assert!(!pasted.to_string().contains(&one), "{pasted}");
}

#[test]
fn a_node_with_tls_or_users_needs_a_key_for_its_network_unless_it_is_insecure() {
    let folder = with_keys(&"a".repeat(64));
    for top in [TLS, "users: []"] {
        folder.refuses(&format!("bus: {{network: eth0}}\n{top}"), 1, "keyFile: bus.key");
        for rest in [KEYED, "bus:", "insecure: true\nbus: {network: eth0}"] {
            assert!(folder.parse(&format!("{rest}\n{top}")).is_ok(), "{rest}");
        }
    }
}

#[test]
fn a_reload_changes_the_keys_in_the_running_daemon_and_never_takes_them_away() {
    let folder = with_keys(&"a".repeat(64));
    let (open, old) = (folder.load("bus: {network: eth0}"), folder.load(KEYED));
    folder.write("bus.key", &"b".repeat(64));
    for before in [&open, &old] {
        let changes = Changes::between(before, &folder.load(KEYED));
        assert_eq!((changes.to_string(), changes.bus), ("changed the bus's keys\n".into(), None));
    }
    assert_eq!(Changes::between(&old, &open).outcome(&old, open.clone()).bus, old.bus);
    let secured = folder.load("bus:\nusers: []");
    assert_eq!(Changes::between(&secured, &open).outcome(&secured, open).bus, secured.bus);
}

#[test]
fn the_rendezvous_listener_stays_on_loopback_unless_the_file_is_insecure() {
    let folder = Folder::new();
    let users = "users: [{name: old, tokenFile: a.token, bus: {publish: ['_RVFT.>']}}, {name: none, tokenFile: b.token}]";
    let secure = format!("{TLS}\n{users}\nhost: 192.0.2.1");
    for (top, keys, expected) in [
        ("", "", "127.0.0.1:7500"),
        (&*secure, "listen: 9, user: old", "127.0.0.1:9"),
        ("insecure: true\nhost: 192.0.2.1", "listen: 9, service: 7600", "192.0.2.1:9"),
    ] {
        let config = folder.load(&format!("bus: {{rendezvous: {{{keys}}}}}\n{top}"));
        assert_eq!(folder.load(&config.to_string()).bus, config.bus);
        assert_eq!(config.bus.unwrap().rendezvous.unwrap().listen.to_string(), expected);
    }
    for (top, keys, advice) in [
        (&*secure, "listen: '192.0.2.1:7500', user: old", "has no password"),
        (users, "", "needs `user: NAME`"),
        (users, "user: new", "no user has that name"),
        (users, "user: none", "no `bus` grant"),
        ("", "user: old", "remove this key"),
        ("", "listen: 7310", "used twice"),
        ("http: {listen: 7500}", "", "also by the status page"),
        ("", "service: rendezvous", "such as 7500"),
    ] {
        folder.refuses(&format!("bus: {{rendezvous: {{{keys}}}}}\n{top}"), 1, advice);
    }
    let old = folder.load(&format!("bus: {{}}\n{secure}"));
    let exposed = "bus: {rendezvous: {user: old}}\ninsecure: true";
    assert_eq!(Changes::between(&old, &folder.load(&format!("{exposed}\n{secure}"))).bus, None);
}
