//! Tests loading `ems.yaml`: streams, addresses, YAML syntax, and the line and advice in each error.

use std::time::Duration;

use tp_log::settings::{Deliver, Retention, StreamSettings};

use super::*;

pub(super) fn parse(text: &str) -> Result<Config, ConfigError> {
    Config::parse(text, Path::new("/etc/tpo/ems.yaml"), None)
}

fn settings(key_and_value: &str) -> StreamSettings {
    let text = format!("streams:\n  - name: a\n    {key_and_value}\n");
    parse(&text).unwrap().streams.remove(0).settings
}

#[track_caller]
pub(super) fn assert_refused(text: &str, line: usize, parts: &[&str]) {
    let message = parse(text).unwrap_err().to_string();
    assert!(message.starts_with(&format!("/etc/tpo/ems.yaml:{line}: ")), "{message}");
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn the_smallest_file_gets_every_default() {
    let config = parse(SMALLEST_FILE).unwrap();
    assert_eq!(config.network.discovery.to_string(), tp_discovery::DEFAULT_ADDRESS);
    assert_eq!(config.network.endpoint(7401), "127.0.0.1:7401");
    let settings = StreamSettings::default();
    let bridging = bridging::Bridging { capture: Vec::new(), republish: false };
    let stream = StreamConfig {
        name: "trades".into(),
        port: None,
        settings,
        bridging,
        kdb: None,
        replication: None,
    };
    assert_eq!(config.streams, [stream]);
}

#[test]
fn the_log_root_is_the_key_else_the_variable_else_beside_the_file() {
    let root = |text, variable: Option<&str>| {
        let file = Path::new("/etc/tpo/ems.yaml");
        Config::parse(text, file, variable.map(PathBuf::from)).unwrap().log_root
    };
    assert_eq!(root("logRoot: ./logs", Some("/var")).to_str(), Some("/etc/tpo/logs"));
    assert_eq!(root("logRoot: /srv", Some("/var")).to_str(), Some("/srv"));
    assert_eq!(root(SMALLEST_FILE, Some("/var")).to_str(), Some("/var"));
    assert_eq!(root(SMALLEST_FILE, None).to_str(), Some("/etc/tpo/tpo-data"));
}

#[test]
fn a_streams_own_keys_beat_merged_ones_which_beat_the_defaults() {
    let text = "
defaults: {bufferSize: 1, segmentSize: 1MiB, maxMessageSize: 1}
streams:
  - &a {name: a, bufferSize: 2, maxMessageSize: 2}
  - &b {<<: *a, name: b, tpPubAck: false}
  - {maxMessageSize: 3, <<: [*b, {bufferSize: 9}], name: c}
";
    let c = parse(text).unwrap().streams.remove(2).settings;
    assert_eq!((c.segment_size, c.buffer_size, c.max_message_size), (1 << 20, 2, 3));
    assert!(!c.tp_pub_ack);
}

#[test]
fn a_stream_inherits_replaces_or_switches_off_retention_rolls_and_expiry() {
    let text = "
defaults:
  deliver: written
  retention: {age: 7d, keepUnread: true}
  roll: {at: 17:00, zone: america/new_york}
  dedupExpiry: 1h
streams:
  - {name: inherits}
  - {name: replaces, retention: {size: 1GiB}, roll: {at: '9:30:15', zone: UTC}}
  - {name: none, deliver: durable, retention: off, roll: null, dedupExpiry: off}
";
    let streams = parse(text).unwrap().streams;
    let [inherits, replaces, none] = [0, 1, 2].map(|index| &streams[index].settings);
    let (hour, roll) = (Duration::from_secs(3600), inherits.roll.as_ref().unwrap());
    assert_eq!((inherits.deliver, inherits.dedup_expiry), (Deliver::Written, Some(hour)));
    assert_eq!((inherits.retention.age, inherits.retention.keep_unread), (Some(168 * hour), true));
    assert_eq!((roll.at.hour(), roll.zone.iana_name()), (17, Some("America/New_York")));
    assert_eq!(replaces.retention, Retention { size: Some(1 << 30), ..Retention::default() });
    assert_eq!(replaces.roll.as_ref().unwrap().at, jiff::civil::time(9, 30, 15, 0));
    assert_eq!(*none, StreamSettings::default());
}

#[test]
fn sizes_and_durations_are_read_in_their_usual_spellings() {
    for (text, bytes) in
        [("64MiB", 64 << 20), ("64Mi", 64 << 20), ("64 MB", 64_000_000), ("1_000", 1000)]
    {
        assert_eq!(settings(&format!("bufferBytes: {text}")).buffer_bytes, bytes, "{text}");
    }
    for (text, millis) in [
        ("250ms", 250),
        ("1.5s", 1500),
        ("1m30s", 90_000),
        ("2 hours", 7_200_000),
        ("1d", 86_400_000),
    ] {
        let read = settings(&format!("checkpointFreq: {text}")).checkpoint_freq;
        assert_eq!(read, Duration::from_millis(millis), "{text}");
    }
}

#[test]
fn a_name_that_looks_like_a_number_keeps_its_spelling() {
    let config = parse("streams: [{name: 1e3}, {name: 0x10}, {name: True}]").unwrap();
    let names: Vec<_> = config.streams.iter().map(|stream| &stream.name).collect();
    assert_eq!(names, ["1e3", "0x10", "True"]);
}

#[test]
fn byte_order_marks_and_crlf_change_nothing() {
    let text = "\u{feff}streams:\r\n  - name: trades\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        let text = decode(bytes, Path::new("ems.yaml")).unwrap();
        assert_eq!(parse(&text).unwrap(), parse(SMALLEST_FILE).unwrap());
    }
    let error = decode(b"streams:\n# caf\xe9\n", Path::new("ems.yaml")).unwrap_err();
    assert!(error.to_string().starts_with("ems.yaml:2: this is not UTF-8"), "{error}");
}

