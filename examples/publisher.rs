//! Publishes a few trades as typed fields.
//!
//! With a node running (`tpo start`): `cargo run --example publisher [STREAM]`

use tp_client::{Client, Fields};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stream = std::env::args().nth(1).unwrap_or_else(|| "default".to_owned());
    let publisher = Client::from_env()?.publisher(&stream).origin("example").connect().await?;

    let mut trade = Fields::new();
    for (topic, price, size) in [
        ("STOCK.NYSE.IBM", 212.50, 100),
        ("STOCK.NASDAQ.AAPL", 189.25, 300),
        ("STOCK.NYSE.IBM", 212.55, 200),
    ] {
        trade.set("price", price);
        trade.set("size", size);
        // This returns once the message is buffered, so that many can be in flight.
        publisher.publish(topic, &trade).await?;
    }

    // Only now is it known that they are all on disk.
    let totals = publisher.close().await?;
    println!("{} trades acknowledged", totals.acknowledged);
    Ok(())
}
