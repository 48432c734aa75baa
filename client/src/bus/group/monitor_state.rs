//! The state machine of a group's monitor. It follows the members' heartbeats, and reports the list
//! of members whenever that changes. It does no I/O.

use std::time::Duration;

use tp_log::Now;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::participant::Participant;

use super::member_table::{MemberInfo, MemberTable};
use crate::Error;
use crate::bus::state_machine::StateMachine;

/// The state of a [`Monitor`](super::Monitor).
pub struct MonitorState {
    participant: Participant,
    table: MemberTable,
    /// How long it listens before its first report, and when that ends.
    listen_time: Duration,
    ready: Option<Duration>,
    reported: Option<Vec<MemberInfo>>,
    now: Duration,
    is_connected: bool,
    failure: Option<Error>,
}

impl MonitorState {
    /// `listen_time` is to be longer than the members' heartbeat interval.
    pub fn new(participant: Participant, listen_time: Duration) -> Self {
        Self {
            participant,
            table: MemberTable::default(),
            listen_time,
            ready: None,
            reported: None,
            now: Duration::ZERO,
            is_connected: false,
            failure: None,
        }
    }

    /// Returns the members, if they have changed since the last report.
    pub fn poll_members(&mut self) -> Option<Result<Vec<MemberInfo>, Error>> {
        if let Some(failure) = &self.failure {
            return Some(Err(failure.clone()));
        }
        self.ready.filter(|&ready| self.now >= ready)?;
        let peers = self.table.peers();
        (self.reported.replace(peers.clone()).as_ref() != Some(&peers)).then_some(Ok(peers))
    }
}

impl StateMachine for MonitorState {
    fn participant(&self) -> &Participant {
        &self.participant
    }

    fn handle_connected(&mut self, _: &[String], now: Now) {
        self.ready.get_or_insert(now.uptime + self.listen_time);
        self.table.restart_timers(now.uptime);
        self.is_connected = true;
    }

    fn handle_disconnected(&mut self, _: Now) {
        self.is_connected = false;
    }

    fn handle_bus_batch(&mut self, bus_batch: BusBatch, now: Now) {
        self.table.handle_bus_batch(&bus_batch, 0, now.uptime);
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    fn advance(&mut self, now: Now) {
        self.now = now.uptime;
        if self.is_connected {
            self.table.expire(self.now);
        }
    }

    fn deadline(&self) -> Option<Duration> {
        let ready = self.ready.filter(|&ready| ready > self.now);
        ready.into_iter().chain(self.table.deadline(self.now)).min()
    }

    fn poll_bus_batch(&mut self) -> Option<BusBatch> {
        None
    }

    fn take_has_work(&mut self) -> bool {
        false
    }

    fn is_done(&self) -> bool {
        self.failure.is_some()
    }
}
