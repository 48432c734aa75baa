//! Reads a CSV, JSON, Parquet or Arrow file as messages.
//!
//! A [`TableFile`] decompresses and decodes the input, detects its layout, and splits it into rows
//! of cells. A [`Schema`] gives each column one type, which for text is inferred from the rows.
//! [`Messages`] then converts each row to a topic and a payload.
//!
//! Ambiguous input is an error that names the `tpo import` flag which resolves it.

mod cell_type;
mod convert;
mod csv_cells;
mod decode;
mod decompress;
mod error;
mod fast_path;
mod guard;
mod header;
mod infer;
mod layout;
mod message_builder;
mod messages;
mod names;
mod options;
mod row_builder;
mod rows;
mod schema;
mod sniff;
mod stats;
mod suggest;
mod table_file;

pub use tp_proto::template::Template;

pub use self::cell_type::CellType;
pub use self::decompress::{Decompressed, is_binary};
pub use self::error::{BadRow, Error};
pub use self::message_builder::Message;
pub use self::messages::{Messages, Next};
pub use self::options::{Format, Options, Types};
pub use self::schema::Schema;
pub use self::table_file::TableFile;
pub use crate::number::DecimalMark;
pub use crate::time::{ClockChange, DateOrder, TimeFormat};
