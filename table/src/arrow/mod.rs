//! Converts between Arrow record batches and messages.
//!
//! A [`BatchEncoder`] makes a message of each row of a batch. A [`BatchCollector`] gathers messages
//! into a batch, in which a table's columns have their declared types, and any other field has the
//! type of its values.

pub(crate) mod array_cells;
mod collector;
mod column;
pub(crate) mod encoder;
mod run_decoder;
mod symbols;
pub(crate) mod types;

pub use arrow_array::{self as array, RecordBatch};
pub use arrow_schema::{self as schema, Schema};

pub use self::collector::{BatchCollector, HeaderPart, StoredMessage};
pub use self::encoder::{BatchEncoder, EncodeError, Encoded, HeaderColumns};
