//! A simulated program with no protocol of its own: an ordinary subscriber, or a participant that
//! sends what a test tells it to.

use std::collections::VecDeque;
use std::time::Duration;

use tp_client::Error;
use tp_client::bus::StateMachine;
use tp_log::Now;
use tp_proto::batch::BatchDecoder;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::participant::{Participant, Role};

use super::process::Program;

pub struct Bystander {
    participant: Participant,
    is_participant: bool,
    /// For each message that it has had: its subject, and the first bytes of its payload.
    pub heard: Vec<(String, Vec<u8>)>,
    pub to_say: VecDeque<BusBatch>,
}

impl Bystander {
    /// It listens to everything.
    pub fn subscriber() -> Self {
        Self { is_participant: false, ..Self::posing_as(Role::Monitor, "nobody") }
    }

    pub fn posing_as(role: Role, name: &str) -> Self {
        let participant = Participant::new(role, name).unwrap();
        Self { participant, is_participant: true, heard: Vec::new(), to_say: VecDeque::new() }
    }
}

impl Program for Bystander {
    fn machine(&mut self) -> &mut dyn StateMachine {
        self
    }

    fn filters(&self) -> &[&str] {
        &[">"]
    }

    fn is_participant(&self) -> bool {
        self.is_participant
    }
}

impl StateMachine for Bystander {
    fn participant(&self) -> &Participant {
        &self.participant
    }

    fn handle_connected(&mut self, _: &[String], _: Now) {}

    fn handle_disconnected(&mut self, _: Now) {}

    fn handle_bus_batch(&mut self, bus_batch: BusBatch, _: Now) {
        let (mut decoder, batch) = (BatchDecoder::default(), bus_batch.batch());
        while let Some(slot) = decoder.next(batch).unwrap() {
            let subject = String::from_utf8_lossy(slot.topic.of(batch)).into_owned();
            self.heard.push((subject, slot.payload.of(batch).iter().copied().take(8).collect()));
        }
    }

    fn fail(&mut self, error: Error) {
        panic!("{error}");
    }

    fn advance(&mut self, _: Now) {}

    fn deadline(&self) -> Option<Duration> {
        None
    }

    fn poll_bus_batch(&mut self) -> Option<BusBatch> {
        self.to_say.pop_front()
    }

    fn take_has_work(&mut self) -> bool {
        !self.to_say.is_empty()
    }

    fn is_done(&self) -> bool {
        false
    }
}
