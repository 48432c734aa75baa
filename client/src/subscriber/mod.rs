//! The public [`Subscriber`] for streams.
//!
//! A background task (`read_ahead`) owns the connection. It passes whole records through a small
//! queue to an `EventReader`, which decodes and filters them only as the application asks. Each
//! side has its own cursor, and the reader's is the one that counts: anything that was read ahead
//! can be dropped, and requested again from there. That is all that a pause or a change of filters
//! does, so neither waits for the worker.
//!
//! With `via_bus`, a `BusSwitch` lets the task take live records from the bus instead of the
//! worker.

mod builder;
mod bus_switch;
mod commit;
mod event;
mod event_reader;
mod lag_report;
mod log_files;
mod queue;
mod read_ahead;
mod snapshot;
mod tracker;

use std::fmt;

pub use builder::SubscriberBuilder;
pub(crate) use builder::check_filters;
pub use commit::Committer;
pub use event::{Event, Gap, Message, Reset, Roll};
use event_reader::EventReader;
pub use event_reader::Step;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tp_proto::table::Catalog;
use tracker::{Item, Resubscribe};

use crate::error::runtime_gone;
use crate::{Bookmark, Error, ErrorKind, Position, Table};

/// Receives each matching message of one stream once, in order.
///
/// It switches by itself between the log files, the worker's memory and live delivery, and
/// reconnects after any break. An application that stops reading delays nobody else, and loses
/// nothing that the log still has. Dropping it ends the subscription.
pub struct Subscriber {
    pub(crate) reader: EventReader,
    items: queue::Receiver,
    filters: Vec<String>,
    is_paused: bool,
    queue_bytes: usize,
    /// The end of a set of last values that the worker has yet to be told has been taken.
    set_end: Option<Item>,
    changes: watch::Sender<read_ahead::LatestChange>,
    committer: Option<Committer>,
    is_connected: watch::Receiver<bool>,
    /// Dropping these stops them.
    _tasks: JoinSet<()>,
}

