//! The `tpo bus` commands, against a node whose bus is for its own host.

use std::io::{BufRead, BufReader, Write, pipe};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tp_client::{Client, Fields, Header, Timestamp};
use tp_proto::bus::MAX_MESSAGE_BYTES;

use crate::harness::{
    Node, PATIENCE, Port, Process, is_alive, run, signal, tpo, wait_for, wait_until,
};

fn start() -> Node {
    let node = Node::start("bus: {listen: 0}");
    wait_until("the bus to run", || node.status()["bus"]["state"] == "running");
    node
}

fn spawn(node: &Node, args: &[&str]) -> Process {
    Process::spawn(&mut node.command(&[&["bus"], args].concat()), b"")
}

/// Starts `tpo bus ARGS`, and waits until it is subscribed.
#[track_caller]
fn listen(node: &Node, args: &[&str]) -> Process {
    let listener = spawn(node, args);
    wait_until("the subscription", || !listener.stderr().is_empty());
    wait_until("the whole line", || listener.stderr().contains('\n'));
    assert!(listener.stderr().starts_with("subscribed to "), "{}", listener.stderr());
    listener
}

#[track_caller]
fn request(node: &Node, subject: &str, message: &str) -> String {
    spawn(node, &["request", subject, message, "--timeout", "2m"]).finish().success()
}

#[test]
fn arguments_and_lines_reach_the_subscribers_whose_filters_match() {
    let node = start();
    let mut some = listen(&node, &["sub", "A.*", "_LOCAL.>", "--format", "raw", "--count", "7"]);
    let mut all = listen(&node, &["sub", "--format", "raw", "--count", "7"]);
    node.run(&["bus", "pub", "A.x", "one", "-2"]).failure(0, &["2 messages sent"]);
    node.run(&["bus", "pub", "A", "other"]).failure(0, &["1 message sent"]);
    node.run(&["bus", "pub", "_LOCAL.A", "local"]).success();
    node.run(&["bus", "pub", "A.x"]).failure(0, &["0 messages sent"]);
    node.run_with_input(&["bus", "pub", "A.y"], b"\xef\xbb\xbfa\r\n\n\xff\nlast").success();
    let (some, all) = (some.finish(), all.finish());
    assert!(some.status.success() && all.status.success(), "{}{}", some.stderr, all.stderr);
    assert_eq!(some.stdout, b"one\n-2\nlocal\na\n\n\xff\nlast\n");
    assert_eq!(all.stdout, b"one\n-2\nother\na\n\n\xff\nlast\n");
}

#[test]
fn a_line_is_passed_on_at_once_by_a_daemon_named_directly() {
    let node = start();
    let daemon = node.status()["bus"]["endpoint"].as_str().unwrap().to_owned();
    let mut subscriber = listen(&node, &["sub", "A", "--format", "json"]);
    let (nowhere, (input, mut feed)) = (Port::reserve(), pipe().unwrap());
    let mut command = tpo(&["bus", "pub", "A", "--origin", "feed", "--daemon", &daemon]);
    let mut publisher =
        Process::spawn_with(command.env("TPO_DISCOVERY", nowhere.address()), input.into());
    writeln!(feed, "early").unwrap();
    let line: Value = wait_for("the line", || serde_json::from_slice(&subscriber.stdout()).ok());
    assert_eq!(
        [&line["origin"], &line["id"], &line["payload"]],
        [&json!("feed"), &json!(1), &json!("early")]
    );
    drop(feed);
    publisher.finish().success();
    signal(subscriber.pid(), Signal::SIGINT);
    subscriber.finish().success();
}

#[tokio::test(flavor = "multi_thread")]
async fn each_format_shows_every_encoding_and_json_shows_a_requests_reply_subject() {
    let node = start();
    let mut text = listen(&node, &["sub", "A.>", "--count", "3"]);
    let mut json = listen(&node, &["sub", "A.>", "--count", "4", "--format", "json"]);
    let bus = Client::new(&node.address()).unwrap().bus().origin("feed").connect().await.unwrap();
    let time = Timestamp::from_nanos(1);
    let header = Header::new().time(time);
    bus.publish_with("A.B", "é\x1b[2J\n", header).await.unwrap();
    bus.publish_with("A.B", b"\x00\xff", header).await.unwrap();
    bus.publish_with("A.C", &Fields::new().with("z", 1.5), header).await.unwrap();
    let _replies = bus.request_many("A.D", "?", PATIENCE).await.unwrap();
    bus.flush().await.unwrap();

    let wanted =
        format!("{time} A.B é\\u{{1b}}[2J\\n\n{time} A.B \\x00\\xff\n{time} A.C {{\"z\":1.5}}\n");
    assert_eq!(text.finish().success(), wanted);
    let lines: Vec<Value> = json.finish().success().lines().map(|it| it.parse().unwrap()).collect();
    let second = json!({
        "subject": "A.B", "origin": "feed", "id": 2, "time": time.to_string(), "payloadBase64": "AP8=",
    });
    assert_eq!(lines[0]["payload"], "é\x1b[2J\n");
    assert_eq!(lines[1], second);
    assert_eq!(lines[2]["payload"], json!({"z": 1.5}));
    assert!(lines[3]["replySubject"].as_str().unwrap().starts_with("_INBOX."), "{}", lines[3]);
}

