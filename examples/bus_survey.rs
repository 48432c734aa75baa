//! Sends one request on the bus, and prints every reply that comes within a second.
//!
//! With a node running (`tpo start`), and a few of `tpo bus reply WHO NAME`:
//! `cargo run --example bus_survey`

use std::time::Duration;

use tp_client::Client;
use tp_client::bus::Event;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let bus = Client::from_env()?.bus().connect().await?;

    let mut replies = bus.request_many("WHO", "", Duration::from_secs(1)).await?;
    while let Some(event) = replies.next().await? {
        match event {
            Event::Message(reply) => println!("{} is there", reply.text().unwrap_or("someone")),
            Event::Loss(loss) => eprintln!("there may be more: {loss}"),
            _ => {}
        }
    }
    Ok(())
}
