//! The gRPC services of a real node, and the resolver against them.

use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::time::timeout;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tp_discovery::grpc::discovery::discovery_client::DiscoveryClient;
use tp_discovery::grpc::discovery::{ListStreamsRequest, ResolveRequest, WatchRequest};
use tp_discovery::{ResolveError, Resolver};

use crate::harness::{Node, PATIENCE, Port, run};

const ONE_STREAM: &str = "streams: [{name: trades}]";

pub async fn connect(node: &Node) -> Channel {
    Endpoint::from_shared(format!("http://{}", node.address())).unwrap().connect().await.unwrap()
}

/// A node whose stream `blocked` stays `failed` until the listener is dropped.
fn node_with_a_blocked_stream(port: &Port) -> (Node, TcpListener) {
    let squatter = TcpListener::bind(port.address()).unwrap();
    let yaml = format!("streams: [{{name: trades}}, {{name: blocked, port: {}}}]", port.number());
    let node = Node::spawn(&yaml);
    node.wait_for_state("trades", "running");
    node.wait_for_state("blocked", "failed");
    (node, squatter)
}

#[tokio::test]
async fn streams_are_listed_and_resolved_and_an_unknown_one_is_not_found() {
    let node = Node::start("streams: [{name: trades}, {name: quotes, tpPubAck: false}]");
    let mut client = DiscoveryClient::new(connect(&node).await);
    let listed = client.list_streams(ListStreamsRequest {}).await.unwrap().into_inner().streams;
    let summary: Vec<_> = listed.iter().map(|entry| (&*entry.name, entry.acknowledges)).collect();
    assert_eq!(summary, [("quotes", false), ("trades", true)]);

    let entry =
        client.resolve(ResolveRequest { name: "trades".into() }).await.unwrap().into_inner();
    assert_eq!(entry, listed[1]);
    assert_eq!(node.log_path("trades").to_str(), Some(&*entry.log_path));
    std::net::TcpStream::connect(entry.endpoint.unwrap()).unwrap();

    let unknown = client.resolve(ResolveRequest { name: "other".into() }).await.unwrap_err();
    assert_eq!(unknown.code(), Code::NotFound);
}

#[tokio::test]
async fn a_watch_shows_the_endpoint_withdrawn_and_published_again() {
    let mut node = Node::start(ONE_STREAM);
    let mut client = DiscoveryClient::new(connect(&node).await);
    let mut watch = client.watch(WatchRequest::default()).await.unwrap().into_inner();
    let mut next = async || timeout(PATIENCE, watch.message()).await.unwrap().unwrap().unwrap();
    let first = next().await;
    assert_eq!(first.state, "running");

    node.kill_worker("trades");
    let mut entry = next().await;
    assert_eq!(entry.state, "restarting");
    while entry.state == "restarting" {
        assert_eq!(entry.endpoint, None);
        entry = next().await;
    }
    assert_eq!((&*entry.state, entry.restarts), ("running", 1));
    assert_eq!(entry.endpoint, first.endpoint);

    // An open watch does not hold up a stop.
    node.stop(Signal::SIGTERM).success();
}

#[tokio::test]
async fn health_is_given_for_the_node_and_for_each_stream() {
    let port = Port::reserve();
    let (node, _squatter) = node_with_a_blocked_stream(&port);
    let mut client = HealthClient::new(connect(&node).await);
    for (service, expected) in [
        ("", Ok(ServingStatus::Serving)),
        ("trades", Ok(ServingStatus::Serving)),
        ("blocked", Ok(ServingStatus::NotServing)),
        ("other", Err(Code::NotFound)),
    ] {
        let answer = client.check(HealthCheckRequest { service: service.into() }).await;
        let answer = answer.map(|answer| answer.get_ref().status()).map_err(|error| error.code());
        assert_eq!(answer, expected, "{service:?}");
    }
}

#[tokio::test]
async fn a_health_watch_stays_open_while_its_stream_is_unknown() {
    let node = Node::start(ONE_STREAM);
    let mut client = HealthClient::new(connect(&node).await);
    let request = HealthCheckRequest { service: "quotes".into() };
    let mut watch = client.watch(request).await.unwrap().into_inner();
    let mut next = async || timeout(PATIENCE, watch.message()).await.unwrap().unwrap().unwrap();
    assert_eq!(next().await.status(), ServingStatus::ServiceUnknown);
    for (yaml, wanted) in [
        ("streams: [{name: quotes}]", ServingStatus::Serving),
        (ONE_STREAM, ServingStatus::ServiceUnknown),
        ("streams: [{name: quotes}]", ServingStatus::Serving),
    ] {
        node.rewrite(yaml);
        node.run(&["reload"]).success();
        let mut status = next().await.status();
        if status == ServingStatus::NotServing {
            status = next().await.status();
        }
        assert_eq!(status, wanted);
    }
}

