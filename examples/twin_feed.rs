//! Two handlers of one exchange feed, in one dedup group. Each misses different ticks, and the
//! stream gets every tick once.
//!
//! With a node running (`tpo start`): `cargo run --example twin_feed [STREAM]`
//!
//! In production the twins are separate processes, on separate lines from the exchange.

use std::error::Error;
use std::time::Duration;

use tp_client::{Client, Fields, Header, Timestamp, Totals};

const TICKS: u64 = 1000;

const OPENING_CENTS: [(&str, u64); 3] =
    [("STOCK.NYSE.IBM", 21_250), ("STOCK.NYSE.GE", 16_410), ("STOCK.NYSE.KO", 6_275)];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let stream = std::env::args().nth(1).unwrap_or_else(|| "default".to_owned());
    let client = Client::from_env()?;

    // The exchange numbers each session from 1, so each has an origin of its own, on which the
    // twins agree. Here a session is one run. Under yesterday's origin, today's ticks would be
    // refused. Twins that each add something of their own to a tick also need `trust_ids`.
    let session = format!("nyse-{}", Timestamp::now());
    let (a, b) = tokio::try_join!(
        handle_line(&client, &stream, &session, |sequence| sequence % 50 == 7),
        handle_line(&client, &stream, &session, |sequence| sequence % 50 == 31),
    )?;

    for (line, totals) in [("A", a), ("B", b)] {
        let Totals { published, stored, late, duplicates, .. } = totals;
        println!(
            "line {line}: {published} sent, {stored} new ({late} late), {duplicates} duplicates"
        );
    }
    println!("{} of {TICKS} ticks stored", a.stored + b.stored);
    Ok(())
}

async fn handle_line(
    client: &Client,
    stream: &str,
    session: &str,
    is_lost: impl Fn(u64) -> bool,
) -> Result<Totals, Box<dyn Error>> {
    let publisher = client.publisher(stream).dedup("nyse").origin(session).connect().await?;
    let mut pace = tokio::time::interval(Duration::from_millis(1));
    let mut tick = Fields::new();

    // A handler that can replay its line saves `publisher.totals().acknowledged_id` now and then,
    // and restarts after that. Starting too early is harmless.
    for sequence in 1..=TICKS {
        pace.tick().await;
        if is_lost(sequence) {
            continue;
        }
        let (topic, opening) = OPENING_CENTS[sequence as usize % OPENING_CENTS.len()];
        tick.set("price", (opening + sequence * 7 % 41) as f64 / 100.0);
        tick.set("size", 100 * (1 + sequence % 5));
        // The id is the exchange's, so both twins give a tick the same one.
        publisher.publish_with(topic, &tick, Header::new().id(sequence)).await?;
    }
    Ok(publisher.close().await?)
}
