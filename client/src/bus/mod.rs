//! The bus, which delivers messages by subject between programs on any number of hosts, and keeps
//! no history.
//!
//! A [`Bus`] publishes, requests and replies. A [`Subscriber`] gets each sender's messages once and
//! in order, or a [`Loss`] where some are missing. Each has its own connection to the node's
//! daemon, and reconnects by itself. [Certified](certified) delivery and fault-tolerant [group]s
//! are built on those.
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
mod connection;
mod driver;
mod event;
pub mod group;
mod lag_report;
mod outbox;
mod protocol;
mod publisher;
mod receive_buffer;
mod republished;
mod requests;
mod state_machine;
mod subscriber;

pub use builder::BusBuilder;
pub use event::{Event, Loss, LossCause, Message};
pub use publisher::{Bus, Replies};
pub(crate) use republished::{Republished, RepublishedReader};
#[doc(hidden)]
pub use state_machine::StateMachine;
pub use subscriber::Subscriber;
