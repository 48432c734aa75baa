//! Every operation on every listener, by every kind of caller.

use tonic::Status;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tp_discovery::grpc::admin::admin_client::AdminClient;
use tp_discovery::grpc::admin::{
    ReloadRequest, ResetStreamRequest, RestartStreamRequest, StartStreamRequest, StatusRequest,
    StopStreamRequest,
};
use tp_discovery::grpc::discovery::discovery_client::DiscoveryClient;
use tp_discovery::grpc::discovery::{
    ListStreamsRequest, ResolveBusRequest, ResolveRequest, WatchRequest,
};
use tp_proto::admin::AdminRequest;
use tp_proto::position::{Bookmark, Cursor, Position};
use tp_proto::wire::{Code, Reply, Request};

use super::site::{Site, Users, channel, get, signed, token};
use crate::harness::run;
use crate::wire::Wire;

use Operation::*;
use Verdict::*;

const USERS: Users = &[
    ("feed", "publish: {trades: ['>']}, groups: [nyse]"),
    ("writer", "publish: {trades: ['>']}, groups: [other]"),
    ("rdb", "subscribe: {trades: ['>']}, names: [book]"),
    ("reader", "subscribe: {trades: ['>']}, names: [other]"),
    (
        "outsider",
        "publish: {orders: ['>']}, subscribe: {orders: ['>']}, groups: ['*'], names: ['*']",
    ),
    ("listener", "bus: {subscribe: ['>']}"),
    ("watcher", "monitor: true"),
    ("operator", "admin: true"),
];

