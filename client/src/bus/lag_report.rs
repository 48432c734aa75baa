//! Tells the daemon how many messages a subscriber's program has taken.
//!
//! The daemon sees only what it has written, and the sockets between the two hold megabytes. With
//! these reports it can show the program's true lag, and tell promptly whether it is keeping up.

use std::future::pending;
use std::pin::Pin;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};
use tp_proto::bus::wire::{BusRequest, CONSUMED_VERSION};
use tp_proto::wire::Request;

use super::connection::DaemonConnection;

/// The least time between two reports. A member of a queue group makes each at once, since it is
/// sent more only then.
const REPORT_PAUSE: Duration = Duration::from_millis(50);

/// The counts are of messages on one connection.
pub(super) struct LagReport {
    pub received: u64,
    taken: u64,
    reported: u64,
    /// Ends when the next report may go. Absent if the daemon takes none.
    pause: Option<Pin<Box<Sleep>>>,
    is_member: bool,
}

impl LagReport {
    /// Queues the first report, from which the daemon knows that more will follow.
    pub fn new(daemon: &mut DaemonConnection, is_member: bool) -> Self {
        let (count, is_wanted) =
            (daemon.answers.skipped, daemon.connection.version >= CONSUMED_VERSION);
        if is_wanted {
            daemon.connection.writer.queue(&Request::Bus(BusRequest::Consumed(count)));
        }
        let pause = is_wanted.then(|| Box::pin(sleep(REPORT_PAUSE)));
        Self { received: count, taken: count, reported: count, pause, is_member }
    }

    /// The program has asked for more, having had all that was received.
    pub fn handle_all_taken(&mut self) {
        self.taken = self.received;
    }

    /// Waits until a report is due. Cancelling it loses nothing.
    pub async fn next_report(&mut self) -> Request {
        let Some(pause) = self.pause.as_mut().filter(|_| self.taken > self.reported) else {
            return pending().await;
        };
        // A program that is always busy may give its runtime no turn in which to fire the timer.
        if !self.is_member {
            if Instant::now() < pause.deadline() {
                pause.as_mut().await;
            }
            pause.as_mut().reset(Instant::now() + REPORT_PAUSE);
        }
        self.reported = self.taken;
        Request::Bus(BusRequest::Consumed(self.taken))
    }
}
