//! Keeps the last price of each stock. It stores nothing: it starts from a snapshot of the stream's
//! last values, and conflates, so that it never falls behind and a late tick never sets a price back.
//!
//! With a node running (`tpo start`): `cargo run --example last_price [STREAM]`

use std::collections::BTreeMap;

use tp_client::{Client, Event, Start, Value};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stream = std::env::args().nth(1).unwrap_or_else(|| "default".to_owned());
    let stocks = Client::from_env()?.subscriber(&stream).filter("STOCK.>");
    let mut subscriber = stocks.start(Start::Snapshot).conflate(true).connect().await?;
    let mut prices = BTreeMap::new();
    let mut is_live = false;

    while let Some(event) = subscriber.next().await? {
        match event {
            Event::Message(message) => {
                let Ok(fields) = message.fields() else { continue };
                let Some(price) = fields.get("price").and_then(Value::as_f64) else { continue };
                let before = prices.insert(message.topic().to_owned(), price);
                if is_live && before != Some(price) {
                    println!("{:<24} {price:>10.2}", message.topic());
                }
            }
            Event::CaughtUp if !is_live => {
                for (topic, price) in &prices {
                    println!("{topic:<24} {price:>10.2}");
                }
                println!("{} prices; what follows is live", prices.len());
                is_live = true;
            }
            Event::Roll(roll) => println!("roll {roll}"),
            Event::Gap(gap) => eprintln!("some prices may be stale: {gap}"),
            // The table may hold prices that this log has never had. A new snapshot follows.
            Event::Reset(reset) => {
                eprintln!("rebuilding: {}", reset.reason);
                (prices, is_live) = (BTreeMap::new(), false);
            }
            _ => {}
        }
    }
    Ok(())
}
