//! Replays the trades that the `publisher` example has stored, then follows new ones.
//!
//! With a node running (`tpo start`): `cargo run --example subscriber [STREAM]`

use tp_client::{Client, Event, Start, Value};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stream = std::env::args().nth(1).unwrap_or_else(|| "default".to_owned());
    let trades = Client::from_env()?.subscriber(&stream).filter("STOCK.>");
    let mut subscriber = trades.start(Start::Earliest).connect().await?;

    while let Some(event) = subscriber.next().await? {
        match event {
            Event::Message(message) => {
                let (position, topic) = (message.position(), message.topic());
                match message.fields().ok().and_then(|it| it.get("price").and_then(Value::as_f64)) {
                    Some(price) => println!("{position} {topic} traded at {price:.2}"),
                    None => println!("{position} {topic} has no price"),
                }
            }
            Event::CaughtUp => println!("caught up; what follows is live"),
            Event::Gap(gap) => eprintln!("missed some: {gap}"),
            Event::Reset(reset) => eprintln!("starting over: {reset}"),
            _ => {}
        }
    }
    Ok(())
}
