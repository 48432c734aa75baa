//! Starts and ends a child process of the supervisor: its process name, its single-threaded tokio
//! runtime, its limit on open files, its stop signals and its exit status.

use std::ffi::CStr;
use std::process::ExitCode;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::LocalSet;

use crate::control::{self, ControlCommand, ControlReport, Receiver, Sender};
use crate::logging::{self, FORMAT_VARIABLE, Format};

/// Sets the process name and tunes the allocator. Call it first in `main`.
pub fn prepare(name: &CStr) {
    // Started as /proc/self/exe, it would otherwise show in `ps` as "exe".
    let _ = nix::sys::prctl::set_name(name);
    crate::allocator::tune_allocator();
}

/// Runs a process that only a supervisor starts. `assignment` takes its settings out of the first
/// control command and makes the span of its log lines, and `serve` does its work.
pub fn run_child<A: 'static>(
    name: &'static CStr,
    assignment: fn(ControlCommand) -> Option<(A, tracing::Span)>,
    serve: impl AsyncFnOnce(A, &mut Sender<ControlReport>, &mut Receiver<ControlCommand>) -> Result<()>
    + 'static,
) -> ExitCode {
    prepare(name);
    let log_format = std::env::var(FORMAT_VARIABLE).ok().and_then(|it| it.parse().ok());
    run(log_format.unwrap_or_default(), async move {
        let name = name.to_string_lossy();
        let (mut reports, mut commands) =
            control::from_stdin().with_context(|| format!("only `tpo start` can run {name}"))?;
        let (assignment, span) =
            (commands.receive().await?.and_then(assignment)).with_context(|| {
                format!("the supervisor went away before it gave {name} its settings")
            })?;
        // All tasks run on this thread, so one span covers them.
        let _span = span.entered();
        let outcome = serve(assignment, &mut reports, &mut commands).await;
        Ok(report_exit(&mut reports, outcome).await)
    })
}

/// The most tasks that run between two looks at the sockets and timers.
const TASKS_PER_PASS: u32 = 256;

/// Runs `main` and its tasks on this thread.
pub fn run(log_format: Format, main: impl Future<Output = Result<ExitCode>> + 'static) -> ExitCode {
    run_local(log_format, Box::pin(main))
}

fn run_local(log_format: Format, main: LocalBoxFuture<'static, Result<ExitCode>>) -> ExitCode {
    run_with(log_format, |runtime| {
        // As a task it is polled only when it is woken, and not ahead of every other task.
        let tasks = LocalSet::new();
        let main = tasks.spawn_local(main);
        tasks.block_on(runtime, main)?
    })
}

/// Sets up logging, and runs `main` with a runtime that runs one task at a time.
///
/// The runtime is never shut down. Whatever it is still doing at the exit, such as a recovery, is
/// as safe to cut off as in any other crash.
pub fn run_with(
    log_format: Format,
    main: impl FnOnce(&'static Runtime) -> Result<ExitCode>,
) -> ExitCode {
    logging::init_server(log_format);
    // The runtime would catch a panic and carry on with state that is half changed.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let status = new_runtime().and_then(main).unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        ExitCode::FAILURE
    });
    logging::flush();
    status
}

fn new_runtime() -> Result<&'static Runtime> {
    // Replays share one thread, so however many there are, they leave the other cores alone.
    let runtime = Builder::new_current_thread()
        .enable_all()
        .event_interval(TASKS_PER_PASS)
        .max_blocking_threads(1)
        .thread_name("tp-replay")
        .build()?;
    Ok(Box::leak(Box::new(runtime)))
}

/// Tells the supervisor why a child ends, if it failed, and gives the exit status.
pub async fn report_exit(reports: &mut Sender<ControlReport>, outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // The supervisor logs the reason, so it is logged here only if nobody is listening.
    let reason = format!("{error:#}");
    if reports.send(&ControlReport::Failed { reason: reason.clone() }).await.is_err() {
        tracing::error!("{reason}");
    }
    ExitCode::FAILURE
}

/// Resolves at SIGTERM or SIGINT.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Raises the soft limit on open files to the hard one, and gives the limit then in effect. The
/// usual soft limit of 1,024 is there for programs that call `select`, which no server here does.
pub fn raise_open_file_limit() -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return usize::MAX };
    let files = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    usize::try_from(files).unwrap_or(usize::MAX)
}
