//! Certified delivery, in which each registered listener gets every message from a sender, in
//! order, however long the listener is down. The only exception is a message whose time limit
//! passes, and then both sides are told.
//!
//! A [`Sender`] syncs each message to its ledger, and then publishes it once for everybody. A
//! [`Listener`] that misses any asks for them, and the sender retransmits them from its ledger.
//! Messages leave the ledger once every registered listener has confirmed them.
//!
//! ```no_run
//! use tp_client::Client;
//! use tp_client::bus::Event;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let bus = Client::from_env()?.bus();
//! let desk = bus.clone().certified_sender("desk").ledger("desk.ledger");
//! let sender = desk.listener("gateway").connect().await?;
//! sender.publish("ORDER.NEW", "buy 100 IBM").await?;
//! sender.flush().await?;
//!
//! let gateway = bus.certified_listener("gateway").ledger("gateway.ledger");
//! let mut listener = gateway.subscribe(["ORDER.>"]).await?;
//! if let Event::Message(order) = listener.next().await? {
//!     println!("{:?}", order.text());
//! }
//! listener.close().await?;
//! # Ok(())
//! # }
//! ```

mod deadlines;
mod disk;
mod ledger;
mod listener;
mod listener_state;
mod liveness;
mod notice;
mod open_ledger;
mod registrations;
mod sender;
mod sender_state;
mod session;

#[doc(hidden)]
pub use crate::shared_state::Pushed;
#[doc(hidden)]
pub use disk::{Disk, Job, Outcome};
#[doc(hidden)]
pub use ledger::Ledger;
pub use listener::{Listener, ListenerBuilder};
#[doc(hidden)]
pub use listener_state::ListenerState;
pub use notice::{Debt, Expired, Notice};
pub use sender::{Options, Sender, SenderBuilder};
#[doc(hidden)]
pub use sender_state::{OutgoingMessage, SenderState};
