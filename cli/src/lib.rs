//! The `tpo` command line. This file parses the arguments and runs the subcommand's module.
//!
//! Data goes to standard output and everything else to standard error. The exit status is 0 when
//! done, 1 when failed, and 2 for bad usage or configuration.

mod args;
mod bench;
mod bus;
mod check;
mod columnar_export;
mod completions;
mod cursor;
mod days;
mod dedup;
mod failure;
mod format;
mod import;
mod init;
mod kdb_export;
mod log;
mod man;
mod node;
mod progress;
mod publish;
mod reload;
mod render;
mod sample;
mod start;
mod status;
mod stop;
mod stream;
mod subscribe;
mod tables;
mod topic_hints;
mod topics;
mod who;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::{Parser, Subcommand};
use futures_util::FutureExt;

pub use crate::bus::ft::watchdog::{NAME as WATCHDOG_NAME, main as watchdog_main};
use crate::failure::Usage;

/// A tickerplant and message bus. Streams put messages into one order, store them, and serve them
/// live or from any earlier point. The bus passes them between hosts by subject.
#[derive(Parser)]
#[command(name = "tpo", version)]
struct Cli {
    // Allows `--discovery` before the subcommand: clap passes the value on to its `NodeArgs`.
    #[arg(long, global = true, hide = true)]
    discovery: Option<String>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a first ems.yaml, and with --secure a certificate and a user too
    Init(init::Args),
    /// Run a node in the foreground
    Start(start::Args),
    /// Validate an ems.yaml and print the settings in effect
    Check(check::Args),
    /// Have a running node read its ems.yaml again, and say what changed
    Reload(reload::Args),
    /// Show the state, positions, rates and lag of a node's streams
    Status(status::Args),
    /// Publish each argument, or else each line of standard input
    Pub(publish::Args),
    /// Print a stream's messages, live or from an earlier point
    Sub(subscribe::Args),
    /// List a stream's tables and their columns
    Tables(tables::Args),
    /// List a stream's topics, with how many messages each has, and its last
    Topics(topics::Args),
    /// List a stream's days, with their positions and whether they are archived
    Days(days::Args),
    /// Say who published the message at a position
    Who(who::Args),
    /// Publish the rows of a CSV or JSON file, into a table or as typed fields
    Import(Box<import::Args>),
    /// Print made-up trades as CSV, to try import on
    Sample(sample::Args),
    /// Publish, subscribe, request and reply on the bus, which has no history
    #[command(subcommand)]
    Bus(bus::Action),
    /// Act on one stream of a running node
    #[command(subcommand)]
    Stream(stream::Action),
    /// Show or clear a stream's dedup watermarks
    #[command(subcommand)]
    Dedup(dedup::Action),
    /// Show or remove a stream's named subscribers
    #[command(subcommand)]
    Cursor(cursor::Action),
    /// Verify, print or repair a stream's files, with no server
    #[command(subcommand)]
    Log(log::Action),
    /// Measure a stream's rate and latency, by writing into it
    Bench(bench::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the manual pages into a directory
    #[command(hide = true)]
    Man(man::Args),
}

impl Command {
    /// Each future is boxed, so that the compiler does not optimize them all as one function.
    async fn run(self) -> anyhow::Result<ExitCode> {
        let done = match self {
            Self::Init(args) => init::run(args),
            Self::Start(args) => start::run(args).boxed_local().await,
            Self::Check(args) => check::run(args),
            Self::Reload(args) => return reload::run(args).boxed_local().await,
            Self::Status(args) => return status::run(args).boxed_local().await,
            Self::Pub(args) => publish::run(args).boxed_local().await,
            Self::Sub(args) => subscribe::run(args).boxed_local().await,
            Self::Tables(args) => tables::run(args).boxed_local().await,
            Self::Topics(args) => topics::run(args).boxed_local().await,
            Self::Days(args) => days::run(args).boxed_local().await,
            Self::Who(args) => who::run(args).boxed_local().await,
            Self::Import(args) => import::run(*args).boxed_local().await,
            Self::Sample(args) => sample::run(args),
            Self::Bus(action) => return bus::run(action).boxed_local().await,
            Self::Stream(action) => return stream::run(action).boxed_local().await,
            Self::Dedup(action) => dedup::run(action).boxed_local().await,
            Self::Cursor(action) => cursor::run(action).boxed_local().await,
            Self::Log(action) => log::run(action),
            Self::Bench(args) => bench::run(args).boxed_local().await,
            Self::Completions(args) => completions::run(args),
            Self::Man(args) => man::run(args),
        };
        done.map(|()| ExitCode::SUCCESS)
    }
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let status = run(Cli::parse()).unwrap_or_else(|error| failure::report(&error));
    tp_runtime::logging::flush();
    status
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    if let Command::Start(args) = &cli.command {
        let advice = "--discovery is for clients; set a node's address in ems.yaml, as in \
                      `discovery: {listen: 127.0.0.1:7301}`";
        ensure!(cli.discovery.is_none(), Usage::new(advice));
        // The supervisor runs under the same limits as its workers.
        tp_runtime::allocator::tune_allocator();
        tp_runtime::logging::init_server(args.log_format);
    } else {
        tp_runtime::logging::init("warn", Default::default());
    }
    let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
    let outcome = runtime.block_on(cli.command.run());
    // A thread that is blocked on standard input must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
