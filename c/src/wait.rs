//! Blocks the calling thread on a future, and keeps the library's work away from the host's signals.

use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use tp_client::blocking::Runtime;

use crate::client::TPO_FOREVER;
use crate::status::tpo_status::TPO_TIMEOUT;
use crate::status::{Failure, Outcome, has_thread_locals};

/// Runs `action` with signals blocked. A write to a broken socket then cannot end the process with
/// `SIGPIPE`, and a thread that it starts never takes a signal that is meant for the host.
pub(crate) fn without_signals<T>(action: impl FnOnce() -> T) -> T {
    let mut blocked = SigSet::all();
    // A fault must still reach the host's crash handler.
    for fault in [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE] {
        blocked.remove(fault);
    }
    let _restorer = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK).map(MaskRestorer);
    action()
}

struct MaskRestorer(SigSet);

impl Drop for MaskRestorer {
    fn drop(&mut self) {
        if !self.0.contains(Signal::SIGPIPE) {
            let (pipe, now) =
                (SigSet::from(Signal::SIGPIPE), libc::timespec { tv_sec: 0, tv_nsec: 0 });
            // SAFETY: both pointers are valid. It takes any pending `SIGPIPE`, without waiting.
            unsafe { libc::sigtimedwait(pipe.as_ref(), std::ptr::null_mut(), &now) };
        }
        let _ = self.0.thread_set_mask();
    }
}

/// Runs `action` where the runtime can be entered. That is this thread, unless it is exiting, as it is
/// when a static destructor closes a handle.
pub(crate) fn on_live_thread<T>(action: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    struct Lent<T>(T);
    // SAFETY: this thread only waits meanwhile, and nothing that is lent belongs to one thread.
    unsafe impl<T> Send for Lent<T> {}

    if has_thread_locals() && Runtime::can_be_entered() {
        return action();
    }
    let action = Lent(action);
    // Naming the whole of it makes the closure take the wrapper, and not just its field.
    let run = move || Lent({ action }.0());
    // SAFETY: the thread is joined here, before anything that it borrows has gone.
    let helper = without_signals(|| unsafe { thread::Builder::new().spawn_unchecked(run) })?;
    helper.join().unwrap_or_else(|panic| resume_unwind(panic)).0
}

/// A deadline that has passed gives a negative timeout, which does not wait.
pub(crate) fn timeout(timeout_ms: i64) -> Duration {
    match timeout_ms {
        TPO_FOREVER => Duration::MAX,
        _ => Duration::from_millis(timeout_ms.try_into().unwrap_or(0)),
    }
}

/// Returns `None` if the timeout passes first.
pub(crate) fn block_on<F: Future + ?Sized>(
    runtime: Runtime,
    mut future: Pin<&mut F>,
    timeout_ms: i64,
) -> Option<F::Output> {
    let deadline = Instant::now().checked_add(timeout(timeout_ms));
    let mut shielded = pin!(poll_fn(|context| without_signals(|| future.as_mut().poll(context))));
    loop {
        let left =
            deadline.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
        match runtime.poll_or_park(shielded.as_mut(), left) {
            Poll::Ready(output) => return Some(output),
            Poll::Pending if left.is_zero() => return None,
            Poll::Pending => {}
        }
    }
}

pub(crate) fn timed_out(what: &str, timeout_ms: i64) -> Failure {
    TPO_TIMEOUT.because(format_args!("gave up waiting for {what} after {timeout_ms} ms"))
}

/// Waits for a call of the client. `what` names what it waits for.
#[cold]
pub(crate) fn wait<T, E: Into<Failure>>(
    runtime: Runtime,
    (what, timeout_ms): (&str, i64),
    call: impl Future<Output = Result<T, E>>,
) -> Outcome<T> {
    on_live_thread(|| {
        // A call that is cancelled is dropped within the runtime too.
        let _entered = runtime.enter();
        let outcome = block_on(runtime, pin!(call), timeout_ms);
        outcome.ok_or_else(|| timed_out(what, timeout_ms))?.map_err(Into::into)
    })
}
