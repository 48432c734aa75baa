//! Tests the `tls`, `users` and `logGroup` keys of `ems.yaml`, and that no error shows a secret.

use super::fixture::{Folder, TLS, TOKEN};
use super::*;

#[test]
fn check_shows_paths_and_no_secret_and_reads_back_the_same() {
    let group = nix::unistd::getgid().as_raw();
    let text = format!(
        "{TLS}\nlogGroup: {group}\nusers:
  - {{name: a, tokenFile: a.token, publish: {{trades: [A.>, B]}}, groups: [nyse], monitor: true}}
  - {{name: b, tokenFile: b.token, subscribe: {{'*': '>'}}, names: '*', admin: true}}
  - {{name: c, tokenFile: c.token, bus: {{publish: A.>, subscribe: ['>', _RV.>], names: n, groups: '*'}}}}"
    );
    let folder = Folder::new();
    let config = folder.parse(&text).unwrap();
    let users = config.security.users.as_ref().unwrap();
    assert_eq!((users[0].token, config.log_group), (tp_net::hash_token(TOKEN), Some(group)));
    assert_eq!(users[0].grant("trades").unwrap().publish, ["A.>", "B"]);
    assert!(users[1].grant("trades").unwrap().may_use_name("any"));
    assert_eq!(users[2].bus.publish, ["A.>"]);
    assert_eq!(users[2].bus.subscribe, [">", "_RV.>"]);
    assert!(users[2].bus.names == ["n"] && users[2].bus.groups == ["*"]);
    assert!(!users[1].uses_bus());
    let shown = format!("{config}{config:?}");
    assert!(!shown.contains(TOKEN) && !shown.contains("PRIVATE KEY"), "{shown}");
    let again = Config::parse(&config.to_string(), Path::new("/elsewhere/ems.yaml"), None);
    assert_eq!(again.unwrap(), config);
}

#[test]
fn an_empty_users_key_never_means_open() {
    let folder = Folder::new();
    let closed = folder.parse("users: []").unwrap();
    assert_eq!(closed.security.users, Some(Vec::new()));
    assert!(closed.to_string().contains("users: []\n"));
    for text in ["users:", "users: ~", "users: ''", "users: {}", "users: off"] {
        folder.refuses(text, 1, "\"users\"");
    }
    folder.refuses(&format!("users: [{}]", "a,".repeat(1025)), 1, "at most 1024");
}

#[test]
fn beyond_loopback_needs_both_tls_and_users() {
    let folder = Folder::new();
    for listen in ["host: 192.0.2.1", "http: {listen: '0.0.0.0:1'}", "bus: {listen: '0.0.0.0:1'}"] {
        for half in ["", TLS, "users: []"] {
            folder.refuses(&format!("{listen}\n{half}"), 1, "tpo init --secure");
        }
        assert!(!folder.parse(&format!("{listen}\n{TLS}\nusers: []")).unwrap().network.insecure);
    }
}

#[test]
fn a_bad_certificate_key_or_group_gives_its_line() {
    let folder = Folder::new();
    let tls = |cert, key| format!("tls:\n  cert: {cert}\n  key: {key}");
    folder.refuses(&tls("absent.pem", "node.key"), 2, "absent.pem");
    folder.refuses(&tls("a.token", "node.key"), 2, "no certificate");
    folder.refuses(&tls("node.pem", "node.pem"), 3, "no private key");
    folder.refuses(&tls("node.pem", "other.key"), 1, "do not belong together");
    folder.refuses(&tls("node.pem", "."), 3, "not a regular file");
    let pasted = format!("-----BEGIN PRIVATE KEY----- {TOKEN}");
    folder.refuses(&tls("node.pem", &pasted), 3, "not its contents");
    for text in ["tls:", "tls: true", "tls: {cert: node.pem}"] {
        folder.refuses(text, 1, "needs two files");
    }
    folder.refuses("logGroup: no-such-group", 1, "no such Unix group");
}

#[test]
fn a_bad_user_gives_its_line_and_never_its_token() {
    let folder = Folder::new();
    for (keys, part) in [
        ("name: a, tokenFile: b.token", "name is used twice"),
        ("name: b, tokenFile: copy.token", "token is used twice"),
        ("name: b, tokenFile: bad.token", "16 to 1024"),
        ("name: b, tokenFile: absent-for-now.token", "absent-for-now.token"),
        ("name: b", "\"tokenFile\""),
        (&format!("name: b, token: {TOKEN}"), "does not belong"),
        (&format!("name: b, 'token:{TOKEN}'"), "does not belong"),
        (&format!("name: b, tokenFile: {TOKEN}"), "not its contents"),
        ("name: b, tokenFile: b.token, bus: [A]", "lists of filters"),
        ("name: b, tokenFile: b.token, bus: {name: [a]}", "unknown key \"name\" in \"bus\""),
        ("name: b, tokenFile: b.token, bus: {groups: ['a.*']}", "bad name"),
        ("name: b, tokenFile: b.token, bus: {publish: [A.>.B]}", "bad value"),
        ("name: b, tokenFile: b.token, bus: {publish: [_RV.>]}", "begin with _"),
        ("name: b, tokenFile: b.token, bus: {subscribe: [_INBOX.>]}", "replies need no grant"),
        ("name: b, tokenFile: b.token, publish: {trade: [A]}", "did you mean \"trades\"?"),
        ("name: b, tokenFile: b.token, publish: {trades: [A.>.B]}", "bad value"),
        ("name: b, tokenFile: b.token, publish: {trades: }", "takes a list"),
        ("name: b, tokenFile: b.token, subscribe: [A]", "filters by stream"),
        ("name: b, tokenFile: b.token, groups: ['']", "bad value"),
    ] {
        folder.refuses(
            &format!("users:\n- {{name: a, tokenFile: a.token}}\n- {{{keys}}}"),
            3,
            part,
        );
    }
}
