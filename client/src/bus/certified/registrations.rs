//! The listeners that are registered with a certified sender, with what each has confirmed and its
//! pending retransmit request.

use std::collections::BTreeMap;
use std::time::Duration;

use tp_log::{Now, Sequencer, Ticket};
use tp_proto::bus::Inbox;

use super::deadlines::Deadlines;
use super::ledger::position;
use super::liveness::AWAY_TIME;
use super::notice::Debt;
use crate::error::invalid;
use crate::{Error, ErrorKind};

pub(super) const MAX_LISTENERS: usize = 1024;

pub(super) struct RetransmitRequest {
    pub inbox: Inbox,
    pub serial: u64,
    pub from: Option<u64>,
}

pub(super) struct Registered {
    /// The first number that it has not confirmed, and what the log has been given for that.
    pub next: u64,
    stored: u64,
    /// It is told that it is registered only once this is synced.
    pub since: Ticket,
    pub heard_at: Option<Duration>,
    /// Only its latest request is answered.
    pub request: Option<RetransmitRequest>,
}

pub(super) struct Registrations {
    pub listeners: BTreeMap<String, Registered>,
    /// Who was answered last, so that each has its turn.
    answered: String,
}

impl Registered {
    fn new(next: u64, since: Ticket) -> Self {
        Self { next, stored: next, since, heard_at: None, request: None }
    }
}

impl Registrations {
    pub fn of(log: &Sequencer) -> Self {
        let stored = log.names(log.head());
        let listeners =
            stored.map(|it| (it.name, Registered::new(it.next.get(), Ticket::default())));
        Self { listeners: listeners.collect(), answered: String::new() }
    }

    pub fn add(
        &mut self,
        name: &str,
        next: u64,
        log: &mut Sequencer,
        now: Now,
    ) -> Result<(), Error> {
        if self.listeners.len() >= MAX_LISTENERS {
            return Err(ErrorKind::Refused.because(format_args!(
                "listener {name} cannot be registered, since a sender has at most {MAX_LISTENERS}; \
                 remove some"
            )));
        }
        log.store_position(name, position(next), None, now).map_err(invalid)?;
        self.listeners.insert(name.to_owned(), Registered::new(next, log.ticket()));
        Ok(())
    }

    pub fn is_stored(&self) -> bool {
        self.listeners.values().all(|it| it.stored == it.next)
    }

    pub fn store(&mut self, log: &mut Sequencer, now: Now) {
        for (name, listener) in self.listeners.iter_mut().filter(|(_, it)| it.stored != it.next) {
            // The name is in the log already, so nothing can refuse it.
            let _ = log.store_position(name, position(listener.next), None, now);
            listener.stored = listener.next;
        }
    }

    /// Takes the next request that can be answered, round robin.
    pub fn poll_request(&mut self, synced: Ticket) -> Option<(String, u64, RetransmitRequest)> {
        let asking =
            self.listeners.iter().filter(|(_, it)| it.request.is_some() && it.since <= synced);
        let name = asking.map(|(name, _)| name).min_by_key(|name| **name <= self.answered)?.clone();
        self.answered.clone_from(&name);
        let listener = self.listeners.get_mut(&name)?;
        Some((name, listener.next, listener.request.take()?))
    }

    /// The listener that needs the oldest message, and that message's number.
    pub fn slowest(&self, deadlines: &Deadlines) -> Option<(u64, &str)> {
        self.listeners.iter().map(|(name, it)| (deadlines.first_live(it.next), name.as_str())).min()
    }

    pub fn debts(&self, end: u64, deadlines: &Deadlines, now: Duration) -> Vec<Debt> {
        let debt = |(name, it): (&String, &Registered)| {
            let expired: u64 = deadlines.passed_from(it.next).map(|run| run.end - run.start).sum();
            Debt {
                listener: name.clone(),
                next: it.next,
                messages: end.saturating_sub(it.next + expired),
                is_present: it.heard_at.is_some_and(|heard_at| now < heard_at + AWAY_TIME),
            }
        };
        self.listeners.iter().map(debt).collect()
    }
}
