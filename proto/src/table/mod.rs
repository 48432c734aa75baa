//! Defines tables: their declared columns, the rows that fit them, and the catalog of a stream's.
//!
//! A [`Table`] owns the topics that its template can make. A message on one of them is a row, which
//! a [`RowWriter`] encodes with no names, and a [`Row`] reads. Its values follow in the order of the
//! columns, in groups of eight. A group begins with a byte that has a bit, from the lowest, for each
//! column that is not null. Groups at the end that are all null are left out. So a row's bytes stay
//! the same when columns are added to its table. A null in the topic is the element `%`.
//!
//! | Type | Bytes |
//! |---|---|
//! | `bool` | 0 or 1 |
//! | unsigned integers | a varint |
//! | signed integers, `decimal`, `date`, `timespan` | a signed varint: of units, days or nanoseconds |
//! | `float32`, `float64`, `timestamp` | 4, 8 and 8, little-endian |
//! | a `timestamp` named `time` | none, since it is the header's time |
//! | `uuid` | 16 |
//! | `text`, `symbol`, `bytes`, `any` | a varint length, and the bytes, which for `any` are CBOR |
//! | `list` | a varint count, and for each item 0 if it is null, or else 1 and the item |

mod catalog;
mod cell;
mod check;
mod column_type;
mod encode;
mod misfit;
mod q;
mod quick;
mod row;
mod row_writer;
mod run;
mod schema;
mod transcode;

pub use self::catalog::{Catalog, Declared, MAX_TABLES, TableFinder};
pub use self::cell::{Cell, List, Nested};
pub use self::check::RowChecker;
pub use self::column_type::ColumnType;
pub use self::misfit::Misfit;
pub use self::q::{QSchemaError, RAW_BYTES, of_q_type, read_q_schema};
pub use self::quick::{CellSource, QuickRow, QuickWriter};
pub use self::row::{Cells, Row};
pub use self::row_writer::RowWriter;
pub use self::run::RowRun;
pub use self::schema::{Column, MAX_COLUMNS, Table};
pub use self::transcode::{fields_to_rows, rows_to_fields};

#[cfg(test)]
mod tests;
