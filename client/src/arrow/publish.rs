//! Publishes each row of an Arrow record batch as one message.

use std::fmt;

use tokio::task::yield_now;
use tp_table::arrow::{BatchEncoder, EncodeError, Encoded, HeaderColumns, RecordBatch};

use super::ROWS_PER_YIELD;
use crate::records::EncodedRow;
use crate::{Encoding, ErrorKind, Header, Payload, PublishError, Publisher};

/// Says how a batch's columns give each message its header.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PublishOptions(HeaderColumns);

impl PublishOptions {
    /// Topics and times come from the columns `_topic` and `_time`, as a [`BatchReader`](super::BatchReader) makes them.
    pub fn new() -> Self {
        Self::default()
    }

    /// The name of a table, or a template such as `TRADE.{sym}`.
    pub fn topic(mut self, topic: &str) -> Self {
        self.0.topic = Some(topic.to_owned());
        self
    }

    /// The column of each message's time.
    pub fn time(mut self, column: &str) -> Self {
        self.0.time = Some(column.to_owned());
        self
    }

    /// The column of each message's id.
    pub fn id(mut self, column: &str) -> Self {
        self.0.id = Some(column.to_owned());
        self
    }
}

/// Why not all of a batch was published. Rows are numbered from 0, over all batches.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The columns do not suit the options, or a message is invalid. No later row was published.
    #[error("{0}")]
    Invalid(String),
    /// No field can hold a column's type or a value. No later row was published.
    #[error("{0}")]
    Unencodable(String),
    /// Some rows do not fit their tables. Every other row of the batch was published.
    #[error("{} of the rows did not fit, and all others were published; row {}: {reason}", rows.len(), rows[0])]
    #[non_exhaustive]
    Misfits {
        /// Their numbers.
        rows: Vec<u64>,
        /// Why the first did not fit.
        reason: String,
    },
    /// The publisher has failed.
    #[error(transparent)]
    Publish(#[from] PublishError),
}

/// Publishes record batches that all have the same columns.
///
/// A row on a topic that a table owns must fit that table. Any other becomes fields.
pub struct BatchPublisher<'a> {
    publisher: &'a Publisher,
    options: PublishOptions,
    encoder: Option<BatchEncoder>,
    rows: u64,
}

impl<'a> BatchPublisher<'a> {
    /// It buffers messages in `publisher`, which is then to be flushed or closed as usual.
    pub fn new(publisher: &'a Publisher, options: PublishOptions) -> Self {
        Self { publisher, options, encoder: None, rows: 0 }
    }

    /// Buffers each row. If this is cancelled, [`Publisher::totals`] says how many were taken.
    ///
    /// While the worker is away, a topic of one word or an unknown column makes this wait for it,
    /// since the stream may have such a table or column by then.
    pub async fn publish(&mut self, batch: &RecordBatch) -> Result<(), BatchError> {
        let Self { publisher, options, encoder, .. } = self;
        if !publisher.is_connected()
            && load(encoder, publisher, options, batch)?.depends_on_newer_tables()
        {
            publisher.wait_for_worker().await?;
        }
        let encoder = load(encoder, publisher, options, batch)?;
        let (first, mut rows, mut reason) = (self.rows, Vec::new(), None);
        self.rows += batch.num_rows() as u64;
        for (index, number) in (0..batch.num_rows()).zip(first..) {
            let (is_row, refusal) = match encoder.encode(index) {
                Ok(message) => (message.table.is_some(), publish(publisher, message).await?),
                Err(EncodeError::Misfit(misfit)) => (true, Some(misfit.to_string())),
                Err(error) => return Err(stop(Some((number, rows.len())))(error)),
            };
            match refusal {
                Some(cause) if is_row => {
                    rows.push(number);
                    reason.get_or_insert(cause);
                }
                Some(cause) => {
                    return Err(stop(Some((number, rows.len())))(EncodeError::Invalid(cause)));
                }
                None => {}
            }
            if index % ROWS_PER_YIELD == ROWS_PER_YIELD - 1 {
                yield_now().await;
            }
        }
        reason.map_or(Ok(()), |reason| Err(BatchError::Misfits { rows, reason }))
    }
}

/// Gives an encoder for the tables as they are now, which has taken the batch.
fn load<'a>(
    encoder: &'a mut Option<BatchEncoder>,
    publisher: &Publisher,
    options: &PublishOptions,
    batch: &RecordBatch,
) -> Result<&'a mut BatchEncoder, BatchError> {
    let catalog = publisher.catalog();
    let known = encoder.take().filter(|it| *it.catalog() == catalog);
    let new = || BatchEncoder::new(batch.schema_ref(), &options.0, catalog);
    let encoder = encoder.insert(known.map_or_else(new, Ok).map_err(stop(None))?);
    encoder.load(batch).map(|()| encoder).map_err(stop(None))
}

/// Returns the reason, if this message alone is refused.
async fn publish(
    publisher: &Publisher,
    message: Encoded<'_>,
) -> Result<Option<String>, PublishError> {
    let Encoded { topic, table, payload: bytes, time, id } = message;
    let header = Header { time, id, ..Header::new() };
    let published = match table {
        Some(table) => publisher.publish_encoded(EncodedRow { table, topic, bytes }, header).await,
        None => {
            publisher.publish_with(topic, Payload::encoded(Encoding::FIELDS, bytes), header).await
        }
    };
    match published {
        Err(it) if matches!(it.kind(), ErrorKind::Invalid | ErrorKind::TooLarge) => {
            Ok(Some(it.cause().to_string()))
        }
        other => other.map(|()| None),
    }
}

/// `at` is the number of the row at fault, and how many misfits came before it in its batch.
fn stop(at: Option<(u64, usize)>) -> impl Fn(EncodeError) -> BatchError {
    let place = move |cause: String| match at {
        Some((row, 0)) => format!("row {row}: {cause}; the {row} before it were published"),
        Some((row, misfits)) => {
            format!(
                "row {row}: {cause}; those before it were published, but for {misfits} that did not fit"
            )
        }
        None => cause,
    };
    move |error| match error {
        EncodeError::Unencodable(cause) => BatchError::Unencodable(place(cause)),
        EncodeError::Invalid(cause) => BatchError::Invalid(place(cause)),
        EncodeError::Misfit(cause) => BatchError::Invalid(place(cause.to_string())),
    }
}

impl fmt::Debug for BatchPublisher<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchPublisher").field("rows", &self.rows).finish_non_exhaustive()
    }
}
