//! What ends `tpo sub` from outside: a signal, or a reader that has gone.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Signal,
    OutputClosed,
}

/// Gives a flag that is raised when it is time to stop. After a signal, the command has `grace` in
/// which to end.
pub fn watch_for_stop(grace: Duration) -> io::Result<watch::Receiver<Option<Stop>>> {
    let (on_signal, stop) = watch::channel(None);
    let on_close = on_signal.clone();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        on_signal.send_replace(Some(Stop::Signal));
        // The command is still here only if it is blocked in a write, which nothing else can end.
        tokio::time::sleep(grace).await;
        std::process::exit(1);
    });
    std::thread::Builder::new().spawn(move || {
        // Otherwise `tpo sub | head -1` would last until the stream's next message.
        if is_output_closed(PollTimeout::NONE) {
            on_close.send_replace(Some(Stop::OutputClosed));
        }
    })?;
    Ok(stop)
}

/// Whether it is, or comes to be within `wait`.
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
