//! Tests the `bus.routes` key of `ems.yaml`, and what a reload does with it.

use tp_runtime::config::forwarding::{MAX_LINK_FILTERS_ENTRIES, MAX_LINKS};

use super::fixture::{Folder, TLS, TOKEN};
use super::tests::{assert_refused, parse};
use crate::reload::Changes;

/// A file with these keys of `routes` from its third line on.
fn routes(keys: &str) -> String {
    format!("bus:\n  routes:\n    {}", keys.replace('\n', "\n    "))
}

/// A file with one neighbour, on its fourth line.
fn neighbour(keys: &str) -> String {
    routes(&format!("neighbours:\n- {{{keys}}}"))
}

#[test]
fn callers_get_everything_by_default_unless_a_neighbour_is_restricted() {
    let open = parse(&routes("listen: 9")).unwrap().bus.unwrap().routes.callers;
    assert_eq!([open.import, open.export], [[">"], [">"]]);
    let neighbours = "neighbours: [{address: localhost, import: A.>}]";
    for callers in ["", "export: B\n", "import: []\n"] {
        let refusal = parse(&routes(&format!("listen: 9\n{callers}{neighbours}"))).unwrap_err();
        assert!(refusal.to_string().contains("say what unlisted callers may have"), "{refusal}");
    }
    let named = "neighbours: [{address: localhost, import: '>', export: '>', names: desk}]";
    let refusal = parse(&routes(&format!("listen: 9\n{named}"))).unwrap_err();
    assert!(refusal.to_string().contains("\"names\" beside"), "{refusal}");
    let text = routes(&format!("listen: 9\nimport: '>'\nexport: B\n{neighbours}"));
    let read = parse(&text).unwrap().bus.unwrap().routes;
    assert_eq!(read.listen, "127.0.0.1:9".parse().ok());
    let (callers, link_filters) = (read.callers, &read.neighbours[0].link_filters);
    assert_eq!([callers.import, callers.export, callers.names], [[">"], ["B"], ["*"]]);
    assert!(link_filters.import == ["A.>"] && link_filters.export.is_empty());
    assert!(link_filters.names == ["*"] && link_filters.groups.is_empty());
}

#[test]
fn check_shows_paths_and_no_secret_and_reads_back_the_same() {
    let full = routes(
        "listen: '[::1]:0'\nimport: []\nexport: A\nnames: []\ngroups: feed\nca: node.pem\nneighbours:
- {address: london, import: [FX.>, '*.B'], export: '>', tokenFile: a.token, names: [desk]}
- {address: '::1', export: A, ca: other.pem, groups: []}",
    );
    let folder = Folder::new();
    for text in [full, routes("listen: 0"), neighbour("address: localhost, import: []")] {
        let config = folder.load(&text);
        let shown = config.to_string();
        assert!(!format!("{shown}{config:?}").contains(TOKEN) && !shown.contains("-----"));
        assert_eq!(parse(&shown).unwrap(), config);
    }
}

#[test]
fn an_address_gets_the_default_port_and_anything_but_a_host_is_refused() {
    let with = |text| neighbour(&format!("address: '{text}', import: A")) + "\ninsecure: true";
    for (text, wanted) in [
        ("london", "london:7311"),
        ("london.example.com:9", "london.example.com:9"),
        ("192.0.2.1", "192.0.2.1:7311"),
        ("::1", "[::1]:7311"),
        ("[::1]", "[::1]:7311"),
        ("[0::1]:9", "[::1]:9"),
    ] {
        assert_eq!(parse(&with(text)).unwrap().bus.unwrap().routes.neighbours[0].address, wanted);
    }
    for text in [
        "",
        "7311",
        ":7311",
        "a:",
        "a:0",
        "a:70000",
        "a b",
        "tcp://a:9",
        "0.0.0.0",
        "::",
        "10.1",
        "é",
    ] {
        assert_refused(&with(text), 4, &["\"address\"", "HOST:PORT"]);
    }
}

