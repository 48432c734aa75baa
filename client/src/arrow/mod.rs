//! Publishes and reads Arrow record batches. This module needs the feature `arrow`.
//!
//! ```no_run
//! use tp_client::arrow::{BatchPublisher, BatchReader, PublishOptions, ReadOptions};
//! use tp_client::{Client, Start};
//!
//! # async fn run(client: Client) -> Result<(), Box<dyn std::error::Error>> {
//! let stored = client.subscriber("tick").filter("trade.*").start(Start::Earliest).until_end(true);
//! let mut trades = BatchReader::new(stored.connect().await?, &ReadOptions::new())?;
//!
//! let publisher = client.publisher("copy").connect().await?;
//! let mut copy = BatchPublisher::new(&publisher, PublishOptions::new().topic("trade"));
//! while let Some(batch) = trades.next().await? {
//!     copy.publish(&batch).await?;
//! }
//! publisher.close().await?;
//! # Ok(())
//! # }
//! ```

#[cfg(feature = "archive")]
mod archived;
mod publish;
mod read;

pub use tp_table::arrow::{HeaderPart, RecordBatch, array, schema};

pub use self::publish::{BatchError, BatchPublisher, PublishOptions};
pub use self::read::{BatchReader, ReadOptions};

/// Yielding lets the caller handle signals, its timeout and its other tasks.
const ROWS_PER_YIELD: usize = 8192;
