//! Converts between q's values and the rows of a stream's tables.
//!
//! An [`Update`] encodes the data of a `.u.upd` as rows, and an [`UpdateWriter`] gathers rows into
//! calls of `upd`. A q value that goes through both is the same value again.

mod clock;
mod scalar;
mod shape;
mod source;
pub mod text;
mod untyped;
mod update;
mod writer;

pub use self::clock::Clock;
pub use self::scalar::put_date;
pub use self::update::{Update, UpdateError, find_table};
pub use self::writer::{Destination, UpdateWriter, put_schema};
