//! The options that select a node and authenticate to it, and a helper that sends an admin request
//! to every listed node.

use std::path::PathBuf;

use clap::Args;
use tonic::{Response, Status};
use tp_client::{Client, LABEL_VARIABLE};
use tp_discovery::grpc::admin::StreamState;
use tp_discovery::{
    ADDRESS_VARIABLE, DEFAULT_ADDRESS, NodeAdmin, ResolveError, Resolver, Responses,
};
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

    /// What to call this client in status, metrics and logs [default: the command and its pid]
    #[arg(long, env = LABEL_VARIABLE, value_name = "NAME")]
    label: Option<String>,
}

impl NodeArgs {
    /// Gives a client its credentials, and the label that was asked for or else `default`.
    pub fn configure(&self, client: Client, default: &str) -> Result<Client, Usage> {
        let client = client.label(default).label(self.label.as_deref().unwrap_or_default());
        Ok(client.credentials(self.credentials()?))
    }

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

/// Sends a request to every listed node. Returns each response with a prefix for its output lines,
/// which names the node if there are several, and whether all nodes responded. It warns about those
/// that did not.
pub async fn command_all<T, F>(
    resolver: &Resolver,
    command: impl Fn(NodeAdmin) -> F,
) -> Result<(Vec<(String, Result<T, Status>)>, bool), ResolveError>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let Responses { responses, unreachable } = resolver.command_all(command).await?;
    let prefix =
        |node| if resolver.nodes().len() > 1 { format!("{node}: ") } else { String::new() };
    let responses = responses.into_iter().map(|(node, it)| (prefix(node), it)).collect();
    unreachable.iter().for_each(|failure| note(format_args!("tpo: {}", failure.warning())));
    Ok((responses, unreachable.is_empty()))
}

/// Prints the state that a command has left a stream in, and returns the matching exit status.
pub fn report_state(prefix: &str, stream: &StreamState) -> u8 {
    let StreamState { name, state, error } = stream;
    match error {
        Some(error) => note(format_args!("tpo: {prefix}{name} is {state}: {error}")),
        None => note(format_args!("{prefix}{name} is {state}")),
    }
    error.is_some().into()
}
