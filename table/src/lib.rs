//! Reads CSV and JSON tables as messages with typed fields, and writes messages as CSV.
//!
//! A [`Table`] decodes the input, detects its separator and header, and splits it into rows of
//! cells. A [`Schema`] is inferred from the rows, and gives each column one type. [`Messages`] then
//! converts each row to a topic and a payload. An [`Exporter`] writes messages as CSV that reads
//! back as the same fields.
//!
//! Ambiguous input is an error that names the `tpo import` flag which resolves it.

mod cell;
mod column_type;
mod convert;
mod decode;
mod error;
mod escape;
mod export;
mod fast_path;
mod infer;
mod message_builder;
mod messages;
mod number;
mod options;
pub mod print;
mod rows;
mod schema;
mod sniff;
mod table;
mod time;

pub use column_type::ColumnType;
pub use error::{BadRow, Error};
pub use export::{Exporter, MessageHeader};
pub use message_builder::Message;
pub use messages::{Messages, Next};
pub use number::DecimalMark;
pub use options::{Format, Options, Types};
pub use schema::Schema;
pub use table::Table;
pub use time::{ClockChange, DateOrder, TimeFormat};
pub use tp_proto::template::Template;
