//! A program that takes certified messages at its own pace.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tp_client::bus::certified::{Job, ListenerState, Outcome};
use tp_client::bus::{Event, LossCause, Message, StateMachine};
use tp_log::Now;
use tp_proto::bus::participant::{Participant, Role};

use super::audit::SharedAudit;
use super::store::{Files, Store};
use crate::millis;
use crate::participants::process::Program;
use crate::participants::world::{Started, World};

/// How long a program that confirms explicitly keeps a message first.
const HOLD_TIME: Duration = millis(30);

/// What is the same at each run of a listener.
pub struct ListenerPlan {
    pub name: String,
    pub store: Store,
    pub filter: &'static str,
    pub is_explicit: bool,
    /// How long it takes over each message.
    pub pace: Duration,
    pub audit: SharedAudit,
}

impl ListenerPlan {
    pub fn new(name: &str, world: &mut World, audit: &SharedAudit) -> Self {
        let (name, audit) = (name.to_owned(), audit.clone());
        let store = Store { limit_bytes: 0, ..Store::on_disk(world) };
        Self { name, store, filter: ">", is_explicit: false, pace: Duration::ZERO, audit }
    }

    pub fn start(&mut self, world: &mut World, host: usize) -> anyhow::Result<Started<Listener>> {
        let participant = Participant::new(Role::Listener, &self.name).unwrap();
        let (ledger, files) = self.store.open(&participant, world)?;
        self.audit.borrow_mut().listen(&self.name, self.filter);
        let listener = Listener {
            machine: ListenerState::new(
                participant,
                ledger,
                self.is_explicit,
                world.random.u64(..),
            ),
            numbers: Vec::new(),
            others: Vec::new(),
            busy_until: None,
            name: self.name.clone(),
            filters: [self.filter],
            has_ledger: self.store.disk.is_some(),
            is_explicit: self.is_explicit,
            is_closing: false,
            pace: self.pace,
            last: BTreeMap::new(),
            held: VecDeque::new(),
            syncing: VecDeque::new(),
            files,
            audit: self.audit.clone(),
        };
        Ok(world.start(host, listener))
    }
}

pub struct Listener {
    pub machine: ListenerState,
    /// The numbers of the certified messages that it has been given, and all other events.
    pub numbers: Vec<u64>,
    pub others: Vec<Event>,
    /// It asks for no event before this.
    pub busy_until: Option<Duration>,
    name: String,
    filters: [&'static str; 1],
    has_ledger: bool,
    is_explicit: bool,
    is_closing: bool,
    pace: Duration,
    /// By ledger: the last number given, and whether a loss has been reported since.
    last: BTreeMap<u64, (u64, bool)>,
    /// What it has yet to confirm, and when it will.
    held: VecDeque<(Duration, Message)>,
    /// What it has confirmed, until that is synced.
    syncing: VecDeque<Message>,
    files: Files,
    audit: SharedAudit,
}

impl Listener {
    pub fn close(&mut self) {
        if !self.is_explicit {
            self.confirm_until(Duration::MAX);
        }
        self.machine.close(true);
        (self.is_closing, self.busy_until) = (true, None);
        self.held.clear();
    }

    pub fn has_lost(&self, cause: LossCause) -> bool {
        self.others.iter().any(|it| matches!(it, Event::Loss(it) if it.cause == cause))
    }

    fn confirm_until(&mut self, time: Duration) {
        while let Some((_, message)) = self.held.pop_front_if(|(due, _)| *due <= time) {
            if self.is_explicit
                && let Err(error) = self.machine.confirm(&message)
            {
                assert_eq!(self.machine.poll_event().unwrap().unwrap_err(), error);
                continue;
            }
            self.audit.borrow_mut().confirm(&self.name, &message);
            self.syncing.push_back(message);
        }
    }

    fn take(&mut self, event: Event, time: Duration) {
        let mut audit = self.audit.borrow_mut();
        match &event {
            Event::Message(message) => {
                let ledger = message.ledger_id().expect("nobody publishes ordinary messages");
                let last = self.last.insert(ledger, (message.id(), false));
                assert!(
                    last.is_none_or(|(it, _)| it < message.id()),
                    "{message:?} is out of order"
                );
                let after = last.filter(|&(_, is_told)| !is_told).map(|(it, _)| it);
                audit.give(&self.name, message, after, self.has_ledger);
                self.numbers.push(message.id());
                self.held.push_back((time + HOLD_TIME, message.clone()));
                self.busy_until = Some(time + self.pace).filter(|&it| it > time);
                return;
            }
            Event::Expired(expired) => audit.expire_at_listener(expired),
            Event::Loss(loss) if loss.cause == LossCause::Unregistered => {
                audit.count("losses while not registered", 1);
                self.last.values_mut().for_each(|(_, is_told)| *is_told = true);
            }
            Event::NameInUse => audit.count("names reported as in use", 1),
            _ => {}
        }
        self.others.push(event);
    }
}

impl Program for Listener {
    fn machine(&mut self) -> &mut dyn StateMachine {
        &mut self.machine
    }

    fn filters(&self) -> &[&str] {
        &self.filters
    }

    fn act(&mut self, _: Now, time: Duration) {
        self.busy_until.take_if(|until| *until <= time);
        if self.is_explicit {
            self.confirm_until(time);
        }
        while self.busy_until.is_none() && !self.is_closing {
            if !self.is_explicit {
                self.confirm_until(Duration::MAX);
            }
            match self.machine.poll_event() {
                Some(Ok(event)) => self.take(event, time),
                Some(Err(_)) => self.close(),
                None => break,
            }
        }
        let is_synced = |it: &mut _| matches!(self.machine.poll_confirmed(it), Some(Ok(())));
        while let Some(message) = self.syncing.pop_front_if(is_synced) {
            self.audit.borrow_mut().seal(&self.name, &message);
        }
    }

    fn alarm(&self) -> Option<Duration> {
        let held = self.held.front().filter(|_| self.is_explicit).map(|&(due, _)| due);
        held.into_iter().chain(self.busy_until).min()
    }

    fn run(&mut self, job: Job) -> Option<Outcome> {
        (self.files)(job)
    }
}
