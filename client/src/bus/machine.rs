//! What the protocols that run over the bus have in common.
//!
//! Each is a state machine with no sockets, no files and no clock. A [port](super::port) runs one
//! on a connection, and a simulation can run it on anything.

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
pub trait Machine {
    /// Who it is to its daemon.
    fn participant(&self) -> &Participant;

    /// The note that its daemon is to say if the program dies.
    fn last_words(&self) -> Option<Vec<u8>> {
        None
    }

    /// A daemon has let it join, and lets it publish to these filters.
    fn handle_connected(&mut self, granted: &[String], now: Now);

    /// Parcels that it had given out may be lost.
    fn handle_disconnected(&mut self, now: Now);

    /// Takes a parcel as a daemon delivers it. One that makes no sense is ignored.
    fn handle_bus_batch(&mut self, bus_batch: BusBatch, now: Now);

    /// Its daemon has reported a loss.
    fn handle_loss(&mut self, _loss: Loss, _now: Now) {}

    /// Takes the end of the last job.
    fn handle_outcome(&mut self, _outcome: Outcome, _now: Now) {}

    /// There will be no other connection.
    fn fail(&mut self, error: Error);

    /// Does what is due.
    fn advance(&mut self, now: Now);

    /// The uptime at which something is next due.
    fn deadline(&self) -> Option<Duration>;

    /// Gives what is to be sent. It is called only while there is a connection with room.
    fn poll_bus_batch(&mut self) -> Option<BusBatch>;

    /// Gives work for its ledger's disk, one job at a time.
    fn poll_job(&mut self, _now: Now) -> Option<Job> {
        None
    }

    /// Whether a call of its program's has given it something to do. Asking resets it.
    fn take_stirred(&mut self) -> bool;

    /// Whether it has nothing left to do, other than parcels to send.
    fn is_done(&self) -> bool;
}

/// The last message of a parcel, if that is a party's.
pub(super) struct Noted<'a> {
    pub role: Role,
    pub name: &'a str,
    pub note: &'a [u8],
}

impl<'a> Noted<'a> {
    /// Leaves the parcel's subjects in `decoder`.
    pub fn find(bus_batch: &'a BusBatch, decoder: &mut BatchDecoder) -> Option<Self> {
        let batch = bus_batch.batch();
        decoder.restart();
        let last = std::iter::from_fn(|| decoder.next(batch).ok()?).last()?;
        let (role, name) = participant::speaker(last.topic.of(batch))?;
        Some(Self { role, name, note: last.payload.of(batch) })
    }
}
