//! A monitor of a group, as a state machine.

use std::time::Duration;

use tp_log::Now;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::participant::Participant;

use super::view::{MemberInfo, View};
use crate::Error;
use crate::bus::machine::Machine;

/// The state of a [`Monitor`](super::Monitor).
pub struct Watching {
    participant: Participant,
    view: View,
    /// How long it listens before its first report, and when that ends.
    patience: Duration,
    ready: Option<Duration>,
    reported: Option<Vec<MemberInfo>>,
    now: Duration,
    is_connected: bool,
    failure: Option<Error>,
}

impl Watching {
    /// `patience` is to be longer than the members' heartbeat interval.
    pub fn new(participant: Participant, patience: Duration) -> Self {
        let (view, now) = Default::default();
        Self {
            participant,
            view,
            patience,
            ready: None,
            reported: None,
            now,
            is_connected: false,
            failure: None,
        }
    }

    /// The members, if they are not as last given.
    pub fn poll_members(&mut self) -> Option<Result<Vec<MemberInfo>, Error>> {
        if let Some(failure) = &self.failure {
            return Some(Err(failure.clone()));
        }
        self.ready.filter(|&ready| self.now >= ready)?;
        let peers = self.view.peers();
        (self.reported.replace(peers.clone()).as_ref() != Some(&peers)).then_some(Ok(peers))
    }
}

impl Machine for Watching {
    fn participant(&self) -> &Participant {
        &self.participant
    }

    fn handle_connected(&mut self, _: &[String], now: Now) {
        self.ready.get_or_insert(now.uptime + self.patience);
        self.view.forgive(now.uptime);
        self.is_connected = true;
    }

    fn handle_disconnected(&mut self, _: Now) {
        self.is_connected = false;
    }

    fn handle_bus_batch(&mut self, bus_batch: BusBatch, now: Now) {
        self.view.handle_bus_batch(&bus_batch, 0, now.uptime);
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    fn advance(&mut self, now: Now) {
        self.now = now.uptime;
        if self.is_connected {
            self.view.expire(self.now);
        }
    }

    fn deadline(&self) -> Option<Duration> {
        self.ready
            .filter(|&ready| ready > self.now)
            .into_iter()
            .chain(self.view.deadline(self.now))
            .min()
    }

    fn poll_bus_batch(&mut self) -> Option<BusBatch> {
        None
    }

    fn take_stirred(&mut self) -> bool {
        false
    }

    fn is_done(&self) -> bool {
        self.failure.is_some()
    }
}
