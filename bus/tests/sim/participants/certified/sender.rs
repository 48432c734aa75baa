//! A program that publishes certified messages as fast as they are taken.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tp_client::bus::StateMachine;
use tp_client::bus::certified::{Job, Notice, Outcome, OutgoingMessage, Pushed, SenderState};
use tp_client::{Encoding, Error, ErrorKind};
use tp_log::{Now, Ticket};
use tp_proto::bus::participant::{Participant, Role};

use super::audit::{Sent, SharedAudit};
use super::store::{Files, Store};
use crate::participants::process::Program;
use crate::participants::world::{Started, World};

/// A message that has yet to be published.
#[derive(Clone, Copy, Debug)]
pub struct Draft {
    pub subject: &'static str,
    pub bytes: usize,
    pub time_limit: Option<Duration>,
}

impl Draft {
    pub const SMALL: Self = Self { subject: "A.X", bytes: 100, time_limit: None };
}

/// What is the same at each run of a sender.
pub struct SenderPlan {
    pub name: String,
    pub store: Store,
    pub audit: SharedAudit,
}

impl SenderPlan {
    pub fn new(name: &str, world: &mut World, audit: &SharedAudit) -> Self {
        Self { name: name.to_owned(), store: Store::on_disk(world), audit: audit.clone() }
    }

    pub fn start(&mut self, world: &mut World, host: usize) -> anyhow::Result<Started<Sender>> {
        let participant = Participant::new(Role::Sender, &self.name).unwrap();
        let (ledger, files) = self.store.open(&participant, world)?;
        let machine = SenderState::new(participant, ledger, world.random.u64(..), world.outset());
        let (ledger, audit) = (self.store.id, self.audit.clone());
        audit.borrow_mut().open(ledger, &self.name, machine.synced_end(), &machine.debts());
        let (drafts, notices, refusal, failure, flushing) = Default::default();
        let sender =
            Sender { machine, ledger, drafts, notices, refusal, failure, files, flushing, audit };
        Ok(world.start(host, sender))
    }
}

pub struct Sender {
    pub machine: SenderState,
    pub ledger: u64,
    pub drafts: VecDeque<Draft>,
    pub notices: Vec<Notice>,
    /// Why the last message was not taken, which it tries again.
    pub refusal: Option<Error>,
    /// The final error, on which it closes.
    pub failure: Option<Error>,
    files: Files,
    /// Registrations that it waits to have synced.
    flushing: BTreeMap<String, Ticket>,
    audit: SharedAudit,
}

impl Sender {
    pub fn publish(&mut self, count: usize, draft: Draft) {
        self.drafts.extend(std::iter::repeat_n(draft, count));
    }

    pub fn add(&mut self, listener: &str) {
        let is_new = self.owes(listener).is_none();
        if self.machine.add_listener(listener).is_ok() {
            assert!(!is_new || self.owes(listener) == Some(0));
            self.flushing.insert(listener.to_owned(), self.machine.begin_flush());
        }
    }

    pub fn remove(&mut self, listener: &str) {
        if self.machine.remove_listener(listener).is_ok() {
            self.flushing.remove(listener);
            self.audit.borrow_mut().remove(self.ledger, listener);
        }
    }

    /// How many messages a listener is owed, if it is registered.
    pub fn owes(&self, listener: &str) -> Option<u64> {
        self.machine.debts().iter().find(|it| it.listener == listener).map(|it| it.messages)
    }

    /// Whether all is published, and every listener has confirmed all of it.
    pub fn is_settled(&self) -> bool {
        let end = self.machine.next_number();
        self.drafts.is_empty()
            && matches!(self.machine.poll_settled(end), Some(Ok(())))
            && self.machine.debts().iter().all(|it| it.next == end)
    }

    fn push_drafts(&mut self, now: Now) {
        while let Some(&Draft { subject, bytes, time_limit }) = self.drafts.front() {
            let (tag, number) = (self.audit.borrow().next_tag(), self.machine.next_number());
            let (mut payload, deadline) =
                (vec![0; 8 + bytes], time_limit.map(|it| now.wall.plus(it)));
            payload[..8].copy_from_slice(&tag.to_le_bytes());
            let (encoding, time) = (Encoding::RAW, now.wall);
            match self.machine.push(&OutgoingMessage {
                subject,
                encoding,
                payload: &payload,
                time,
                deadline,
            }) {
                Ok(Pushed::Sealed) => {}
                Ok(Pushed::NoRoom) => return,
                Ok(Pushed::Began | Pushed::Joined) => {
                    self.audit.borrow_mut().send(
                        self.ledger,
                        number,
                        Sent { subject, deadline, tag },
                    );
                    (self.refusal, _) = (None, self.drafts.pop_front());
                }
                Err(error) => return self.refusal = Some(error),
            }
        }
    }
}

impl Program for Sender {
    fn machine(&mut self) -> &mut dyn StateMachine {
        &mut self.machine
    }

    fn act(&mut self, now: Now, _: Duration) {
        self.push_drafts(now);
        let mut audit = self.audit.borrow_mut();
        audit.review(self.ledger, self.machine.synced_end(), &self.machine.debts());
        let is_flushed = |_: &_, it: &mut _| matches!(self.machine.poll_flush(*it), Some(Ok(())));
        for (listener, _) in self.flushing.extract_if(.., is_flushed) {
            audit.flush_registration(self.ledger, &listener);
        }
        loop {
            match self.machine.poll_notice() {
                Some(Ok(notice)) => {
                    match &notice {
                        Notice::Expired(it) => audit.expire_at_sender(self.ledger, it, now.wall),
                        Notice::Registered { .. } => audit.count("registrations on sight", 1),
                        Notice::HeldUp { .. } => audit.count("notices of a ledger at its limit", 1),
                        _ => audit.count("names reported as in use", 1),
                    }
                    self.notices.push(notice);
                }
                Some(Err(error)) if self.failure.is_none() && error.kind() != ErrorKind::Closed => {
                    audit.count("final errors", 1);
                    audit.count(
                        "ledgers called damaged",
                        (error.kind() == ErrorKind::Damaged).into(),
                    );
                    self.failure = Some(error);
                    self.machine.close();
                }
                _ => return,
            }
        }
    }

    fn run(&mut self, job: Job) -> Option<Outcome> {
        (self.files)(job)
    }
}
