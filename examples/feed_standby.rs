//! A feed handler with a standby. Run it twice, and kill the one that is active: the stream still
//! gets every tick, once.
//!
//! With a node running (`tpo start`): `cargo run --example feed_standby [STREAM]`
//!
//! The members share a dedup group. The new one resumes after its watermark, so no tick is lost,
//! and if both are active for a while, as in a partition, the stream drops the repeats.

use std::convert::Infallible;
use std::time::Duration;

use tp_client::bus::group::Event;
use tp_client::{Client, Fields, Header, Timestamp};

type Error = Box<dyn std::error::Error>;

/// The exchange makes a tick this often, and can replay any of them. It never numbers afresh. One
/// that does needs a new origin for each session, or the new member would resume after an old id.
const TICK_NANOS: u64 = 100_000_000;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let stream = std::env::args().nth(1).unwrap_or_else(|| "default".to_owned());
    let client = Client::from_env()?;
    let mut member = client.bus().group("feed").join().await?;
    loop {
        println!("standing by");
        while member.next().await? != Event::Activate {}
        let stood_down = async {
            while member.next().await? != Event::Deactivate {}
            Ok::<_, Error>(())
        };
        // A feed that fails ends the program, and so hands over to the standby.
        tokio::select! {
            ended = stood_down => ended?,
            Err(error) = feed(&client, &stream) => return Err(error),
        }
    }
}

async fn feed(client: &Client, stream: &str) -> Result<Infallible, Error> {
    let publisher = client.publisher(stream).dedup("feed").origin("exchange").connect().await?;
    let watermarks = publisher.watermarks().unwrap_or_default();
    let stored = watermarks.iter().find(|it| it.origin == "exchange");
    let mut sequence = stored.map_or_else(latest_tick, |watermark| watermark.id + 1);
    println!("active, from tick {sequence}");
    loop {
        while sequence <= latest_tick() {
            let tick = Fields::new().with("price", (21_250 + sequence * 7 % 41) as f64 / 100.0);
            publisher.publish_with("STOCK.NYSE.IBM", &tick, Header::new().id(sequence)).await?;
            sequence += 1;
        }
        tokio::time::sleep(Duration::from_nanos(TICK_NANOS / 10)).await;
    }
}

fn latest_tick() -> u64 {
    Timestamp::now().as_nanos().unsigned_abs() / TICK_NANOS
}
