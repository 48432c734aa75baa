//! Publishes to a stream, one call a message, and then reads it back in the same way and by batches.
//! It is the twin of `bench/calls.c`.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tp_client::{Client, Event, Message, Start};

use crate::args::Args;

const TOPICS: usize = 1000;
const SIZE: usize = 100;

pub async fn run(args: &Args) -> Result<Value> {
    let (client, count) = (Client::new(&args.address)?, u64::from(args.messages));
    let topics = Vec::from_iter((0..TOPICS).map(|it| format!("TRADE.{it:05}")));
    let publisher = client.publisher("s").connect().await?;
    let (began, mut bytes) = (Instant::now(), [0; SIZE]);
    for number in 0..count {
        bytes[..8].copy_from_slice(&number.to_ne_bytes());
        publisher.publish(&topics[number as usize % TOPICS], &bytes).await?;
    }
    publisher.close().await?;
    let publish = count as f64 / began.elapsed().as_secs_f64();
    let subscribe = read(&client, count, false).await?;
    Ok(
        json!({"publish": publish, "subscribe": subscribe, "batches": read(&client, count, true).await?}),
    )
}

/// Returns the rate.
async fn read(client: &Client, count: u64, by_batches: bool) -> Result<f64> {
    let (began, mut number) = (Instant::now(), 0);
    let check = |message: &Message, number: &mut u64| {
        let is_next =
            message.topic().len() == 11 && message.payload().starts_with(&number.to_ne_bytes());
        ensure!(is_next, "message {number} is wrong");
        *number += 1;
        Ok(())
    };
    let mut subscriber = client.subscriber("s").start(Start::Earliest).connect().await?;
    while number < count {
        if let Some(Event::Message(message)) = subscriber.next().await? {
            check(&message, &mut number)?;
        }
        while by_batches && let Some(message) = subscriber.next_in_batch() {
            check(message, &mut number)?;
        }
    }
    Ok(count as f64 / began.elapsed().as_secs_f64())
}
