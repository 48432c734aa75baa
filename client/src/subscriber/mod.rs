//! Subscribing.
//!
//! A task owns the connection and runs a little ahead, guided by a `Tracker`. It passes whole
//! records through a small queue to the application's `Feed`, which decodes and filters them only
//! as they are asked for. Each side has its own cursor, and the feed's is the one that counts:
//! anything read ahead can be dropped, and asked for again from there. That is all that a pause
//! or a change of filters does, so neither waits for the worker.
//!
//! With the bus, a `Switch` lets the task take live records from there in place of the worker's.

mod builder;
mod commit;
mod event;
mod feed;
mod files;
mod progress;
mod queue;
mod switch;
mod task;
mod tracker;

use std::fmt;

pub use builder::SubscriberBuilder;
pub use commit::Committer;
pub use event::{Event, Gap, Message, Reset, Roll};
use feed::Feed;
pub use feed::Step;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracker::{Course, Item};

use crate::error::runtime_gone;
use crate::{Bookmark, Error, ErrorKind, Position};

/// Gives each matching message of one stream once, in order.
///
/// It moves between the log files, the worker's ring and the live feed by itself, and reconnects
/// after any break. An application that stops reading holds up nobody else, and loses nothing that
/// the log still has. Dropping it ends the subscription.
pub struct Subscriber {
    feed: Feed,
    items: queue::Receiver,
    filters: Vec<String>,
    is_paused: bool,
    orders: watch::Sender<task::Order>,
    committer: Option<Committer>,
    is_connected: watch::Receiver<bool>,
    /// Dropping these stops them.
    _tasks: JoinSet<()>,
}

impl Subscriber {
    /// Waits for the next event. Cancelling the wait loses nothing.
    ///
    /// It gives `None` only at the end of a subscription that was given one, as by
    /// [`until`](SubscriberBuilder::until). An error is final, and follows all that was received before it.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(event) = self.feed.poll_event()? {
                return Ok(Some(event));
            }
            if self.feed.is_finished() {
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
            if let Some(step) = self.feed.poll_step()? {
                return Ok(step);
            }
            if let Some(event) = self.take_item().await {
                return Ok(Step::Event(event));
            }
        }
    }

    async fn take_item(&mut self) -> Option<Event> {
        let item = tokio::select! {
            biased;
            item = self.items.next() => item,
            // An order holds its queue open, so the queue cannot tell that the task has gone.
            () = self.orders.closed() => Item::Failed(runtime_gone()),
        };
        self.feed.handle_item(item)
    }

    /// Whether it has a connection to the worker just now.
    pub fn is_connected(&self) -> bool {
        *self.is_connected.borrow()
    }

    /// The next event if one is at hand. `None` is the moment to flush any output, before waiting
    /// in [`Self::next`], which also tells whether the subscription has ended.
    #[inline]
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        // Only what is here already: a long replay that matches nothing must not hold the caller.
        let mut items_left = None;
        loop {
            if let Some(event) = self.feed.poll_event()? {
                return Ok(Some(event));
            }
            let left = items_left.get_or_insert_with(|| self.items.len().max(1));
            if *left == 0 || self.feed.is_finished() {
                return Ok(None);
            }
            *left -= 1;
            let Some(item) = self.items.try_next() else { return Ok(None) };
            if let Some(event) = self.feed.handle_item(item) {
                return Ok(Some(event));
            }
        }
    }

    /// Lends the next event if it is a message that came in the same batch as the last one, which
    /// is the quickest way through a replay. After `None`, go on with [`Self::next`].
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
        self.feed.poll_message()
    }

    /// The place just after the last event given out. A subscriber that starts from it, with
    /// [`Start::Bookmark`](crate::Start::Bookmark), goes on with the next.
    pub fn bookmark(&self) -> Bookmark {
        self.feed.place()
    }

    /// For a program that buffers its output: the messages from `first` on still count as lag.
    #[doc(hidden)]
    pub fn set_buffered(&self, first: Option<Position>) {
        self.feed.taken.set_buffered(first);
    }

    /// Stops delivery until [`Self::resume`], and gives the position from which that will go on.
    ///
    /// Meanwhile [`Self::next`] waits, the worker sends nothing, and a name stays taken.
    pub fn pause(&mut self) -> Position {
        self.set_paused(true)
    }

    /// Goes on after [`Self::pause`], with nothing lost, from the position that it gives.
    pub fn resume(&mut self) -> Position {
        self.set_paused(false)
    }

    /// Replaces the filters, and gives the first position to which the new ones apply. All that
    /// matched the old ones before it has been given out. An error changes nothing.
    pub fn set_filters<T: AsRef<str>>(
        &mut self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<Position, Error> {
        let filters: Vec<String> = filters.into_iter().map(|it| it.as_ref().to_owned()).collect();
        builder::check_filters(&filters)?;
        self.filters = filters;
        Ok(self.change_course())
    }

    /// Stores [`Self::bookmark`] under the subscriber's [name](SubscriberBuilder::name), and returns
    /// once that is synced. The name's next user goes on from there.
    pub async fn commit(&self) -> Result<(), Error> {
        let committer = self.committer()?;
        match self.feed.place_to_commit() {
            Some(place) => committer.commit(place).await,
            None => Ok(()),
        }
    }

    /// As [`Self::commit`], with a bookmark that was taken earlier.
    pub async fn commit_at(&self, bookmark: Bookmark) -> Result<(), Error> {
        self.committer()?.commit(bookmark).await
    }

    /// A way to commit from another task. It is an error if the subscriber has no name.
    pub fn committer(&self) -> Result<Committer, Error> {
        self.committer.clone().ok_or_else(|| {
            ErrorKind::Invalid.because("only a named subscriber can commit; give it a `name`")
        })
    }

    fn set_paused(&mut self, is_paused: bool) -> Position {
        if self.is_paused == is_paused {
            return self.feed.next_position();
        }
        self.is_paused = is_paused;
        self.change_course()
    }

    fn change_course(&mut self) -> Position {
        let (place, end) = self.feed.rewind(self.is_paused);
        let course =
            Course { place, end, filters: self.filters.clone(), is_paused: self.is_paused };
        let (queue, items) = queue::channel();
        self.items = items;
        self.orders.send_replace(Some((course, queue)));
        place.next()
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").field("bookmark", &self.bookmark()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
