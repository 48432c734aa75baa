//! The Rust client for tpo. It publishes and subscribes to streams, and to the [bus].
//!
//! A [`Client`] holds the addresses of the nodes. Each [`Publisher`] or [`Subscriber`] made from it
//! has its own connection to one stream's worker, and a tokio task that reconnects whenever that
//! breaks, with no message lost or repeated. An [`Admin`] lists a stream's [`Table`]s and
//! [`Topic`]s, and lists and clears its dedup groups and named subscribers.
//!
//! ```no_run
//! use tp_client::{Client, Event, Start};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::from_env()?;
//!
//! let publisher = client.publisher("trades").connect().await?;
//! publisher.publish("STOCK.NYSE.IBM", "sold 100 at 212.5").await?;
//! publisher.close().await?;
//!
//! let everything = client.subscriber("trades").start(Start::Earliest);
//! let mut subscriber = everything.filter("STOCK.>").connect().await?;
//! while let Some(event) = subscriber.next().await? {
//!     match event {
//!         Event::Message(message) => println!("{} {:?}", message.topic(), message.text()),
//!         other => eprintln!("{other:?}"),
//!     }
//! }
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod admin;
mod admin_connection;
#[cfg(feature = "arrow")]
pub mod arrow;
#[cfg(feature = "blocking")]
#[doc(hidden)]
pub mod blocking;
pub mod bus;
mod client;
mod content;
mod days;
mod dialer;
mod error;
#[cfg(feature = "print")]
#[doc(hidden)]
pub mod print;
mod publisher;
mod send_loop;
mod shared_state;
mod subscriber;
mod topics;
mod watermark;

pub use admin::{Admin, DedupGroup, NamedSubscriber, Rolled, Topic};
pub use client::{Client, LABEL_VARIABLE};
pub use days::Day;
pub use error::{Error, ErrorKind, PublishError};
pub use publisher::{Header, Payload, Publisher, PublisherBuilder, Totals};
pub use subscriber::{Committer, Event, Gap, Message, Reset, Roll, Subscriber, SubscriberBuilder};
pub use topics::{topic, topic_filter};
pub use tp_proto::admin::PublisherInfo;
pub use tp_proto::batch::Encoding;
pub use tp_proto::calendar::{CalendarError, Date, Timespan};
pub use tp_proto::decimal::{Decimal, DecimalError};
pub use tp_proto::fields::{Fields, FieldsError, Uuid, Value};
pub use tp_proto::position::{Bookmark, BookmarkError, Position};
pub use tp_proto::table::{Cell, Cells, Column, ColumnType, List, Nested, Row, Table};
pub use tp_proto::time::Timestamp;
pub use tp_proto::wire::Start;
pub use watermark::Watermark;

/// An `async fn` is compiled again in every crate that awaits it. So those that are large and rarely
/// called, such as for connecting, are shells over a plain function that returns one of these.
type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The publisher's state machine, for simulators. This is no part of the stable interface.
#[doc(hidden)]
pub mod window {
    pub use crate::publisher::window::{Next, Outgoing, Window};
    pub use crate::shared_state::Pushed;
}

/// Whole records and encoded rows, for tpo's own programs. This is no part of the stable interface.
#[doc(hidden)]
pub mod records {
    pub use crate::admin::OpenDay;
    pub use crate::publisher::EncodedRow;
    pub use crate::subscriber::Step;
}
