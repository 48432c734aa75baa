//! Converts messages to and from the formats of tables. An [`Exporter`] writes them as CSV, and
//! [`print`] as JSON. The rest is behind features:
//!
//! | Feature | Adds |
//! |---|---|
//! | `arrow` | Messages to and from Arrow record batches |
//! | `parquet` | Writing those as files, and the formats of a stream's archive |
//! | `import` | Reading CSV, JSON, Parquet and Arrow files as messages |

// The parsers of numbers and times have options that only an import sets.
#![cfg_attr(not(feature = "import"), allow(dead_code))]

mod any_json;
#[cfg(feature = "parquet")]
pub mod archive;
#[cfg(feature = "arrow")]
pub mod arrow;
mod cell;
#[cfg(feature = "parquet")]
pub mod columnar;
mod escape;
mod export;
#[cfg(feature = "import")]
pub mod import;
mod json;
mod json_fields;
mod number;
pub mod print;
#[cfg(feature = "parquet")]
mod spark_schema;
mod time;

pub use export::{Exporter, MessageHeader};
pub use json_fields::json_fields;
