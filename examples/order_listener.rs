//! A certified listener. It gets each order from `order_sender`, even those sent while it was down.
//!
//! With a node running (`tpo start`): `cargo run --example order_listener`

use tp_client::Client;
use tp_client::bus::Event;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let gateway = Client::from_env()?.bus().certified_listener("gateway");
    let gateway = gateway.ledger("tpo-data/gateway.ledger").explicit(true);
    let mut orders = gateway.subscribe(["ORDER.>"]).await?;
    println!("listening");
    loop {
        match orders.next().await? {
            Event::Message(order) => {
                // After a crash between these two lines the order comes again, with the same id.
                println!("order {} from {}: {:?}", order.id(), order.origin(), order.fields());
                orders.confirm(&order).await?;
            }
            Event::Expired(expired) => eprintln!("{expired}"),
            Event::Loss(loss) => eprintln!("{loss}"),
            other => eprintln!("{other:?}"),
        }
    }
}
