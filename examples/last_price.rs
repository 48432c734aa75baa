//! Keeps today's last price of each stock. It stores nothing: on each start it rebuilds the table
//! from the last end-of-day roll, and then follows live.
//!
//! With a node running (`tpo start`): `cargo run --example last_price [STREAM]`

use std::collections::BTreeMap;

use tp_client::{Client, Event, Start, Value};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stream = std::env::args().nth(1).unwrap_or_else(|| "default".to_owned());
    let today = Client::from_env()?.subscriber(&stream).filter("STOCK.>").start(Start::LastRoll);
    let mut subscriber = today.clone().connect().await?;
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
                println!("{} prices so far today; what follows is live", prices.len());
                is_live = true;
            }
            Event::Roll(roll) => {
                println!("roll {roll}; clearing {} prices", prices.len());
                prices.clear();
            }
            Event::Gap(gap) => eprintln!("some prices may be stale: {gap}"),
            // The table may hold prices that this log has never had.
            Event::Reset(reset) => {
                eprintln!("rebuilding: {}", reset.reason);
                (prices, is_live) = (BTreeMap::new(), false);
                subscriber = today.clone().connect().await?;
            }
            _ => {}
        }
    }
    Ok(())
}
