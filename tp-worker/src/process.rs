//! This is the entry point of `tp-worker`. It parses the arguments, and then runs under a
//! supervisor or serves one directory standalone.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use tokio::runtime::Runtime;
use tp_log::clock::Clock;
use tp_log::settings::StreamSettings;
use tp_net::Authenticator;
use tp_net::access::Security;
use tp_runtime::control::{Assignment, PreviousLog, WORKER_NAME};
use tp_runtime::logging::{FORMAT_VARIABLE, Format};
use tp_runtime::process::{prepare, run_with, stop_signal};

use crate::event_loop::EventLoop;
use crate::{startup, supervised};

/// Serves one stream's directory, with no supervisor and no discovery.
///
/// The stream has the directory's name and the default settings. Clients reach it with
/// `--worker HOST:PORT`. To run a whole node, use `tpo start`.
#[derive(Parser)]
#[command(name = WORKER_NAME, version)]
struct Args {
    /// The stream's directory, which is made if it is not there
    #[arg(required_unless_present = "supervised")]
    directory: Option<PathBuf>,
    /// Where to listen
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7400")]
    listen: SocketAddr,
    /// Allow listening beyond loopback, where anyone who can connect can read and write
    #[arg(long)]
    insecure: bool,
    /// How to write log lines
    #[arg(long, value_name = "text|json", env = FORMAT_VARIABLE, default_value_t)]
    log_format: Format,
    #[arg(long, hide = true, conflicts_with = "directory")]
    supervised: bool,
}

pub fn main() -> ExitCode {
    prepare(c"tp-worker");
    let args = Args::parse();
    if !args.listen.ip().is_loopback() && !args.insecure {
        let problem = "that address lets other hosts read and write; add --insecure to allow it";
        Args::command().error(ErrorKind::ValueValidation, problem).exit();
    }
    run_with(args.log_format, |runtime| match args.directory {
        Some(directory) => standalone(runtime, directory, args.listen).map(|()| ExitCode::SUCCESS),
        None => supervised::run(runtime),
    })
}

fn standalone(runtime: &'static Runtime, directory: PathBuf, listen: SocketAddr) -> Result<()> {
    let directory = std::path::absolute(directory)?;
    let name = directory.file_name().context("give the directory by its own name")?;
    let name = name.to_string_lossy().into_owned();
    let _span = startup::enter_span(&name);
    let assignment = Assignment {
        name,
        listen,
        may_move: false,
        settings: StreamSettings::default(),
        replication: None,
        security: Security::default(),
        log_group: None,
        previous_log: PreviousLog::Unknown,
        clock: Clock::new(tp_log::now()),
    };
    let auth = Authenticator::new(&assignment.security)?;
    let _context = runtime.enter();
    let mut stop = Box::pin(stop_signal()?);
    let starting = startup::start(assignment, auth, (directory, None), Default::default());
    let started = runtime.block_on(async {
        tokio::select! {
            started = starting => started.map(Some),
            () = &mut stop => Ok(None),
        }
    });
    let Some((server, committer)) = started? else { return Ok(()) };
    tracing::info!("listening on {}", server.address()?);
    EventLoop::new(runtime, committer)?.run(server.run(stop))
}