#[test]
fn a_line_over_the_limit_ends_the_command_after_those_before_it() {
    let node = start();
    let mut subscriber = listen(&node, &["sub", "A", "--format", "raw", "--count", "2"]);
    let largest = "x".repeat(MAX_MESSAGE_BYTES);
    let outcome = node
        .run_with_input(&["bus", "pub", "A"], format!("{largest}\n{largest}x\nnever\n").as_bytes());
    outcome.failure(1, &["line 2 is over the bus's limit", "sent before it: 1"]);
    node.run(&["bus", "pub", "A", "end"]).success();
    assert!(subscriber.finish().success() == format!("{largest}\nend\n"));
}

#[test]
fn listeners_report_a_restart_as_a_loss_and_go_on_and_sub_then_fails() {
    let node = start();
    let mut subscriber = listen(&node, &["sub", "A", "--format", "raw", "--count", "1"]);
    let mut replier = listen(&node, &["reply", "A", "pong", "--count", "1"]);
    signal(node.status()["bus"]["pid"].as_u64().unwrap() as u32, Signal::SIGKILL);
    wait_until("the losses", || {
        [&subscriber, &replier].iter().all(|it| it.stderr().contains("\nloss: "))
    });
    assert_eq!(request(&node, "A", "ping"), "pong\n");
    replier.finish().success();
    let outcome = subscriber.finish();
    assert_eq!(outcome.stdout, b"ping\n");
    outcome.failure(1, &["may have been missed"]);
}

#[test]
fn a_closed_pipe_ends_a_subscriber_quietly_and_a_signal_short_of_its_count_fails_it() {
    let node = start();
    let mut command = node.command(&["bus", "sub", "A"]);
    let mut piped = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(piped.stderr.take().unwrap()).lines();
    assert_eq!(said.next().unwrap().unwrap(), "subscribed to A");
    drop(piped.stdout.take());
    assert!(wait_for("the exit", || piped.try_wait().unwrap()).success());
    assert!(said.next().is_none() && piped.wait().is_ok());

    let mut counting = listen(&node, &["sub", "A", "--count", "1"]);
    signal(counting.pid(), Signal::SIGTERM);
    counting.finish().failure(1, &["interrupted"]);
}

