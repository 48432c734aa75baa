//! The [`StateMachine`] trait, which certified senders and listeners, and group members and monitors,
//! all implement.
//!
//! Each is a state machine with no sockets, no files and no clock. A [driver](super::driver) runs
//! one on a real connection, and the simulation runs the same ones on its own network.

use std::time::Duration;

use tp_log::Now;
use tp_proto::batch::BatchDecoder;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::participant::{self, Participant, Role};

use super::Loss;
use super::certified::{Job, Outcome};
use crate::Error;

/// `handle_*` take input. After any of them, and by [`Self::deadline`], call [`Self::advance`] and
/// empty `poll_*`.
pub trait StateMachine {
    /// The role and name under which it joins its daemon.
    fn participant(&self) -> &Participant;

    /// The control message that its daemon is to publish if the program dies.
    fn last_will(&self) -> Option<Vec<u8>> {
        None
    }

    /// A daemon has let it join, and lets it publish to these filters.
    fn handle_connected(&mut self, granted: &[String], now: Now);

    /// The connection has broken, so batches that it had sent may be lost.
    fn handle_disconnected(&mut self, now: Now);

    /// Handles a batch from the daemon. A malformed one is ignored.
    fn handle_bus_batch(&mut self, bus_batch: BusBatch, now: Now);

    /// Its daemon has reported a loss.
    fn handle_loss(&mut self, _loss: Loss, _now: Now) {}

    /// Handles the result of the last disk job.
    fn handle_outcome(&mut self, _outcome: Outcome, _now: Now) {}

    /// Handles a fatal error. There will be no other connection.
    fn fail(&mut self, error: Error);

    /// Does what is due.
    fn advance(&mut self, now: Now);

    /// The uptime at which something is next due.
    fn deadline(&self) -> Option<Duration>;

    /// Returns what is to be sent. It is called only while there is a connection with room.
    fn poll_bus_batch(&mut self) -> Option<BusBatch>;

    /// Returns work for its ledger's disk, one job at a time.
    fn poll_job(&mut self, _now: Now) -> Option<Job> {
        None
    }

    /// Whether a call from the application has given it work to do. Asking clears the flag.
    fn take_has_work(&mut self) -> bool;

    /// Whether it has nothing left to do, other than bus batches to send.
    fn is_done(&self) -> bool;
}

/// Finds the control message that ends a participant's batch, and returns that participant's role
/// and name, and the message's body. It leaves the batch's subjects in `decoder`.
pub(super) fn find_control<'a>(
    bus_batch: &'a BusBatch,
    decoder: &mut BatchDecoder,
) -> Option<(Role, &'a str, &'a [u8])> {
    let batch = bus_batch.batch();
    decoder.restart();
    let last = std::iter::from_fn(|| decoder.next(batch).ok()?).last()?;
    let (role, name) = participant::speaker(last.topic.of(batch))?;
    Some((role, name, last.payload.of(batch)))
}
