//! Tells a long-running command when to stop: on a signal, or when the reader of its standard
//! output has closed the pipe.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::watch;
use tp_runtime::process::stop_signal;

/// How long the last output may take to be written, after a signal.
pub const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopReason {
    Signal,
    OutputClosed,
}

/// Changes to `Some` when it is time to stop.
pub type StopFlag = watch::Receiver<Option<StopReason>>;

/// After a signal, the command has `grace` in which to end.
pub fn watch_for_stop(grace: Duration) -> anyhow::Result<StopFlag> {
    let (on_close, stop) = watch::channel(None);
    raise_on_signal(on_close.clone(), grace)?;
    let watch = move || {
        // Otherwise `tpo sub | head -1` would last until the stream's next message.
        if is_output_closed(PollTimeout::NONE) {
            on_close.send_replace(Some(StopReason::OutputClosed));
        }
    };
    std::thread::Builder::new().spawn(watch).context("cannot watch the output")?;
    Ok(stop)
}

/// As [`watch_for_stop`], for a command that has no output.
pub fn watch_for_signal(grace: Duration) -> anyhow::Result<StopFlag> {
    let (on_signal, stop) = watch::channel(None);
    raise_on_signal(on_signal, grace).map(|()| stop)
}

fn raise_on_signal(flag: watch::Sender<Option<StopReason>>, grace: Duration) -> anyhow::Result<()> {
    let signal = stop_signal().context("cannot watch for signals")?;
    tokio::spawn(async move {
        signal.await;
        flag.send_replace(Some(StopReason::Signal));
        // The command is still running only if it is blocked in a write, which nothing else ends.
        tokio::time::sleep(grace).await;
        std::process::exit(1);
    });
    Ok(())
}

/// Fails if a signal interrupted a bounded read, so that a script cannot mistake part of the output
/// for all of it.
pub fn check_complete(stop: &StopFlag, is_bounded: bool) -> anyhow::Result<()> {
    if is_bounded && *stop.borrow() == Some(StopReason::Signal) {
        bail!("interrupted before the end, so the output is not complete");
    }
    Ok(())
}

/// Whether standard output is closed, or closes within `wait`.
pub fn is_output_closed(wait: PollTimeout) -> bool {
    let stdout = io::stdout();
    loop {
        // Errors and hang-ups are reported without being asked for.
        match poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::empty())], wait) {
            Err(Errno::EINTR) => {}
            result => return result.is_ok_and(|ready| ready > 0),
        }
    }
}
