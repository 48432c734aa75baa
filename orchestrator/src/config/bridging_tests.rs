//! Tests the `capture` and `republish` keys of `ems.yaml`.

use super::fixture::Folder;
use super::tests::{assert_refused, parse};
use crate::reload::Changes;

#[test]
fn a_stream_inherits_replaces_or_switches_off_the_defaults_and_what_is_shown_reads_back() {
    let text = "
bus:
defaults: {capture: [A.>, _LOCAL.X, _RV.>], republish: true}
streams:
  - {name: a}
  - {name: b, capture: '>'}
  - {name: c, capture: [], republish: false, deliver: written, tpPubAck: false}
";
    let config = parse(text).unwrap();
    let read =
        config.streams.iter().map(|it| (it.bridging.capture.join(" "), it.bridging.republish));
    let wanted = [("A.> _LOCAL.X _RV.>".into(), true), (">".into(), true), (String::new(), false)];
    assert_eq!(read.collect::<Vec<_>>(), wanted);
    assert_eq!(parse(&config.to_string()).unwrap(), config);
}

#[test]
fn a_bad_value_or_a_setting_that_breaks_the_promise_gives_its_line_and_advice() {
    for (keys, advice) in [
        ("capture: [A..B]", r#"bad filter "A..B""#),
        ("capture: [_INBOX.>]", r#""_INBOX.>" is reserved"#),
        ("capture: true", "takes filters"),
        ("capture: off", "or [] for nothing"),
        ("capture:", "takes a list"),
        ("republish: [A]", "takes a single value"),
        ("republsh: true", r#"did you mean "republish"?"#),
        ("republish: true\n    deliver: written", "only durable messages"),
        ("capture: A\n    tpPubAck: false", "`tpPubAck: true`"),
    ] {
        let text = format!("bus:\nstreams:\n  - name: a\n    {keys}");
        assert_refused(&text, 4, &[advice, r#"in stream "a""#]);
    }
    let inherited =
        "bus:\ndefaults: {republish: true}\nstreams:\n  - name: a\n    deliver: written";
    assert_refused(inherited, 5, &["`republish: false`"]);
    let both = "bus:\ndefaults: {capture: A, tpPubAck: false}\nstreams:\n  - name: a";
    assert_refused(both, 4, &["`capture: []`"]);
    assert_refused("bus:\ncapture: A", 2, &["move it into a stream"]);
}

#[test]
fn both_keys_need_the_bus_unless_they_are_off() {
    assert_refused("streams:\n  - name: a\n    capture: A", 3, &["\"capture\"", "`bus: {}`"]);
    assert_refused("\ndefaults: {republish: true}", 2, &["\"republish\"", "`bus: {}`"]);
    parse("streams: [{name: a, capture: [], republish: false}]").unwrap();
}

#[test]
fn no_user_may_have_the_daemons_name() {
    Folder::new().refuses("users:\n  - {name: tp-bus, tokenFile: a.token}", 2, "choose another");
}

#[test]
fn changing_them_restarts_neither_the_worker_nor_the_daemon() {
    let with = |keys| parse(&format!("bus:\nstreams: [{{name: a, {keys}}}]")).unwrap();
    let changes = Changes::between(&with("capture: A"), &with("capture: B, republish: true"));
    assert!(changes.changed.is_empty() && changes.bus.is_none(), "{changes:?}");
    assert_eq!(changes.to_string(), "changed a: capture, republish\n");
}