#[test]
fn no_break_spaces_separate_like_spaces_but_stay_within_a_value() {
    let config = parse(&"logRoot: /a b\nstreams:\n  - name: c".replace(' ', "\u{a0}")).unwrap();
    assert_eq!(config.log_root.to_str(), Some("/a\u{a0}b"));
    assert_eq!(config.streams[0].name, "c");
}

#[test]
fn a_bad_key_or_value_in_a_stream_gives_its_line_and_advice() {
    for (line, advice) in [
        ("bufersize: 1", r#"unknown key "bufersize" in stream "a"; did you mean "bufferSize"?"#),
        ("tp_pub_ack: true", r#"did you mean "tpPubAck"?"#),
        ("zebra: 1", "the keys here are name, port, kdb, archive, bufferSize"),
        ("checkpointFreq: 7", "needs its unit, as in 7s"),
        ("checkpointFreq: 0s", "above zero"),
        ("checkpointFreq: -5s", "above zero"),
        ("checkpointFreq: 1mo", "such as 500ms"),
        ("bufferSize: 0", "above zero"),
        ("bufferBytes: lots", "such as 64MiB"),
        ("bufferPurgeRatio: .nan", "at most 1"),
        ("segmentSize: 2GiB", "from 4KiB to 1GiB"),
        ("tpPubAck: flase", "did you mean false?"),
        ("port: 70000", "1 to 65535"),
        ("port: 7300", "also by discovery"),
        ("port: 7380", "also by the status page"),
        ("port:", "has no value"),
        ("port: [1]", "a single value"),
        ("name: b", "given twice"),
        ("deliver: writen", "did you mean written?"),
        ("dedupExpiry: 30", "needs its unit"),
        ("retention: 7d", "a mapping such as {age: 7d"),
        ("retention: {}", r#"needs "age" or "size""#),
        ("retention: {age: 7}", r#""age" under "retention" in stream "a"; a duration needs"#),
        ("retention: {size: 50}", "from 4KiB"),
        ("retention: {size: 1GiB, keepUnread: true}", r#"it needs "age""#),
        ("retention: {age: 1d, keep_unread: true}", r#"did you mean "keepUnread"?"#),
        ("roll: 17:00", "a mapping such as {at:"),
        ("roll: {at: 17:00}", r#"needs "zone""#),
        ("roll: {zone: UTC}", r#"needs "at""#),
        ("roll: {at: 24:00, zone: UTC}", "from 00:00"),
        ("roll: {at: 17, zone: UTC}", "from 00:00"),
        ("roll: {at: 17:3, zone: UTC}", "from 00:00"),
        ("roll: {at: 17:00+01:00, zone: UTC}", "no offset"),
        ("roll: {at: 17:00, zone: America/NewYork}", "did you mean America/New_York?"),
        ("roll: {at: 17:00, zone: tokyo}", "did you mean Asia/Tokyo?"),
        ("roll: {at: 17:00, zone: '-05:00'}", "an IANA time zone"),
        ("roll: {at: 17:00, zone: Etc/Unknown}", "bad value"),
        ("roll: {at: 17:00, zone: localtime}", "bad value"),
    ] {
        assert_refused(&format!("streams:\n  - name: a\n    {line}\n"), 3, &[advice]);
    }
}

#[test]
fn a_badly_shaped_file_gives_its_line_and_advice() {
    assert_refused("stream: []", 1, &[r#"did you mean "streams"?"#]);
    assert_refused("\nbufferSize: 1", 2, &["under \"defaults\""]);
    assert_refused("defaults:\n  port: 1", 2, &[r#"unknown key "port" in "defaults""#]);
    assert_refused("discovery:\n  listn: 1", 2, &[r#"did you mean "listen"?"#]);
    assert_refused("streams:\n  trades: {}", 1, &["is a list"]);
    assert_refused("streams:\n  - trades", 2, &["- name: trades"]);
    assert_refused("streams:\n  - nmae: a", 2, &[r#"did you mean "name"?"#]);
    assert_refused("streams:\n  - name: ../a", 2, &["letters, digits"]);
    assert_refused("streams:\n\t- name: a", 2, &["not tabs"]);
    assert_refused("logRoot: ~/logs", 1, &["not expanded"]);
    for empty in ["", "# nothing\n", "---\n"] {
        assert!(parse(empty).unwrap_err().to_string().contains("is empty"), "{empty:?}");
    }
}

#[test]
fn a_name_or_port_used_twice_is_refused_at_its_second_use() {
    assert_refused("streams:\n- name: a\n- name: a", 3, &["\"a\"", "used twice"]);
    assert_refused("streams:\n- {name: a, port: 9}\n- {name: b, port: 9}", 3, &["stream \"a\""]);
}

#[test]
fn listening_beyond_loopback_needs_insecure_and_a_wildcard_needs_advertise() {
    assert_refused("host: 192.0.2.1", 1, &["insecure: true"]);
    assert_refused("discovery:\n  listen: 0.0.0.0:7300", 2, &["insecure: true"]);
    assert_refused("host: 0.0.0.0", 1, &["insecure: true", "advertise"]);
    assert_refused("insecure: true\nhost: '::'", 2, &["advertise"]);
    assert_refused("advertise: 0.0.0.0", 1, &["clients connect to"]);
    assert_refused("advertise: node1:7401", 1, &["no port"]);
    let open = parse("{host: 0.0.0.0, insecure: true, advertise: node1}").unwrap().network;
    assert_eq!(open.discovery.to_string(), "0.0.0.0:7300");
    assert_eq!(open.endpoint(7401), "node1:7401");
}

#[test]
fn ipv6_addresses_get_brackets_beside_a_port() {
    let network = parse("host: '::1'\ndiscovery: {listen: '[::1]:9'}").unwrap().network;
    assert_eq!(network.endpoint(7401), "[::1]:7401");
    assert_eq!(network.discovery.port(), 9);
    assert_refused("discovery:\n  listen: [::1]:7300", 2, &["in quotes"]);
}

#[test]
fn aliases_cannot_exhaust_memory_or_the_stack() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(8));
    }
    for text in [&bomb, "defaults: &a {<<: *a}", &"[".repeat(1000)] {
        assert!(parse(text).unwrap_err().to_string().contains("not valid YAML"));
    }
}

#[test]
fn what_is_shown_reads_back_the_same() {
    let text = "
logRoot: '/srv/a #b'
host: '::'
advertise: '2001:db8::1'
insecure: true
streams:
  - {name: 'null', port: 9, bufferBytes: 1000001, checkpointFreq: 1d 1ms, bufferPurgeRatio: 1}
  - {name: a, retention: {age: 7d 1s, size: 50GB, keepUnread: true}, dedupExpiry: 30d}
  - {name: b, retention: {size: 1GiB}, roll: {at: 17:00, zone: Europe/London}, deliver: written}
  - {name: c, roll: {at: 0:00:30, zone: UTC}}
";
    let config = parse(text).unwrap();
    assert_eq!(parse(&config.to_string()).unwrap(), config);
}

#[test]
fn http_follows_the_host_stays_on_loopback_and_needs_a_port_of_its_own() {
    let http = |text| {
        let config = parse(text).unwrap();
        assert_eq!(parse(&config.to_string()).unwrap(), config);
        (config.network.http.to_string(), config.network.http_is_default)
    };
    assert_eq!(http("host: '::1'"), ("[::1]:7380".into(), true));
    assert_eq!(http("{http: {listen: 0}, discovery: {listen: 0}}"), ("127.0.0.1:0".into(), false));
    assert_eq!(http("{http: {listen: 7300}, discovery: {listen: 7380}}").0, "127.0.0.1:7300");
    assert_refused("http:\n  listen: 0.0.0.0:7380", 2, &["insecure: true"]);
    assert_refused("http:\n  listen: 7300", 2, &["also by discovery"]);
    assert_refused("discovery:\n  listen: 7380", 2, &["http.listen"]);
}
