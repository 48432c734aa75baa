//! Runs the worker's tasks on one thread at a time, and lets that thread do a quick write or fsync.
//!
//! Handing an fsync to another thread and back costs two wake-ups, which can add half as much again
//! to a lone message's latency. So the loop's thread does it, between two passes over the tasks.
//! Any fsync can stall, though. A standby thread therefore waits on a timer, and if the job is not
//! done when that fires, it takes the loop over. The stalled thread becomes the standby in its turn.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::runtime::Runtime;

use crate::commit::Committer;
use crate::commit::job::{JobReport, Reporter, spawn_thread};

/// The standby takes over from a job at some time between these two. Setting the timer is a system
/// call, so a job that begins with enough of it left does not set it again.
const LEAST_PATIENCE: Duration = Duration::from_millis(2);
const MOST_PATIENCE: Duration = Duration::from_millis(8);

pub(crate) struct EventLoop {
    runtime: &'static Runtime,
    /// Whichever thread has locked this runs the loop.
    committer: Mutex<Committer>,
    reporter: Reporter,
    takeover: TimerFd,
}

impl EventLoop {
    /// Starts both threads as standbys.
    pub fn new(runtime: &'static Runtime, committer: Committer) -> io::Result<Arc<Self>> {
        let takeover = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        let (reporter, committer) = (committer.reporter(), Mutex::new(committer));
        let event_loop = Arc::new(Self { runtime, committer, reporter, takeover });
        for own in [event_loop.clone(), event_loop.clone()] {
            spawn_thread("tp-loop", move || {
                loop {
                    own.takeover.wait().expect("reading a timer cannot fail");
                    own.lead();
                }
            })?;
        }
        Ok(event_loop)
    }

    /// Runs `main` as one of the tasks, and blocks until it ends.
    pub fn run<T: Send + 'static>(&self, main: impl Future<Output = T> + Send + 'static) -> T {
        let (ended, outcome) = mpsc::channel();
        self.runtime.spawn(async move { _ = ended.send(main.await) });
        self.take_over_in(Duration::from_nanos(1));
        outcome.recv().expect("a panic aborts the process")
    }

    /// Runs the loop, unless the other thread has it, and returns once the other has taken it.
    fn lead(&self) {
        let (mut reports, mut timer_set) = (Vec::<JobReport>::new(), None::<Instant>);
        while let Ok(mut committer) = self.committer.try_lock() {
            let next = poll_fn(|context| committer.poll_inline_job(context, &mut reports));
            let job = self.runtime.block_on(next);
            drop(committer);
            // It is never disarmed. If it fires between jobs, the standby finds the loop taken.
            if timer_set.is_none_or(|at| at.elapsed() > MOST_PATIENCE - LEAST_PATIENCE) {
                timer_set = Some(Instant::now());
                self.take_over_in(MOST_PATIENCE);
            }
            job.run(|report| reports.push(report));
        }
        reports.into_iter().for_each(|report| _ = self.reporter.send(report));
    }

    fn take_over_in(&self, delay: Duration) {
        let set = self.takeover.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty());
        set.expect("setting a timer to a valid time cannot fail");
    }
}
