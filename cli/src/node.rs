//! The options that say which node a command talks to.

use clap::Args;
use tp_discovery::{ADDRESS_VARIABLE, DEFAULT_ADDRESS};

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
}
