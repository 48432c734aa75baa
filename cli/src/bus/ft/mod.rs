//! `tpo bus ft` runs a command only while this member of a fault-tolerant group is active, or
//! monitors the group.
//!
//! The `member` module follows the group's events. Each time that it becomes active it spawns a
//! [`watchdog`] process, which runs the command.

mod descendants;
mod executable;
mod member;
mod monitor;
pub mod watchdog;
mod watchdog_handle;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;

use self::watchdog_handle::Timing;
use super::{DaemonArgs, bus_builder};
use crate::args::parse_duration;

#[derive(clap::Args)]
pub struct Args {
    /// The group's name
    group: String,

    /// The command to run while active, and its arguments
    #[arg(last = true, value_name = "COMMAND", required_unless_present = "monitor")]
    command: Vec<OsString>,

    /// The members with the highest weights are the active ones
    #[arg(long, value_name = "N", default_value_t = 1)]
    weight: u32,

    /// How many members are to be active. All must agree
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    active_goal: u32,

    /// How often this member says that it is there
    #[arg(long, value_name = "DURATION", default_value = "500ms", value_parser = parse_duration)]
    heartbeat: Duration,

    /// How long it may be silent before its standby prepares
    #[arg(long, value_name = "DURATION", default_value = "1.5s", value_parser = parse_duration)]
    preparation: Duration,

    /// How long it may be silent before it is replaced, and how long it listens on joining
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_duration)]
    activation: Duration,

    /// Print the members as they change, and do not join
    #[arg(long, conflicts_with_all = ["command", "weight", "active_goal"])]
    monitor: bool,

    /// With --monitor, print one JSON object a line
    #[arg(long, conflicts_with = "command")]
    json: bool,

    /// How long to wait for an absent daemon [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    daemon: DaemonArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Members are on several hosts, where a pid alone tells a monitor little.
    let host = nix::unistd::gethostname().unwrap_or_default();
    let label = format!("tpo[{}]@{}", std::process::id(), host.display());
    let client = args.daemon.client_called(&label)?;
    let bus = bus_builder(&client, args.daemon.daemon.as_deref(), args.timeout);
    let group = (bus.group(&args.group).weight(args.weight).active_goal(args.active_goal))
        .heartbeat(args.heartbeat)
        .preparation(args.preparation)
        .activation(args.activation);
    let Some(program) = args.command.first() else {
        return monitor::run(group, args.json).await.map(|()| ExitCode::SUCCESS);
    };
    executable::check(program)?;
    let timing = Timing::new(args.heartbeat, args.activation);
    member::run(group, &args.group, &args.command, timing).await
}