#[derive(Clone, Copy, Debug)]
enum Operation {
    /// A `tpo` command sent straight to the worker, and what it prints for one who may see it.
    Worker(&'static str, &'static str),
    Ask(fn(Bookmark) -> AdminRequest),
    ListStreams,
    Resolve,
    ResolveBus,
    Watch,
    Reflection,
    Health(&'static str),
    HealthWatch(&'static str),
    AdminStatus,
    Reload,
    Stop,
    Start,
    Restart,
    Reset,
    /// A path, and what its answer holds for one who may see it.
    Http(&'static str, &'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Done,
    /// Refused for want of a valid token.
    Unknown,
    /// Refused for want of a grant.
    Denied,
    /// Answered as if the thing were not there.
    Hidden,
}

/// An operation, the users who lack its grant, what they get, and a user who has it. A row may
/// need what those above it have done.
const TABLE: &[(Operation, &[&str], Verdict, &str)] = &[
    (Worker("pub trades A one", ""), &["rdb", "outsider", "operator"], Denied, "feed"),
    (Worker("pub trades A two --dedup nyse", ""), &["writer", "outsider"], Denied, "feed"),
    (
        Worker("sub trades --from earliest --until-end", "one"),
        &["feed", "outsider", "watcher", "operator"],
        Denied,
        "rdb",
    ),
    (Worker("sub trades --name book --until-end", "two"), &["reader", "outsider"], Denied, "rdb"),
    (Ask(commit), &["reader", "outsider", "operator"], Denied, "rdb"),
    (Worker("dedup ls trades", "nyse"), &["writer", "rdb"], Hidden, "feed"),
    (Worker("dedup ls trades", "nyse"), &["outsider"], Denied, "watcher"),
    (Ask(|_| AdminRequest::ListWatermarks("nyse".into())), &["writer", "outsider"], Denied, "feed"),
    (Worker("dedup reset trades nyse", ""), &["feed", "watcher"], Denied, "operator"),
    (Worker("cursor ls trades", "book"), &["reader", "feed"], Hidden, "rdb"),
    (Worker("cursor ls trades", "book"), &["outsider"], Denied, "watcher"),
    (Worker("cursor rm trades book", ""), &["rdb", "watcher"], Denied, "operator"),
    (Worker("stream roll trades", ""), &["feed", "watcher"], Denied, "operator"),
    (ListStreams, &["outsider"], Hidden, "rdb"),
    (Resolve, &["outsider"], Hidden, "feed"),
    (Resolve, &["listener"], Hidden, "watcher"),
    (ResolveBus, &["feed", "outsider"], Hidden, "listener"),
    (ResolveBus, &[], Hidden, "watcher"),
    (Watch, &["outsider"], Hidden, "rdb"),
    (Reflection, &[], Denied, "outsider"),
    (Health(""), &[], Denied, "outsider"),
    (HealthWatch(""), &[], Denied, "outsider"),
    (Health("trades"), &["outsider"], Hidden, "rdb"),
    (HealthWatch("trades"), &["outsider"], Hidden, "rdb"),
    (AdminStatus, &["outsider"], Hidden, "watcher"),
    (Http("/", "<html"), &[], Denied, "outsider"),
    (Http("/status.json", "trades"), &["outsider"], Hidden, "watcher"),
    (Http("/metrics", "trades"), &["outsider"], Hidden, "watcher"),
    (Http("/status.json", "\"bus\""), &["outsider"], Hidden, "listener"),
    (Http("/metrics", "tpo_bus_"), &["outsider"], Hidden, "listener"),
    (Http("/healthz", "\r\n\r\nok\n"), &[], Denied, "outsider"),
    (Reload, &["feed", "watcher"], Denied, "operator"),
    (Stop, &["feed", "watcher"], Denied, "operator"),
    (Start, &["feed", "watcher"], Denied, "operator"),
    (Restart, &["feed", "watcher"], Denied, "operator"),
    (Reset, &["feed", "watcher"], Denied, "operator"),
];

fn commit(bookmark: Bookmark) -> AdminRequest {
    AdminRequest::Commit { name: "book".into(), subscription: 1, bookmark }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_operation_is_open_only_to_those_who_are_granted_it() {
    let site = Site::plain(USERS);
    let mut surprises = Vec::new();
    for &(operation, lacking, refusal, granted) in TABLE {
        let is_open = matches!(operation, Health("") | HealthWatch("") | Http("/healthz", _));
        let guest = if is_open { Done } else { Unknown };
        let mut callers = vec![(None, guest), (Some("stranger"), guest)];
        callers.extend(lacking.iter().map(|user| (Some(*user), refusal)));
        callers.push((Some(granted), Done));
        for (user, wanted) in callers {
            let got = attempt(&site, operation, user).await;
            if got != Ok(wanted) {
                surprises.push(format!("{operation:?} as {user:?}: {got:?}, not {wanted:?}"));
            }
        }
    }
    assert!(surprises.is_empty(), "{surprises:#?}");
    let trades = site.node.wait_for_state("trades", "running");
    assert_eq!(trades["positions"]["current"], 2, "a refused message was stored");
}

/// An error is an outcome that is none of the verdicts.
async fn attempt(site: &Site, operation: Operation, user: Option<&str>) -> Result<Verdict, String> {
    match operation {
        Worker(line, sign) => {
            let mut command = site.node.command(&line.split(' ').collect::<Vec<_>>());
            command.args(["--worker", &site.endpoint()]);
            let outcome = run(command.envs(user.map(|user| ("TPO_TOKEN", token(user)))));
            match outcome.status.code() {
                Some(0) => Ok(shown(outcome.success().contains(sign))),
                Some(1) if outcome.stdout.is_empty() => refused(outcome.stderr),
                _ => Err(outcome.stderr),
            }
        }
        Ask(question) => ask(site, question, user),
        Http(path, sign) => match get(&site.node, path, user) {
            (200, answer) => Ok(shown(answer.contains(sign))),
            (401, answer) if answer.contains("Basic realm") => Ok(Unknown),
            (_, answer) => Err(answer),
        },
        _ => call(site, operation, user).await.or_else(|status| match status.code() {
            tonic::Code::Unauthenticated => Ok(Unknown),
            tonic::Code::PermissionDenied => Ok(Denied),
            tonic::Code::NotFound => Ok(Hidden),
            _ => Err(status.to_string()),
        }),
    }
}

fn shown(is_shown: bool) -> Verdict {
    if is_shown { Done } else { Hidden }
}

fn refused(reason: String) -> Result<Verdict, String> {
    if reason.contains("needs a token") || reason.contains("not that of any user") {
        Ok(Unknown)
    } else if reason.contains("may not") || reason.contains("has no grant") {
        Ok(Denied)
    } else {
        Err(reason)
    }
}

/// For questions that a command asks only after another has been allowed.
fn ask(
    site: &Site,
    question: fn(Bookmark) -> AdminRequest,
    user: Option<&str>,
) -> Result<Verdict, String> {
    let mut wire = Wire::hello(&site.node, "trades", user.map(token).as_deref());
    loop {
        match wire.reply() {
            Reply::Welcome(it) => {
                let cursor = Cursor { next: Position::new(1).unwrap(), roll: 0 };
                let bookmark = Bookmark { stream: it.stream, epoch: it.epoch, cursor };
                wire.request(&Request::Admin(question(bookmark)));
            }
            Reply::Watermarks(_) | Reply::Admin(_) => return Ok(Done),
            Reply::Refused(refusal) if refusal.code == Code::DENIED => {
                return refused(refusal.reason);
            }
            other => return Err(format!("{other:?}")),
        }
    }
}

async fn call(site: &Site, operation: Operation, user: Option<&str>) -> Result<Verdict, Status> {
    let channel = channel(&site.node).await;
    let mut discovery = DiscoveryClient::new(channel.clone());
    let mut health = HealthClient::new(channel.clone());
    let mut admin = AdminClient::new(channel.clone());
    let name = String::from("trades");
    let service = |name: &str| signed(user, HealthCheckRequest { service: name.into() });
    match operation {
        ListStreams => {
            let listed = discovery.list_streams(signed(user, ListStreamsRequest {})).await?;
            return Ok(shown(listed.get_ref().streams.iter().any(|it| it.name == name)));
        }
        Resolve => drop(discovery.resolve(signed(user, ResolveRequest { name })).await?),
        ResolveBus => drop(discovery.resolve_bus(signed(user, ResolveBusRequest {})).await?),
        Watch => drop(discovery.watch(signed(user, WatchRequest { name })).await?),
        Reflection => {
            let message_request = Some(MessageRequest::ListServices(String::new()));
            let asked = ServerReflectionRequest { message_request, ..Default::default() };
            let request = signed(user, futures_util::stream::iter([asked]));
            ServerReflectionClient::new(channel).server_reflection_info(request).await?;
        }
        Health(name) => drop(health.check(service(name)).await?),
        HealthWatch(name) => {
            let first = health.watch(service(name)).await?.into_inner().message().await?;
            return Ok(shown(first.unwrap().status() != ServingStatus::ServiceUnknown));
        }
        AdminStatus => drop(admin.status(signed(user, StatusRequest { name })).await?),
        Reload => drop(admin.reload(signed(user, ReloadRequest {})).await?),
        Stop => drop(admin.stop_stream(signed(user, StopStreamRequest { name })).await?),
        Start => drop(admin.start_stream(signed(user, StartStreamRequest { name })).await?),
        Restart => drop(admin.restart_stream(signed(user, RestartStreamRequest { name })).await?),
        Reset => match admin.reset_stream(signed(user, ResetStreamRequest { name })).await {
            // Only an admin gets as far as learning that the stream still has its log.
            Err(status) if status.code() == tonic::Code::FailedPrecondition => {}
            other => drop(other?),
        },
        Worker(..) | Ask(_) | Http(..) => unreachable!("not a gRPC call"),
    }
    Ok(Done)
}
