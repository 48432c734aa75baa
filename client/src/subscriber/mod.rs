//! Subscribing.
//!
//! A task owns the connection and runs a little ahead, guided by a `Tracker`. It passes whole
//! records through a small queue to the application's `Feed`, which decodes and filters them only
//! as they are asked for. Each side has its own cursor, and the feed's is the one that counts:
//! anything read ahead can be dropped, and asked for again from there.

mod builder;
mod event;
mod feed;
mod files;
mod queue;
mod task;
mod tracker;

use std::fmt;

pub use builder::SubscriberBuilder;
pub use event::{Event, Gap, Message, Reset};
use feed::Feed;
use tokio::task::JoinHandle;

use crate::{Bookmark, Error};

/// Gives each matching message of one stream once, in order.
///
/// It moves between the log files, the worker's ring and the live feed by itself, and reconnects
/// after any break. An application that stops reading holds up nobody else, and loses nothing that
/// the log still has. Dropping it ends the subscription.
pub struct Subscriber {
    feed: Feed,
    items: queue::Receiver,
    task: JoinHandle<()>,
}

impl Subscriber {
    /// Waits for the next event. Cancelling the wait loses nothing.
    ///
    /// It gives `None` only at the end of an [`until_end`](SubscriberBuilder::until_end)
    /// subscription. An error is final, and follows all that was received before it.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(message) = self.feed.poll_message()? {
                return Ok(Some(Event::Message(message)));
            }
            if self.feed.is_finished() {
                return Ok(None);
            }
            if let Some(event) = self.feed.handle_item(self.items.next().await) {
                return Ok(Some(event));
            }
        }
    }

    /// The next event if one is at hand. `None` is the moment to flush any output, before waiting
    /// in [`Self::next`], which also tells whether the subscription has ended.
    #[inline]
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        // Only what is here already: a long replay that matches nothing must not hold the caller.
        let mut items_left = None;
        loop {
            if let Some(message) = self.feed.poll_message()? {
                return Ok(Some(Event::Message(message)));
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

    /// The place just after the last event given out. A subscriber that starts from it, with
    /// [`Start::Bookmark`](crate::Start::Bookmark), goes on with the next.
    pub fn bookmark(&self) -> Bookmark {
        self.feed.place()
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").field("bookmark", &self.bookmark()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
