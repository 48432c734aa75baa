//! Reads CSV and JSON tables as messages, and writes messages as CSV. With the `arrow` feature, it
//! also converts messages to and from Arrow record batches. With `parquet`, it writes those as
//! files, and has the formats of a stream's archive.
//!
//! A [`TableFile`] decodes the input, detects its separator and header, and splits it into rows of
//! cells. A [`Schema`] is inferred from the rows, and gives each column one type. [`Messages`] then
//! converts each row to a topic and a payload. An [`Exporter`] writes messages as CSV that reads
//! back as the same fields.
//!
//! Ambiguous input is an error that names the `tpo import` flag which resolves it.

mod any_json;
#[cfg(feature = "parquet")]
pub mod archive;
#[cfg(feature = "arrow")]
pub mod arrow;
mod cell;
mod cell_type;
#[cfg(feature = "parquet")]
pub mod columnar;
mod convert;
mod csv_cells;
mod decode;
mod error;
mod escape;
mod export;
mod fast_path;
mod infer;
mod json_fields;
mod message_builder;
mod messages;
mod number;
mod options;
pub mod print;
mod row_builder;
mod rows;
mod schema;
mod sniff;
mod suggest;
mod table_file;
mod time;

pub use cell_type::CellType;
pub use error::{BadRow, Error};
pub use export::{Exporter, MessageHeader};
pub use json_fields::json_fields;
pub use message_builder::Message;
pub use messages::{Messages, Next};
pub use number::DecimalMark;
pub use options::{Format, Options, Types};
pub use schema::Schema;
pub use table_file::TableFile;
pub use time::{ClockChange, DateOrder, TimeFormat};
pub use tp_proto::template::Template;