#[tokio::test]
async fn waiting_for_an_endpoint_ends_with_the_reason_or_with_the_endpoint() {
    let port = Port::reserve();
    let (node, squatter) = node_with_a_blocked_stream(&port);
    let resolver = Resolver::new(&node.address()).unwrap();
    let away = resolver.wait_for_endpoint("blocked", Duration::from_millis(100)).await.unwrap();
    assert_eq!((&*away.state, away.endpoint), ("failed", None));
    assert!(away.last_error.is_some());

    drop(squatter);
    let back = resolver.wait_for_endpoint("blocked", PATIENCE).await.unwrap();
    assert_eq!(back.endpoint, Some(port.address()));
}

#[tokio::test]
async fn dead_and_silent_addresses_do_not_hide_a_live_one() {
    let (node, dead) = (Node::start(ONE_STREAM), Port::reserve());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (dead, silent) = (dead.address(), listener.local_addr().unwrap().to_string());
    let resolver = Resolver::new(&format!("{silent}, {dead},{}", node.address())).unwrap();

    let began = Instant::now();
    assert_eq!(resolver.resolve("trades").await.unwrap().state, "running");
    assert!(began.elapsed() < Duration::from_secs(2), "it waited out the silent address");

    let message = resolver.resolve("other").await.unwrap_err().to_string();
    for part in ["unknown stream \"other\"", "trades", &dead, &silent] {
        assert!(message.contains(part), "{message}");
    }
}

#[tokio::test]
async fn two_nodes_that_claim_one_name_are_an_error_that_names_both() {
    let a = Node::start(ONE_STREAM);
    let b = Node::start("streams: [{name: trades}, {name: quotes}]");
    let both = format!("{},{}", a.address(), b.address());
    let resolver = Resolver::new(&both).unwrap();
    assert!(matches!(resolver.resolve("trades").await, Err(ResolveError::Conflict { .. })));
    assert_eq!(resolver.resolve("quotes").await.unwrap().log_path, b.log_path("quotes"));
    a.run(&["status", "--discovery", &both]).failure(1, &[&a.address(), &b.address(), "rename"]);
}

#[test]
#[ignore = "needs grpcurl on PATH"]
fn grpcurl_lists_describes_and_resolves_with_no_proto_file() {
    let node = Node::start(&format!("{ONE_STREAM}\nbus: {{listen: 0}}"));
    let grpcurl = |flags: &[&str], words: &[&str]| {
        run(Command::new("grpcurl").arg("-plaintext").args(flags).arg(node.address()).args(words))
    };
    let services = grpcurl(&[], &["list"]).success();
    for service in ["tpo.discovery.v1.Discovery", "tpo.admin.v1.Admin", "grpc.health.v1.Health"] {
        assert!(services.lines().any(|line| line == service), "{services}");
    }
    assert!(grpcurl(&[], &["describe"]).success().contains("rpc Watch"));
    let listed = grpcurl(&[], &["tpo.discovery.v1.Discovery/ListStreams"]).success();
    assert!(listed.contains("\"trades\""), "{listed}");

    let resolve = ["tpo.discovery.v1.Discovery/Resolve"];
    let entry = grpcurl(&["-d", r#"{"name":"trades"}"#], &resolve).success();
    let entry: Value = serde_json::from_str(&entry).unwrap();
    assert_eq!(entry["endpoint"], node.stream("trades")["endpoint"]);
    let unknown = grpcurl(&["-d", r#"{"name":"other"}"#], &resolve);
    assert!(unknown.stderr.contains("NotFound"), "{}", unknown.stderr);

    let bus = grpcurl(&[], &["tpo.discovery.v1.Discovery/ResolveBus"]).success();
    let bus: Value = serde_json::from_str(&bus).unwrap();
    assert_eq!(bus["endpoint"], node.wait_for_bus("running")["endpoint"]);
}