#[test]
fn a_bad_key_of_routes_gives_its_line_and_advice() {
    for (keys, advice) in [
        ("neighbors: []", r#"did you mean "neighbours"?"#),
        ("neighbours: london", "is a list"),
        ("neighbours: [london]", r#"needs an "address""#),
        ("listen: 0.0.0.0:7311", "insecure: true"),
        ("listen: 7310", "(bus.listen)"),
        ("listen: 7300", "also by discovery"),
        ("listen: 7380", "also by the status page"),
        ("listen: 9", r#"also by stream "a""#),
        ("import: [A.>.B]", r#"bad filter "A.>.B""#),
        (
            "export: A\nneighbours: [{address: localhost, import: A}]",
            "move the key into a neighbour",
        ),
    ] {
        assert_refused(&(routes(keys) + "\nstreams: [{name: a, port: 9}]"), 3, &[advice]);
    }
    for keys in ["", "neighbours: []", "import: A"] {
        assert_refused(&routes(keys), 2, &[r#""routes" needs "listen""#]);
    }
}

#[test]
fn a_bad_key_of_a_neighbour_gives_its_line_and_advice_and_never_a_token() {
    let folder = Folder::new();
    for (keys, advice) in [
        ("names: a", r#"give it "import", "export" or both"#),
        ("imports: A", r#"in neighbour "localhost:7311"; did you mean "import"?"#),
        ("import: [A*]", r#"for "import" in neighbour "localhost:7311"; bad filter "A*""#),
        ("export: [_LOCAL.>]", r#""_LOCAL.>" is reserved"#),
        ("export: [_INBOX.>]", "replies cross by themselves"),
        ("import: A, groups: ['']", r#"bad value for "groups""#),
        ("import: A, tokenFile: absent.token", "absent.token"),
        ("import: A, tokenFile: bad.token", "a token is one line"),
        (&format!("import: A, tokenFile: {TOKEN}"), "not its contents"),
        (&format!("import: A, token:{TOKEN}"), "does not belong in this file"),
        ("import: A, ca: absent.pem", "absent.pem"),
        ("import: A, ca: a.token", r#"bad "ca""#),
    ] {
        folder.refuses(&neighbour(&format!("address: localhost, {keys}")), 4, advice);
    }
}

#[test]
fn lists_are_bounded() {
    let many = |count, entry: fn(usize) -> String| Vec::from_iter((1..=count).map(entry)).join(",");
    for key in ["import", "export", "names", "groups"] {
        let file =
            |count| routes(&format!("{key}: [{}]\nlisten: 0", many(count, |n| format!("n{n}"))));
        parse(&file(MAX_LINK_FILTERS_ENTRIES)).unwrap();
        assert_refused(&file(MAX_LINK_FILTERS_ENTRIES + 1), 3, &[key, "keep to 256"]);
    }
    let entry = |port| format!("{{address: 'localhost:{port}', import: A}}");
    let file = |count| routes(&format!("neighbours: [{}]", many(count, entry)));
    parse(&file(MAX_LINKS)).unwrap();
    assert_refused(&file(MAX_LINKS + 1), 3, &["more than 64"]);
}

#[test]
fn a_neighbour_listed_twice_is_refused_however_it_is_spelt() {
    for (one, two) in [("london", "London:7311"), ("localhost:9", "127.0.0.1:9")] {
        let list = format!("- {{address: '{one}', import: A}}\n- {{address: '{two}', export: A}}");
        let text = routes(&format!("neighbours:\n{list}")) + "\ninsecure: true";
        assert_refused(&text, 5, &["listed twice"]);
    }
}

#[test]
fn a_daemon_cannot_be_its_own_neighbour() {
    for (listen, address, is_own) in [
        ("127.0.0.1:7311", "localhost", true),
        ("0.0.0.0:9", "127.0.0.2:9", true),
        ("0.0.0.0:9", "192.0.2.1:9", true),
        ("0.0.0.0:9", "Node1:9", true),
        ("9", "node1:9", true),
        ("127.0.0.1:9", "node1:9", false),
        ("127.0.0.1:9", "127.0.0.2:9", false),
        ("0.0.0.0:9", "127.0.0.1:10", false),
        ("0.0.0.0:9", "[::1]:9", false),
        ("0.0.0.0:9", "192.0.2.2:9", false),
    ] {
        let keys = format!("listen: '{listen}'\nneighbours: [{{address: '{address}', import: A}}]");
        let text = routes(&(keys + "\nimport: []\nexport: []"))
            + "\nhost: 192.0.2.1\nadvertise: node1\ninsecure: true";
        match is_own {
            true => assert_refused(&text, 4, &["a daemon cannot be its own neighbour"]),
            false => drop(parse(&text).unwrap()),
        }
    }
}

#[test]
fn beyond_loopback_a_neighbour_needs_a_token_and_something_to_trust_unless_insecure() {
    let folder = Folder::new();
    let file = |keys, top| neighbour(&format!("address: london, import: A, {keys}")) + "\n" + top;
    folder.refuses(&file("", ""), 4, r#"that node, and "ca""#);
    folder.refuses(&file("", TLS), 4, r#"needs "tokenFile""#);
    folder.refuses(&file("ca: node.pem", ""), 4, r#"needs "tokenFile""#);
    folder.refuses(&file("tokenFile: a.token", ""), 4, r#"needs "ca""#);
    for (keys, top) in [
        ("tokenFile: a.token", TLS),
        ("tokenFile: a.token, ca: node.pem", ""),
        ("", "insecure: true"),
    ] {
        folder.parse(&file(keys, top)).unwrap();
    }
}

#[test]
fn a_reload_names_each_change_and_only_a_new_listener_restarts_the_daemon() {
    let folder = Folder::new();
    let file = |keys: &str, export: &str, port: u16| {
        folder.load(&routes(&format!(
            "{keys}\nimport: []\nexport: []\nnames: []\nneighbours:
- {{address: 'localhost:1', export: {export}, tokenFile: a.token, ca: node.pem}}
- {{address: 'localhost:{port}', import: A}}"
        )))
    };
    let old = file("listen: 9", "A", 2);
    assert_eq!(Changes::between(&old, &file("listen: 9", "A", 2)), Changes::default());
    let moved = Changes::between(&old, &file("listen: 10", "A", 2));
    assert_eq!(moved.to_string(), "changed the bus: routes.listen\n");

    folder.write("a.token", &folder.read("b.token"));
    folder.write("node.pem", &folder.read("other.pem"));
    let new = file("listen: 9\ngroups: feed", "B", 3);
    let changes = Changes::between(&old, &new);
    let lines = [
        "changed neighbour localhost:1: export, tokenFile, ca",
        "added neighbour localhost:3",
        "removed neighbour localhost:2",
        "changed routes: groups",
    ];
    assert_eq!((changes.to_string(), &changes.bus), (lines.join("\n") + "\n", &None));
    assert_eq!(changes.outcome(&old, new.clone()), new);
}

#[test]
fn a_reload_does_not_open_routes_on_the_strength_of_keys_that_it_cannot_apply() {
    let old = parse(&routes("listen: 9")).unwrap();
    let new = parse(&(routes("listen: 0.0.0.0:9") + "\ninsecure: true")).unwrap();
    let changes = Changes::between(&old, &new);
    assert!(changes.to_string().contains("not applied: the change to bus"), "{changes}");
    assert_eq!(changes.outcome(&old, new), old);
}
