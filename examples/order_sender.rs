//! A certified sender. Its order reaches `order_listener`, whether or not that is running now.
//!
//! With a node running (`tpo start`): `cargo run --example order_sender`
//!
//! Stop it while it waits, and its next run delivers that order too.

use tp_client::{Client, Fields};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let desk = Client::from_env()?.bus().certified_sender("desk").ledger("tpo-data/desk.ledger");
    let sender = desk.listener("gateway").connect().await?;

    let order = Fields::new().with("symbol", "IBM").with("side", "buy").with("size", 100);
    let number = sender.publish("ORDER.NEW", &order).await?;
    sender.flush().await?;
    println!("order {number} is safe in the ledger");

    for debt in sender.debts() {
        println!("{} has {} to confirm", debt.listener, debt.messages);
    }
    sender.settled().await?;
    println!("all are confirmed");
    Ok(sender.close().await?)
}
