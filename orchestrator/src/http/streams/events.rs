//! Writes server-sent events: a snapshot, and then a few sets of changed last values a second.
//!
//! Readers of large sets take turns, and one that is waiting for its turn has not asked the worker for
//! anything. One that stops reading within a set is paused. So only a few hold many values at a time.

use std::io::Write;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tp_client::{Event, SubscriberBuilder, print};

use super::output::{Failure, Output};

/// The pause between a reader's sets.
const SET_PAUSE: Duration = Duration::from_millis(200);

/// How long a reader may keep its turn while the worker has nothing new for it.
const IDLE_TIME: Duration = Duration::from_millis(20);

/// How long it may keep its turn while it connects, or waits for its own connection.
const PATIENCE: Duration = Duration::from_millis(200);

/// A reader whose last set had no more messages than this needs no turn, and so waits for no large one.
const SMALL_SET: usize = 256;

/// Only a write shows that a reader has gone.
const KEEP_ALIVE_TIME: Duration = Duration::from_secs(3);

pub async fn write(
    snapshot: SubscriberBuilder,
    has_wildcard: bool,
    out: &mut Output,
) -> Result<(), Failure> {
    let limits = out.limits.clone();
    let take_turn = async || limits.turns.acquire().await.ok();
    let mut turn = if has_wildcard { take_turn().await } else { None };
    let mut connecting = std::pin::pin!(snapshot.conflate(true).connect());
    let mut subscriber = match timeout(PATIENCE, &mut connecting).await {
        Ok(connected) => connected?,
        // One slow worker must not hold up the readers of others.
        Err(_) => {
            drop(turn.take());
            connecting.await?
        }
    };
    out.buffer.extend(b"retry: 2000\n\n");
    let (mut patience, mut set_size) = (PATIENCE, 0);
    loop {
        let wait =
            if turn.is_some() || !out.buffer.is_empty() { IDLE_TIME } else { KEEP_ALIVE_TIME };
        let next = timeout(wait, subscriber.next_in_set()).await;
        let is_set_over = match next.ok().transpose()? {
            Some(Some(event)) => {
                write_event(&mut out.buffer, &event)?;
                set_size += 1;
                if !out.is_full() {
                    continue;
                }
                false
            }
            Some(None) => true,
            None => {
                if turn.take().is_none() && out.buffer.is_empty() {
                    out.buffer.extend(b":\n\n");
                }
                false
            }
        };
        if is_set_over {
            drop(turn.take());
            out.send().await?;
            sleep(SET_PAUSE).await;
            out.wait_for_room().await?;
            if std::mem::take(&mut set_size) > SMALL_SET {
                turn = take_turn().await;
            }
            patience = PATIENCE;
            continue;
        }
        let began = Instant::now();
        if timeout(patience, out.wait_for_room()).await.is_ok() {
            patience = patience.saturating_sub(began.elapsed());
        } else {
            subscriber.pause();
            drop(turn.take());
            out.wait_for_room().await?;
            (turn, patience) = (take_turn().await, PATIENCE);
            subscriber.resume();
        }
        out.send().await?;
    }
}

/// JSON has no line break, so nothing in a message can end its event.
fn write_event(out: &mut Vec<u8>, event: &Event) -> std::io::Result<()> {
    let (name, data) = match event {
        Event::Message(message) => {
            out.extend(b"data: ");
            print::view(message).write_json(out)?;
            return writeln!(out);
        }
        Event::CaughtUp => ("caughtUp", json!({})),
        Event::Roll(roll) => {
            let day = roll.day.map(|it| it.to_string());
            ("roll", json!({"number": roll.number, "date": roll.date, "day": day}))
        }
        Event::Gap(gap) => ("gap", json!({"first": gap.first.get(), "last": gap.last.get()})),
        Event::Reset(reset) => ("reset", json!({"reason": reset.reason})),
        _ => return Ok(()),
    };
    write!(out, "event: {name}\ndata: {data}\n\n")
}
