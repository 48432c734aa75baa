//! Topics, snapshots and conflation, and the index behind them.

mod commands;
pub mod model;
mod subscribers;

use tp_client::{Event, Subscriber};

use crate::harness::PATIENCE;

async fn next(subscriber: &mut Subscriber) -> Option<Event> {
    tokio::time::timeout(PATIENCE, subscriber.next()).await.unwrap().unwrap()
}

/// The messages up to the next `CaughtUp` or the end, as topics and positions.
async fn until_caught_up(subscriber: &mut Subscriber) -> Vec<(String, u64)> {
    let mut messages = Vec::new();
    loop {
        match next(subscriber).await {
            Some(Event::Message(it)) => messages.push((it.topic().to_owned(), it.position().get())),
            Some(Event::CaughtUp) | None => return messages,
            Some(other) => panic!("{other:?}"),
        }
    }
}
