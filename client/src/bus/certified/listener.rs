//! The certified listener that programs use.

use std::fmt;
use std::path::PathBuf;

use tp_proto::bus::participant::{Participant, Role};

use super::{Listening, place};
use crate::bus::line::listen_to;
use crate::bus::machine::Machine;
use crate::bus::port::Port;
use crate::bus::subscriber::check_filters;
use crate::bus::{BusBuilder, Event, Message};
use crate::error::random_id;
use crate::{Error, ErrorKind};

/// A listener's ledger holds no messages, so this only sets the size of its segments.
const LEDGER_BYTES: u64 = 8 << 20;

/// Makes a [`Listener`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ListenerBuilder {
    bus: BusBuilder,
    name: String,
    ledger: Option<PathBuf>,
    is_explicit: bool,
}

impl BusBuilder {
    /// Begins a certified listener. Its name must be the same at each run, and no other listener's.
    pub fn certified_listener(self, name: &str) -> ListenerBuilder {
        ListenerBuilder { bus: self, name: name.to_owned(), ledger: None, is_explicit: false }
    }
}

impl ListenerBuilder {
    /// Syncs confirmations in this directory, which is made if need be, so that no confirmed
    /// message is ever given again. Otherwise the last few may be, after a crash.
    pub fn ledger(self, directory: impl Into<PathBuf>) -> Self {
        Self { ledger: Some(directory.into()), ..self }
    }

    /// Whether only [`Listener::confirm`] confirms. By default, asking for an event confirms all
    /// before it.
    pub fn explicit(self, is_explicit: bool) -> Self {
        Self { is_explicit, ..self }
    }

    /// Opens the ledger, connects, and listens to these filters. They are in effect on return.
    pub async fn subscribe<T: AsRef<str>>(
        self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<Listener, Error> {
        let participant = Participant::new(Role::Listener, &self.name)
            .map_err(|it| ErrorKind::Invalid.because(it))?;
        let filters = check_filters(filters)?;
        if filters.is_empty() {
            return Err(ErrorKind::Invalid.because(
                "a certified listener needs a filter, or it would pass over all that it is owed",
            ));
        }
        let way = self.bus.connect_options(listen_to(&filters))?;
        let (ledger, disk) = place::open(self.ledger, &participant, LEDGER_BYTES).await?;
        let listening = Listening::new(participant, ledger, self.is_explicit, random_id()?);
        Ok(Listener { port: Port::open(listening, Some(disk), way).await? })
    }
}

/// Gets every message that matches its filters from each sender that it is registered with, in
/// order, however slowly it reads. It registers on seeing a sender's message.
///
/// A message that was not confirmed comes again at the next run. Ordinary messages that match come
/// too, with only the bus's own promise. A [`Loss`](crate::bus::Loss) is of those, unless its cause
/// is `Unregistered`. Every method can be cancelled without losing an event.
pub struct Listener {
    port: Port<Listening>,
}

impl Listener {
    /// Waits for the next event. An error is final.
    pub async fn next(&mut self) -> Result<Event, Error> {
        // A backlog is always ready, and the task that syncs and asks may be on this thread.
        tokio::task::coop::consume_budget().await;
        self.port.until(Listening::poll_event).await
    }

    /// Gives the next event if it has arrived. This does not wait.
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        self.port.call(Listening::poll_event).transpose()
    }

    /// Confirms a message and all before it from its sender, and waits until that is synced. An
    /// ordinary message needs none, and gets none.
    pub async fn confirm(&self, message: &Message) -> Result<(), Error> {
        self.port.call(|it| it.confirm(message))?;
        self.port.until(|it| it.poll_confirmed(message)).await
    }

    /// Confirms the last event, unless confirmation is explicit. Then it syncs, tells the senders,
    /// and lets go of the ledger. Dropping a listener confirms nothing more.
    pub async fn close(&mut self) -> Result<(), Error> {
        self.end(true).await
    }

    /// As [`Self::close`], but leaves the last event unconfirmed, for a program that failed on it.
    pub async fn abandon(&mut self) -> Result<(), Error> {
        self.end(false).await
    }

    async fn end(&mut self, is_orderly: bool) -> Result<(), Error> {
        self.port.call(|it| it.close(is_orderly));
        self.port.ended().await;
        self.port.call(|it| it.closed())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.port.call(|it| it.close(false));
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.port.call(|it| it.participant().name.clone());
        f.debug_struct("Listener").field("name", &name).finish_non_exhaustive()
    }
}