#[test]
fn a_request_gets_the_first_reply_or_all_and_fails_with_none() {
    let node = start();
    let mut first = listen(&node, &["reply", "WHO.*", "first", "--count", "2"]);
    node.run(&["bus", "pub", "WHO.x", "no request"]).success();
    assert_eq!(request(&node, "WHO.x", ""), "first\n");

    let mut second = listen(&node, &["reply", "WHO.>", "second"]);
    let all = spawn(&node, &["request", "WHO.x", "", "--all", "--timeout", "2m"]);
    wait_until("both replies", || {
        [&b"first\nsecond\n"[..], b"second\nfirst\n"].contains(&&*all.stdout())
    });
    first.finish().success();
    // How long a reply takes is not what is tested.
    wait_until("a reply before the deadline", || {
        let outcome = node.run(&["bus", "request", "WHO.x", "", "--all", "--timeout", "500ms"]);
        outcome.status.success() && outcome.stdout == b"second\n"
    });
    signal(second.pid(), Signal::SIGTERM);
    second.finish().success();

    for all in [&[][..], &["--all"]] {
        let args = ["bus", "request", "NOBODY", "?", "--timeout", "1s"];
        node.run(&[&args, all].concat()).failure(1, &["no reply", "NOBODY"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_gets_the_request_as_data_whatever_its_size() {
    let node = start();
    let _echo = listen(&node, &["reply", "ECHO", "--", "cat"]);
    let _deaf = listen(&node, &["reply", "DEAF.*", "--", "printenv", "TPO_SUBJECT"]);
    assert_eq!(request(&node, "ECHO", "$(exit 1); `id` 'a"), "$(exit 1); `id` 'a\n");

    let bus = Client::new(&node.address()).unwrap().bus().connect().await.unwrap();
    assert_eq!(bus.request("ECHO", "a\n\n", PATIENCE).await.unwrap().text(), Some("a\n"));
    let largest = vec![0xff; MAX_MESSAGE_BYTES];
    assert!(bus.request("ECHO", &largest, PATIENCE).await.unwrap().payload() == largest);
    assert_eq!(bus.request("DEAF.x", &largest, PATIENCE).await.unwrap().text(), Some("DEAF.x"));
}

#[test]
fn a_command_that_fails_or_prints_too_much_is_reported_and_the_next_request_is_answered() {
    let node = start();
    let script = "case $(cat) in fail) echo half; exit 3;; flood) exec yes;; *) echo fine;; esac";
    let mut replier = listen(&node, &["reply", "A", "--count", "1", "--", "sh", "-c", script]);
    for (message, report) in [("fail", "exit status: 3"), ("flood", "more than the bus's limit")] {
        let asker = spawn(&node, &["request", "A", message, "--timeout", "2m"]);
        wait_until(report, || replier.stderr().contains(report));
        assert_eq!(asker.stdout(), b"");
    }
    assert_eq!(request(&node, "A", ""), "fine\n");
    replier.finish().failure(0, &["no reply to A: "]);
}

#[test]
fn a_command_that_is_missing_or_hangs_is_reported_and_none_outlives_the_replier() {
    let node = start();
    let missing = listen(&node, &["reply", "A", "--", "/no/such/program"]);
    let hasty = listen(&node, &["reply", "A", "--command-timeout", "50ms", "--", "sleep", "600"]);
    let mut patient =
        listen(&node, &["reply", "A", "--", "sh", "-c", "echo $$ >&2; exec sleep 600"]);
    let _asker = spawn(&node, &["request", "A", "", "--timeout", "2m"]);
    wait_until("the report", || missing.stderr().contains("cannot run \"/no/such/program\""));
    wait_until("the kill", || hasty.stderr().contains("--command-timeout"));
    let sleeper = wait_for("the pid", || patient.stderr().lines().nth(1)?.parse().ok());
    signal(patient.pid(), Signal::SIGTERM);
    patient.finish().success();
    wait_until("the command to end", || !is_alive(sleeper));
}

#[test]
fn every_kind_of_bench_reports_its_stats() {
    let node = start();
    for load in [
        "--messages 20000 --publishers 3 --subscribers 2",
        "--messages 2000 --subscribers 0 --size 0",
        "--messages 2000 --rate 20000",
        // Each of these is several times what the daemon would queue.
        "--messages 100 --size 1MiB --subscribers 3",
        "--messages 4 --size 16MiB --publishers 2 --subscribers 2",
    ] {
        let args = format!("bus bench --json {load}");
        let report: Value =
            node.run(&args.split(' ').collect::<Vec<_>>()).success().parse().unwrap();
        assert!(report["messagesPerSecond"].as_f64().unwrap() > 0.0, "{report}");
        let latencies = ["p50", "p99", "p999"].map(|it| report["latencyMicros"][it].as_f64());
        assert!(latencies[0] > Some(0.0) && latencies.is_sorted(), "{report}");
    }
    assert!(node.run(&["bus", "bench", "--messages", "10"]).success().contains("messages/s"));
}

#[test]
fn bad_usage_exits_with_2_and_needs_no_node() {
    let nowhere = Port::reserve();
    for (args, named) in [
        ("pub A.* x", "A.*"),
        ("pub _RV.INFO x", "reserved"),
        ("pub A x --timeout 5", "unit"),
        ("pub A x --origin=", "origin"),
        ("pub A x --daemon nowhere", "HOST:PORT"),
        ("sub A..B", "A..B"),
        ("sub _INBOX.>", "_INBOX."),
        ("sub A --format xml", "xml"),
        ("request A", "MESSAGE"),
        ("request A.> x", "A.>"),
        ("reply A", "TEXT"),
        ("reply A x -- cat", "cannot be used with"),
        ("reply A.>.B x", "A.>.B"),
        ("bench --size 17MiB", "--size"),
        ("bench --publishers 0", "--publishers"),
    ] {
        let mut command = tpo(&["bus"]);
        command.args(args.split(' ')).env("TPO_DISCOVERY", nowhere.address());
        run(&mut command).failure(2, &[named]);
    }
}

#[test]
fn an_absent_node_or_one_with_no_bus_is_a_failure_that_says_so() {
    let (nowhere, node) = (Port::reserve(), Node::start("streams: [{name: s}]"));
    for args in ["bus pub A x", "bus sub A", "bus request A x", "bus reply A x", "bus bench"] {
        let args: Vec<_> = args.split(' ').collect();
        node.run(&args).failure(1, &["bus"]);
        run(tpo(&args).env("TPO_DISCOVERY", nowhere.address())).failure(1, &[&nowhere.address()]);
    }
}
