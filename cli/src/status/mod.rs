//! `tpo status` fetches the state and statistics of every stream and bus on the listed nodes, and
//! prints them as tables or JSON.

mod archives;
mod bus;
mod forwarding;
mod gateways;
mod screen;
mod text;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::join_all;
use tonic::{Code, Status};
use tp_discovery::grpc::admin::StatusRequest;
use tp_discovery::grpc::admin::admin_client::AdminClient;
use tp_discovery::{NoAnswer, NodeAddress, ResolveError, Resolver};
use tp_orchestrator::{BusStatus, NodeStatus, ProcessStatus, State, StreamStatus};

use crate::failure::note;
use crate::node::NodeArgs;

/// This leaves a node time to give up on a hung worker.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);

const MAX_RESPONSE_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Show only this stream
    stream: Option<String>,
    /// Print one JSON document instead of tables
    #[arg(long)]
    json: bool,
    /// Redraw every second until Ctrl-C; into a pipe or with --json, print a snapshot a second
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    node: NodeArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let resolver = args.node.resolver()?;
    if args.watch {
        return watch::run(&resolver, &args).await.map(|()| ExitCode::SUCCESS);
    }
    let (status, unreachable) = gather(&resolver, args.stream.as_deref()).await?;
    // An unreachable node may have other streams, which matters only if all were asked for.
    let is_partial = !unreachable.is_empty() && args.stream.is_none();
    for failure in unreachable {
        note(format_args!("tpo: {}", failure.warning()));
    }
    match io::stdout().write_all(snapshot(&status, args.json)?.as_bytes()) {
        // The exit status must still reflect the node's health, as in `tpo status | head -1`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        other => other?,
    }
    for (index, stream) in status.streams.iter().enumerate() {
        if status.streams[..index].iter().any(|other| other.name == stream.name) {
            // This fails, and names both nodes, if the two keep different logs.
            resolver.resolve(&stream.name).await?;
        }
    }
    if let Some(pair) = status.forked() {
        let [one, other] = pair.map(|it| it.node.as_deref().unwrap_or_default());
        anyhow::bail!(
            "both {one} and {other} run stream {:?}, and their logs are parting; stop it on one, and \
             remove it from that node's ems.yaml",
            pair[0].name
        );
    }
    let has_failed =
        status.is_faulty() || status.has_failed_link() || status.has_silence() || is_partial;
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn snapshot(status: &NodeStatus, json: bool) -> serde_json::Result<String> {
    Ok(if json { serde_json::to_string(status)? + "\n" } else { text::render(status) })
}

/// Merges the nodes' statuses, and lists the nodes that did not respond. It fails if none did.
pub async fn gather(
    resolver: &Resolver,
    stream: Option<&str>,
) -> Result<(NodeStatus, Vec<NoAnswer>), ResolveError> {
    let (mut streams, mut buses, mut unreachable) = (Vec::new(), Vec::new(), Vec::new());
    let nodes = resolver.nodes();
    for (node, response) in
        nodes.iter().zip(join_all(nodes.iter().map(|it| request_status(it, stream))).await)
    {
        match response {
            Ok(status) => {
                let node = (nodes.len() > 1).then(|| node.to_string());
                let placed = |it| StreamStatus { node: node.clone(), ..it };
                streams.extend(status.streams.into_iter().map(placed));
                buses.extend(status.bus.map(|bus| BusStatus { node, ..bus }));
            }
            Err(failure) => unreachable.push(failure),
        }
    }
    if unreachable.len() == nodes.len() {
        return Err(ResolveError::unanswered(unreachable));
    }
    if let (Some(stream), []) = (stream, &streams[..]) {
        // This fails, and lists the streams that there are.
        resolver.resolve(stream).await?;
    }
    let mut buses = buses.into_iter();
    Ok((NodeStatus { streams, bus: buses.next(), other_buses: buses.collect() }, unreachable))
}

async fn request_status(node: &NodeAddress, stream: Option<&str>) -> Result<NodeStatus, NoAnswer> {
    let request = StatusRequest { name: stream.unwrap_or_default().to_owned() };
    let call = |channel| async {
        let mut client = AdminClient::new(channel).max_decoding_message_size(MAX_RESPONSE_BYTES);
        match client.status(request).await {
            Ok(response) => serde_json::from_str::<NodeStatus>(&response.get_ref().json)
                .map_err(|error| Status::internal(error.to_string())),
            Err(status) if status.code() == Code::NotFound => Ok(NodeStatus::default()),
            Err(status) => Err(status),
        }
    };
    node.call(RESPONSE_TIMEOUT, call).await
}

/// Describes what is wrong with a worker or a daemon, or else its last error.
fn problem(noun: &str, process: &ProcessStatus) -> Option<String> {
    match (process.state, &process.last_error) {
        (State::Running, _) if process.stale => {
            Some(format!("the {noun} did not answer in time, so its figures are old"))
        }
        (State::Running | State::Standby, Some(error)) => {
            let time = process.last_error_time.map(|it| format!(" (at {it})")).unwrap_or_default();
            Some(format!("last error: {error}{time}"))
        }
        (state, Some(error)) => Some(format!("{}: {error}", state.as_str())),
        (_, None) => None,
    }
}