impl Subscriber {
    /// Waits for the next event. Cancelling the wait loses nothing.
    ///
    /// It returns `None` only at the end of a subscription that was given one, as by
    /// [`until`](SubscriberBuilder::until). An error is final, and follows all that was received
    /// before it.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(event) = self.reader.poll_event()? {
                return Ok(Some(event));
            }
            if self.reader.is_finished() {
                return Ok(None);
            }
            if let Some(event) = self.take_item().await {
                return Ok(Some(event));
            }
        }
    }

    /// In place of [`Self::next`], for a subscription that has no filter and no end.
    #[doc(hidden)]
    pub async fn next_step(&mut self) -> Result<Step, Error> {
        loop {
            if let Some(step) = self.reader.poll_step()? {
                return Ok(step);
            }
            if let Some(event) = self.take_item().await {
                return Ok(Step::Event(event));
            }
        }
    }

    /// In place of [`Self::next`], for a program that paces its conflation. It also gives `None` at
    /// the end of each set of last values, and the next set is not asked for until the next call.
    #[doc(hidden)]
    pub async fn next_in_set(&mut self) -> Result<Option<Event>, Error> {
        if let Some(end) = self.set_end.take() {
            self.reader.handle_item(end);
        }
        loop {
            let event = self.reader.poll_event()?;
            if event.is_some() || self.reader.is_finished() || self.set_end.is_some() {
                return Ok(event);
            }
            match self.next_item().await {
                end @ Item::Conflated(..) => self.set_end = Some(end),
                item => {
                    if let Some(event) = self.reader.handle_item(item) {
                        return Ok(Some(event));
                    }
                }
            }
        }
    }

    async fn take_item(&mut self) -> Option<Event> {
        let item = self.next_item().await;
        self.reader.handle_item(item)
    }

    async fn next_item(&mut self) -> Item {
        tokio::select! {
            biased;
            item = self.items.next() => item,
            // A pending change holds its queue open, so the queue cannot tell that the task has
            // gone.
            () = self.changes.closed() => Item::Failed(runtime_gone()),
        }
    }

    /// The stream's tables, as of the last event. A column's index in one holds for all its rows.
    pub fn tables(&self) -> Vec<Table> {
        self.reader.tables.tables().cloned().collect()
    }

    /// The same, with the position at which each began.
    #[doc(hidden)]
    pub fn catalog(&self) -> &Catalog {
        &self.reader.tables
    }

    /// The filters that it has asked for.
    pub fn filters(&self) -> &[String] {
        &self.filters
    }

    /// Whether it has a connection to the worker just now.
    pub fn is_connected(&self) -> bool {
        *self.is_connected.borrow()
    }

    /// Returns the next event if it has already arrived. `None` is the moment to flush any output,
    /// before waiting in [`Self::next`], which also tells whether the subscription has ended.
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        // Only what is here already: a long replay that matches nothing must not hold the caller.
        let mut items_left = None;
        loop {
            if let Some(event) = self.reader.poll_event()? {
                return Ok(Some(event));
            }
            let left = items_left.get_or_insert_with(|| self.items.len().max(1));
            if *left == 0 || self.reader.is_finished() {
                return Ok(None);
            }
            *left -= 1;
            let Some(item) = self.items.try_next() else { return Ok(None) };
            if let Some(event) = self.reader.handle_item(item) {
                return Ok(Some(event));
            }
        }
    }

    /// Borrows the next event if it is a message from the same batch as the last one, which is the
    /// fastest way through a replay. After `None`, continue with [`Self::next`].
    ///
    /// ```no_run
    /// # use tp_client::{Error, Event, Message, Subscriber};
    /// # async fn run(mut subscriber: Subscriber, apply: fn(&Message)) -> Result<(), Error> {
    /// while let Some(event) = subscriber.next().await? {
    ///     if let Event::Message(message) = event {
    ///         apply(&message);
    ///     }
    ///     while let Some(message) = subscriber.next_in_batch() {
    ///         apply(message);
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    #[inline]
    pub fn next_in_batch(&mut self) -> Option<&Message> {
        self.reader.poll_message()
    }

    /// The point just after the last event returned. A subscriber that starts from it, with
    /// [`Start::Bookmark`](crate::Start::Bookmark), continues with the next event.
    pub fn bookmark(&self) -> Bookmark {
        self.reader.bookmark()
    }

    /// For a program that buffers its output: the messages from `first` on still count as lag.
    #[doc(hidden)]
    pub fn set_buffered(&self, first: Option<Position>) {
        self.reader.consumed.set_buffered(first);
    }

    /// Stops delivery until [`Self::resume`], and returns the position at which it will continue.
    ///
    /// Meanwhile [`Self::next`] waits, the worker sends nothing, and a name stays taken.
    pub fn pause(&mut self) -> Position {
        self.set_paused(true)
    }

    /// Resumes after [`Self::pause`] with nothing lost, and returns the position at which it does.
    pub fn resume(&mut self) -> Position {
        self.set_paused(false)
    }

    /// Replaces the filters, and returns the first position to which the new ones apply. Every
    /// earlier message that matched the old ones has been delivered. An error changes nothing.
    ///
    /// A subscriber that began with a [snapshot](crate::Start::Snapshot) first gets the last values
    /// of the topics that this adds, although their positions may be earlier, and then `CaughtUp`.
    pub fn set_filters<T: AsRef<str>>(
        &mut self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<Position, Error> {
        let filters: Vec<String> = filters.into_iter().map(|it| it.as_ref().to_owned()).collect();
        let snapshot = self.reader.snapshot.after_change(&self.filters);
        builder::check_filters(&filters, snapshot.old_filters())?;
        (self.filters, self.reader.snapshot) = (filters, snapshot);
        Ok(self.resubscribe())
    }

    /// Stores [`Self::bookmark`] under the subscriber's [name](SubscriberBuilder::name), and returns
    /// once that is synced. The name's next user goes on from there.
    pub async fn commit(&self) -> Result<(), Error> {
        self.commit_if_any(self.reader.bookmark_to_commit()).await
    }

    pub(crate) async fn commit_if_any(&self, bookmark: Option<Bookmark>) -> Result<(), Error> {
        let committer = self.committer()?;
        match bookmark {
            Some(bookmark) => committer.commit(bookmark).await,
            None => Ok(()),
        }
    }

    /// As [`Self::commit`], with a bookmark that was taken earlier.
    pub async fn commit_at(&self, bookmark: Bookmark) -> Result<(), Error> {
        self.committer()?.commit(bookmark).await
    }

    /// Returns a handle for committing from another task. It is an error if the subscriber has no
    /// name.
    pub fn committer(&self) -> Result<Committer, Error> {
        self.committer.clone().ok_or_else(|| {
            ErrorKind::Invalid.because("only a named subscriber can commit; give it a `name`")
        })
    }

    fn set_paused(&mut self, is_paused: bool) -> Position {
        if self.is_paused == is_paused {
            return self.reader.next_position();
        }
        self.is_paused = is_paused;
        self.resubscribe()
    }

    fn resubscribe(&mut self) -> Position {
        let (bookmark, end) = self.reader.rewind(self.is_paused);
        let (filters, snapshot) = (self.filters.clone(), self.reader.snapshot.clone());
        let change = Resubscribe { bookmark, end, filters, is_paused: self.is_paused, snapshot };
        let (queue, items) = queue::channel(self.queue_bytes);
        (self.items, self.set_end) = (items, None);
        self.changes.send_replace(Some((change, queue)));
        bookmark.next()
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").field("bookmark", &self.bookmark()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
