//! The public certified [`Listener`] and its builder. They are an async shell around the state
//! machine in `listener_state`.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use tp_proto::bus::participant::{Participant, Role};

use super::{ListenerState, open_ledger};
use crate::bus::connection::listen_to;
use crate::bus::driver::Driver;
use crate::bus::subscriber::check_filters;
use crate::bus::{BusBuilder, Event, Message};
use crate::error::{invalid, random_id};
use crate::{BoxFuture, Error};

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
    /// Starts building a certified listener. Its name must be the same at each run, and must differ
    /// from every other listener's.
    pub fn certified_listener(self, name: &str) -> ListenerBuilder {
        ListenerBuilder { bus: self, name: name.to_owned(), ledger: None, is_explicit: false }
    }
}

impl ListenerBuilder {
    /// Syncs confirmations to this directory, which is created if need be, so that no confirmed
    /// message is ever delivered again. Without it, the last few may be redelivered after a crash.
    pub fn ledger(self, directory: impl Into<PathBuf>) -> Self {
        Self { ledger: Some(directory.into()), ..self }
    }

    /// Whether only [`Listener::confirm`] confirms messages. By default, asking for an event
    /// confirms all the events before it.
    pub fn explicit(self, is_explicit: bool) -> Self {
        Self { is_explicit, ..self }
    }

    /// Opens the ledger, connects, and listens to these filters. They are in effect on return.
    pub async fn subscribe<T: AsRef<str>>(
        self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<Listener, Error> {
        let participant = Participant::new(Role::Listener, &self.name).map_err(invalid)?;
        self.subscribe_boxed(participant, check_filters(filters)?).await
    }

    fn subscribe_boxed(
        self,
        participant: Participant,
        filters: BTreeSet<String>,
    ) -> BoxFuture<'static, Result<Listener, Error>> {
        Box::pin(async move {
            if filters.is_empty() {
                return Err(invalid(
                    "a certified listener needs a filter, or it would pass over all that it is owed",
                ));
            }
            let options = self.bus.connect_options(listen_to(&filters))?;
            let (ledger, disk) = open_ledger::open(self.ledger, &participant, LEDGER_BYTES).await?;
            let state = ListenerState::new(participant, ledger, self.is_explicit, random_id()?);
            Ok(Listener { driver: Driver::open(state, Some(disk), options).await? })
        })
    }
}

/// Gets every message that matches its filters from each sender that it is registered with, in
/// order, however slowly it reads. It registers on seeing a sender's message.
///
/// A message that was not confirmed is delivered again at the next run. Ordinary bus messages that
/// match are delivered too, with no certified guarantee. A [`Loss`](crate::bus::Loss) refers to
/// those, unless its cause is `Unregistered`. Every method can be cancelled without losing an
/// event.
pub struct Listener {
    driver: Driver<ListenerState>,
}

impl Listener {
    /// Waits for the next event. An error is final.
    pub async fn next(&mut self) -> Result<Event, Error> {
        // A backlog is always ready, and the task that syncs and asks may be on this thread.
        tokio::task::coop::consume_budget().await;
        self.driver.until(ListenerState::poll_event).await
    }

    /// Returns the next event if it has arrived. This does not wait.
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        self.driver.call(ListenerState::poll_event).transpose()
    }

    /// Confirms a message and all before it from its sender, and waits until that is synced. For an
    /// ordinary message this does nothing.
    pub async fn confirm(&self, message: &Message) -> Result<(), Error> {
        self.driver.call(|it| it.confirm(message))?;
        self.driver.until(|it| it.poll_confirmed(message)).await
    }

    /// Confirms the last event, unless confirmation is explicit. Then it syncs, tells the senders,
    /// and releases the ledger. Dropping a listener confirms nothing more.
    pub async fn close(&mut self) -> Result<(), Error> {
        self.end(true).await
    }

    /// As [`Self::close`], but leaves the last event unconfirmed, for a program that failed on it.
    pub async fn abandon(&mut self) -> Result<(), Error> {
        self.end(false).await
    }

    async fn end(&mut self, is_orderly: bool) -> Result<(), Error> {
        self.driver.call(|it| it.close(is_orderly));
        self.driver.ended().await;
        self.driver.call(|it| it.closed())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.driver.call(|it| it.close(false));
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("name", &self.driver.name()).finish_non_exhaustive()
    }
}
