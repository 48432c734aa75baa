//! The bus: messages by subject, between programs on any number of hosts, with no history.
//!
//! A [`Bus`] publishes, requests and replies. A [`Subscriber`] gets each sender's messages once and
//! in order, or a [`Loss`] where some are missing. Each has its own connection to the node's daemon,
//! and restores it by itself. On top of those are [certified] delivery, and fault-tolerant [group]s.
//!
//! ```no_run
//! use tp_client::Client;
//! use tp_client::bus::Event;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let bus = Client::from_env()?.bus().connect().await?;
//! let mut quotes = bus.subscribe(["QUOTE.>"]).await?;
//!
//! bus.publish("QUOTE.IBM", "212.50").await?;
//!
//! match quotes.next().await? {
//!     Event::Message(quote) => println!("{} {:?}", quote.subject(), quote.text()),
//!     other => eprintln!("{other:?}"),
//! }
//! # Ok(())
//! # }
//! ```

mod builder;
pub mod certified;
mod event;
mod feed;
pub mod group;
mod handle;
mod line;
mod machine;
mod outbox;
mod port;
mod progress;
mod requests;
mod subscriber;
mod tap;
mod task;

pub use builder::BusBuilder;
pub use event::{Event, Loss, LossCause, Message};
pub use handle::{Bus, Replies};
#[doc(hidden)]
pub use machine::Machine;
pub use subscriber::Subscriber;
pub(crate) use tap::{Tap, Tapped};
