//! The options that say which node a command talks to, and how it signs in.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use futures_util::future::join_all;
use tonic::{Response, Status};
use tp_discovery::grpc::admin::StreamState;
use tp_discovery::grpc::admin::admin_client::AdminClient;
use tp_discovery::{ADDRESS_VARIABLE, DEFAULT_ADDRESS};
use tp_discovery::{NodeChannel, ResolveError, Resolver};
use tp_net::Credentials;

use crate::failure::{Usage, note};

#[derive(Args, Clone, Debug)]
pub struct NodeArgs {
    /// The discovery addresses of the nodes to ask
    #[arg(
        long,
        env = ADDRESS_VARIABLE,
        default_value = DEFAULT_ADDRESS,
        value_name = "HOST:PORT[,...]"
    )]
    pub discovery: String,

    /// Sign in with the token in this file, instead of the one in TPO_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Use TLS, and trust the CA in this PEM file, instead of the one that TPO_CA names
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,

    /// Allow the token to go beyond loopback without TLS, as TPO_INSECURE=1 does
    #[arg(long)]
    insecure: bool,
}

impl NodeArgs {
    pub fn credentials(&self) -> Result<Credentials, Usage> {
        let mut credentials = Credentials::from_env(self.token_file.as_deref(), self.ca.as_deref())
            .map_err(Usage::new)?;
        credentials.insecure |= self.insecure;
        Ok(credentials)
    }

    pub fn resolver(&self) -> anyhow::Result<Resolver> {
        Ok(Resolver::new(&self.discovery)?.with_credentials(self.credentials()?))
    }
}

pub type Admin = AdminClient<NodeChannel>;

/// How long a node has to show that it is there, and then to stop and start its workers.
const GREETING_TIME: Duration = Duration::from_secs(3);
const COMMAND_TIME: Duration = Duration::from_secs(90);

/// Gives a command to every listed node. Each answer comes behind a prefix for its lines, which
/// names the node if there are several. Nodes that are silent are noted, and make the flag false.
pub async fn command_all<T, F>(
    resolver: &Resolver,
    command: impl Fn(Admin) -> F,
) -> Result<(Vec<(String, Result<T, Status>)>, bool), ResolveError>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let (nodes, command) = (resolver.nodes(), &command);
    let each = nodes.iter().map(|node| async move {
        node.greet(GREETING_TIME).await?;
        let call =
            |channel| async { Ok(command(Admin::new(channel)).await.map(Response::into_inner)) };
        let prefix = if nodes.len() > 1 { format!("{node}: ") } else { String::new() };
        node.call(COMMAND_TIME, call).await.map(|answer| (prefix, answer))
    });
    let (mut answers, mut silent) = (Vec::new(), Vec::new());
    for answer in join_all(each).await {
        match answer {
            Ok(answer) => answers.push(answer),
            Err(silence) => silent.push(silence),
        }
    }
    if answers.is_empty() {
        return Err(ResolveError::unanswered(silent));
    }
    silent.iter().for_each(|silence| note(format_args!("tpo: {}", silence.warning())));
    Ok((answers, silent.is_empty()))
}

/// Says what state a command has left a stream in, and gives the exit status for that.
pub fn report_state(prefix: &str, stream: &StreamState) -> u8 {
    let StreamState { name, state, error } = stream;
    match error {
        Some(error) => note(format_args!("tpo: {prefix}{name} is {state}: {error}")),
        None => note(format_args!("{prefix}{name} is {state}")),
    }
    error.is_some().into()
}
