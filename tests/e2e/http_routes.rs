//! The HTTP routes for a stream's topics, last values and events.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use tp_client::Client;

use crate::harness::{Node, PATIENCE, wait_until};
use crate::metrics::{get, scrape, value};
use crate::publish::ONE_STREAM;
use crate::security::site::{ROOT, Site, get_with, token};

struct Events(BufReader<TcpStream>);

impl Events {
    /// HTTP/1.0 keeps the body in one piece.
    fn request(node: &Node, path: &str, headers: &str) -> (String, Self) {
        let (address, mut status) = (node.http_address(), String::new());
        let mut socket = TcpStream::connect(&address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(socket, "GET {path} HTTP/1.0\r\nHost: {address}\r\n{headers}\r\n").unwrap();
        let mut reader = BufReader::new(socket);
        reader.read_line(&mut status).unwrap();
        (status[9..12].to_owned(), Self(reader))
    }

    fn open(node: &Node, path: &str, headers: &str) -> Self {
        let (code, events) = Self::request(node, path, headers);
        assert_eq!(code, "200");
        events
    }

    /// A message's JSON, or another event's name. There is none once the node has ended the answer.
    fn next(&mut self) -> Option<Value> {
        let mut name = None;
        for line in self.0.by_ref().lines().map_while(Result::ok) {
            match line.split_once(": ") {
                Some(("event", it)) => name = Some(json!(it)),
                Some(("data", it)) => return name.or_else(|| Some(it.parse().unwrap())),
                _ => {}
            }
        }
        None
    }

    fn payload(&mut self) -> Value {
        self.next().unwrap()["payload"].take()
    }
}

#[track_caller]
fn body(node: &Node, path: &str) -> String {
    let (code, body) = get(&node.http_address(), &format!("/streams/s/{path}")).unwrap();
    assert_eq!(code, 200, "{body}");
    body
}

#[test]
fn the_routes_give_what_the_commands_do_and_text_stays_text() {
    let node = Node::start("streams: [{name: s, tables: {t: {columns: {sym: symbol, n: int32}}}}]");
    assert_eq!(body(&node, "last"), "{\"messages\":[]}\n");
    let forged = "=1+1\n\ndata: {\"payload\":\"forged\"}\r\n\r\n";
    node.run(&["pub", "s", "=A1.<script", "old", forged]).success();
    node.run_with_input(&["import", "s", "--table", "t"], b"sym,n\nF,1\nIBM,2\nF,3\n").success();
    for route in ["topics", "tables"] {
        assert_eq!(body(&node, route), node.run(&[route, "s", "--json"]).success());
    }
    assert_eq!(body(&node, "days"), node.run(&["days", "s", "--all", "--json"]).success());
    let last = |filter, format| {
        node.run(&["sub", "s", filter, "--snapshot", "--until-end", "--format", format]).success()
    };
    let messages = Vec::from_iter(last(">", "json").lines().map(|it| it.parse::<Value>().unwrap()));
    assert_eq!(body(&node, "last").parse::<Value>().unwrap(), json!({"messages": messages}));
    assert_eq!(body(&node, "last?filter=t.*&format=csv"), last("t.*", "csv"));
    let csv = body(&node, "last?filter=%3DA1.%3E&format=csv&columns=payload");
    assert!(csv.contains(",'=A1.<script,\"'=1+1\n\ndata"), "{csv}");

    let mut events = Events::open(&node, "/streams/s/events?filter=%3DA1.*&filter=t.F", "");
    assert_eq!([events.payload(), events.payload()], [json!(forged), json!({"sym": "F", "n": 3})]);
    assert_eq!(events.next().unwrap(), "caughtUp");
    node.run(&["stream", "roll", "s"]).success();
    node.kill_worker("s");
    node.run(&["pub", "s", "=A1.x", "live"]).success();
    assert_eq!(events.next().unwrap(), "roll");
    assert_eq!(
        std::iter::from_fn(|| events.next()).find(Value::is_object).unwrap()["payload"],
        "live"
    );
}

#[test]
fn a_bad_request_says_what_to_do() {
    let node = Node::start("streams: [{name: s}, {name: off}]");
    node.run(&["stream", "stop", "off"]).success();
    for (path, code, advice) in [
        ("nothing/last", 404, "no stream"),
        ("s/prices", 404, "topics, last, events"),
        ("s/last?filters=A", 400, "\"filter\""),
        ("s/last?format=xml", 400, "json or csv"),
        ("s/last?format=csv&columns=", 400, "columns=A,B"),
        ("s/events?filter=A..B", 400, "A..B"),
        ("s/topics?filter=", 400, "filter"),
        ("off/events", 503, "stopped"),
    ] {
        let answer = get(&node.http_address(), &format!("/streams/{path}")).unwrap();
        assert!(answer.0 == code && answer.1.contains(advice), "{path}: {answer:?}");
    }
}

#[test]
fn a_user_gets_only_what_its_subscribe_grant_covers_and_only_while_it_has_that() {
    let others = [
        ("watcher", "monitor: true"),
        ("operator", "admin: true"),
        ("stranger", "subscribe: {orders: ['>']}"),
    ];
    let site =
        Site::plain(&[&others[..], &[("desk", "subscribe: {trades: ['STOCK.>']}")]].concat());
    for line in ["pub trades FX.SECRET hidden", "pub trades STOCK.A shown"] {
        site.run(ROOT, line).success();
    }
    let signed = |user| format!("Authorization: Bearer {}\r\n", token(user));
    let ask = |path: &str, headers: &str| {
        get_with(
            &site.node,
            &format!("/streams/trades/{path}"),
            &format!("Host: localhost\r\n{headers}"),
        )
    };
    for path in ["topics", "last", "last?format=csv", "topics?filter=*.*"] {
        let (code, answer) = ask(path, &signed("desk"));
        assert!(
            code == 200 && answer.contains("STOCK.A") && !answer.contains("SECRET"),
            "{answer}"
        );
    }
    for path in ["topics", "last", "events", "tables", "days"] {
        assert_eq!(others.map(|it| ask(path, &signed(it.0)).0), [403, 403, 404], "{path}");
        assert_eq!(ask(path, "").0, 401);
        assert_eq!(ask(path, &(signed("desk") + "Origin: https://elsewhere.example\r\n")).0, 403);
        let foreign = format!("Host: elsewhere.example\r\n{}", signed("desk"));
        assert_eq!(get_with(&site.node, &format!("/streams/trades/{path}"), &foreign).0, 403);
    }
    assert_eq!(ask("events?filter=FX.%3E", &signed("desk")).0, 403);

    let mut events = Events::open(&site.node, "/streams/trades/events", &signed("desk"));
    assert_eq!([events.payload(), events.next().unwrap()], ["shown", "caughtUp"]);
    site.reload(&others);
    site.run(ROOT, "pub trades STOCK.A later").success();
    assert_eq!(events.next(), None);
}

#[test]
fn another_site_may_read_streams_and_nothing_else_once_it_is_allowed() {
    let node = Node::start(
        "streams: [{name: s}]\nhttp: {listen: 0, allowOrigins: ['https://desk.example']}",
    );
    let ask =
        |path, origin| get_with(&node, path, &format!("Host: localhost\r\nOrigin: {origin}\r\n"));
    let (code, answer) = ask("/streams/s/last", "https://desk.example");
    assert!(code == 200 && answer.contains("access-control-allow-origin: https://desk.example"));
    assert_eq!(ask("/status.json", "https://desk.example").0, 403);
    assert_eq!(ask("/streams/s/last", "https://desk.example.org").0, 403);
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_readers_hold_up_no_other_and_each_ends_with_every_last_value() {
    const TOPICS: u64 = 3000;
    let node = Node::start(ONE_STREAM);
    let publisher = Client::new(&node.address()).unwrap().publisher("s").connect().await.unwrap();
    let publish = async |payload: &str| {
        for topic in 0..TOPICS {
            publisher.publish(&format!("T.{topic}"), payload).await.unwrap();
        }
        publisher.flush().await.unwrap();
    };
    // More than the sockets hold.
    publish(&"x".repeat(4000)).await;
    let mut stalled = [(); 6].map(|()| Events::open(&node, "/streams/s/events", ""));
    let paused = || node.stream("s")["subscribers"].to_string().matches("paused").count();
    wait_until("the pauses", || paused() == stalled.len());
    publish("new").await;
    assert_eq!(value(&scrape(&node), r#"tpo_stream_max_lag_messages{stream="s"}"#), Some(0.0));
    let mut quick = Events::open(&node, "/streams/s/events", "");
    for events in [&mut quick].into_iter().chain(&mut stalled) {
        let (mut held, mut position) = (BTreeMap::new(), 0);
        while position < 2 * TOPICS {
            let Value::Object(message) = events.next().unwrap() else { continue };
            let next = message["position"].as_u64().unwrap();
            assert!(next > std::mem::replace(&mut position, next));
            held.insert(message["topic"].to_string(), message["payload"] == "new");
        }
        assert_eq!(held.into_values().filter(|it| *it).count() as u64, TOPICS);
    }
}

#[test]
fn readers_past_the_limit_are_refused_and_leave_room_for_everything_else() {
    let node = Node::start(ONE_STREAM);
    let open = || Events::request(&node, "/streams/s/events", "");
    let mut all = Vec::from_iter((0..256).map(|_| Events::open(&node, "/streams/s/events", "")));
    assert_eq!(open().0, "503");
    for path in ["/status.json", "/healthz", "/streams/s/last"] {
        assert_eq!(get(&node.http_address(), path).unwrap().0, 200, "{path}");
    }
    all.pop();
    wait_until("a free place", || open().0 == "200");
}
