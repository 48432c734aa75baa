//! Prints the local daemon's advisories: hosts that come and go, losses and slow subscribers.
//!
//! With a node running (`tpo start`): `cargo run --example bus_advisories`

use tp_client::Client;
use tp_client::bus::Event;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A bare `>` matches no subject that begins with `_`.
    let mut advisories = Client::from_env()?.bus().subscribe(["_RV.>"]).await?;
    loop {
        match advisories.next().await? {
            Event::Message(advisory) => {
                println!("{}", advisory.subject());
                for (name, value) in advisory.fields()?.iter() {
                    println!("  {name}: {value:?}");
                }
            }
            Event::Loss(loss) => eprintln!("{loss}"),
            _ => {}
        }
    }
}
